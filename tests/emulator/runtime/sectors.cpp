// Counts the 32-byte sectors of global memory that a launch's warps touch.
//
// A warp's loads of one sector count once, as do its stores: caches merge those. Its atomics count
// once for each instruction, which is taken to be each thread's nth pass through one place.
#include <map>
#include <set>
#include <tuple>
#include <unordered_map>

#include "emulator.h"

namespace emulator {
namespace {

constexpr uintptr_t SECTOR_BYTES = 32;

std::map<std::pair<int, const void*>, int> passes;  // by thread and place
std::set<std::tuple<int, Kind, const void*, int, uintptr_t>> touched;  // in this block
std::unordered_map<uintptr_t, uint32_t> used_bytes[2];                 // in this launch: read, and written

}  // namespace

void forget_sectors(bool of_launch) {
  passes.clear(), touched.clear();
  if (of_launch) used_bytes[0].clear(), used_bytes[1].clear();
}

void count_sectors(uintptr_t address, size_t size, Kind kind, const void* place) {
  const int warp = now.thread / emulator_settings.warp_size, is_write = kind != READ;
  const int pass = kind == ATOMIC ? ++passes[{now.thread, place}] : 0;
  for (uintptr_t byte = address; byte < address + size; ++byte) {
    const uintptr_t sector = byte / SECTOR_BYTES;
    if (byte == address || byte % SECTOR_BYTES == 0)
      emulator_counters.sectors[is_write] += touched.emplace(warp, kind, pass ? place : nullptr, pass, sector).second;
    uint32_t& used = used_bytes[is_write][sector];
    emulator_counters.distinct_bytes[is_write] += ~used >> byte % SECTOR_BYTES & 1;
    used |= 1u << byte % SECTOR_BYTES;
  }
}

}  // namespace emulator
