"""The poolings' gradients. Each pixel's sum is one thread's, and always in the same order."""

from collections.abc import Iterator

from cuvision._core.allocation import aligned_empty
from cuvision._core.blocks import Block
from cuvision._core.dtypes import INDEX, Array, compute_dtype
from cuvision._core.pooling import Divisor, Pooling
from cuvision._core.staging import copy_images, new_channels_last
from cuvision._core.windows import Window
from cuvision._cpu.channels import lanes_for_run, load_run, store_run
from cuvision._cpu.jit import DenseInput, Input, Output, Static, kernel
from cuvision._cpu.memory import peek, store, zero_of
from cuvision._cpu.pool import divisors, find_maxima
from cuvision._cpu.simd import cast, fma, splat
from cuvision._cpu.threads import share, threads_for
from cuvision._cpu.windows import for_each_block, plan_blocks, staged, vector_at, windows_over


def pool_backward(grads: Array, images: Array, pooling: Pooling, out: Array) -> None:
    window, divisor = pooling
    if divisor is None:
        _of_maxima(grads, images, window, out)
    else:
        _of_means(grads, window, divisor, out)


def _of_maxima(grads: Array, images: Array, window: Window, out: Array) -> None:
    """A task owns whole planes, and goes through their windows a block at a time."""
    real = compute_dtype(out.dtype)

    def worker(mine: Iterator[list[Block]]) -> None:
        for blocks in mine:
            own = out[blocks[0][:2]]
            sums = own if own.dtype == real else aligned_empty(own.shape, real)
            sums.fill(0)
            for block in blocks:
                read, shape = window.read_by(block, images.shape[2:]), grads[block].shape
                maxima, indices = (new_channels_last(out, shape, kind) for kind in (real, INDEX))
                moved = window.between(read, block)
                find_maxima(staged(images[read]), moved, read, images.shape[3], maxima, indices)
                _scatter(staged(grads[block]), indices, sums)
            if sums is not own:
                copy_images(sums, own)

    threads = threads_for(out.size + grads.size * (2 + 0.2 * window.taps))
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
