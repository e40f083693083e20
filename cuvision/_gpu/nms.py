"""Launches ``nms.cu``."""

from typing import NamedTuple

from cuvision._core.devices import new_array
from cuvision._core.dtypes import INT32, UINT32, Array
from cuvision._core.suppression import Suppression
from cuvision._gpu.boxes import box_layout, shape_options
from cuvision._gpu.loader import blocks_for, load_kernel
from cuvision._gpu.ranking import label_keys, rank
from cuvision._gpu.sources import constant

_CANDIDATES, _RIVALS, _ROUND, _CHUNK = (
    constant("nms", name) for name in ("CANDIDATES", "RIVALS", "ROUND", "CHUNK")
)
_MOST_KEPT_TILES = 128  # blocks that share out the kept boxes; with a full chunk, 2,048 in all


class Chunk(NamedTuple):
    first: int
    length: int
    pitch: int
    limit: int


def nms(boxes: Array, scores: Array, labels: Array | None, rule: Suppression) -> Array:
    order, keys = rank(scores), None if labels is None else label_keys(labels)
    count, layout = len(boxes), box_layout(boxes, rule.format)
    options = {**shape_options(boxes), "LABELLED": int(labels is not None)}
    find_overlaps = load_kernel("nms", "find_overlaps", **options)
    settle = load_kernel("nms", "settle", **options)
    # The boxes in a chunk, rounded up to whole words: there is a bit for each pair of them.
    pitch = 32 * blocks_for(min(count, _CHUNK), 32)
    overlaps = new_array(boxes, (pitch // 32, pitch), UINT32)
    struck, kept = new_array(boxes, (pitch,), UINT32), new_array(boxes, (), INT32)
    for first in range(0, count, _CHUNK):
        chunk = Chunk(first, min(count - first, _CHUNK), pitch, rule.limit)
        kept_tiles = min(blocks_for(min(first, rule.limit), _RIVALS), _MOST_KEPT_TILES)
        tiles = blocks_for(chunk.length, _RIVALS) + kept_tiles
        find_overlaps(
            (blocks_for(chunk.length, _CANDIDATES), tiles), (_CANDIDATES,),
            boxes, layout, keys, order, chunk, rule.metric, rule.threshold, kept, overlaps, struck,
        )  # fmt: skip
        settle((1,), (_ROUND,), order, chunk, overlaps, struck, kept)
    return boxes.plan.first_of(order, boxes.plan.read_count(kept))
