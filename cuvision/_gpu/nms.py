"""Launches ``nms.cu``."""

from typing import NamedTuple

import cupy
import numpy as np

from cuvision._core.boxes import Suppression
from cuvision._core.dtypes import Array, compute_dtype, is_float
from cuvision._gpu.loader import blocks_for, load_kernel, steps_of, type_name
from cuvision._gpu.ranking import rank
from cuvision._gpu.sources import constant

_CANDIDATES, _RIVALS, _ROUND, _CHUNK = (
    constant("nms", name) for name in ("CANDIDATES", "RIVALS", "ROUND", "CHUNK")
)
_MOST_KEPT_TILES = 128  # blocks that share out the kept boxes; with a full chunk, 2,048 in all


class BoxLayout(NamedTuple):
    box_step: int
    column_step: int
    format: int


class Chunk(NamedTuple):
    first: int
    length: int
    pitch: int
    limit: int


def nms(boxes: Array, scores: Array, rule: Suppression) -> Array:
    count = len(boxes)
    with boxes.device:
        if not is_float(boxes.dtype):
            boxes = boxes.astype(compute_dtype(boxes.dtype))
        box_step, column_step = steps_of(boxes)
        layout = BoxLayout(box_step, column_step, rule.format)
        find_overlaps = load_kernel("nms", "find_overlaps", BOX=type_name(boxes.dtype))
        settle = load_kernel("nms", "settle", BOX=type_name(boxes.dtype))

        order = rank(scores)
        words = blocks_for(min(count, _CHUNK), 32)
        pitch = 32 * words
        overlaps = cupy.empty((words, pitch), np.uint32)
        struck = cupy.empty(pitch, np.uint32)
        kept = cupy.empty((), np.int32)
        for first in range(0, count, _CHUNK):
            chunk = Chunk(first, min(count - first, _CHUNK), pitch, rule.limit)
            kept_tiles = min(blocks_for(min(first, rule.limit), _RIVALS), _MOST_KEPT_TILES)
            tiles = blocks_for(chunk.length, _RIVALS) + kept_tiles
            find_overlaps(
                (blocks_for(chunk.length, _CANDIDATES), tiles), (_CANDIDATES,),
                boxes, layout, order, chunk, rule.metric, rule.threshold, kept, overlaps, struck,
            )  # fmt: skip
            settle((1,), (_ROUND,), order, chunk, overlaps, struck, kept)
        return order[: kept.item()]
