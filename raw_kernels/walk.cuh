// Ways to find rows and columns without dividing, which takes a GPU some 25 instructions.
#include "numbers.cuh"

// number / divisor by one multiplication, while their product is below 2^31.
struct Reciprocal {
  uint32 scaled;
  INLINE explicit Reciprocal(int divisor) : scaled(0x80000000u / uint32(divisor) + 1) {}
  INLINE int divide(int number) const { return int(uint64(uint32(number)) * scaled >> 31); }
};

// number / divisor, for a number that is not negative. In 32 bits that is a multiplication and a
// shift, by the two `magic` values that `division_magic` gives the launch code.
template <class Number> INLINE Number divided(Number number, Number divisor, const uint32 (&magic)[2]) {
  if constexpr (sizeof(Number) == 4) return Number(uint32(uint64(uint32(number)) * magic[0] >> 31) >> magic[1]);
  else return number / divisor;
}

// Steps through a 2-D array in the order of its memory.
struct Walk {
  int64 line;
  uint32 place;  // in the line

  // From element `start`, by `stride` elements at a time, through lines of `length`.
  template <class Start>
  INLINE Walk(Start start, int stride, uint32 length)
      : line(start / length), place(uint32(start - line * length)), length(length), lines_on(stride / length),
        places_on(stride % length) {}

  // Says whether it went one line further than usual, which a walk over the lines takes as `carry`.
  INLINE bool step(bool carry = false) {
    line += lines_on, place += places_on + carry;
    const bool wraps = place >= length;
    if (wraps) place -= length, ++line;
    return wraps;
  }

 private:
  uint32 length, lines_on, places_on;
};
