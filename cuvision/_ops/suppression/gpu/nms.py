"""Launches ``nms.cu``."""

from typing import NamedTuple

from cuvision._core.devices import new_array
from cuvision._core.dtypes import INT32, UINT32, Array
from cuvision._gpu.loader import ceil_div, load_kernel
from cuvision._gpu.sources import constant
from cuvision._ops.boxes.gpu.box_layout import box_layout, box_options
from cuvision._ops.suppression.gpu.ranking import label_keys, rank
from cuvision._ops.suppression.params import Suppression

_CANDIDATES, _TILE_BOXES, _ROUND, _CHUNK = (
    constant("suppression/nms", name) for name in ("CANDIDATES", "TILE_BOXES", "ROUND", "CHUNK")
)
# Caps the blocks along y that compare a chunk with the kept boxes: 2,048 in all for a full chunk.
_MAX_KEPT_TILES = 128


class Chunk(NamedTuple):
    first: int
    length: int
    pitch: int
    limit: int


def nms(boxes: Array, scores: Array, labels: Array | None, rule: Suppression) -> Array:
    order, keys = rank(scores), None if labels is None else label_keys(labels)
    count, layout = len(boxes), box_layout(boxes, rule.format)
    options = {**box_options(boxes), "LABELLED": int(labels is not None)}
    find_overlaps = load_kernel("suppression/nms", "find_overlaps", **options)
    settle = load_kernel("suppression/nms", "settle", **options)
    # The boxes in a chunk, rounded up to whole words. `overlaps` has a bit for each pair of boxes.
    pitch = 32 * ceil_div(min(count, _CHUNK), 32)
    overlaps = new_array(boxes, (pitch // 32, pitch), UINT32)
    suppressed, kept = new_array(boxes, (pitch,), UINT32), new_array(boxes, (), INT32)
    for first in range(0, count, _CHUNK):
        chunk = Chunk(first, min(count - first, _CHUNK), pitch, rule.limit)
        kept_tiles = min(ceil_div(min(first, rule.limit), _TILE_BOXES), _MAX_KEPT_TILES)
        tiles = ceil_div(chunk.length, _TILE_BOXES) + kept_tiles
        find_overlaps(
            (ceil_div(chunk.length, _CANDIDATES), tiles), (_CANDIDATES,),
            boxes, layout, keys, order, chunk, rule.metric, rule.threshold,
            kept, overlaps, suppressed,
        )  # fmt: skip
        settle((1,), (_ROUND,), order, chunk, overlaps, suppressed, kept)
    return boxes.plan.first_of(order, boxes.plan.read_count(kept))
