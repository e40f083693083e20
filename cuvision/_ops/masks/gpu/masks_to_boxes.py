"""Launches ``masks_to_boxes.cu``."""

import math
from typing import NamedTuple

from cuvision._core.devices import new_array, new_full
from cuvision._core.dtypes import FLOAT32, UINT32, Array, is_float
from cuvision._gpu.loader import (
    capped_grid,
    ceil_div,
    element_strides,
    is_transposed,
    load_kernel,
    type_name,
)
from cuvision._gpu.sources import constant

_SOURCE = "masks/masks_to_boxes"
_THREADS = constant(_SOURCE, "THREADS")
_PACKS_PER_SLAB = _THREADS * constant(_SOURCE, "PACKS_PER_THREAD")


class MaskLayout(NamedTuple):
    mask_step: int
    line_step: int
    pack_step: int
    slabs: int
    slabs_per_mask: int
    lines: int
    packs: int


def masks_to_boxes(masks: Array) -> Array:
    size = masks.itemsize
    value_bits = 2 ** (8 * size - is_float(masks.dtype)) - 1
    line_axis = is_transposed(masks)
    pixels = (masks.swapaxes(1, 2) if line_axis else masks).view(f"u{size}")
    count, lines, length = pixels.shape
    mask_step, line_step, step = element_strides(pixels)
    spans = (mask_step * size, line_step * size, length * size)
    is_vectorised = step == 1 and pixels.is_aligned(16) and math.gcd(*spans) % 16 == 0
    pack = 16 // size if is_vectorised else 1
    slabs = ceil_div(lines * length // pack, _PACKS_PER_SLAB)
    layout = MaskLayout(
        mask_step, line_step, step * pack, count * slabs, slabs, lines, length // pack
    )
    options: dict[str, str | int] = {
        "PIXEL": type_name(pixels.dtype),
        "VECTORED": int(is_vectorised),
    }
    extents, result = new_full(masks, (count, 4), UINT32), new_array(masks, (count, 4), FLOAT32)
    launch = load_kernel(_SOURCE, "find_extents", **options)
    launch(capped_grid(layout.slabs), (_THREADS,), pixels, layout, value_bits, extents)
    launch = load_kernel(_SOURCE, "write_boxes", **options)
    launch((ceil_div(count, _THREADS),), (_THREADS,), extents, count, line_axis, result)
    return result
