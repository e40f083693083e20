// Devices and errors.
#include <cstdarg>
#include <cstdio>
#include <cstring>

#include "emulator.h"

emulator::Settings emulator_settings = {64, emulator::SHUFFLED, 1, 0, 1, 0};
emulator::Counters emulator_counters;

namespace emulator {

std::recursive_mutex big_lock;
thread_local int current_device;

namespace {

constexpr int VERSION = 70000000;

thread_local char last_error[1024];

}  // namespace

Status fail(Status status, const char* format, ...) {
  va_list values;
  va_start(values, format);
  vsnprintf(last_error, sizeof last_error, format, values);
  va_end(values);
  return status;
}

extern "C" {

// The generated stubs of all the other functions end here.
Status emulator_unsupported(const char* name) {
  fprintf(stderr, "emulator: %s is not implemented\n", name);
  return fail(NOT_SUPPORTED, "%s is not implemented", name);
}

const char* hipGetErrorName(int) { return "emulator"; }
const char* hipGetErrorString(int) { return last_error; }
Status hipGetLastError() { return SUCCESS; }
Status hipPeekAtLastError() { return SUCCESS; }
Status hipDriverGetVersion(int* version) { return answer(version, VERSION); }
Status hipRuntimeGetVersion(int* version) { return answer(version, VERSION); }
Status hiprtcVersion(int* major, int* minor) { return *minor = 0, answer(major, 9); }

// CuPy's precompiled device code registers itself on import. It cannot be launched.
void* __hipRegisterFatBinary(void* binary) { return binary; }
void __hipRegisterFunction() {}
void __hipUnregisterFatBinary() {}

Status hipGetDeviceCount(int* count) { return answer(count, DEVICES); }
Status hipGetDevice(int* device) { return answer(device, current_device); }
Status hipSetDevice(int device) {
  if (device < 0 || device >= DEVICES) return fail(INVALID_DEVICE, "no device %d", device);
  return answer(&current_device, device);
}
Status hipDeviceCanAccessPeer(int* can, int, int) { return answer(can, 0); }

Status hipDeviceGetAttribute(int* value, int attribute, int) {
  enum { L2_BYTES = 19, MAJOR = 23, BLOCK_THREADS = 56, MINOR = 61, PROCESSORS = 63, SHARED_BYTES = 74, WARP = 87 };
  switch (attribute) {
    case L2_BYTES: return answer(value, 1 << 20);
    case MAJOR: return answer(value, 9);
    case MINOR: return answer(value, 4);
    case BLOCK_THREADS: return answer(value, 1024);
    case PROCESSORS: return answer(value, 1);
    case SHARED_BYTES: return answer(value, 48 * 1024);
    case WARP: return answer(value, emulator_settings.warp_size);
    default: return fail(INVALID_VALUE, "device attribute %d is not implemented", attribute);
  }
}

Status hipGetDevicePropertiesR0600(char* properties, int) {
  constexpr size_t SIZE = 1472, WARP_SIZE = 308, ARCHITECTURE = 1160;  // of hipDeviceProp_t
  memset(properties, 0, SIZE);
  strcpy(properties, "CPU emulator");
  strcpy(properties + ARCHITECTURE, "gfx942");
  memcpy(properties + WARP_SIZE, &emulator_settings.warp_size, sizeof(int));
  return SUCCESS;
}

// What CuPy's matmul calls. They do nothing, and serve only to time its share of the host.
#define TIMED_ONLY(name) \
  Status name() { return emulator_settings.runs_kernels ? emulator_unsupported(#name) : SUCCESS; }
TIMED_ONLY(hipblasCreate)
TIMED_ONLY(hipblasSetStream)
TIMED_ONLY(hipblasSgemm)
TIMED_ONLY(hipblasSgemmStridedBatched)
TIMED_ONLY(hipblasGemmEx)
TIMED_ONLY(hipblasGemmStridedBatchedEx)
Status hipblasDestroy() { return SUCCESS; }

}  // extern "C"
}  // namespace emulator
