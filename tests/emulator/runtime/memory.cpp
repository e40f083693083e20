// Device memory, which is host memory that the runtime keeps track of.
#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <map>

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
  memset(*pointer, 0xff, size);  // NaN as any float, and -1 as any integer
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
  emulator_counters.bytes_in_use -= found->second.size;
  allocations.erase(found);
  free(pointer);
  return SUCCESS;
}

Status hipHostMalloc(void** pointer, size_t size, unsigned) {
  return posix_memalign(pointer, ALIGNMENT, size) ? fail(OUT_OF_MEMORY, "cannot pin %zu bytes", size) : SUCCESS;
}

Status hipHostFree(void* pointer) {
  free(pointer);
  return SUCCESS;
}

Status hipMemcpyAsync(void* target, const void* source, size_t size, int, void*) {
  HOLD_LOCK;
  if (check_range(target, size) || check_range(source, size)) return INVALID_VALUE;
  const bool is_on_device = allocation_at(uintptr_t(source)) && allocation_at(uintptr_t(target));
  if (!is_on_device && refuse_in_capture("a copy to or from the host")) return NOT_SUPPORTED;
  if (is_captured([=] { return hipMemcpyAsync(target, source, size, 0, nullptr); })) return SUCCESS;
  emulator_counters.uploads += size && !allocation_at(uintptr_t(source));
  memmove(target, source, size);
  return SUCCESS;
}

Status hipMemcpy(void* target, const void* source, size_t size, int kind) {
  HOLD_LOCK;
  ++emulator_counters.syncs;
  return hipMemcpyAsync(target, source, size, kind, nullptr);
}

Status hipMemcpyPeerAsync(void* target, int, const void* source, int, size_t size, void* stream) {
  return hipMemcpyAsync(target, source, size, 0, stream);
}

Status hipMemset(void* target, int byte, size_t size) {
  HOLD_LOCK;
  if (check_range(target, size)) return INVALID_VALUE;
  if (!is_captured([=] { return hipMemset(target, byte, size); })) memset(target, byte, size);
  return SUCCESS;
}

Status hipMemsetAsync(void* target, int byte, size_t size, void*) { return hipMemset(target, byte, size); }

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
