"""Launches ``nms.cu``."""

from typing import NamedTuple

import cupy
import numpy as np

from cuvision._core.dtypes import Array
from cuvision._core.suppression import Suppression
from cuvision._gpu.boxes import box_layout, shape_options
from cuvision._gpu.loader import Launch, blocks_for, load_kernel
from cuvision._gpu.plans import planned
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
    with boxes.device:
        # First, so that the GPU ranks while the rest is made ready.
        order = rank(scores)
        keys = None if labels is None else label_keys(labels)
        plan = _kept_plan if len(boxes) <= _CHUNK else _plan  # a long one is not worth its memory
        pitch, chunks = plan(boxes, labels is not None, rule)
        # Bare memory, which takes a third of an array's time: bits for each pair and each box.
        overlaps, struck = cupy.cuda.alloc(pitch * pitch // 8), cupy.cuda.alloc(4 * pitch)
        kept = cupy.ndarray((), np.int32)
        for find_overlaps, settle in chunks:
            find_overlaps(boxes, keys, order, kept, overlaps, struck)
            settle(order, overlaps, struck, kept)
        return order[: kept.item()]


def _plan(
    boxes: Array, is_labelled: bool, rule: Suppression
) -> tuple[int, list[tuple[Launch, Launch]]]:
    """The boxes in a chunk, rounded up to whole words, and each chunk's launches."""
    count, layout = len(boxes), box_layout(boxes, rule.format)
    options = {**shape_options(boxes), "LABELLED": int(is_labelled)}
    finder, settler = (load_kernel("nms", name, **options) for name in ("find_overlaps", "settle"))
    pitch, chunks = 32 * blocks_for(min(count, _CHUNK), 32), []
    for first in range(0, count, _CHUNK):
        chunk = Chunk(first, min(count - first, _CHUNK), pitch, rule.limit)
        kept_tiles = min(blocks_for(min(first, rule.limit), _RIVALS), _MOST_KEPT_TILES)
        tiles = blocks_for(chunk.length, _RIVALS) + kept_tiles
        find_overlaps = finder.bind(
            (blocks_for(chunk.length, _CANDIDATES), tiles), (_CANDIDATES,),
            boxes, layout, None, None, chunk, rule.metric, rule.threshold, None, None, None,
        )  # fmt: skip
        chunks.append((find_overlaps, settler.bind((1,), (_ROUND,), None, chunk, None, None, None)))
    return pitch, chunks


_kept_plan = planned(_plan)
