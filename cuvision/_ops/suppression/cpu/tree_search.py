"""Finding the leaves of a `BoxTree` in which one box's overlap may be above a threshold.

A threshold says far more than that two boxes touch, and each test here is a bound that follows
from it. Without them a search takes quadratic time in a crowd.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from cuvision._core.dtypes import Array
from cuvision._cpu.jit import inline
from cuvision._cpu.simd.memory import load_fields, load_scalar, store
from cuvision._cpu.simd.vectors import Vector, lowest_bit, magnitude, mask_bits, maximum, minimum
from cuvision._ops.boxes.cpu.any_format import SLACK, area_of
from cuvision._ops.boxes.cpu.axis_aligned import BOX_FIELDS, Shape, intersection
from cuvision._ops.boxes.cpu.gaussians import GAUSSIAN_FIELDS
from cuvision._ops.boxes.cpu.quads import QUAD_FIELDS
from cuvision._ops.boxes.formats import IOS, PROBIOU
from cuvision._ops.suppression.cpu.box_tree import (
    BOX_FEATURES,
    FANOUT,
    SHAPE_FEATURES,
    BoxTree,
    ranges_of,
)

NODES_PER_CALL = 1 << 20  # a kernel returns after visiting this many, to let Ctrl-C through


class Search(NamedTuple):
    """What an overlap above a threshold implies for the other box."""

    metric: int
    threshold: float  # lowered a little, so that rounding never prunes a match
    reach: float  # its centre is within this many of the query's half sides
    area_ratio: float  # the smaller area is at least this fraction of the larger
    nodes_per_call: int


def search_for(fields: int, metric: int, threshold: float) -> Search:
    threshold *= SLACK
    if metric == IOS or threshold < 1e-30:
        return Search(metric, threshold, math.inf, 0.0, NODES_PER_CALL)
    if metric == PROBIOU:
        return Search(metric, threshold, *_gaussian_bounds(threshold), NODES_PER_CALL)
    # More than `threshold` of the other shape is in any strip that holds the query. A convex shape
    # has at most 2s of its area in a strip that is s of its width. A rectangle is symmetric too,
    # so it has at most h / (h + d) in a strip of half width h that is d from its centre.
    reach = 1 + 2 / threshold if fields == QUAD_FIELDS else max(1 / threshold - 1, 1.0)
    return Search(metric, threshold, reach, threshold, NODES_PER_CALL)


@functools.lru_cache(maxsize=64)
def _gaussian_bounds(threshold: float) -> tuple[float, float]:
    """`reach` and `area_ratio` for ProbIoU.

    Above a threshold t, the Bhattacharyya coefficient is above c = t (2 - t), which bounds the
    ratio of the areas. Projecting both Gaussians onto a line can only raise it. There, let the
    other's deviation be s times the query's, and their centres be d of the query's deviations
    apart. Then it is above c only if d² < 2 (1 + s²) ln(2s / ((1 + s²) c²)).
    """
    squared = (threshold * (2 - threshold)) ** 2
    widest = (1 + math.sqrt(1 - squared**2)) / squared  # the s at which that bound is 0
    s = np.geomspace(1, widest, 16384)
    distance = math.sqrt((2 * (1 + s * s) * np.log(2 / (s + 1 / s) / squared)).max())
    # A half side is √3 deviations. The margin covers the gaps between those values of s.
    return 1.01 * distance / math.sqrt(3), squared / (1 + math.sqrt(1 - squared)) ** 2


@inline
def _rules_out_boxes(box: Shape, lows: Shape, highs: Shape, search: Search) -> Vector:
    """Moving an edge towards the query's never lowers an overlap, so test the nearest edges."""
    nearest = (
        minimum(maximum(box[0], lows[0]), highs[0]),
        minimum(maximum(box[1], lows[1]), highs[1]),
        minimum(maximum(box[2], lows[2]), highs[2]),
        minimum(maximum(box[3], lows[3]), highs[3]),
    )
    inter, areas = intersection(nearest, box), (area_of(nearest), area_of(box))
    divisor = minimum(areas[0], areas[1]) if search.metric == IOS else areas[0] - inter + areas[1]
    return (inter <= 0) | (inter < divisor * search.threshold)


@inline
def _strips_of(shape: Shape) -> Any:
    """Two strips that hold the shape: a normal (x, y), and how far its centre is from the edges."""
    if len(shape) == QUAD_FIELDS:
        x0, y0, x2, y2, x1, y1, x3, y3 = shape[5:]
        return (y0 - y2, x2 - x0, shape[4] * 2), (y1 - y3, x3 - x1, shape[4] * 2)
    half_width, half_height, _, cos, sin = shape[7:12]
    return (cos, 0 - sin, half_width), (sin, cos, half_height)


@inline
def _rules_out_shapes(shape: Shape, lows: Shape, highs: Shape, search: Search) -> Vector:
    area, least, greatest = shape[4], lows[2], highs[2]
    is_out = (area <= 0) | (greatest <= 0)
    is_out = is_out | (greatest < area * search.area_ratio) | (area < least * search.area_ratio)
    if len(shape) != GAUSSIAN_FIELDS:
        inter = minimum(intersection(lows[:2] + highs[:2], shape), greatest)
        divisor = minimum(least, area) if search.metric == IOS else maximum(least, area)
        is_out = is_out | (inter <= 0) | (inter < divisor * search.threshold)
    # The range of offsets between the doubled centres, as its doubled middle and its width.
    own_lows, own_highs = ranges_of(shape)
    left, right = lows[3] - own_highs[3], highs[3] - own_lows[3]
    top, bottom = lows[4] - own_highs[4], highs[4] - own_lows[4]
    for x, y, half in _strips_of(shape):
        middle = (left + right) * x + (top + bottom) * y
        spread = (right - left) * magnitude(x) + (bottom - top) * magnitude(y)
        is_out = is_out | (magnitude(middle) - spread > half * (4 * search.reach))
    return is_out


@inline
def _ruled_out(shape: Shape, branches: Array, node: int, search: Search) -> Vector:
    """For each child of a branch, whether none of its boxes can overlap `shape` enough."""
    if len(shape) == BOX_FIELDS:
        lows = load_fields(branches, (node, 0, 0, 0), BOX_FEATURES, FANOUT)
        highs = load_fields(branches, (node, 1, 0, 0), BOX_FEATURES, FANOUT)
        return _rules_out_boxes(shape, lows, highs, search)
    lows = load_fields(branches, (node, 0, 0, 0), SHAPE_FEATURES, FANOUT)
    highs = load_fields(branches, (node, 1, 0, 0), SHAPE_FEATURES, FANOUT)
    return _rules_out_shapes(shape, lows, highs, search)


@inline
def find_leaves(shape: Shape, search: Search, tree: BoxTree, queue: Array) -> tuple[int, int]:
    """List in `queue` the live nodes that may hold a match for `shape`, which is in every lane.

    Parents come before their children, so the branches are first. Return the range of `queue` that
    holds the leaves. A child that is found to be empty is cut from its parent.
    """
    branches, _, alive, _ = tree
    # Breadth first, so that one level's loads do not wait for each other.
    store(queue, (0,), 0)
    head, tail = 0, 1
    while head < tail and load_scalar(queue, (head,)) < len(branches):
        node = load_scalar(queue, (head,))
        head += 1
        in_use = load_scalar(alive, (node,))
        children = in_use & ~mask_bits(_ruled_out(shape, branches, node, search))
        while children:
            lane = lowest_bit(children)
            is_empty = load_scalar(alive, (node * FANOUT + lane + 1,)) == 0
            store(queue, (tail,), node * FANOUT + lane + 1)
            tail += not is_empty
            in_use ^= is_empty << lane
            children &= children - 1
        store(alive, (node,), in_use)
    return head, tail
