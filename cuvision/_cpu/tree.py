"""A packed tree of boxes, to find those that one box overlaps.

The tree is a heap: node 0 is the root, and lane l of node n has node ``n * FAN + l + 1`` below it.
The last nodes are leaves, whose lanes hold boxes. A lane of any other node, a branch, holds the
hull and the range of areas of the boxes below it.
"""

from typing import Any

import numpy as np

from cuvision._core.allocation import aligned_empty
from cuvision._core.boxes import IOS
from cuvision._core.dtypes import Array, compute_dtype
from cuvision._cpu.boxes import BOX_FIELDS, Shape, intersection
from cuvision._cpu.curve import curve_order
from cuvision._cpu.jit import DenseInput, DenseOutput, Input, Static, inline, kernel
from cuvision._cpu.memory import load, load_fields, peek, store, store_fields, zero_of
from cuvision._cpu.shapes import FIELDS, LANES, SLACK, area_of, reader_for
from cuvision._cpu.simd import (
    greatest,
    least,
    lowest_bit,
    mask_bits,
    maximum,
    minimum,
    splat,
    where,
)
from cuvision._cpu.sorting import INDEX_MASK, read_indices

LEAVES_PER_CALL = 1 << 20  # a kernel returns after meeting this many, to let Ctrl-C through
FAN = LANES
FAN_BITS = FAN.bit_length() - 1

_LEAST, _GREATEST = range(2)
_WORTH_A_CURVE = 500  # boxes; below this, scanning every leaf is faster than sorting


def plant(
    boxes: Array, box_format: int, members: Array, places: Array
) -> tuple[Array, Array, Array]:
    """The nodes, the branches' areas, and a bit for each lane in use, for the boxes `members`.

    `places`, an int32 for each of `boxes`, gets their places among the leaves' lanes.
    """
    count, fields, real = len(members), FIELDS[box_format], compute_dtype(boxes.dtype)
    is_many = count > _WORTH_A_CURVE
    placement = curve_order(boxes, box_format, members, fields, FAN) if is_many else members
    leaves = -(-count // FAN)
    branches = -(-(leaves - 1) // (FAN - 1))
    nodes, areas = (
        aligned_empty((branches + leaves, fields, FAN), real),
        aligned_empty((branches, 2, FAN), real),
    )
    alive = np.zeros(len(nodes), np.int32)
    _fill(boxes, box_format, placement, nodes, areas, alive, places, fields)
    return nodes, areas, alive


@kernel
def _fill(
    boxes: Input,
    box_format: int,
    placement: DenseInput,
    nodes: DenseOutput,
    areas: DenseOutput,
    alive: DenseOutput,
    places: DenseOutput,
    fields: Static,
) -> None:
    branches = len(areas)
    nothing = splat(zero_of(nodes), FAN)
    for node in range(branches):  # the last branch may have lanes to spare
        store_fields(nodes, (node, 0, 0), (nothing, nothing, nothing, nothing))
        store_fields(areas, (node, 0, 0), (nothing, nothing))

    for node in range(len(nodes) - 1, -1, -1):
        if node >= branches:
            first = (node - branches) * FAN
            count = minimum(len(placement) - first, FAN)
            for place in range(first, first + count):
                store(places, (peek(placement, (place,)) & INDEX_MASK,), place)
            store(alive, (node,), (1 << count) - 1)
            rows = read_indices(placement, first, FAN) * boxes.strides[0]
            shape = reader_for(fields)(boxes, rows, box_format)
            store_fields(nodes, (node, 0, 0), shape)
            x1, y1, x2, y2 = shape[:4]
            # Empty, inverted and NaN boxes get corners that meet nothing and widen no hull.
            counts = (x2 - x1 > 0) & (y2 - y1 > 0)
            smallest = largest = area_of(shape)
        else:
            x1, y1, x2, y2 = load_fields(nodes, (node, 0, 0), BOX_FIELDS, FAN)
            counts = x2 > x1
            smallest, largest = load_fields(areas, (node, 0, 0), 2, FAN)
        x1, y1 = where(counts, x1, np.inf), where(counts, y1, np.inf)
        x2, y2 = where(counts, x2, -np.inf), where(counts, y2, -np.inf)
        store_fields(nodes, (node, 0, 0), (x1, y1, x2, y2))
        if node:
            parent, lane = (node - 1) >> FAN_BITS, (node - 1) & (FAN - 1)
            store(alive, (parent,), peek(alive, (parent,)) | 1 << lane)
            for field, bound in enumerate((least(x1), least(y1), greatest(x2), greatest(y2))):
                store(nodes, (parent, field, lane), bound)
            store(areas, (parent, _LEAST, lane), least(where(counts, smallest, np.inf)))
            store(areas, (parent, _GREATEST, lane), greatest(where(counts, largest, 0)))


@inline
def find_leaves(
    shape: Shape, metric: int, threshold: Any, tree: tuple[Array, Array, Array], queue: Array
) -> tuple[int, int]:
    """List in `queue` the live nodes where one box may overlap another by more than `threshold`.

    Parents come before their children. Return where the leaves start and end.
    """
    nodes, areas, alive = tree
    area = area_of(shape)
    # Breadth first, so that one level's loads do not wait for each other.
    store(queue, (0,), 0)
    head, tail = 0, 1
    while head < tail and peek(queue, (head,)) < len(areas):
        node = peek(queue, (head,))
        head += 1
        shared = intersection(load_fields(nodes, (node, 0, 0), BOX_FIELDS, FAN), shape)
        most_shared = minimum(shared, load(areas, (node, _GREATEST, 0), FAN))
        smallest = load(areas, (node, _LEAST, 0), FAN)
        least_whole = minimum(smallest, area) if metric == IOS else maximum(smallest, area)
        too_little = (most_shared <= 0) | (most_shared < least_whole * threshold * SLACK)
        children = peek(alive, (node,)) & ~mask_bits(too_little)
        while children:
            child = node * FAN + lowest_bit(children) + 1
            store(queue, (tail,), child)
            tail += peek(alive, (child,)) != 0
            children &= children - 1
    return head, tail
