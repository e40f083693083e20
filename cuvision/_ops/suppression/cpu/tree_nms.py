"""NMS among many boxes: each box, best first, searches a `BoxTree` for those that it suppresses."""

from typing import NamedTuple

import numpy as np

from cuvision._core.dtypes import INDEX, Array
from cuvision._cpu.jit import DenseInput, DenseOutput, Static, inline, kernel
from cuvision._cpu.radix_sort import INDEX_MASK
from cuvision._cpu.simd.memory import (
    load_fields,
    load_scalar,
    local_array,
    prefetch,
    splat_fields,
    store,
    zero_of,
)
from cuvision._cpu.simd.vectors import cast, lowest_bit, mask_bits, minimum
from cuvision._ops.boxes.cpu.any_format import fields_for, overlap
from cuvision._ops.suppression.cpu.box_tree import (
    FAN_BITS,
    FANOUT,
    BoxTree,
    empty_tree,
    fill_tree,
)
from cuvision._ops.suppression.cpu.hilbert_order import hilbert_order
from cuvision._ops.suppression.cpu.tree_search import Search, find_leaves, search_for
from cuvision._ops.suppression.params import Suppression

NO_OWNERS = np.empty(0, INDEX)
_CACHED_BOXES = 20_000  # a tree of more is not in the L2 cache, so its leaves are prefetched
_AHEAD = 4  # by this many
_GROUP = 64  # how many ranked boxes are checked at a time, to filter out the suppressed ones


class Quotas(NamedTuple):
    """A limit on each class, for boxes that suppress across classes. Empty if there is none."""

    labels: DenseInput
    rooms: DenseOutput  # how many more boxes each class may keep


class Walk(NamedTuple):
    order: DenseOutput  # the ranked entries, whose front is overwritten with the kept indices
    members: DenseInput  # the same entries, in the order of the tree's leaves
    queue: DenseOutput
    owners: DenseOutput  # for each dropped box, the box that dropped it; or empty


_NO_QUOTAS = Quotas(NO_OWNERS, NO_OWNERS)


def suppress_with_tree(
    boxes: Array,
    order: Array,
    rule: Suppression,
    slots: Array,
    owners: Array = NO_OWNERS,
    quotas: Quotas = _NO_QUOTAS,
) -> int:
    """Move the kept indices to the front of `order`, and return their count."""
    fields = fields_for(rule.format, rule.metric)
    # Reading the boxes in memory order spares a cache miss for each.
    members = np.arange(len(boxes)) if len(order) == len(boxes) else order.copy()
    hilbert_order(boxes, rule.format, fields, members)
    tree = empty_tree(boxes, len(members), fields, slots)
    fill_tree(boxes, rule.format, members, tree, fields)
    walk = Walk(order, members, np.empty(len(tree.alive), np.int32), owners)
    search = search_for(fields, rule.metric, rule.threshold)
    visited = kept = 0
    while visited < len(order):
        visited, kept = _walk(tree, walk, quotas, rule, search, visited, kept, fields)
    return kept


@inline
def set_owners(owners: Array, entries: Array, lanes: int, owner: int) -> None:
    """Record `owner` for the entries whose bits are set in `lanes`."""
    while lanes:
        store(owners, (load_scalar(entries, (lowest_bit(lanes),)) & INDEX_MASK,), owner)
        lanes &= lanes - 1


@kernel
def _walk(
    tree: BoxTree,
    walk: Walk,
    quotas: Quotas,
    rule: Suppression,
    search: Search,
    visited: int,
    kept: int,
    fields: Static,
) -> tuple[int, int]:
    """Resume NMS at ``order[visited]``, and return the new `visited` and `kept` counts.

    It stops early after the search's `nodes_per_call`.
    """
    branches, leaves, alive, slots = tree
    order, members, queue, owners = walk
    leaf_alive = alive[len(branches) :]
    survivors = local_array(0, (_GROUP, 2))
    threshold = cast(rule.threshold, zero_of(leaves))
    is_large, work = len(order) > _CACHED_BOXES, 0
    for first in range(visited, len(order), _GROUP):
        if work > search.nodes_per_call:
            return first, kept
        # Filter out suppressed boxes without branching. Most of the survivors will be kept.
        count = 0
        for position in range(first, minimum(first + _GROUP, len(order))):
            ahead = load_scalar(order, (minimum(position + _GROUP, len(order) - 1),))
            prefetch(slots, (ahead & INDEX_MASK,))
            index = load_scalar(order, (position,)) & INDEX_MASK
            slot = load_scalar(slots, (index,))
            store(survivors, (count, 0), index)
            store(survivors, (count, 1), slot)
            is_alive = load_scalar(leaf_alive, (slot >> FAN_BITS,)) >> (slot & (FANOUT - 1)) & 1
            count += is_alive | rule.is_fast
        for survivor in range(-_AHEAD, count):
            if is_large and survivor + _AHEAD < count:
                leaf = load_scalar(survivors, (survivor + _AHEAD, 1)) >> FAN_BITS
                _prefetch_row(leaves, leaf)
                _prefetch_row(branches, (leaf + len(branches) - 1) >> FAN_BITS)
            if survivor < 0:
                continue
            index = load_scalar(survivors, (survivor, 0))
            slot = load_scalar(survivors, (survivor, 1))
            leaf, lane = slot >> FAN_BITS, slot & (FANOUT - 1)
            own_lanes = load_scalar(leaf_alive, (leaf,))
            store(leaf_alive, (leaf,), own_lanes & ~(1 << lane))
            if own_lanes >> lane & 1 and _takes_room(quotas, index):
                store(order, (kept,), index)
                kept += 1
                if kept == rule.limit:
                    return len(order), kept
            elif not rule.is_fast:
                continue
            shape = splat_fields(leaves, (leaf, 0, lane), fields, FANOUT)
            start, stop = find_leaves(shape, search, tree, queue)
            work += stop
            for at in range(start, stop):
                if is_large and at + _AHEAD < stop:
                    _prefetch_row(leaves, load_scalar(queue, (at + _AHEAD,)) - len(branches))
                leaf = load_scalar(queue, (at,)) - len(branches)
                others = load_fields(leaves, (leaf, 0, 0), fields, FANOUT)
                alive_lanes = load_scalar(leaf_alive, (leaf,))
                overlaps = overlap(others, shape, rule.metric, threshold, alive_lanes)
                dropped = mask_bits(overlaps > threshold) & alive_lanes
                store(leaf_alive, (leaf,), alive_lanes ^ dropped)
                if len(owners):
                    set_owners(owners, members[leaf * FANOUT :], dropped, index)
    return len(order), kept


@inline
def _prefetch_row(nodes: Array, node: int) -> None:
    for line in range(0, nodes.strides[0], 64):
        prefetch(nodes, node * nodes.strides[0] + line)


@inline
def _takes_room(quotas: Quotas, index: int) -> bool:
    """Count a box against its class's quota. Return False if that is used up."""
    if not len(quotas.rooms):
        return True
    label = load_scalar(quotas.labels, (index,))
    room = load_scalar(quotas.rooms, (label,))
    store(quotas.rooms, (label,), room - 1)
    return bool(room > 0)
