// Writes a piece of a small host table, which arrives as a kernel argument. Unlike a copy from the host, a launch
// never makes the host wait, and a graph can capture it.
#include "common/block_size.cuh"
#include "common/portability.cuh"

constexpr int PIECE_WORDS = 1000;  // a launch's arguments must fit in 4 KB

struct Piece {
  uint32 word[PIECE_WORDS];
};

// One block writes the first `count` words.
extern "C" __global__ void __launch_bounds__(THREADS) write_table(Piece piece, int count, uint32* __restrict__ table) {
  for (int at = threadIdx.x; at < count; at += THREADS) table[at] = piece.word[at];
}
