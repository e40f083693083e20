"""A packed R-tree, for finding the boxes that one box overlaps.

The tree is stored as a heap: node 0 is the root, and lane l of node n leads to the child node
``n * FANOUT + l + 1``. The last nodes are leaves, whose lanes hold boxes. The others are branches,
whose lanes hold the bounding box and the range of areas of the boxes under each child.
"""

from typing import Any, NamedTuple

import numpy as np

from cuvision._core.allocation import aligned_empty
from cuvision._core.dtypes import Array, compute_dtype_for
from cuvision._cpu.jit import DenseInput, DenseOutput, Input, Static, inline, kernel
from cuvision._cpu.radix_sort import INDEX_MASK, read_indices
from cuvision._cpu.simd.memory import load, load_fields, load_scalar, store, store_fields, zero_of
from cuvision._cpu.simd.vectors import (
    lane_max,
    lane_min,
    lowest_bit,
    mask_bits,
    maximum,
    minimum,
    splat,
    where,
)
from cuvision._ops.boxes.cpu.any_format import FIELDS, LANES, SLACK, area_of, reader_for
from cuvision._ops.boxes.cpu.axis_aligned import BOX_FIELDS, Shape, intersection
from cuvision._ops.boxes.formats import IOS
from cuvision._ops.suppression.cpu.hilbert_order import hilbert_order

LEAVES_PER_CALL = 1 << 20  # a kernel returns after visiting this many, to let Ctrl-C through
FANOUT = LANES
FAN_BITS = FANOUT.bit_length() - 1

_LEAST, _GREATEST = range(2)
_MAX_UNSORTED = 500  # boxes; up to here, scanning every leaf is faster than sorting


class BoxTree(NamedTuple):
    nodes: DenseOutput  # [branches + leaves, fields, FANOUT]
    areas: DenseOutput  # [branches, 2, FANOUT]: the least and the greatest area under each child
    alive: DenseOutput  # for each node, a bit mask of the lanes that are still in use
    positions: DenseOutput  # for each box index, its position among all the leaves' lanes


def build_tree(boxes: Array, box_format: int, members: Array, positions: Array) -> BoxTree:
    """Build a tree of the boxes in `members`, which holds box indices or radix sort entries.

    `positions` is an int32 array as long as `boxes`. Only the members' elements are written, so
    trees of disjoint members can share it.
    """
    count, fields, compute_dtype = len(members), FIELDS[box_format], compute_dtype_for(boxes.dtype)
    is_many = count > _MAX_UNSORTED
    placement = hilbert_order(boxes, box_format, members, fields, FANOUT) if is_many else members
    leaves = -(-count // FANOUT)
    branches = -(-(leaves - 1) // (FANOUT - 1))
    nodes = aligned_empty((branches + leaves, fields, FANOUT), compute_dtype)
    areas = aligned_empty((branches, 2, FANOUT), compute_dtype)
    tree = BoxTree(nodes, areas, np.zeros(len(nodes), np.int32), positions)
    _fill(boxes, box_format, placement, tree, fields)
    return tree


@kernel
def _fill(
    boxes: Input, box_format: int, placement: DenseInput, tree: BoxTree, fields: Static
) -> None:
    """Fill the leaves in the order of `placement`, and the branches from the bottom up."""
    nodes, areas, alive, positions = tree
    branches = len(areas)
    zeros = splat(zero_of(nodes), FANOUT)
    for node in range(branches):  # the last branch may have lanes to spare
        store_fields(nodes, (node, 0, 0), (zeros, zeros, zeros, zeros))
        store_fields(areas, (node, 0, 0), (zeros, zeros))

    for node in range(len(nodes) - 1, -1, -1):
        if node >= branches:
            first = (node - branches) * FANOUT
            count = minimum(len(placement) - first, FANOUT)
            for position in range(first, first + count):
                store(positions, (load_scalar(placement, (position,)) & INDEX_MASK,), position)
            store(alive, (node,), (1 << count) - 1)
            offsets = read_indices(placement, first, FANOUT) * boxes.strides[0]
            shape = reader_for(fields)(boxes, offsets, box_format)
            store_fields(nodes, (node, 0, 0), shape)
            x1, y1, x2, y2 = shape[:4]
            # Empty, inverted and NaN boxes get corners that intersect nothing and widen no parent.
            is_valid = (x2 - x1 > 0) & (y2 - y1 > 0)
            smallest = largest = area_of(shape)
        else:
            x1, y1, x2, y2 = load_fields(nodes, (node, 0, 0), BOX_FIELDS, FANOUT)
            is_valid = x2 > x1
            smallest, largest = load_fields(areas, (node, 0, 0), 2, FANOUT)
        x1, y1 = where(is_valid, x1, np.inf), where(is_valid, y1, np.inf)
        x2, y2 = where(is_valid, x2, -np.inf), where(is_valid, y2, -np.inf)
        store_fields(nodes, (node, 0, 0), (x1, y1, x2, y2))
        if node:
            parent, lane = (node - 1) >> FAN_BITS, (node - 1) & (FANOUT - 1)
            store(alive, (parent,), load_scalar(alive, (parent,)) | 1 << lane)
            for field, bound in enumerate((lane_min(x1), lane_min(y1), lane_max(x2), lane_max(y2))):
                store(nodes, (parent, field, lane), bound)
            store(areas, (parent, _LEAST, lane), lane_min(where(is_valid, smallest, np.inf)))
            store(areas, (parent, _GREATEST, lane), lane_max(where(is_valid, largest, 0)))


@inline
def find_leaves(
    shape: Shape, metric: int, threshold: Any, tree: BoxTree, queue: Array
) -> tuple[int, int]:
    """List in `queue` the live nodes that may hold a box whose overlap is above `threshold`.

    `shape` is the query box, in every lane. Parents come before their children, so the branches
    are first. Return the range of `queue` that holds the leaves.
    """
    nodes, areas, alive, _ = tree
    area = area_of(shape)
    # Breadth first, so that one level's loads do not wait for each other.
    store(queue, (0,), 0)
    head, tail = 0, 1
    while head < tail and load_scalar(queue, (head,)) < len(areas):
        node = load_scalar(queue, (head,))
        head += 1
        inter = intersection(load_fields(nodes, (node, 0, 0), BOX_FIELDS, FANOUT), shape)
        max_inter = minimum(inter, load(areas, (node, _GREATEST, 0), FANOUT))
        smallest = load(areas, (node, _LEAST, 0), FANOUT)
        min_denominator = minimum(smallest, area) if metric == IOS else maximum(smallest, area)
        is_pruned = (max_inter <= 0) | (max_inter < min_denominator * threshold * SLACK)
        children = load_scalar(alive, (node,)) & ~mask_bits(is_pruned)
        while children:
            child = node * FANOUT + lowest_bit(children) + 1
            store(queue, (tail,), child)
            tail += load_scalar(alive, (child,)) != 0
            children &= children - 1
    return head, tail
