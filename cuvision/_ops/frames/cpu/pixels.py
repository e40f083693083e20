"""Reading a frame's pixels, three channels at a time. NV12 becomes RGB as it is read."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np

from cuvision._core.dtypes import UINT8
from cuvision._cpu.jit import Input, inline
from cuvision._cpu.simd.interleaved import load_interleaved
from cuvision._cpu.simd.memory import gather, load
from cuvision._cpu.simd.vectors import Vector, fma, maximum, minimum, repeat
from cuvision._ops.frames.inputs import Frames
from cuvision._ops.frames.nv12 import COLORS, Colors

NV12_LANES = 16
_CHROMA_LANES = NV12_LANES // 2
Triple: TypeAlias = tuple[Vector, Vector, Vector]

_NO_CHROMA = np.empty((0, 0, 0, 0), UINT8)


class Source(NamedTuple):
    """One [N, C, H, W] array of images, with its chroma planes and colour terms if it is NV12."""

    images: Input
    chroma: Input
    colors: Colors


def source_of(frames: Frames, batch: int) -> Source:
    planes, colors = frames.chroma[batch] if frames.chroma else (_NO_CHROMA, 0)
    return Source(frames.batches[batch], planes, COLORS[colors])


# Each reader takes a `place`, and a row. The gathering readers also accept a vector of rows.


@inline
def gather_pixels(place: tuple[Source, int, int, Vector], row: Any) -> Triple:
    """Gather three channels, repeating the last one if fewer remain.

    `place` is (source, image, first channel, columns).
    """
    (images, _, _), image, channel, columns = place
    image_step, channel_step, row_step, column_step = images.strides
    start, last = image * image_step, images.shape[1] - 1
    shifts = columns * column_step + row * row_step
    return (
        gather(images, start + channel * channel_step, shifts, 1),
        gather(images, start + minimum(channel + 1, last) * channel_step, shifts, 1),
        gather(images, start + minimum(channel + 2, last) * channel_step, shifts, 1),
    )


@inline
def gather_nv12(place: tuple[Source, int, int, Vector], row: Any) -> Triple:
    (luma, chroma, colors), image, _, columns = place
    y = gather(luma, (image, 0, 0, 0), columns * luma.strides[3] + row * luma.strides[2], 1)
    shifts = (columns >> 1) * chroma.strides[3] + (row >> 1) * chroma.strides[2]
    u, v = gather(chroma, (image, 0, 0, 0), shifts, 1), gather(chroma, (image, 1, 0, 0), shifts, 1)
    return _rgb(y, _chroma_terms(u, v, colors), colors)


@inline
def load_nv12(place: tuple[Source, int, int], row: int) -> Triple:
    """`place` is (source, image, an even column). The planes' rows must be contiguous."""
    (luma, chroma, colors), image, column = place
    u, v = load_interleaved(chroma, (image, 0, row >> 1, column >> 1), 2, _CHROMA_LANES)
    red, green, blue = _chroma_terms(u, v, colors)
    y = load(luma, (image, 0, row, column), NV12_LANES)
    return _rgb(y, (repeat(red, 2), repeat(green, 2), repeat(blue, 2)), colors)


@inline
def _chroma_terms(u: Vector, v: Vector, colors: Colors) -> Triple:
    """What is added to the scaled luma for each of R, G and B."""
    u, v, bias = u - 128, v - 128, colors.luma_bias
    green = fma(u, colors.green_u, fma(v, colors.green_v, bias))
    return fma(v, colors.red_v, bias), green, fma(u, colors.blue_u, bias)


@inline
def _rgb(y: Vector, terms: Triple, colors: Colors) -> Triple:
    gain = colors.luma_gain
    return (
        minimum(maximum(fma(y, gain, terms[0]), 0), 255),
        minimum(maximum(fma(y, gain, terms[1]), 0), 255),
        minimum(maximum(fma(y, gain, terms[2]), 0), 255),
    )
