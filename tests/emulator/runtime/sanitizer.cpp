// Checks every memory access of a kernel, and reports its undefined behaviour.
//
// Kernels are compiled with g++'s thread and undefined-behaviour instrumentation, but linked to
// these hooks in place of its libraries. So the checks know about devices, blocks and barriers,
// need nothing preloaded, and fail one launch where the libraries would end the process.
#include <algorithm>
#include <vector>

#include "emulator.h"

namespace emulator {
namespace {

constexpr int SEVERAL = -1;

struct History {
  Moment write, read;
};

Launch launch;
std::vector<History> shared_history;
Allocation recent[4];
unsigned oldest;

bool is_unordered(const Moment& earlier) {
  if (earlier.block_phase != now.block_phase || earlier.thread == now.thread) return false;
  const int width = emulator_settings.warp_size;
  const bool same_warp = earlier.thread != SEVERAL && earlier.thread / width == now.thread / width;
  return !same_warp || earlier.warp_phase == now.warp_phase;
}

void check_race(size_t offset, size_t size, bool is_write) {
  const int width = emulator_settings.warp_size;
  for (size_t byte = offset; byte < offset + size; byte += 4) {
    History& history = shared_history[byte];
    if (is_unordered(history.write) || (is_write && is_unordered(history.read)))
      fault("race on shared memory at byte %zu: a barrier is missing", byte);
    if (is_write) {
      history.write = now;
    } else if (!is_unordered(history.read)) {
      history.read = now;
    } else if (history.read.thread / width != now.thread / width) {
      history.read.thread = SEVERAL;
    }
  }
}

void check_global(uintptr_t address, size_t size, bool is_write) {
  const char* verb = is_write ? "write" : "read";
  const Allocation* allocation = allocation_at(address);
  if (!allocation || address + size > allocation->start + allocation->size)
    fault("out-of-bounds %s of %zu bytes at %#lx", verb, size, address);
  if (allocation->device != current_device)
    fault("%s of device %d's memory from device %d", verb, allocation->device, current_device);
  recent[oldest++ % std::size(recent)] = *allocation;
}

inline void check(const void* pointer, size_t size, bool is_write, bool is_atomic = false) {
  const uintptr_t address = uintptr_t(pointer);
  if (const size_t offset = address - uintptr_t(launch.shared); offset + size <= launch.shared_bytes && offset < launch.shared_bytes) {
    if (emulator_settings.detects_races && !is_atomic) check_race(offset, size, is_write);
    return;
  }
  for (const Allocation& known : recent)
    if (address >= known.start && address + size <= known.start + known.size) return;
  if (is_on_fiber_stack(address) || (address >= launch.image_start && address < launch.image_end)) return;
  check_global(address, size, is_write);
}

struct SourceLocation {
  const char* file;
  uint32_t line;
};

}  // namespace

void start_checking(const Launch& request) {
  launch = request;
  shared_history.assign(launch.shared_bytes, History{});
  std::fill(std::begin(recent), std::end(recent), Allocation{});
}

extern "C" {

void emulator_check_atomic(const void* address, unsigned long size) { check(address, size, true, true); }

void __tsan_init() {}
void __tsan_read_range(void* address, size_t size) { check(address, size, false); }
void __tsan_write_range(void* address, size_t size) { check(address, size, true); }
#define ACCESS_HOOKS(size)                                              \
  void __tsan_read##size(void* address) { check(address, size, false); } \
  void __tsan_write##size(void* address) { check(address, size, true); }
ACCESS_HOOKS(1) ACCESS_HOOKS(2) ACCESS_HOOKS(4) ACCESS_HOOKS(8) ACCESS_HOOKS(16)

#define UNDEFINED(hook, what) \
  void __ubsan_handle_##hook##_abort(SourceLocation* at) { fault(what " at %s:%u", at->file, at->line); }
UNDEFINED(type_mismatch_v1, "misaligned access")
UNDEFINED(out_of_bounds, "out-of-bounds index into a shared or local array")
UNDEFINED(add_overflow, "signed overflow")
UNDEFINED(sub_overflow, "signed overflow")
UNDEFINED(mul_overflow, "signed overflow")
UNDEFINED(negate_overflow, "signed overflow")
UNDEFINED(divrem_overflow, "integer division by zero")
UNDEFINED(shift_out_of_bounds, "shift out of range")
UNDEFINED(float_cast_overflow, "float out of its integer's range")

}  // extern "C"
}  // namespace emulator
