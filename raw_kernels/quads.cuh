// Convex quadrilaterals. The twin of cuvision/_cpu/quads.py.
//
// With the smaller one's diagonals as the unit vectors, it is two triangles that meet at a waist.
// As in rectangles.cuh, the larger one's edges are clamped to each and integrated.
#include "boxes.cuh"

struct Diagonal {
  Point start, end;
};

struct Quad {
  Box hull;
  real area;
  Diagonal first, second;

  INLINE bool precedes(const Quad& other) const {
    const Diagonal &a = other.first, &b = other.second;
    const real own[] = {area,           first.start.x,  first.start.y, first.end.x, first.end.y,
                        second.start.x, second.start.y, second.end.x,  second.end.y};
    const real theirs[] = {other.area, a.start.x, a.start.y, a.end.x, a.end.y, b.start.x, b.start.y, b.end.x, b.end.y};
    return is_before(own, theirs);
  }
};

INLINE Diagonal in_order(Point one, Point other) {
  return is_before<real>({other.x, other.y}, {one.x, one.y}) ? Diagonal{other, one} : Diagonal{one, other};
}

// Each has one form, whatever its winding and its first corner. An empty or non-finite one is nothing.
INLINE Quad read_quad(const box_t* box, const BoxLayout& layout) {
  const Diagonal a = in_order(read_point(box, layout, 0), read_point(box, layout, 4));
  const Diagonal b = in_order(read_point(box, layout, 2), read_point(box, layout, 6));
  const bool is_swapped =
      is_before<real>({b.start.x, b.start.y, b.end.x, b.end.y}, {a.start.x, a.start.y, a.end.x, a.end.y});
  const Diagonal first = chosen(is_swapped, b, a), second = chosen(is_swapped, a, b);
  const real area = fabs(cross(first.end - first.start, second.end - second.start)) * 0.5f;
  if (!(area > 0 && is_finite(area))) return {};
  const Box hull = {first.start.x, fmin(fmin(a.start.y, a.end.y), fmin(b.start.y, b.end.y)),
                    fmax(a.end.x, b.end.x), fmax(fmax(a.start.y, a.end.y), fmax(b.start.y, b.end.y))};
  return {hull, area, first, second};
}

// The integral of an edge, clamped to the triangle (0, 0), (length, top), (length, top + 1).
INLINE real under_wedge(Point from, real to_x, real slope, real length, real top) {
  const real start = clamped<real>(from.x, 0, length), end = clamped<real>(to_x, 0, length);
  const real first = (start - from.x) * slope + from.y, last = (end - from.x) * slope + from.y;
  // The bounds replace the NaN of a wedge with no length.
  const real opening = at_most<real>(start / length, 1), widening = at_least<real>((end - start) / length, -1);
  const real above = first - top * opening, rise = last - first - top * widening;
  const real meets_top = clamped<real>(-above / rise, 0, 1);
  const real meets_bottom = clamped<real>((opening - above) / (rise - widening), 0, 1);
  // Between these the clamped edge is straight, so its middle is its mean.
  const real stops[] = {0, fmin(meets_top, meets_bottom), fmax(meets_top, meets_bottom), 1};
  real mean = 0;
#pragma unroll
  for (int piece = 0; piece < 3; ++piece) {
    const real middle = (stops[piece] + stops[piece + 1]) * 0.5f, height = opening + widening * middle;
    mean += (stops[piece + 1] - stops[piece]) * (top * height + clamped<real>(above + rise * middle, 0, height));
  }
  return (end - start) * mean;
}

INLINE real shared_area(const Quad& small, const Quad& large) {
  const Point along = small.first.end - small.first.start, across = small.second.end - small.second.start;
  const real scale = 1 / cross(along, across);
  const auto in_frame = [&](Point point) {
    const Point offset = point - small.first.start;
    return Point{cross(offset, across), cross(along, offset)} * scale;
  };
  const Point side = in_frame(small.second.start);
  const real waist = clamped<real>(side.x, 0, 1);
  const Point corners[] = {in_frame(large.first.start), in_frame(large.second.start), in_frame(large.first.end),
                           in_frame(large.second.end)};
  real total = 0;
#pragma unroll
  for (int edge = 0; edge < 4; ++edge) {
    const Point from = corners[(edge + 3) % 4], to = corners[edge];
    const real slope = (to.y - from.y) / (to.x - from.x);
    total += under_wedge(from, to.x, slope, waist, side.y);
    total -= under_wedge({1 - from.x, from.y}, 1 - to.x, -slope, 1 - waist, side.y);
  }
  // The diagonals of a sliver that is all rounding noise make no frame.
  const real noise = (fabs(along.x * across.y) + fabs(along.y * across.x)) * epsilon<real>() * 8;
  return small.area > noise ? fabs(total) * small.area * 2 : 0;
}
