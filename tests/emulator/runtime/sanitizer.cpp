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
  Moment last[3];  // by Kind
};

Launch launch;
std::vector<History> shared_history;
Allocation recent[4];
unsigned oldest;

inline bool is_unordered(const Moment& earlier) {
  if (earlier.block_phase != now.block_phase || earlier.thread == now.thread) return false;
  const bool same_warp = earlier.thread != SEVERAL && (earlier.thread ^ now.thread) < emulator_settings.warp_size;
  return !same_warp || earlier.warp_phase == now.warp_phase;
}

void check_race(size_t offset, size_t size, Kind kind) {
  const int width = emulator_settings.warp_size;
  for (size_t byte = offset; byte < offset + size; ++byte) {
    Moment* last = shared_history[byte].last;
    // Reads may overlap with reads, and atomics with atomics.
    if (is_unordered(last[WRITE]) || (kind != READ && is_unordered(last[READ])) ||
        (kind != ATOMIC && is_unordered(last[ATOMIC])))
      fault("race on shared memory at byte %zu: a barrier is missing", byte);
    if (!is_unordered(last[kind])) {
      last[kind] = now;
    } else if ((last[kind].thread ^ now.thread) >= width) {
      last[kind].thread = SEVERAL;
    }
  }
}

void check_global(uintptr_t address, size_t size, Kind kind) {
  const char* verb = kind == READ ? "read" : "write";
  const Allocation* allocation = allocation_at(address);
  if (!allocation || address + size > allocation->start + allocation->size)
    fault("out-of-bounds %s of %zu bytes at %#lx", verb, size, address);
  if (allocation->device != current_device)
    fault("%s of device %d's memory from device %d", verb, allocation->device, current_device);
  recent[oldest++ % std::size(recent)] = *allocation;
}

inline void check(const void* pointer, size_t size, Kind kind, const void* place = nullptr) {
  const uintptr_t address = uintptr_t(pointer);
  const size_t offset = address - uintptr_t(launch.shared);
  if (offset < launch.shared_bytes && offset + size <= launch.shared_bytes) {
    if (emulator_settings.detects_races) check_race(offset, size, kind);
    return;
  }
  if (emulator_settings.counts_sectors && allocation_at(address)) count_sectors(address, size, kind, place);
  for (const Allocation& known : recent)
    if (address >= known.start && address + size <= known.start + known.size) return;
  if (is_on_fiber_stack(address) || (address >= launch.image_start && address < launch.image_end)) return;
  check_global(address, size, kind);
}

struct SourceLocation {
  const char* file;
  uint32_t line;
};

}  // namespace

void start_checking(const Launch& request) {
  launch = request;
  forget_sectors(true);
  shared_history.assign(launch.shared_bytes, History{});
  std::fill(std::begin(recent), std::end(recent), Allocation{});
}

extern "C" {

void emulator_check_atomic(const void* address, unsigned long size) {
  ++emulator_counters.cooperations;
  check(address, size, ATOMIC, __builtin_return_address(0));
}

void __tsan_init() {}
void __tsan_read_range(void* address, size_t size) { check(address, size, READ); }
void __tsan_write_range(void* address, size_t size) { check(address, size, WRITE); }
#define ACCESS_HOOKS(size)                                              \
  void __tsan_read##size(void* address) { check(address, size, READ); } \
  void __tsan_write##size(void* address) { check(address, size, WRITE); }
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
