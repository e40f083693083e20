"""A packed R-tree of boxes. `tree_search` finds in it the boxes that one box overlaps.

The tree is stored as a heap: node 0 is the root, and lane l of node n leads to the child node
``n * FANOUT + l + 1``. The last nodes are leaves, whose lanes hold boxes. The others are branches,
whose lanes hold the range of a few features over the boxes under each child.
"""

import functools
from typing import NamedTuple

import numpy as np

from cuvision._core.allocation import aligned_empty
from cuvision._core.dtypes import Array, compute_dtype_for
from cuvision._cpu.jit import DenseInput, DenseOutput, Input, Static, inline, kernel
from cuvision._cpu.radix_sort import INDEX_MASK, read_indices
from cuvision._cpu.simd.math import epsilon
from cuvision._cpu.simd.memory import load, load_scalar, prefetch, store, store_fields
from cuvision._cpu.simd.vectors import (
    lane_max,
    lane_min,
    lane_numbers,
    magnitude,
    mask_bits,
    maximum,
    minimum,
    where,
)
from cuvision._cpu.threads import parallel_for
from cuvision._ops.boxes.cpu.any_format import LANES, reader_for
from cuvision._ops.boxes.cpu.axis_aligned import BOX_FIELDS, Shape

FANOUT = LANES
FAN_BITS = FANOUT.bit_length() - 1
# How many features `ranges_of` gives for axis-aligned boxes, and for other shapes.
BOX_FEATURES, SHAPE_FEATURES = 4, 5
_COST_PER_BOX = 5  # nanoseconds


class BoxTree(NamedTuple):
    branches: DenseOutput  # [branches, 2, features, FANOUT]: each feature's least and greatest
    leaves: DenseOutput  # [leaves, fields, FANOUT]
    alive: DenseOutput  # for each node, a bit mask of the lanes that are still in use
    slots: DenseOutput  # for each box index, its place among all the leaves' lanes


def empty_tree(boxes: Array, count: int, fields: int, slots: Array) -> BoxTree:
    """Room for `count` of `boxes`.

    `slots` is an int32 array as long as `boxes`. Only the members' elements are written, so trees
    of disjoint members can share it.
    """
    branches, leaves = _node_counts(count)
    features = BOX_FEATURES if fields == BOX_FIELDS else SHAPE_FEATURES
    compute_dtype = compute_dtype_for(boxes.dtype)
    return BoxTree(
        aligned_empty((branches, 2, features, FANOUT), compute_dtype),
        aligned_empty((leaves, fields, FANOUT), compute_dtype),
        np.empty(branches + leaves, np.int32),
        slots,
    )


def _node_counts(count: int) -> tuple[int, int]:
    """The branches and the leaves of a tree of `count` boxes."""
    leaves = (count + FANOUT - 1) // FANOUT
    return (leaves + FANOUT - 3) // (FANOUT - 1), leaves


@inline
def ranges_of(shape: Shape) -> tuple[Shape, Shape]:
    """A lower and an upper bound on each feature of valid shapes.

    The features of an axis-aligned box are its four edges. Those of another shape are its extent
    along x and y, its area, and the doubled centre of its bounding box, padded against rounding.
    """
    x1, y1, x2, y2 = shape[:4]
    if len(shape) == BOX_FIELDS:
        return shape, shape
    pad = (magnitude(x1) + magnitude(y1) + magnitude(x2) + magnitude(y2)) * (4 * epsilon(x1))
    x, y = x1 + x2, y1 + y2
    return (x1, y1, shape[4], x - pad, y - pad), (x2, y2, shape[4], x + pad, y + pad)


def fill_tree(boxes: Array, box_format: int, members: Array, tree: BoxTree, fields: int) -> None:
    """Fill the leaves with `members` (indices or radix sort entries), and then the branches."""
    fill = functools.partial(_fill_kernel, boxes, box_format, members, tree, fields)
    parallel_for(fill, len(tree.branches), len(tree.alive), len(members) * _COST_PER_BOX)
    fill(0, len(tree.branches))


def _fill(
    boxes: Input, box_format: int, members: DenseInput, tree: BoxTree, fields: Static,
    start: int, stop: int,
) -> None:  # fmt: skip
    """Fill nodes [start, stop), the last first, and each one's lane in its parent."""
    branches, leaves, alive, slots = tree
    for node in range(stop - 1, start - 1, -1):
        parent, lane = (node - 1) >> FAN_BITS, (node - 1) & (FANOUT - 1)
        if node >= len(branches):
            first = (node - len(branches)) * FANOUT
            count = minimum(len(members) - first, FANOUT)
            for member in range(count):
                index = load_scalar(members, (first + member,)) & INDEX_MASK
                store(slots, (index,), first + member)
                # In this order the boxes are scattered in memory, so fetch those of a later leaf.
                ahead = load_scalar(members, (maximum(first + member - 2 * FANOUT, 0),))
                prefetch(boxes, (ahead & INDEX_MASK, 0))
                prefetch(slots, (ahead & INDEX_MASK,))
            store(alive, (node,), (1 << count) - 1)
            offsets = read_indices(members, first, FANOUT) * boxes.strides[0]
            shape = reader_for(fields)(boxes, offsets, box_format)
            store_fields(leaves, (first >> FAN_BITS, 0, 0), shape)
            # Empty, inverted and NaN boxes get corners that intersect nothing and widen no range.
            x1, y1, x2, y2 = shape[:4]
            is_valid = (x2 - x1 > 0) & (y2 - y1 > 0)
            x1, y1 = where(is_valid, x1, np.inf), where(is_valid, y1, np.inf)
            x2, y2 = where(is_valid, x2, -np.inf), where(is_valid, y2, -np.inf)
            store_fields(leaves, (first >> FAN_BITS, 0, 0), (x1, y1, x2, y2))
            lows, highs = ranges_of(shape)
            for feature in range(len(lows) if node else 0):
                low, high = lows[feature], highs[feature]
                is_known = is_valid & (low <= high)
                store(branches, (parent, 0, feature, lane), lane_min(where(is_known, low, np.inf)))
                high = lane_max(where(is_known, high, -np.inf))
                store(branches, (parent, 1, feature, lane), high)
        else:  # the last branch may have lanes to spare
            is_used = lane_numbers(FANOUT) + (node * FANOUT + 1) < len(alive)
            store(alive, (node,), mask_bits(is_used))
            for feature in range(branches.shape[2] if node else 0):
                low = where(is_used, load(branches, (node, 0, feature, 0), FANOUT), np.inf)
                high = where(is_used, load(branches, (node, 1, feature, 0), FANOUT), -np.inf)
                store(branches, (parent, 0, feature, lane), lane_min(low))
                store(branches, (parent, 1, feature, lane), lane_max(high))


_fill_kernel, fill_nodes, node_counts = kernel(_fill), inline(_fill), inline(_node_counts)
