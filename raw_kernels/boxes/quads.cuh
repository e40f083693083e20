// Convex quadrilaterals. The twin of cpu/quads.py.
//
// Use the smaller quadrilateral's diagonals as the basis, with the first running from (0, 0) to (1, 0). The second
// is then vertical, at x = split_x, and splits the quadrilateral into two triangles. As in rotated.cuh, the larger
// quadrilateral's edges are clamped into each triangle and integrated.
#include "boxes/axis_aligned.cuh"

struct Diagonal {
  Point start, end;
};

struct Quad {
  Box bounds;
  real area;
  Diagonal first, second;

  INLINE bool precedes(const Quad& other) const {
    const Diagonal &a = other.first, &b = other.second;
    const real keys[] = {area,           first.start.x,  first.start.y, first.end.x, first.end.y,
                         second.start.x, second.start.y, second.end.x,  second.end.y};
    const real other_keys[] = {other.area, a.start.x, a.start.y, a.end.x, a.end.y,
                               b.start.x,  b.start.y, b.end.x,   b.end.y};
    return is_less_than(keys, other_keys);
  }
};

INLINE Diagonal in_order(Point one, Point other) {
  return is_less_than<real>({other.x, other.y}, {one.x, one.y}) ? Diagonal{other, one} : Diagonal{one, other};
}

// Sorts the diagonals and their ends, so that the winding and the first corner do not matter. An empty or
// non-finite quadrilateral becomes Quad{}.
INLINE Quad read_quad(const box_t* box, const BoxLayout& layout) {
  const Diagonal a = in_order(read_point(box, layout, 0), read_point(box, layout, 4));
  const Diagonal b = in_order(read_point(box, layout, 2), read_point(box, layout, 6));
  const bool is_swapped =
      is_less_than<real>({b.start.x, b.start.y, b.end.x, b.end.y}, {a.start.x, a.start.y, a.end.x, a.end.y});
  const Diagonal first = chosen(is_swapped, b, a), second = chosen(is_swapped, a, b);
  const real area = fabs(cross(first.end - first.start, second.end - second.start)) * 0.5f;
  if (!(area > 0 && is_finite(area))) return {};
  const Box bounds = {first.start.x, fmin(fmin(a.start.y, a.end.y), fmin(b.start.y, b.end.y)),
                      fmax(a.end.x, b.end.x), fmax(fmax(a.start.y, a.end.y), fmax(b.start.y, b.end.y))};
  return {bounds, area, first, second};
}

// The integral of y dx along the edge from `from` to x = to_x, once the edge is clamped into the triangle
// (0, 0), (length, top), (length, top + 1).
INLINE real edge_integral(Point from, real to_x, real slope, real length, real top) {
  const real start = clamped<real>(from.x, 0, length), end = clamped<real>(to_x, 0, length);
  const real first = (start - from.x) * slope + from.y, last = (end - from.x) * slope + from.y;
  // The triangle's height at `start`, and its change up to `end`. If length is 0, the clamps absorb the NaNs.
  const real start_height = at_most<real>(start / length, 1);
  const real height_change = at_least<real>((end - start) / length, -1);
  // The edge's y relative to the triangle's top side at `start`, and its change up to `end`.
  const real start_depth = first - top * start_height, depth_change = last - first - top * height_change;
  const real meets_top = clamped<real>(-start_depth / depth_change, 0, 1);
  const real meets_bottom = clamped<real>((start_height - start_depth) / (depth_change - height_change), 0, 1);
  // The clamped edge is straight between these stops, so each piece's mean is the value at its midpoint.
  const real stops[] = {0, fmin(meets_top, meets_bottom), fmax(meets_top, meets_bottom), 1};
  real mean = 0;
#pragma unroll
  for (int piece = 0; piece < 3; ++piece) {
    const real middle = (stops[piece] + stops[piece + 1]) * 0.5f, height = start_height + height_change * middle;
    mean += (stops[piece + 1] - stops[piece]) *
            (top * height + clamped<real>(start_depth + depth_change * middle, 0, height));
  }
  return (end - start) * mean;
}

INLINE real intersection_area(const Quad& small, const Quad& large) {
  const Point along = small.first.end - small.first.start, across = small.second.end - small.second.start;
  const real scale = 1 / cross(along, across);
  const auto in_frame = [&](Point point) {
    const Point offset = point - small.first.start;
    return Point{cross(offset, across), cross(along, offset)} * scale;
  };
  const Point side = in_frame(small.second.start);
  const real split_x = clamped<real>(side.x, 0, 1);
  const Point corners[] = {in_frame(large.first.start), in_frame(large.second.start), in_frame(large.first.end),
                           in_frame(large.second.end)};
  real total = 0;
#pragma unroll
  for (int edge = 0; edge < 4; ++edge) {
    const Point from = corners[(edge + 3) % 4], to = corners[edge];
    const real slope = (to.y - from.y) / (to.x - from.x);
    total += edge_integral(from, to.x, slope, split_x, side.y);
    total -= edge_integral({1 - from.x, from.y}, 1 - to.x, -slope, 1 - split_x, side.y);
  }
  // If the area is within rounding error of 0, the diagonals are parallel and form no basis.
  const real noise = (fabs(along.x * across.y) + fabs(along.y * across.x)) * epsilon<real>() * 8;
  return small.area > noise ? fabs(total) * small.area * 2 : 0;
}
