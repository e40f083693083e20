"""The poolings' gradients. One thread sums each pixel's terms, always in the same order."""

import contextlib
import itertools
import math
from collections.abc import Iterator

import numpy as np

from cuvision._core.allocation import aligned_empty
from cuvision._core.dtypes import INDEX, Array, compute_dtype_for
from cuvision._core.image_blocks import Block, even_slices
from cuvision._core.staging import copy_images, new_channels_last
from cuvision._core.windows import Window
from cuvision._cpu.channel_vectors import lanes_for_partial, load_partial, store_partial
from cuvision._cpu.jit import DenseInput, Input, Output, Static, kernel
from cuvision._cpu.simd.memory import load_scalar, store, zero_of
from cuvision._cpu.simd.vectors import fma, splat
from cuvision._cpu.threads import run_tasks, threads_for
from cuvision._cpu.windows import (
    channel_vector_at,
    for_each_block,
    plan_blocks,
    staged,
    windows_over,
)
from cuvision._ops.pooling.cpu.argmax_nchw import PlaneArgmax, plan_argmax
from cuvision._ops.pooling.cpu.pool import average, divisors_of, find_maxima
from cuvision._ops.pooling.params import Divisor, Pooling

_PLANES_SIZE = 1 << 17  # elements per task, so that the task's planes stay in cache
_FEW_WINDOWS = 9  # over one pixel; up to this many are gathered one by one


def pool_backward(grads: Array, images: Array, pooling: Pooling, out: Array) -> None:
    window, divisor = pooling
    if divisor:
        _mean_backward(grads, window, divisor, out)
    elif argmax := plan_argmax(images, window, grads):
        _max_backward_planes(grads, images, argmax, out)
    else:
        _max_backward_blocks(grads, images, window, out)


def _cost_of_maxima(grads: Array, window: Window, out: Array) -> float:
    return float(out.size + grads.size * (2 + 0.2 * window.taps))


@contextlib.contextmanager
def _zeroed_sums(out: Array) -> Iterator[Array]:
    """Yield zeroed sums of the compute type: `out` itself, or a buffer copied to `out` on exit."""
    compute_dtype = compute_dtype_for(out.dtype)
    sums = out if out.dtype == compute_dtype else aligned_empty(out.shape, compute_dtype)
    sums.fill(0)
    yield sums
    if sums is not out:
        copy_images(sums, out)


def _max_backward_planes(grads: Array, images: Array, argmax: PlaneArgmax, out: Array) -> None:
    """The maximum's gradient for planes. A task owns as many planes as stay in cache."""
    slab_layout, (count, channels, rows, columns) = argmax.slab_layout, grads.shape
    threads = threads_for(_cost_of_maxima(grads, slab_layout.window, out))
    planes = max(min(_PLANES_SIZE // out[0, 0].size, -(-count * channels // threads)), 1)
    tasks = itertools.product(even_slices(count, planes // channels), even_slices(channels, planes))
    no_maxima = np.empty((0, 0, 0, 0), images.dtype)

    def worker(queue: Iterator[tuple[slice, slice]]) -> None:
        slab, memory = slab_layout.new_slab(), aligned_empty((planes * rows * columns,), INDEX)
        for task in queue:
            indices = memory[: grads[task].size].reshape(grads[task].shape)
            argmax.fill_bands(
                images[task], slab, no_maxima, indices, range(slab_layout.bands_in(indices))
            )
            with _zeroed_sums(out[task]) as sums:
                _scatter(grads[task], indices, sums)

    run_tasks(worker, list(tasks), threads)


def _max_backward_blocks(grads: Array, images: Array, window: Window, out: Array) -> None:
    """The maximum's gradient for any layout. A task owns whole planes, a block at a time."""
    dtypes = compute_dtype_for(out.dtype), INDEX

    def worker(queue: Iterator[list[Block]]) -> None:
        for blocks in queue:
            with _zeroed_sums(out[blocks[0][:2]]) as sums:
                for block in blocks:
                    read, shape = window.input_block(block, images.shape[2:]), grads[block].shape
                    maxima, indices = (new_channels_last(out, shape, dtype) for dtype in dtypes)
                    source, block_window = staged(images[read]), window.relative_to(read, block)
                    find_maxima(source, block_window, read, images.shape[3], maxima, indices)
                    _scatter(staged(grads[block]), indices, sums)

    cost = _cost_of_maxima(grads, window, out)
    threads = threads_for(cost)
    run_tasks(worker, plan_blocks(images, grads, threads, False, cost), threads)


def _mean_backward(grads: Array, window: Window, divisor: Divisor, out: Array) -> None:
    rows, columns = divisors_of(window, divisor, out, grads)
    if window.taps > _FEW_WINDOWS * math.prod(window.strides):
        _mean_backward_as_sum(grads, window, np.outer(rows, columns), out)
        return

    def work(source: Array, read: Block, target: Array, block: Block) -> None:
        factors, lanes = (
            (1 / rows[read.rows], 1 / columns[read.columns]),
            lanes_for_partial(target.shape[1]),
        )
        _gather(source, window.relative_to(block, read), *factors, target, lanes)

    for_each_block(work, grads, window.output_block, out, 0.06 * grads.size * window.taps)


@np.errstate(all="ignore")
def _mean_backward_as_sum(grads: Array, window: Window, divisors: Array, out: Array) -> None:
    """Sum the windows that cover each pixel as the forward sums pixels, one axis at a time.

    With zeros between the gradients in place of the stride, they are a window of stride 1.
    """
    (down, across), (count, channels, rows, columns) = window.strides, grads.shape
    shape = count, channels, (rows - 1) * down + 1, (columns - 1) * across + 1
    shares = np.zeros_like(out, divisors.dtype, shape=shape)
    np.divide(grads, divisors, out=shares[..., ::down, ::across])
    top, left = window.rows - 1 - window.top, window.columns - 1 - window.left
    covering = window._replace(row_stride=1, column_stride=1, top=top, left=left)
    average(shares, covering, [np.ones(length, shares.dtype) for length in out.shape[2:]], out)


@kernel
def _scatter(grads: Input, indices: Input, sums: Output) -> None:
    """Add each gradient to the pixel that its index names. The rows of `sums` have no gaps."""
    count, channels, rows, columns = grads.shape
    pixel_step = sums.strides[3] if sums.shape[3] > 1 else sums.strides[2]
    for line in range(count * rows):
        image, row = divmod(line, rows)
        for channel in range(channels):
            plane = image * sums.strides[0] + channel * sums.strides[1]
            for column in range(columns):
                at = image, channel, row, column
                index = load_scalar(indices, at)
                if index >= 0:
                    pixel = plane + index * pixel_step
                    store(sums, pixel, load_scalar(sums, pixel) + load_scalar(grads, at))


@kernel
def _gather(
    grads: Input,
    window: Window,
    row_factors: DenseInput,
    column_factors: DenseInput,
    out: Output,
    lanes: Static,
) -> None:
    """For each pixel of `out`, sum the scaled gradients of the windows that cover it."""
    count, channels, height, width = out.shape
    _, _, rows, columns = grads.shape
    for line in range(count * height):
        image, y = divmod(line, height)
        first_row, row_stop = windows_over(y + window.top, window.rows, window.row_stride, rows)
        for x in range(width):
            first, end = windows_over(
                x + window.left, window.columns, window.column_stride, columns
            )
            for next_channel in range(0, channels, lanes):
                channel, remaining = channel_vector_at(next_channel, channels, lanes)
                total = splat(zero_of(out), lanes)
                for row in range(first_row, row_stop):
                    for column in range(first, end):
                        factor = load_scalar(row_factors, (row,))
                        factor *= load_scalar(column_factors, (column,))
                        grad = load_partial(grads, (image, channel, row, column), remaining, lanes)
                        total = fma(grad, factor, total)
                store_partial(out, (image, channel, y, x), remaining, total, lanes)
