// Adding into a gradient from many threads. The including file defines `real`.
//
// The rounding of float atomics depends on their order. For the same bits on every run, a kernel runs twice: first to
// find each element's largest term (its peak), then to add the terms in fixed point, scaled by that peak.
// finish_sums.cu converts the fixed-point sums back to floats.

// 64-bit words per sum. One word holds up to 2^(62 - bits) terms of `bits` bits each. float64 has a second word, for
// the next `bits` bits of each term.
constexpr int WORDS = sizeof(real) / 4;

struct FixedPointPass {
  int bits;
  int is_measuring;  // 1 in the first pass, which finds the peaks
};

// The high 32 bits of |value|. As integers they are ordered as the magnitudes are, with NaN largest.
INLINE uint32 peak_of(float value) { return __float_as_uint(value) & 0x7fffffff; }
INLINE uint32 peak_of(double value) { return uint32(uint64(__double_as_longlong(value)) >> 32) & 0x7fffffff; }

constexpr int FRACTION_BITS = sizeof(real) == 4 ? 23 : 20, BIAS = sizeof(real) == 4 ? 127 : 1023;
INLINE bool is_finite_peak(uint32 peak) { return int(peak >> FRACTION_BITS) <= 2 * BIAS; }
// An element's terms are multiplied by 2^scale_for(...) before they are rounded to integers.
INLINE int scale_for(uint32 peak, int bits) { return bits - 1 - (int(peak >> FRACTION_BITS) - BIAS); }

// An element with a non-finite term holds these flags in place of a sum. NaN sets both.
enum Infinities { POSITIVE = 1, NEGATIVE = 2 };

template <bool IS_EXACT> struct Sums {
  void* totals;
  uint32* peaks;
  FixedPointPass summing;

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
