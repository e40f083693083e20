"""Where the samples of a deformable convolution lie, and how their pixels are read."""

import math
from typing import NamedTuple

import numpy as np

from cuvision._core.blocks import Block
from cuvision._core.convolutions import Convolution, Deformation, Runs
from cuvision._core.dtypes import Array
from cuvision._core.sampling import BILINEAR, ZEROS, Sampling
from cuvision._core.staging import channels_last, pixels_of
from cuvision._core.windows import Window
from cuvision._cpu.channels import load_run
from cuvision._cpu.jit import DenseInput, DenseOutput, inline, kernel
from cuvision._cpu.memory import load, peek, store, zero_of
from cuvision._cpu.simd import Vector, splat
from cuvision._cpu.taps import LOCATIONS, OUTSIDE, describe_axes, place_taps

_SAMPLING = Sampling(BILINEAR, ZEROS, False, False)


class Samples(NamedTuple):
    """A block's, by pixel, then offset group, then tap. The first two are `taps.Tables`."""

    offsets: Array
    weights: Array
    masks: Array  # [images, rows, columns, offset groups, taps]


def place_samples(convolution: Convolution, deformation: Deformation, block: Block) -> Samples:
    """For dense, channels-last images."""
    images, _, window, _ = convolution
    offset, mask = deformation.within(block)
    moves = pixels_of(channels_last(offset, images.dtype))
    shape = *moves.shape[:3], moves.shape[3] // (2 * window.taps), window.taps
    axes = describe_axes(images.shape[2:], images.strides[2:])
    length = -(-math.prod(shape) // LOCATIONS) * LOCATIONS
    tables = np.empty((2, 2, length), np.int64), np.zeros((2, 2, length), images.dtype)
    corner = block.rows.start, block.columns.start
    _place(moves.reshape(*shape, 2), window, *corner, axes.astype(np.int64), _SAMPLING, *tables)
    if mask is None:
        return Samples(*tables, np.ones(shape, images.dtype))
    return Samples(*tables, pixels_of(channels_last(mask, images.dtype)).reshape(shape))


@kernel
def _place(
    moves: DenseInput,
    window: Window,
    first_row: int,
    first_column: int,
    axes: DenseInput,
    sampling: Sampling,
    offsets: DenseOutput,
    weights: DenseOutput,
) -> None:
    """The positions wait in the first row of each axis's weights."""
    count, rows, columns, groups, _, _ = moves.shape
    sample = 0
    for line in range(count * rows):
        top = (first_row + line % rows) * window.row_stride - window.top
        for column in range(columns):
            left = (first_column + column) * window.column_stride - window.left
            for _ in range(groups):
                for down in range(window.rows):
                    for across in range(window.columns):
                        at = 2 * sample * moves.itemsize
                        y, x = peek(moves, at), peek(moves, at + moves.itemsize)
                        store(weights, (1, 0, sample), top + down * window.row_dilation + y)
                        store(weights, (0, 0, sample), left + across * window.column_dilation + x)
                        sample += 1
    for axis in range(2):
        for at in range(0, sample, LOCATIONS):
            position = load(weights, (axis, 0, at), LOCATIONS)
            place_taps(position, axes, sampling, (offsets, weights), (axis, at), BILINEAR)


@inline
def corners_of(offsets: Array, sample: int, origin: int) -> tuple[int, int, int, int]:
    """The bytes at which a sample's four pixels start, row by row. Those outside are negative."""
    left, right = peek(offsets, (0, 0, sample)), peek(offsets, (0, 1, sample))
    upper, lower = peek(offsets, (1, 0, sample)), peek(offsets, (1, 1, sample))
    return (
        origin + upper + left if (upper | left) >= 0 else OUTSIDE,
        origin + upper + right if (upper | right) >= 0 else OUTSIDE,
        origin + lower + left if (lower | left) >= 0 else OUTSIDE,
        origin + lower + right if (lower | right) >= 0 else OUTSIDE,
    )


@inline
def shares_of(weights: Array, sample: int, mask: float) -> tuple[float, float, float, float]:
    """The weights of those four."""
    left, right = peek(weights, (0, 0, sample)), peek(weights, (0, 1, sample))
    upper, lower = peek(weights, (1, 0, sample)) * mask, peek(weights, (1, 1, sample)) * mask
    return upper * left, upper * right, lower * left, lower * right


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
