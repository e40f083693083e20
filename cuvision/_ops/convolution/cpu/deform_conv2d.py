"""The columns of a deformable convolution, sampled a vector of channels at a time.

The backward turns the columns' gradient into the gradients of the input, the offsets and the mask.
Each of its tasks owns some channels of one image, or some pixels' offsets, so the result does not
depend on the number of threads.
"""

import contextlib
import functools
import math
from collections.abc import Callable

import numpy as np

from cuvision._core.dtypes import Array
from cuvision._core.image_blocks import Block
from cuvision._core.images import as_nchw
from cuvision._core.staging import copy_images, staged_output
from cuvision._cpu.channel_vectors import lanes_for_partial, load_partial, store_partial
from cuvision._cpu.jit import DenseInput, DenseOutput, Input, Output, Static, kernel
from cuvision._cpu.simd.memory import store, zero_of
from cuvision._cpu.simd.vectors import fma, lane_sum, splat
from cuvision._cpu.threads import parallel_for
from cuvision._ops.convolution.cpu.deformation import (
    BlockSamples,
    block_samples,
    corner_weights,
    load_corner,
    load_mask,
    locate_sample,
    start_in_columns,
    window_origin,
)
from cuvision._ops.convolution.params import (
    ChannelRuns,
    ColumnGradients,
    Convolution,
    Deformation,
    channel_runs,
)

_DOT_LANES = 16  # four sums of this width leave half of AVX2's registers free


def deform_conv2d(
    convolution: Convolution, deformation: Deformation, block: Block, columns: Array
) -> None:
    """From dense, channels-last images, fill a block's columns."""
    work = column_sampler(convolution, deformation, block, columns)
    parallel_for(work, 0, columns[0, ..., 0].size, 0.4 * columns.size)


def column_sampler(
    convolution: Convolution, deformation: Deformation, block: Block, columns: Array
) -> Callable[[int, int], None]:
    """A function that fills the columns of a range of the block's pixels."""
    runs = channel_runs(convolution, deformation)
    samples = block_samples(convolution, deformation, block)
    images, lanes = convolution.images[block.images], lanes_for_partial(runs.length)
    return functools.partial(_sample_columns, images, samples, runs, columns, lanes)


@kernel
def _sample_columns(
    images: Input,
    samples: BlockSamples,
    runs: ChannelRuns,
    columns: DenseOutput,
    lanes: Static,
    start: int,
    stop: int,
) -> None:
    """Fill the columns of the block's pixels [start, stop)."""
    window, offsets, masks = samples
    groups, taps = offsets.shape[3], offsets.shape[4]
    run_bytes = runs.length * images.itemsize
    for pixel in range(start, stop):
        image, top, left = window_origin(window, offsets, pixel)
        for run in range(groups * runs.per_offset_group):
            origin = image * images.strides[0] + run * run_bytes
            write = start_in_columns(columns, runs, run, pixel)
            sample = (pixel * groups + run // runs.per_offset_group) * taps
            for row in range(window.rows):
                for column in range(window.columns):
                    tap = top + row * window.row_dilation, left + column * window.column_dilation
                    corners, dy, dx = locate_sample(images, origin, tap, offsets, sample)
                    weights = corner_weights(dy, dx, load_mask(masks, sample))
                    for channel in range(0, runs.length, lanes):
                        at, remaining = channel * images.itemsize, runs.length - channel
                        total = load_corner(images, corners[0], at, remaining, lanes) * weights[0]
                        for corner in range(1, 4):
                            values = load_corner(images, corners[corner], at, remaining, lanes)
                            total = fma(values, weights[corner], total)
                        store_partial(columns, write + at, remaining, total, lanes)
                    sample, write = sample + 1, write + runs.per_group * run_bytes


def deform_conv2d_backward(
    column_gradients: ColumnGradients,
    convolution: Convolution,
    deformation: Deformation,
    grad_input: Array | None,
    grad_deformation: Deformation,
    deterministic: bool,
) -> None:
    """Fill the gradients that are not None. The images are dense and channels-last.

    The images may borrow the memory of a planar `grad_input`, so that gradient is written last.
    """
    images, runs = convolution.images, channel_runs(convolution, deformation)
    lanes = lanes_for_partial(runs.length)
    vectors = images.shape[1] // runs.length * -(-runs.length // lanes)
    staging = (
        contextlib.nullcontext() if grad_input is None else staged_output(grad_input, images.dtype)
    )
    with staging as sums:
        if sums is not None:
            sums.fill(0)
        for block, columns in column_gradients():
            samples = block_samples(convolution, deformation, block)
            if sums is not None:
                block_sums = sums[block.images]
                work = functools.partial(
                    _scatter_input_gradient, columns, samples, runs, block_sums, lanes
                )
                parallel_for(work, 0, columns.shape[1] * vectors, 0.6 * columns.size)
            if any(gradient is not None for gradient in grad_deformation):
                block_grads = grad_deformation.within(block)
                _fill_deformation_gradients(
                    images[block.images], columns, samples, runs, block_grads
                )


def _fill_deformation_gradients(
    images: Array,
    columns: Array,
    samples: BlockSamples,
    runs: ChannelRuns,
    out: Deformation,
) -> None:
    shape = samples.offsets.shape[:5]
    computed = np.empty((*shape, 2), images.dtype), np.empty(shape, images.dtype)
    lanes = min(lanes_for_partial(runs.length), _DOT_LANES)
    work = functools.partial(_sample_gradients, images, columns, samples, runs, *computed, lanes)
    parallel_for(work, 0, math.prod(shape[:4]), 0.4 * columns.size)
    for values, gradient in zip(computed, out, strict=True):
        if gradient is not None:
            copy_images(as_nchw(values.reshape(*shape[:3], -1), True), gradient)


@kernel
def _scatter_input_gradient(
    columns: DenseInput,
    samples: BlockSamples,
    runs: ChannelRuns,
    sums: Output,
    lanes: Static,
    start: int,
    stop: int,
) -> None:
    """Add items [start, stop) into the input's gradient. An item is one image's channel vector."""
    window, offsets, masks = samples
    _, rows, width, groups, taps, _ = offsets.shape
    vectors, run_bytes = (runs.length + lanes - 1) // lanes, runs.length * sums.itemsize
    for item in range(start, stop):
        run_of_image, vector = divmod(item, vectors)
        image, run = divmod(run_of_image, groups * runs.per_offset_group)
        at, remaining = vector * lanes * sums.itemsize, runs.length - vector * lanes
        origin = image * sums.strides[0] + run * run_bytes + at
        first_read = start_in_columns(columns, runs, run, 0) + at
        group = run // runs.per_offset_group
        for pixel in range(image * rows * width, (image + 1) * rows * width):
            _, top, left = window_origin(window, offsets, pixel)
            read = first_read + pixel * columns.strides[3]
            sample = (pixel * groups + group) * taps
            for row in range(window.rows):
                for column in range(window.columns):
                    tap = top + row * window.row_dilation, left + column * window.column_dilation
                    corners, dy, dx = locate_sample(sums, origin, tap, offsets, sample)
                    weights = corner_weights(dy, dx, load_mask(masks, sample))
                    grad = load_partial(columns, read, remaining, lanes)
                    for corner in range(4):
                        if corners[corner] >= 0:
                            total = load_partial(sums, corners[corner], remaining, lanes)
                            total = fma(grad, weights[corner], total)
                            store_partial(sums, corners[corner], remaining, total, lanes)
                    sample, read = sample + 1, read + runs.per_group * run_bytes


@kernel
def _sample_gradients(
    images: Input,
    columns: DenseInput,
    samples: BlockSamples,
    runs: ChannelRuns,
    grad_offsets: DenseOutput,
    grad_masks: DenseOutput,
    lanes: Static,
    start: int,
    stop: int,
) -> None:
    """Fill both gradients for items [start, stop). An item is one offset group of one pixel."""
    window, offsets, masks = samples
    groups, taps = offsets.shape[3], offsets.shape[4]
    run_bytes = runs.length * images.itemsize
    for item in range(start, stop):
        pixel, group = divmod(item, groups)
        image, top, left = window_origin(window, offsets, pixel)
        for tap in range(taps):
            sample, (row, column) = item * taps + tap, divmod(tap, window.columns)
            position = top + row * window.row_dilation, left + column * window.column_dilation
            origin = image * images.strides[0]
            corners, dy, dx = locate_sample(images, origin, position, offsets, sample)
            # For each corner, the sum over channels of gradient times pixel.
            a = b = c = d = splat(zero_of(images), lanes)
            for run in range(group * runs.per_offset_group, (group + 1) * runs.per_offset_group):
                read = start_in_columns(columns, runs, run, pixel)
                read += tap * runs.per_group * run_bytes
                for channel in range(0, runs.length, lanes):
                    remaining = runs.length - channel
                    grad = load_partial(columns, read + channel * images.itemsize, remaining, lanes)
                    at = run * run_bytes + channel * images.itemsize
                    a = fma(load_corner(images, corners[0], at, remaining, lanes), grad, a)
                    b = fma(load_corner(images, corners[1], at, remaining, lanes), grad, b)
                    c = fma(load_corner(images, corners[2], at, remaining, lanes), grad, c)
                    d = fma(load_corner(images, corners[3], at, remaining, lanes), grad, d)
            above, below = lane_sum(fma(b - a, dx, a)), lane_sum(fma(d - c, dx, c))
            slope_x = lane_sum(fma(d - c - (b - a), dy, b - a))
            at = sample * offsets.itemsize
            # A NaN offset on either axis makes the gradients of both axes NaN.
            mask = load_mask(masks, sample) if dy + dx >= 0 else dy + dx
            store(grad_offsets, 2 * at, (below - above) * mask)
            store(grad_offsets, 2 * at + offsets.itemsize, slope_x * mask)
            store(grad_masks, at, fma(below - above, dy, above))
