"""The poolings' gradients. Each pixel's sum is one thread's, and always in the same order."""

import contextlib
import itertools
from collections.abc import Iterator

import numpy as np

from cuvision._core.allocation import aligned_empty
from cuvision._core.blocks import Block, even_slices
from cuvision._core.dtypes import INDEX, Array, compute_dtype
from cuvision._core.pooling import Divisor, Pooling
from cuvision._core.staging import copy_images, new_channels_last
from cuvision._core.windows import Window
from cuvision._cpu.channels import lanes_for_run, load_run, store_run
from cuvision._cpu.jit import DenseInput, Input, Output, Static, kernel
from cuvision._cpu.memory import peek, store, zero_of
from cuvision._cpu.plane_maxima import Finding, plan_finding
from cuvision._cpu.pool import divisors, find_maxima
from cuvision._cpu.simd import cast, fma, splat
from cuvision._cpu.threads import share, threads_for
from cuvision._cpu.windows import for_each_block, plan_blocks, staged, vector_at, windows_over

_PLANES_SIZE = 1 << 17  # elements


def pool_backward(grads: Array, images: Array, pooling: Pooling, out: Array) -> None:
    window, divisor = pooling
    if divisor:
        _of_means(grads, window, divisor, out)
    elif finding := plan_finding(images, window, grads):
        _of_plane_maxima(grads, images, finding, out)
    else:
        _of_maxima(grads, images, window, out)


def _threads_for_maxima(grads: Array, window: Window, out: Array) -> int:
    return threads_for(out.size + grads.size * (2 + 0.2 * window.taps))


@contextlib.contextmanager
def _summing(out: Array) -> Iterator[Array]:
    """Zeros of the compute type, which reach `out` as the block ends."""
    real = compute_dtype(out.dtype)
    sums = out if out.dtype == real else aligned_empty(out.shape, real)
    sums.fill(0)
    yield sums
    if sums is not out:
        copy_images(sums, out)


def _of_plane_maxima(grads: Array, images: Array, finding: Finding, out: Array) -> None:
    """A task owns as many planes as stay in cache."""
    sliding, (count, channels, rows, columns) = finding.sliding, grads.shape
    threads = _threads_for_maxima(grads, sliding.window, out)
    planes = max(min(_PLANES_SIZE // out[0, 0].size, -(-count * channels // threads)), 1)
    tasks = itertools.product(even_slices(count, planes // channels), even_slices(channels, planes))
    no_maxima = np.empty((0, 0, 0, 0), images.dtype)

    def worker(mine: Iterator[tuple[slice, slice]]) -> None:
        slab, memory = sliding.new_slab(), aligned_empty((planes * rows * columns,), INDEX)
        for own in mine:
            indices = memory[: grads[own].size].reshape(grads[own].shape)
            finding.find(images[own], slab, no_maxima, indices, range(sliding.bands_in(indices)))
            with _summing(out[own]) as sums:
                _scatter(grads[own], indices, sums)

    share(worker, list(tasks), threads)


def _of_maxima(grads: Array, images: Array, window: Window, out: Array) -> None:
    """A task owns whole planes, and goes through their windows a block at a time."""
    kinds = compute_dtype(out.dtype), INDEX

    def worker(mine: Iterator[list[Block]]) -> None:
        for blocks in mine:
            with _summing(out[blocks[0][:2]]) as sums:
                for block in blocks:
                    read, shape = window.read_by(block, images.shape[2:]), grads[block].shape
                    maxima, indices = (new_channels_last(out, shape, kind) for kind in kinds)
                    source, moved = staged(images[read]), window.between(read, block)
                    find_maxima(source, moved, read, images.shape[3], maxima, indices)
                    _scatter(staged(grads[block]), indices, sums)

    threads = _threads_for_maxima(grads, window, out)
    share(worker, plan_blocks(images, grads, threads, takes_whole_pixels=False), threads)


def _of_means(grads: Array, window: Window, divisor: Divisor, out: Array) -> None:
    rows, columns = divisors(window, divisor, out, grads)

    def work(source: Array, read: Block, room: Array, block: Block) -> None:
        own, lanes = (rows[read.rows], columns[read.columns]), lanes_for_run(room.shape[1])
        _gather(source, window.between(block, read), *own, room, lanes)

    for_each_block(work, grads, window.reading, out, 0.06 * grads.size * window.taps)


@kernel
def _scatter(grads: Input, indices: Input, sums: Output) -> None:
    """The rows of `sums` follow one another."""
    count, channels, rows, columns = grads.shape
    pixel_step = sums.strides[3] if sums.shape[3] > 1 else sums.strides[2]
    for line in range(count * rows):
        image, row = divmod(line, rows)
        for channel in range(channels):
            plane = image * sums.strides[0] + channel * sums.strides[1]
            for column in range(columns):
                at = image, channel, row, column
                index = peek(indices, at)
                if index >= 0:
                    pixel = plane + index * pixel_step
                    store(sums, pixel, peek(sums, pixel) + peek(grads, at))


@kernel
def _gather(
    grads: Input,
    window: Window,
    row_divisors: DenseInput,
    column_divisors: DenseInput,
    out: Output,
    lanes: Static,
) -> None:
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
                channel, remaining = vector_at(next_channel, channels, lanes)
                total = splat(zero_of(out), lanes)
                for row in range(first_row, row_stop):
                    for column in range(first, end):
                        divisor = peek(row_divisors, (row,)) * peek(column_divisors, (column,))
                        grad = load_run(grads, (image, channel, row, column), remaining, lanes)
                        total = fma(grad, cast(1, divisor) / divisor, total)
                store_run(out, (image, channel, y, x), remaining, total, lanes)
