"""From the gradient of a deformable convolution's columns, those of its input, offsets and mask.

A thread owns some channels of an image's sums, or some pixels' offsets. So the bits do not depend
on the threads.
"""

import contextlib
import functools

import numpy as np

from cuvision._core.convolutions import ColumnGradients, Convolution, Deformation, Runs, runs_of
from cuvision._core.dtypes import Array
from cuvision._core.staging import copy_images, filling
from cuvision._cpu.channels import lanes_for_run, load_run, store_run
from cuvision._cpu.deformation import (
    Samples,
    corners_of,
    load_corner,
    place_samples,
    shares_of,
    start_in_columns,
)
from cuvision._cpu.jit import DenseInput, DenseOutput, Input, Output, Static, kernel
from cuvision._cpu.memory import peek, store, zero_of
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
    """Fill those gradients that are not None. The images are dense and channels-last."""
    images, runs = convolution.images, runs_of(convolution, deformation)
    lanes = lanes_for_run(runs.length)
    vectors = images.shape[1] // runs.length * -(-runs.length // lanes)
    room = contextlib.nullcontext() if of_input is None else filling(of_input, images.dtype)
    with room as sums:
        if sums is not None:
            sums.fill(0)
        for block, columns in column_gradients():
            samples = place_samples(convolution, deformation, block)
            if sums is not None:
                work = functools.partial(
                    _scatter, columns, *samples, runs, sums[block.images], lanes
                )
                spread(work, 0, columns.shape[1] * vectors, 0.6 * columns.size)
            if any(gradient is not None for gradient in of_deformation):
                own = of_deformation.within(block)
                _fill_deformation(images[block.images], columns, samples, runs, own)


def _fill_deformation(
    images: Array, columns: Array, samples: Samples, runs: Runs, out: Deformation
) -> None:
    shape = samples.masks.shape
    computed = np.empty((*shape, 2), images.dtype), np.empty(shape, images.dtype)
    work = functools.partial(_differentiate, images, columns, *samples, runs, *computed)
    spread(work, 0, samples.masks.size // shape[4], 0.4 * columns.size)
    for values, gradient in zip(computed, out, strict=True):
        if gradient is not None:
            copy_images(values.reshape(*shape[:3], -1).transpose(0, 3, 1, 2), gradient)


@kernel
def _scatter(
    columns: DenseInput,
    offsets: DenseInput,
    weights: DenseInput,
    masks: DenseInput,
    runs: Runs,
    sums: Output,
    lanes: Static,
    start: int,
    stop: int,
) -> None:
    """Vectors of channels [start, stop), counted through the images."""
    _, rows, width, groups, taps = masks.shape
    vectors, run_bytes = (runs.length + lanes - 1) // lanes, runs.length * sums.itemsize
    for item in range(start, stop):
        run_of_image, vector = divmod(item, vectors)
        image, run = divmod(run_of_image, groups * runs.per_offset_group)
        at, remaining = vector * lanes * sums.itemsize, runs.length - vector * lanes
        origin = image * sums.strides[0] + run * run_bytes + at
        start_of_first = start_in_columns(columns, runs, run, 0) + at
        group = run // runs.per_offset_group
        for pixel in range(image * rows * width, (image + 1) * rows * width):
            read, first = (
                start_of_first + pixel * columns.strides[3],
                (pixel * groups + group) * taps,
            )
            for sample in range(first, first + taps):
                corners = corners_of(offsets, sample, origin)
                shares = shares_of(weights, sample, peek(masks, sample * masks.itemsize))
                grad = load_run(columns, read, remaining, lanes)
                for corner in range(4):
                    if corners[corner] >= 0:
                        total = load_run(sums, corners[corner], remaining, lanes)
                        store_run(
                            sums,
                            corners[corner],
                            remaining,
                            fma(grad, shares[corner], total),
                            lanes,
                        )
                read += runs.per_group * run_bytes


@kernel
def _differentiate(
    images: Input,
    columns: DenseInput,
    offsets: DenseInput,
    weights: DenseInput,
    masks: DenseInput,
    runs: Runs,
    of_offsets: DenseOutput,
    of_masks: DenseOutput,
    start: int,
    stop: int,
) -> None:
    """Offset groups [start, stop), counted through the block's pixels."""
    _, rows, width, groups, taps = masks.shape
    run_bytes = runs.length * images.itemsize
    for item in range(start, stop):
        pixel, group = divmod(item, groups)
        origin = pixel // (rows * width) * images.strides[0]
        for tap in range(taps):
            sample = item * taps + tap
            corners = corners_of(offsets, sample, origin)
            # For each corner, the sum over channels of gradient times pixel.
            a = b = c = d = splat(zero_of(images), _DOT_LANES)
            for run in range(group * runs.per_offset_group, (group + 1) * runs.per_offset_group):
                read = (
                    start_in_columns(columns, runs, run, pixel) + tap * runs.per_group * run_bytes
                )
                for channel in range(0, runs.length, _DOT_LANES):
                    remaining = runs.length - channel
                    grad = load_run(
                        columns, read + channel * images.itemsize, remaining, _DOT_LANES
                    )
                    at = run * run_bytes + channel * images.itemsize
                    a = fma(load_corner(images, corners[0], at, remaining, _DOT_LANES), grad, a)
                    b = fma(load_corner(images, corners[1], at, remaining, _DOT_LANES), grad, b)
                    c = fma(load_corner(images, corners[2], at, remaining, _DOT_LANES), grad, c)
                    d = fma(load_corner(images, corners[3], at, remaining, _DOT_LANES), grad, d)
            left, right = peek(weights, (0, 0, sample)), peek(weights, (0, 1, sample))
            upper, lower = peek(weights, (1, 0, sample)), peek(weights, (1, 1, sample))
            above, below = lane_sum(fma(a, left, b * right)), lane_sum(fma(c, left, d * right))
            across = lane_sum(fma(b - a, upper, (d - c) * lower))
            at, value = sample * masks.itemsize, above * upper + below * lower
            is_placed = left == left and upper == upper
            mask = peek(masks, at) if is_placed else left + upper
            store(of_offsets, 2 * at, (below - above) * mask)
            store(of_offsets, 2 * at + masks.itemsize, across * mask)
            store(of_masks, at, value)
