"""From the gradient of a deformable convolution's columns, those of its input, offsets and mask.

A thread owns some channels of an image's sums, or some pixels' offsets. So the bits do not depend
on the threads.
"""

import contextlib
import functools
import math

import numpy as np

from cuvision._core.convolutions import ColumnGradients, Convolution, Deformation, Runs, runs_of
from cuvision._core.dtypes import Array
from cuvision._core.images import as_planes
from cuvision._core.staging import copy_images, filling
from cuvision._core.windows import Window
from cuvision._cpu.channels import lanes_for_run, load_run, store_run
from cuvision._cpu.deformation import (
    load_corner,
    mask_of,
    place,
    samples_of,
    shares_of,
    start_in_columns,
    window_of,
)
from cuvision._cpu.jit import DenseInput, DenseOutput, Input, Output, Static, kernel
from cuvision._cpu.memory import store, zero_of
from cuvision._cpu.simd import fma, lane_sum, splat
from cuvision._cpu.threads import spread

_DOT_LANES = 16  # four sums of these leave half of AVX2's registers free


def deform_conv2d_backward(
    column_gradients: ColumnGradients,
    convolution: Convolution,
    deformation: Deformation,
    of_input: Array | None,
    of_deformation: Deformation,
    deterministic: bool,
) -> None:
    """Fill those gradients that are not None. The images are dense and channels-last.

    They may lie in the memory of a planar `of_input`, which must therefore be written last.
    """
    images, runs = convolution.images, runs_of(convolution, deformation)
    lanes = lanes_for_run(runs.length)
    vectors = images.shape[1] // runs.length * -(-runs.length // lanes)
    room = contextlib.nullcontext() if of_input is None else filling(of_input, images.dtype)
    with room as sums:
        if sums is not None:
            sums.fill(0)
        for block, columns in column_gradients():
            samples = samples_of(convolution, deformation, block)
            if sums is not None:
                own_sums = sums[block.images]
                work = functools.partial(_scatter, columns, *samples, runs, own_sums, lanes)
                spread(work, 0, columns.shape[1] * vectors, 0.6 * columns.size)
            if any(gradient is not None for gradient in of_deformation):
                own = of_deformation.within(block)
                _fill_deformation(images[block.images], columns, samples, runs, own)


def _fill_deformation(
    images: Array,
    columns: Array,
    samples: tuple[Window, Array, Array],
    runs: Runs,
    out: Deformation,
) -> None:
    shape = samples[1].shape[:5]
    computed = np.empty((*shape, 2), images.dtype), np.empty(shape, images.dtype)
    lanes = min(lanes_for_run(runs.length), _DOT_LANES)
    work = functools.partial(_differentiate, images, columns, *samples, runs, *computed, lanes)
    spread(work, 0, math.prod(shape[:4]), 0.4 * columns.size)
    for values, gradient in zip(computed, out, strict=True):
        if gradient is not None:
            copy_images(as_planes(values.reshape(*shape[:3], -1), True), gradient)


@kernel
def _scatter(
    columns: DenseInput,
    window: Window,
    moves: DenseInput,
    masks: DenseInput,
    runs: Runs,
    sums: Output,
    lanes: Static,
    start: int,
    stop: int,
) -> None:
    """Vectors of channels [start, stop), counted through the images."""
    _, rows, width, groups, taps, _ = moves.shape
    vectors, run_bytes = (runs.length + lanes - 1) // lanes, runs.length * sums.itemsize
    for item in range(start, stop):
        run_of_image, vector = divmod(item, vectors)
        image, run = divmod(run_of_image, groups * runs.per_offset_group)
        at, remaining = vector * lanes * sums.itemsize, runs.length - vector * lanes
        origin = image * sums.strides[0] + run * run_bytes + at
        start_of_first = start_in_columns(columns, runs, run, 0) + at
        group = run // runs.per_offset_group
        for pixel in range(image * rows * width, (image + 1) * rows * width):
            _, top, left = window_of(window, moves, pixel)
            read = start_of_first + pixel * columns.strides[3]
            sample = (pixel * groups + group) * taps
            for row in range(window.rows):
                for column in range(window.columns):
                    tap = top + row * window.row_dilation, left + column * window.column_dilation
                    corners, down, across = place(sums, origin, tap, moves, sample)
                    shares = shares_of(down, across, mask_of(masks, sample))
                    grad = load_run(columns, read, remaining, lanes)
                    for corner in range(4):
                        if corners[corner] >= 0:
                            total = load_run(sums, corners[corner], remaining, lanes)
                            total = fma(grad, shares[corner], total)
                            store_run(sums, corners[corner], remaining, total, lanes)
                    sample, read = sample + 1, read + runs.per_group * run_bytes


@kernel
def _differentiate(
    images: Input,
    columns: DenseInput,
    window: Window,
    moves: DenseInput,
    masks: DenseInput,
    runs: Runs,
    of_offsets: DenseOutput,
    of_masks: DenseOutput,
    lanes: Static,
    start: int,
    stop: int,
) -> None:
    """Offset groups [start, stop), counted through the block's pixels."""
    groups, taps = moves.shape[3], moves.shape[4]
    run_bytes = runs.length * images.itemsize
    for item in range(start, stop):
        pixel, group = divmod(item, groups)
        image, top, left = window_of(window, moves, pixel)
        for tap in range(taps):
            sample, (row, column) = item * taps + tap, divmod(tap, window.columns)
            own = top + row * window.row_dilation, left + column * window.column_dilation
            corners, down, across = place(images, image * images.strides[0], own, moves, sample)
            # For each corner, the sum over channels of gradient times pixel.
            a = b = c = d = splat(zero_of(images), lanes)
            for run in range(group * runs.per_offset_group, (group + 1) * runs.per_offset_group):
                read = start_in_columns(columns, runs, run, pixel)
                read += tap * runs.per_group * run_bytes
                for channel in range(0, runs.length, lanes):
                    remaining = runs.length - channel
                    grad = load_run(columns, read + channel * images.itemsize, remaining, lanes)
                    at = run * run_bytes + channel * images.itemsize
                    a = fma(load_corner(images, corners[0], at, remaining, lanes), grad, a)
                    b = fma(load_corner(images, corners[1], at, remaining, lanes), grad, b)
                    c = fma(load_corner(images, corners[2], at, remaining, lanes), grad, c)
                    d = fma(load_corner(images, corners[3], at, remaining, lanes), grad, d)
            above, below = lane_sum(fma(b - a, across, a)), lane_sum(fma(d - c, across, c))
            sideways = lane_sum(fma(d - c - (b - a), down, b - a))
            at = sample * moves.itemsize
            # A NaN on either axis spoils the gradients of both.
            mask = mask_of(masks, sample) if down + across >= 0 else down + across
            store(of_offsets, 2 * at, (below - above) * mask)
            store(of_offsets, 2 * at + moves.itemsize, sideways * mask)
            store(of_masks, at, fma(below - above, down, above))
