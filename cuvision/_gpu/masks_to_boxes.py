"""Launches ``masks_to_boxes.cu``."""

import math
from typing import NamedTuple

from cuvision._core.devices import full_beside, new_array
from cuvision._core.dtypes import FLOAT32, UINT32, Array, is_float
from cuvision._gpu.loader import (
    blocks_for,
    capped_grid,
    is_transposed,
    load_kernel,
    steps_of,
    type_name,
)
from cuvision._gpu.sources import constant

_OP = "masks_to_boxes"
_THREADS = constant(_OP, "THREADS")
_PACKS_PER_SLAB = _THREADS * constant(_OP, "PACKS_PER_THREAD")


class Masks(NamedTuple):
    mask_step: int
    line_step: int
    pack_step: int
    slabs: int
    slabs_per_mask: int
    lines: int
    packs: int


def masks_to_boxes(masks: Array) -> Array:
    size = masks.itemsize
    significant = 2 ** (8 * size - is_float(masks.dtype)) - 1
    across = is_transposed(masks)
    pixels = (masks.swapaxes(1, 2) if across else masks).view(f"u{size}")
    count, lines, length = pixels.shape
    mask_step, line_step, step = steps_of(pixels)
    spans = (mask_step * size, line_step * size, length * size)
    is_vectored = step == 1 and pixels.is_aligned(16) and math.gcd(*spans) % 16 == 0
    pack = 16 // size if is_vectored else 1
    slabs = blocks_for(lines * length // pack, _PACKS_PER_SLAB)
    layout = Masks(mask_step, line_step, step * pack, count * slabs, slabs, lines, length // pack)
    options: dict[str, str | int] = {"PIXEL": type_name(pixels.dtype), "VECTORED": int(is_vectored)}
    extents, result = full_beside(masks, (count, 4), UINT32), new_array(masks, (count, 4), FLOAT32)
    launch = load_kernel(_OP, "find_extents", **options)
    launch(capped_grid(layout.slabs), (_THREADS,), pixels, layout, significant, extents)
    launch = load_kernel(_OP, "write_boxes", **options)
    launch((blocks_for(count, _THREADS),), (_THREADS,), extents, count, across, result)
    return result
