"""The launch side of ``pixels.cuh``, and of ``pack_bits.cu``."""

import math
from typing import NamedTuple

from cuvision._core.devices import new_array
from cuvision._core.dtypes import UINT32, Array, is_float
from cuvision._gpu.loader import capped_grid, ceil_div, element_strides, load_kernel, type_name
from cuvision._gpu.sources import Options, constant

_SOURCE = "masks/pack_bits"
THREADS = constant(_SOURCE, "THREADS")
_PACKS_PER_PART = THREADS * constant(_SOURCE, "PACKS_PER_THREAD")


class MaskLayout(NamedTuple):
    mask_step: int
    line_step: int
    pack_step: int
    parts: int
    parts_per_mask: int
    lines: int
    packs: int


def describe_pixels(masks: Array, multiple: int = 1) -> tuple[Array, MaskLayout, int, Options]:
    """A kernel's `pixels`, `masks` and `value_bits`, and its options, for [N, lines, length].

    The parts cover lines that are padded to a `multiple` of pixels.
    """
    size = masks.itemsize
    pixels, (count, lines, length) = masks.view(f"u{size}"), masks.shape
    mask_step, line_step, step = element_strides(pixels)
    spans = (mask_step * size, line_step * size, length * size)
    is_vectorised = step == 1 and pixels.is_aligned(16) and math.gcd(*spans) % 16 == 0
    pack = 16 // size if is_vectorised else 1
    parts = ceil_div(lines * (ceil_div(length, multiple) * multiple // pack), _PACKS_PER_PART)
    layout = MaskLayout(
        mask_step, line_step, step * pack, count * parts, parts, lines, length // pack
    )
    options: Options = {"PIXEL": type_name(pixels.dtype), "VECTORED": int(is_vectorised)}
    return pixels, layout, 2 ** (8 * size - is_float(masks.dtype)) - 1, options


def pack_bits(masks: Array) -> Array:
    """[N, lines, length] masks as [N, lines, words] bits."""
    pixels, layout, value_bits, options = describe_pixels(masks, 32)
    words = ceil_div(masks.shape[2], 32)
    bits = new_array(masks, (*masks.shape[:2], words), UINT32)
    load_kernel(_SOURCE, **options)(
        capped_grid(layout.parts), (THREADS,), pixels, layout, value_bits, words, bits
    )
    return bits
