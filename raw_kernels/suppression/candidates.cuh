// Candidates, the (box, class) pairs of an image that pass the score threshold. One block takes them from an
// unordered list, best first, a chunk at a time: a radix select finds the chunk, and a bitonic sort orders it.
//
// Options:
//   SCORE  the scores' storage type
//   KEY    uint64 for float64 scores, else uint32
#include "common/block_size.cuh"
#include "suppression/score_keys.cuh"

using score_t = SCORE;
using rank_key = KEY;
using wide_score = widened<score_t>;

// Candidates are unique, and a smaller one is visited earlier. `code` is twice the pair, box * classes + class.
// Its lowest bit marks a candidate that is known to be suppressed, which leaves the order as it was.
struct alignas(2 * sizeof(rank_key)) Candidate {
  rank_key key, code;

  INLINE uint32 pair() const { return uint32(code) >> 1; }
  INLINE bool is_marked() const { return code & 1; }
};

INLINE bool operator<(Candidate first, Candidate second) {
  return first.key < second.key || (first.key == second.key && first.code < second.code);
}

constexpr int CHUNK = 16384 / sizeof(Candidate);  // the most candidates taken at a time; a power of two
constexpr int DIGIT_BITS = 11;
constexpr int DIGITS = 1 << DIGIT_BITS;
constexpr int KEY_BITS = 8 * sizeof(rank_key);
// Radix selection reads a candidate as one long number: the digits of its key, then those of its 32-bit code.
constexpr int KEY_LEVELS = (KEY_BITS + DIGIT_BITS - 1) / DIGIT_BITS, LEVELS = KEY_LEVELS + 3;

// The shared memory of take_chunk.
struct Selector {
  union {
    Candidate chunk[CHUNK];
    int histogram[DIGITS];
  };
  int totals[THREADS];
  int count, digit, taken;
};

// Calls visit(candidate) for this thread's share of the candidates >= `low`. A single block can hide
// memory latency only by having many loads in flight.
template <class Visit> INLINE void for_each_from(const Candidate* list, int length, Candidate low, Visit visit) {
  constexpr int AT_ONCE = 64 / sizeof(Candidate);
  for (uint32 first = threadIdx.x; first < uint32(length); first += AT_ONCE * THREADS) {
    Candidate loaded[AT_ONCE];
#pragma unroll
    for (int at = 0; at < AT_ONCE; ++at) loaded[at] = list[at_most<uint32>(first + at * THREADS, length - 1)];
#pragma unroll
    for (int at = 0; at < AT_ONCE; ++at)
      if (first + at * THREADS < uint32(length) && !(loaded[at] < low)) visit(loaded[at]);
  }
}

// Radix-selects a bound such that [low, bound) holds between CHUNK / 2 and CHUNK candidates.
// There must be more than CHUNK candidates >= `low`.
INLINE Candidate find_bound(const Candidate* list, int length, Candidate low, Selector& shared) {
  constexpr int DIGITS_PER_THREAD = DIGITS / THREADS;
  const int thread = threadIdx.x;
  Candidate bound = {0, 0}, known = {0, 0};  // the digits chosen so far, and a mask of them
  int taken = 0;
  // Once the last digit is chosen, `taken` is CHUNK.
  for (int level = 0; taken < CHUNK / 2; ++level) {
    const bool in_key = level < KEY_LEVELS;
    // A key's last digit is short, and is padded with bits that are already known.
    const int shift = in_key ? at_least(KEY_BITS - (level + 1) * DIGIT_BITS, 0) : (LEVELS - 1 - level) * DIGIT_BITS;
    for (int digit = thread; digit < DIGITS; digit += THREADS) shared.histogram[digit] = 0;
    __syncthreads();
    for_each_from(list, length, low, [&](Candidate candidate) {
      if ((candidate.key & known.key) == bound.key && (candidate.code & known.code) == bound.code)
        atomicAdd(&shared.histogram[(in_key ? candidate.key : candidate.code) >> shift & (DIGITS - 1)], 1);
    });
    __syncthreads();

    int total = 0;
#pragma unroll
    for (int at = 0; at < DIGITS_PER_THREAD; ++at) total += shared.histogram[thread * DIGITS_PER_THREAD + at];
    shared.totals[thread] = total;
    __syncthreads();
    // Find the first digit whose candidates would overfill the chunk. Exactly one thread owns that digit.
    int before = taken;
#pragma unroll 8
    for (int other = 0; other < THREADS; ++other) before += other < thread ? shared.totals[other] : 0;
    if (before <= CHUNK && before + total > CHUNK) {
      int digit = thread * DIGITS_PER_THREAD;
      for (; before + shared.histogram[digit] <= CHUNK; ++digit) before += shared.histogram[digit];
      shared.digit = digit, shared.taken = before;
    }
    __syncthreads();
    taken = shared.taken;
    const rank_key bits = rank_key(shared.digit) << shift, mask = rank_key(DIGITS - 1) << shift;
    if (in_key) bound.key |= bits, known.key |= mask;
    else bound.code |= bits, known.code |= mask;
  }
  return bound;
}

// Sorts the next chunk of the `remaining` candidates >= `low` into shared.chunk, moves `low` past the chunk,
// and returns the chunk's length. All the block's threads must call it.
INLINE int take_chunk(const Candidate* list, int length, int remaining, Candidate& low, Selector& shared) {
  const int thread = threadIdx.x;
  const Candidate last = {~rank_key(0), ~rank_key(0)};
  const Candidate bound = remaining > CHUNK ? find_bound(list, length, low, shared) : last;
  if (thread == 0) shared.count = 0;
  __syncthreads();
  for_each_from(list, length, low, [&](Candidate candidate) {
    if (candidate < bound) shared.chunk[atomicAdd(&shared.count, 1)] = candidate;
  });
  __syncthreads();
  low = bound;

  // A bitonic sort in which every compare-exchange is ascending, so `count` needs no padding to a power of two.
  const int count = shared.count;
  for (int run = 1; run < count; run *= 2) {
    for (int gap = run; gap; gap /= 2) {
      for (int at = thread; at < count; at += THREADS) {
        const int first = 2 * at - (at & (gap - 1)), second = first ^ (gap == run ? 2 * gap - 1 : gap);
        if (first >= count) break;
        if (second >= count) continue;
        const Candidate one = shared.chunk[first], other = shared.chunk[second];
        if (other < one) shared.chunk[first] = other, shared.chunk[second] = one;
      }
      __syncthreads();
    }
  }
  return count;
}
