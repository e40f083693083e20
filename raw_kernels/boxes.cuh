// Axis-aligned box geometry. cuvision/_cpu/boxes.py rounds at the same steps.
//
// Options:
//   BOX  the boxes' storage type
#include "numbers.cuh"

using box_t = BOX;
using real = widened<box_t>;

enum Format { XYXY, XYWH, CXCYWH };
enum Metric { IOU, IOS };

// [N, 4], with steps in elements.
struct BoxLayout {
  int64 box_step, column_step;
  int format;
};

struct alignas(16) Box {
  real x1, y1, x2, y2;
  INLINE real area() const { return (x2 - x1) * (y2 - y1); }
};

// An empty, inverted or NaN box comes back as a point, which overlaps nothing.
INLINE Box read_box(const box_t* __restrict__ boxes, const BoxLayout& layout, int64 index) {
  boxes += index * layout.box_step;
  const real x = widen(boxes[0]), y = widen(boxes[layout.column_step]);
  const real third = widen(boxes[2 * layout.column_step]), fourth = widen(boxes[3 * layout.column_step]);
  Box box = {x, y, third, fourth};
  if (layout.format == XYWH) box = {x, y, x + third, y + fourth};
  if (layout.format == CXCYWH) box = {x - third / 2, y - fourth / 2, x + third / 2, y + fourth / 2};
  return box.x2 - box.x1 > 0 && box.y2 - box.y1 > 0 ? box : Box{0, 0, 0, 0};
}

INLINE bool overlaps_above(const Box& first, const Box& second, int metric, real threshold) {
  const real width = fmin(first.x2, second.x2) - fmax(first.x1, second.x1);
  const real height = fmin(first.y2, second.y2) - fmax(first.y1, second.y1);
  if (!(width > 0 && height > 0)) return false;  // most pairs, and it spares them the division
  const real shared = width * height;
  const real whole = metric == IOS ? fmin(first.area(), second.area()) : first.area() + second.area() - shared;
  return shared / whole > threshold;
}
