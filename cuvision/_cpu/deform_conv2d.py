"""The columns of a deformable convolution, sampled a vector of channels at a time."""

import functools

from cuvision._core.blocks import Block
from cuvision._core.convolutions import Convolution, Deformation, Runs, runs_of
from cuvision._core.dtypes import Array
from cuvision._cpu.channels import lanes_for_run, store_run
from cuvision._cpu.deformation import (
    corners_of,
    load_corner,
    place_samples,
    shares_of,
    start_in_columns,
)
from cuvision._cpu.jit import DenseInput, DenseOutput, Input, Static, kernel
from cuvision._cpu.memory import peek
from cuvision._cpu.simd import fma
from cuvision._cpu.threads import spread


def deform_conv2d(
    convolution: Convolution, deformation: Deformation, block: Block, columns: Array
) -> None:
    """From dense, channels-last images, fill a block's columns."""
    runs, samples = (
        runs_of(convolution, deformation),
        place_samples(convolution, deformation, block),
    )
    images, lanes = convolution.images[block.images], lanes_for_run(runs.length)
    work = functools.partial(_sample, images, *samples, runs, columns, lanes)
    spread(work, 0, columns[0, ..., 0].size, 0.4 * columns.size)


@kernel
def _sample(
    images: Input,
    offsets: DenseInput,
    weights: DenseInput,
    masks: DenseInput,
    runs: Runs,
    columns: DenseOutput,
    lanes: Static,
    start: int,
    stop: int,
) -> None:
    """The block's pixels [start, stop)."""
    _, rows, width, groups, taps = masks.shape
    run_bytes = runs.length * images.itemsize
    for run_of_pixel in range(
        start * groups * runs.per_offset_group, stop * groups * runs.per_offset_group
    ):
        pixel, run = divmod(run_of_pixel, groups * runs.per_offset_group)
        origin = pixel // (rows * width) * images.strides[0] + run * run_bytes
        write = start_in_columns(columns, runs, run, pixel)
        first = run_of_pixel // runs.per_offset_group * taps
        for sample in range(first, first + taps):
            corners = corners_of(offsets, sample, origin)
            shares = shares_of(weights, sample, peek(masks, sample * masks.itemsize))
            for channel in range(0, runs.length, lanes):
                at, remaining = channel * images.itemsize, runs.length - channel
                total = load_corner(images, corners[0], at, remaining, lanes) * shares[0]
                for corner in range(1, 4):
                    values = load_corner(images, corners[corner], at, remaining, lanes)
                    total = fma(values, shares[corner], total)
                store_run(columns, write + at, remaining, total, lanes)
            write += runs.per_group * run_bytes
