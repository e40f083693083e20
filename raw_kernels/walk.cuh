// Stepping through a 2-D array in the order of its memory, with no division in the loop.
#include "numbers.cuh"

struct Walk {
  int64 line;
  uint32 place;  // in the line

  // From element `start`, by `stride` elements at a time, through lines of `length`.
  INLINE Walk(int64 start, int stride, uint32 length)
      : line(start / length), place(uint32(start - line * length)), length(length), lines_on(stride / length),
        places_on(stride % length) {}

  INLINE void step() {
    line += lines_on, place += places_on;
    if (place >= length) place -= length, ++line;
  }

 private:
  uint32 length, lines_on, places_on;
};
