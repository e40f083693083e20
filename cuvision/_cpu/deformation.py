"""Where the samples of a deformable convolution lie, and how their pixels are read.

Every kernel places one sample at a time, between runs of channels. The vectors and tables of `taps`
took twice as long over that.
"""

from typing import Any, TypeAlias

import numpy as np

from cuvision._core.blocks import Block
from cuvision._core.convolutions import Convolution, Deformation, Runs
from cuvision._core.dtypes import Array
from cuvision._core.staging import channels_last, pixels_of
from cuvision._core.windows import Window
from cuvision._cpu.channels import load_run
from cuvision._cpu.jit import inline
from cuvision._cpu.memory import peek, zero_of
from cuvision._cpu.simd import Vector, cast, floor, maximum, minimum, splat
from cuvision._cpu.taps import OUTSIDE

# For each of a sample's four pixels, row by row.
Corners: TypeAlias = tuple[int, int, int, int]
Shares: TypeAlias = tuple[float, float, float, float]


def samples_of(
    convolution: Convolution, deformation: Deformation, block: Block
) -> tuple[Window, Array, Array]:
    """The block's window, and its offsets and masks by image, row, column, offset group, tap."""
    images, _, window, _ = convolution
    offset, mask = deformation.within(block)
    moves = pixels_of(channels_last(offset, images.dtype))
    shape = *moves.shape[:3], moves.shape[3] // (2 * window.taps), window.taps
    masks = np.empty((0,) * 5, images.dtype)
    if mask is not None:
        masks = pixels_of(channels_last(mask, images.dtype)).reshape(shape)
    whole = block._replace(rows=slice(0, None), columns=slice(0, None))
    return window.between(whole, block), moves.reshape(*shape, 2), masks


@inline
def window_of(window: Window, moves: Array, pixel: int) -> tuple[int, int, int]:
    """The image of one of a block's pixels, and the row and column of its first tap."""
    line, column = divmod(pixel, moves.shape[2])
    image, row = divmod(line, moves.shape[1])
    return image, row * window.row_stride - window.top, column * window.column_stride - window.left


@inline
def _settle(pixel: int, move: float) -> tuple[int, float]:
    """The pixel before a position, which is outside for NaN, and the fraction past it."""
    # The pixel is added as an integer, so the fraction is as exact far from the origin as near it.
    near = minimum(maximum(move, -(2.0**31)), 2.0**31)
    whole = floor(near)
    return pixel + int(whole), near - whole if move == move else move


@inline
def place(
    images: Array, origin: int, tap: tuple[int, int], moves: Array, sample: int
) -> tuple[Corners, float, float]:
    """The bytes at which a sample's pixels start, or OUTSIDE, and how far it is down and across."""
    _, _, height, width = images.shape
    y, down = _settle(tap[0], peek(moves, 2 * sample * moves.itemsize))
    x, across = _settle(tap[1], peek(moves, (2 * sample + 1) * moves.itemsize))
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
    return corners, down, across


@inline
def mask_of(masks: Array, sample: int) -> Any:
    """Empty `masks` are none."""
    return peek(masks, sample * masks.itemsize) if len(masks) else cast(1, zero_of(masks))


@inline
def shares_of(down: float, across: float, mask: float) -> Shares:
    one = cast(1, mask)
    upper, lower = (one - down) * mask, down * mask
    return upper * (one - across), upper * across, lower * (one - across), lower * across


@inline
def load_corner(images: Array, corner: int, at: int, remaining: int, lanes: int) -> Vector:
    """An outside corner is a zero, not a pixel at weight zero: that pixel might be NaN."""
    if corner < 0:
        return splat(zero_of(images), lanes)
    return load_run(images, corner + at, remaining, lanes)


@inline
def start_in_columns(columns: Array, runs: Runs, run: int, pixel: int) -> int:
    """The byte at which a run of a pixel's first tap starts. Taps are a group's channels apart."""
    group, own = divmod(run, runs.per_group)
    return int(
        group * columns.strides[0]
        + pixel * columns.strides[3]
        + own * runs.length * columns.itemsize
    )
