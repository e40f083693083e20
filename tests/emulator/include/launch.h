// The contract between a compiled module and the runtime that runs its threads.
#pragma once

namespace emulator {

struct Dim3 {
  unsigned x, y, z;
};

// Mirrored in compiler.py.
struct Kernel {
  const char* name;
  void (*run_thread)(void** arguments);
  int most_threads;
  int parameter_count;
  const char* kinds;  // for each parameter: 'p'ointer, 'f'loat, 'i'nteger or 'r'ecord
  const int* sizes;
};

// What each lane of a warp brought to a collective operation.
struct Exchange {
  unsigned long long present, value[64];
};

}  // namespace emulator

extern "C" {
// Waits for the block, and gives the number of its threads that voted true.
int emulator_barrier(int vote, int line);
// With `is_for_all`, no running lane of the warp may be elsewhere.
const emulator::Exchange* emulator_exchange(unsigned long long value, bool is_for_all);
int emulator_lane();
void emulator_check_atomic(const void* address, unsigned long size);
}
