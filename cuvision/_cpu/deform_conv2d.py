"""The columns of a deformable convolution, sampled a vector of channels at a time."""

import functools
from collections.abc import Callable

from cuvision._core.blocks import Block
from cuvision._core.convolutions import Convolution, Deformation, Runs, runs_of
from cuvision._core.dtypes import Array
from cuvision._core.windows import Window
from cuvision._cpu.channels import lanes_for_run, store_run
from cuvision._cpu.deformation import (
    load_corner,
    mask_of,
    place,
    samples_of,
    shares_of,
    start_in_columns,
    window_of,
)
from cuvision._cpu.jit import DenseInput, DenseOutput, Input, Static, kernel
from cuvision._cpu.simd import fma
from cuvision._cpu.threads import spread


def deform_conv2d(
    convolution: Convolution, deformation: Deformation, block: Block, columns: Array
) -> None:
    """From dense, channels-last images, fill a block's columns."""
    work = column_sampler(convolution, deformation, block, columns)
    spread(work, 0, columns[0, ..., 0].size, 0.4 * columns.size)


def column_sampler(
    convolution: Convolution, deformation: Deformation, block: Block, columns: Array
) -> Callable[[int, int], None]:
    """A function that fills the columns of a range of the block's pixels."""
    runs, samples = runs_of(convolution, deformation), samples_of(convolution, deformation, block)
    images, lanes = convolution.images[block.images], lanes_for_run(runs.length)
    return functools.partial(_sample, images, *samples, runs, columns, lanes)


@kernel
def _sample(
    images: Input,
    window: Window,
    moves: DenseInput,
    masks: DenseInput,
    runs: Runs,
    columns: DenseOutput,
    lanes: Static,
    start: int,
    stop: int,
) -> None:
    """The block's pixels [start, stop)."""
    groups, taps = moves.shape[3], moves.shape[4]
    run_bytes = runs.length * images.itemsize
    for pixel in range(start, stop):
        image, top, left = window_of(window, moves, pixel)
        for run in range(groups * runs.per_offset_group):
            origin = image * images.strides[0] + run * run_bytes
            write = start_in_columns(columns, runs, run, pixel)
            sample = (pixel * groups + run // runs.per_offset_group) * taps
            for row in range(window.rows):
                for column in range(window.columns):
                    tap = top + row * window.row_dilation, left + column * window.column_dilation
                    corners, down, across = place(images, origin, tap, moves, sample)
                    shares = shares_of(down, across, mask_of(masks, sample))
                    for channel in range(0, runs.length, lanes):
                        at, remaining = channel * images.itemsize, runs.length - channel
                        total = load_corner(images, corners[0], at, remaining, lanes) * shares[0]
                        for corner in range(1, 4):
                            values = load_corner(images, corners[corner], at, remaining, lanes)
                            total = fma(values, shares[corner], total)
                        store_run(columns, write + at, remaining, total, lanes)
                    sample, write = sample + 1, write + runs.per_group * run_bytes
