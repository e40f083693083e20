"""Launches ``nms.cu``."""

from typing import NamedTuple

from cuvision._core.devices import new_array
from cuvision._core.dtypes import INDEX, INT32, UINT32, Array
from cuvision._gpu.loader import ceil_div, load_kernel
from cuvision._gpu.sources import constant
from cuvision._ops.boxes.gpu.box_layout import box_layout, shape_options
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
    is_fast: bool


def nms(boxes: Array, scores: Array, labels: Array | None, rule: Suppression) -> Array:
    indices, count = find_kept(boxes, scores, None if labels is None else label_keys(labels), rule)
    return boxes.plan.first_of(indices, boxes.plan.read_count(count))


def find_kept(
    boxes: Array, scores: Array, keys: Array | None, rule: Suppression
) -> tuple[Array, Array]:
    """An array that starts with the kept indices, and their count, which is still on the GPU."""
    order, count, layout = rank(scores), len(boxes), box_layout(boxes, rule.format)
    options = {**shape_options(boxes, rule.metric), "LABELLED": int(keys is not None)}
    find_overlaps = load_kernel("suppression/nms", "find_overlaps", **options)
    settle = load_kernel("suppression/nms", "settle", **options)
    # The boxes in a chunk, rounded up to whole words. `overlaps` has a bit for each pair of boxes.
    pitch = 32 * ceil_div(min(count, _CHUNK), 32)
    overlaps = new_array(boxes, (pitch // 32, pitch), UINT32)
    suppressed, kept = new_array(boxes, (pitch,), UINT32), new_array(boxes, (), INT32)
    indices = new_array(boxes, (count,), INDEX) if rule.is_fast else order
    for first in range(0, count, _CHUNK):
        chunk = Chunk(first, min(count - first, _CHUNK), pitch, rule.limit, rule.is_fast)
        suppressors = first if rule.is_fast else min(first, rule.limit)
        kept_tiles = min(ceil_div(suppressors, _TILE_BOXES), _MAX_KEPT_TILES)
        tiles = ceil_div(chunk.length, _TILE_BOXES) + kept_tiles
        find_overlaps(
            (ceil_div(chunk.length, _CANDIDATES), tiles), (_CANDIDATES,),
            boxes, layout, keys, order, chunk, rule.metric, rule.threshold,
            kept, overlaps, suppressed,
        )  # fmt: skip
        settle((1,), (_ROUND,), order, chunk, overlaps, suppressed, indices, kept)
    return indices, kept
