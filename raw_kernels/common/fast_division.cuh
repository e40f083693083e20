// Ways to find rows and columns without dividing, which takes a GPU some 25 instructions.
#include "common/numbers.cuh"

// number / divisor by one multiplication. It is exact while number * divisor is below 2^31.
struct Reciprocal {
  uint32 scaled;
  INLINE explicit Reciprocal(int divisor) : scaled(0x80000000u / uint32(divisor) + 1) {}
  INLINE int divide(int number) const { return int(uint64(uint32(number)) * scaled >> 31); }
};

// number / divisor, for a number that is not negative. In 32 bits this is a multiplication and a shift, by the two
// `magic` values from `division_magic` in cuvision/_gpu/loader.py.
template <class Number> INLINE Number fast_divide(Number number, Number divisor, const uint32 (&magic)[2]) {
  if constexpr (sizeof(Number) == 4) return Number(uint32(uint64(uint32(number)) * magic[0] >> 31) >> magic[1]);
  else return number / divisor;
}

// A position in a row-major 2-D array, which advances by a fixed number of elements with no division.
struct Walk {
  int64 line;
  uint32 place;  // the column within the line

  // Starts at element `start` and advances by `stride` elements, through lines of `length`.
  template <class Start>
  INLINE Walk(Start start, int stride, uint32 length)
      : line(start / length), place(uint32(start - line * length)), length(length), line_increment(stride / length),
        place_increment(stride % length) {}

  // Advances, and returns whether `place` wrapped. For 3-D, a second Walk over the lines takes that as its `carry`.
  INLINE bool step(bool carry = false) {
    line += line_increment, place += place_increment + carry;
    const bool wraps = place >= length;
    if (wraps) place -= length, ++line;
    return wraps;
  }

 private:
  uint32 length, line_increment, place_increment;
};
