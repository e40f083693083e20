// Device memory, which is host memory that the runtime keeps track of.
#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <map>
#include <string>

#include "emulator.h"

namespace emulator {
namespace {

constexpr size_t ALIGNMENT = 256;
// Belongs to no allocation, so that a small overrun cannot land in the next one.
constexpr size_t MARGIN = 4096;
constexpr size_t DEVICE_BYTES = size_t(16) << 30;

std::map<uintptr_t, Allocation>& allocations = *new std::map<uintptr_t, Allocation>;  // outlives exit()

Status check_range(const void* pointer, size_t size) {
  const Allocation* allocation = allocation_at(uintptr_t(pointer));
  if (allocation && uintptr_t(pointer) + size > allocation->start + allocation->size)
    return fail(INVALID_VALUE, "out-of-bounds copy of %zu bytes at %p", size, pointer);
  return SUCCESS;
}

}  // namespace

const Allocation* allocation_at(uintptr_t address) {
  auto after = allocations.upper_bound(address);
  if (after == allocations.begin()) return nullptr;
  const Allocation& allocation = std::prev(after)->second;
  return address < allocation.start + allocation.size ? &allocation : nullptr;
}

extern "C" {

Status hipMalloc(void** pointer, size_t size) {
  HOLD_LOCK;
  if (size > DEVICE_BYTES || posix_memalign(pointer, ALIGNMENT, size + MARGIN))
    return fail(OUT_OF_MEMORY, "cannot allocate %zu bytes", size);
  // NaN as any float, and -1 as any integer. With no kernels to write it, a count must read as 0.
  memset(*pointer, emulator_settings.runs_kernels ? 0xff : 0, size);
  allocations[uintptr_t(*pointer)] = {uintptr_t(*pointer), size, current_device};
  emulator_counters.bytes_in_use += size;
  emulator_counters.peak_bytes = std::max(emulator_counters.peak_bytes, emulator_counters.bytes_in_use);
  return SUCCESS;
}

Status hipFree(void* pointer) {
  HOLD_LOCK;
  if (!pointer) return SUCCESS;
  const auto found = allocations.find(uintptr_t(pointer));
  if (found == allocations.end()) return fail(INVALID_VALUE, "%p is not an allocation", pointer);
  const Status status = finish_device(found->second.device);  // as the real call waits
  emulator_counters.bytes_in_use -= found->second.size;
  allocations.erase(found);
  free(pointer);
  return status;
}

Status hipHostMalloc(void** pointer, size_t size, unsigned) {
  return posix_memalign(pointer, ALIGNMENT, size) ? fail(OUT_OF_MEMORY, "cannot pin %zu bytes", size) : SUCCESS;
}

Status hipHostFree(void* pointer) {
  free(pointer);
  return SUCCESS;
}

Status hipMemcpyAsync(void* target, const void* source, size_t size, int, Stream* stream) {
  HOLD_LOCK;
  if (check_range(target, size) || check_range(source, size)) return INVALID_VALUE;
  const bool is_upload = !allocation_at(uintptr_t(source)), is_download = !allocation_at(uintptr_t(target));
  if ((is_upload || is_download) && is_capturing(stream)) return refuse_in_capture("a copy to or from the host");
  if (!size) return SUCCESS;
  emulator_counters.uploads += is_upload;
  if (!is_download && !emulator_settings.runs_kernels) return SUCCESS;
  // As with pageable memory, the host's side of a copy is over when the call returns.
  if (is_upload && emulator_settings.defers) {
    const std::string staged(static_cast<const char*>(source), size);
    return issue(stream, [=] { return memcpy(target, staged.data(), size), SUCCESS; });
  }
  const Status status = issue(stream, [=] { return memmove(target, source, size), SUCCESS; });
  return status || !is_download ? status : finish_stream(stream);
}

Status hipMemcpy(void* target, const void* source, size_t size, int kind) {
  HOLD_LOCK;
  ++emulator_counters.syncs;
  const Status status = hipMemcpyAsync(target, source, size, kind, nullptr);
  return status ? status : finish_stream(nullptr);
}

Status hipMemcpyPeerAsync(void* target, int, const void* source, int, size_t size, Stream* stream) {
  return hipMemcpyAsync(target, source, size, 0, stream);
}

Status hipMemsetAsync(void* target, int byte, size_t size, Stream* stream) {
  HOLD_LOCK;
  if (check_range(target, size)) return INVALID_VALUE;
  if (!emulator_settings.runs_kernels) return SUCCESS;
  return issue(stream, [=] { return memset(target, byte, size), SUCCESS; });
}

Status hipMemset(void* target, int byte, size_t size) { return hipMemsetAsync(target, byte, size, nullptr); }

Status hipMemGetInfo(size_t* available, size_t* total) {
  *total = DEVICE_BYTES, *available = DEVICE_BYTES - emulator_counters.bytes_in_use;
  return SUCCESS;
}

struct PointerAttributes {
  int type, device;
  const void *device_pointer, *host_pointer;
  int is_managed;
  unsigned flags;
};

Status hipPointerGetAttributes(PointerAttributes* attributes, const void* pointer) {
  HOLD_LOCK;
  constexpr int UNREGISTERED = 0, DEVICE = 2;
  const Allocation* allocation = allocation_at(uintptr_t(pointer));
  *attributes = allocation ? PointerAttributes{DEVICE, allocation->device, pointer, nullptr, 0, 0}
                           : PointerAttributes{UNREGISTERED, -2, nullptr, nullptr, 0, 0};
  return SUCCESS;
}

}  // extern "C"
}  // namespace emulator
