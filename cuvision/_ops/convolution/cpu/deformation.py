"""Where the samples of a deformable convolution lie, and how their pixels are read.

Every kernel locates one sample at a time, between runs of channels. For that pattern, the vectors
and tables of ``sampling/cpu/taps.py`` take twice as long as this scalar code.
"""

from typing import Any, NamedTuple, TypeAlias

import numpy as np

from cuvision._core.dtypes import Array
from cuvision._core.image_blocks import Block
from cuvision._core.staging import as_nhwc, channels_last
from cuvision._core.windows import Window
from cuvision._cpu.channel_vectors import load_partial
from cuvision._cpu.jit import DenseInput, inline
from cuvision._cpu.simd.memory import load_scalar, zero_of
from cuvision._cpu.simd.vectors import Vector, cast, floor, maximum, minimum, splat
from cuvision._ops.convolution.params import ChannelRuns, Convolution, Deformation
from cuvision._ops.sampling.cpu.taps import OUTSIDE

# The byte offsets and the weights of a sample's four pixels, row by row.
Corners: TypeAlias = tuple[int, int, int, int]
CornerWeights: TypeAlias = tuple[float, float, float, float]


class BlockSamples(NamedTuple):
    """The window, offsets and masks of a block of the result. Arrays are in the compute type."""

    window: Window  # reads the whole images, but counts results from the block's first pixel
    offsets: DenseInput  # [images, rows, columns, offset groups, taps, 2]
    masks: DenseInput  # the same without the last axis, or empty if there is no mask


def block_samples(convolution: Convolution, deformation: Deformation, block: Block) -> BlockSamples:
    images, _, window, _ = convolution
    offset, mask = deformation.within(block)
    offsets = as_nhwc(channels_last(offset, images.dtype))
    shape = *offsets.shape[:3], offsets.shape[3] // (2 * window.taps), window.taps
    masks = np.empty((0,) * 5, images.dtype)
    if mask is not None:
        masks = as_nhwc(channels_last(mask, images.dtype)).reshape(shape)
    whole = block._replace(rows=slice(0, None), columns=slice(0, None))
    return BlockSamples(window.relative_to(whole, block), offsets.reshape(*shape, 2), masks)


@inline
def window_origin(window: Window, offsets: Array, pixel: int) -> tuple[int, int, int]:
    """For a pixel of a block: its image, and the input's row and column at its first tap."""
    line, column = divmod(pixel, offsets.shape[2])
    image, row = divmod(line, offsets.shape[1])
    return image, row * window.row_stride - window.top, column * window.column_stride - window.left


@inline
def _split_coordinate(pixel: int, offset: float) -> tuple[int, float]:
    """Split ``pixel + offset`` into its floor and its fraction.

    A NaN offset gives a floor outside the image and a NaN fraction.
    """
    # The pixel is added as an integer, so the fraction is as exact far from the origin as near it.
    clamped = minimum(maximum(offset, -(2.0**31)), 2.0**31)
    whole = floor(clamped)
    return pixel + int(whole), clamped - whole if offset == offset else offset


@inline
def locate_sample(
    images: Array, origin: int, tap: tuple[int, int], offsets: Array, sample: int
) -> tuple[Corners, float, float]:
    """Return the byte offsets of a sample's four pixels, and its fractions (dy, dx).

    `tap` is the sample's (y, x) before its offset, and `origin` is the byte offset of pixel (0, 0).
    A pixel beyond the image gets OUTSIDE.
    """
    _, _, height, width = images.shape
    y, dy = _split_coordinate(tap[0], load_scalar(offsets, 2 * sample * offsets.itemsize))
    x, dx = _split_coordinate(tap[1], load_scalar(offsets, (2 * sample + 1) * offsets.itemsize))
    row_step, column_step = images.strides[2], images.strides[3]
    first = origin + y * row_step + x * column_step
    corners = first, first + column_step, first + row_step, first + row_step + column_step
    if not (0 <= y < height - 1 and 0 <= x < width - 1):
        upper, lower = 0 <= y < height, -1 <= y < height - 1
        left, right = 0 <= x < width, -1 <= x < width - 1
        corners = (
            corners[0] if upper & left else OUTSIDE,
            corners[1] if upper & right else OUTSIDE,
            corners[2] if lower & left else OUTSIDE,
            corners[3] if lower & right else OUTSIDE,
        )
    return corners, dy, dx


@inline
def load_mask(masks: Array, sample: int) -> Any:
    """A sample's mask, or 1 if `masks` is empty."""
    return load_scalar(masks, sample * masks.itemsize) if len(masks) else cast(1, zero_of(masks))


@inline
def corner_weights(dy: float, dx: float, mask: float) -> CornerWeights:
    one = cast(1, mask)
    upper, lower = (one - dy) * mask, dy * mask
    return upper * (one - dx), upper * dx, lower * (one - dx), lower * dx


@inline
def load_corner(images: Array, corner: int, at: int, remaining: int, lanes: int) -> Vector:
    """Load a pixel's channels, or zeros if it is outside. A zero weight would not cancel a NaN."""
    if corner < 0:
        return splat(zero_of(images), lanes)
    return load_partial(images, corner + at, remaining, lanes)


@inline
def start_in_columns(columns: Array, runs: ChannelRuns, run: int, pixel: int) -> int:
    """The byte offset in `columns` of a run of channels, at a pixel's first tap.

    Each later tap lies one group's channels further on.
    """
    group, run_in_group = divmod(run, runs.per_group)
    return int(
        group * columns.strides[0]
        + pixel * columns.strides[3]
        + run_in_group * runs.length * columns.itemsize
    )
