// Adding into a gradient from many threads. `real` comes from the includer.
//
// Float atomics round by their order. For the same bits on every run, a kernel runs twice: first to
// find each element's largest term, then to add integers on that term's scale. finish_sums.cu
// makes floats of those.

// The sum of up to 2^(62 - bits) terms of `bits` bits each fits. float64 keeps as many bits again.
constexpr int WORDS = sizeof(real) / 4;

struct Summing {
  int bits;
  int is_measuring;
};

// The high word of a magnitude, which orders as the magnitude does, with NaN on top.
INLINE uint32 peak_of(float value) { return __float_as_uint(value) & 0x7fffffff; }
INLINE uint32 peak_of(double value) { return uint32(uint64(__double_as_longlong(value)) >> 32) & 0x7fffffff; }

constexpr int FRACTION_BITS = sizeof(real) == 4 ? 23 : 20, BIAS = sizeof(real) == 4 ? 127 : 1023;
INLINE bool is_finite_peak(uint32 peak) { return int(peak >> FRACTION_BITS) <= 2 * BIAS; }
// An element's terms are multiplied by two to this power.
INLINE int scale_for(uint32 peak, int bits) { return bits - 1 - (int(peak >> FRACTION_BITS) - BIAS); }

// An element with a term that is not finite keeps these in place of a sum. NaN is both.
enum Infinities { POSITIVE = 1, NEGATIVE = 2 };

template <bool IS_EXACT> struct Sums {
  void* totals;
  uint32* peaks;
  Summing summing;

  INLINE void add(int64 at, real term) const {
    if constexpr (!IS_EXACT) {
      atomicAdd(static_cast<real*>(totals) + at, term);
    } else if (summing.is_measuring) {
      atomicMax(peaks + at, peak_of(term));
    } else if (uint64* words = static_cast<uint64*>(totals) + WORDS * at; is_finite_peak(peaks[at])) {
      const real scaled = ldexp(term, scale_for(peaks[at], summing.bits)), whole = rint(scaled);
      atomicAdd(words, uint64(int64(whole)));
      if (WORDS == 2) atomicAdd(words + 1, uint64(int64(ldexp(scaled - whole, summing.bits))));
    } else if (!is_finite(term)) {
      atomicOr(words, uint64((term < 0 ? 0 : POSITIVE) | (term > 0 ? 0 : NEGATIVE)));
    }
  }
};
