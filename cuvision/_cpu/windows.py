"""Kernels that slide a window over channels-last blocks, which are staged to stay in cache."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import TypeAlias

from cuvision._core.dtypes import Array, compute_dtype_for
from cuvision._core.image_blocks import Block, blocks_of, even_slices
from cuvision._core.staging import channels_last, staged_output
from cuvision._core.windows import Window
from cuvision._cpu.channel_vectors import ALL_SLABS_BYTES, MAX_LANES, SHORT_LANES
from cuvision._cpu.jit import inline
from cuvision._cpu.simd.vectors import maximum, minimum
from cuvision._cpu.threads import PIECE_COST, run_tasks, threads_for

_BLOCK_BYTES = 1 << 21  # smaller blocks lose more to Python than they gain from the cache
STAGING_COST = 0.4  # nanoseconds per element

# A window along one axis: (tap 0's pixel, first, end), where taps [first, end) are on the image.
Taps: TypeAlias = tuple[int, int, int]
# From a block of the result, and the size of the input, to the block of the input that it needs.
Reach: TypeAlias = Callable[[Block, tuple[int, ...]], Block]
# work(staged input, input block, staged output, output block)
BlockWork: TypeAlias = Callable[[Array, Block, Array, Block], None]


def block_capacity(images: Array, out: Array, threads: int) -> int:
    """How many elements of `images`, or of `out`, a block may have."""
    size = min(_BLOCK_BYTES, ALL_SLABS_BYTES // (2 * threads))
    if is_staged(images) and is_staged(out):  # nothing is copied: blocks only divide the work
        size *= 16
    return int(size // compute_dtype_for(images.dtype).itemsize)


def plan_blocks(
    images: Array, out: Array, threads: int, takes_whole_pixels: bool, cost: float
) -> list[list[Block]]:
    """Cut `out` into blocks, so that a block and the part of `images` that it reads fit the cache.

    The blocks in one inner list have the same images and channels. With `takes_whole_pixels`,
    the channels are not split. All the blocks together take `cost` nanoseconds.
    """
    capacity, least_blocks = (
        block_capacity(images, out, threads),
        max(threads, int(cost / PIECE_COST)),
    )
    return _cut(images.shape, out.shape, capacity, least_blocks, takes_whole_pixels)


@functools.lru_cache(maxsize=64)
def _cut(
    input_shape: tuple[int, ...], shape: tuple[int, ...], capacity: int, least_blocks: int,
    takes_whole_pixels: bool,
) -> list[list[Block]]:  # fmt: skip
    count, channels, rows, columns = shape
    area, depth = max(rows * columns, math.prod(input_shape[2:])), max(channels, input_shape[1])
    capacity = min(capacity, count * depth * area // least_blocks + 1)
    if not takes_whole_pixels:
        depth = min(max(capacity // area // MAX_LANES, 1) * MAX_LANES, depth)
    max_pixels = capacity * rows * columns // (area * depth)
    parts = list(blocks_of(1, (rows, columns), max_pixels))
    return [
        [Block(image_slice, slice(channel, channel + depth), *part[2:]) for part in parts]
        for image_slice in even_slices(count, max_pixels // (rows * columns))
        for channel in range(0, channels, depth)
    ]


def for_each_block(
    work: BlockWork,
    images: Array,
    reach: Reach,
    out: Array,
    cost: float,
) -> None:
    """Call `work` on each block of `out`, with it and its input staged.

    The arithmetic takes `cost` nanoseconds in all.
    """
    threads = threads_for(cost + STAGING_COST * (images.size + out.size))
    planned = plan_blocks(images, out, threads, has_dense_channels(out), cost)
    blocks, size = [block for part in planned for block in part], images.shape[2:]
    if not is_staged(images):
        images = staged_if_reread(images, reach(blocks[len(blocks) // 2], size), len(blocks))

    def worker(tasks: Iterator[Block]) -> None:
        for block in tasks:
            read, target = reach(block, size), out[block]
            if is_staged(target):
                work(staged(images[read]), read, target, block)
                continue
            with staged_output(target, compute_dtype_for(images.dtype)) as buffer:
                work(staged(images[read]), read, buffer, block)

    run_tasks(worker, blocks, threads)


def staged_if_reread(images: Array, typical: Block, reads: int) -> Array:
    """Stage all of `images` at once, if `reads` blocks like `typical` would overlap heavily."""
    return staged(images) if images[typical].size * reads > 2 * images.size else images


def has_dense_channels(images: Array) -> bool:
    """Whether each pixel's channels are adjacent and in ascending order, or there is only one."""
    return bool(images.strides[1] == images.itemsize or images.shape[1] == 1)


def is_staged(images: Array) -> bool:
    """Whether kernels can use `images` with no copy: in the compute type, with dense channels."""
    return images.dtype == compute_dtype_for(images.dtype) and has_dense_channels(images)


def staged(images: Array) -> Array:
    return images if is_staged(images) else channels_last(images, compute_dtype_for(images.dtype))


@inline
def channel_vector_at(channel: int, channels: int, lanes: int) -> tuple[int, int]:
    """The (first channel, remaining count) of a vector. `lanes` comes from `lanes_for_partial`.

    A last wide vector is shifted back to overlap the previous one, which saves a branch in the
    inner loops. So the kernel must overwrite its result, and not add to it.
    """
    if lanes > SHORT_LANES:
        return minimum(channel, channels - lanes), lanes
    return channel, channels - channel


@inline
def _taps_inside(start: int, taps: int, dilation: int, length: int) -> Taps:
    first = 0 if start >= 0 else minimum((dilation - 1 - start) // dilation, taps)
    if start + (taps - 1) * dilation < length:
        return start, first, taps
    return start, first, maximum((length - start + dilation - 1) // dilation, first)


@inline
def row_taps(window: Window, row: int, images: Array) -> Taps:
    start = row * window.row_stride - window.top
    return _taps_inside(start, window.rows, window.row_dilation, images.shape[2])


@inline
def column_taps(window: Window, column: int, images: Array) -> Taps:
    start = column * window.column_stride - window.left
    return _taps_inside(start, window.columns, window.column_dilation, images.shape[3])


@inline
def columns_with_tap(window: Window, across: int, start: int, stop: int, images: Array) -> Taps:
    """The result columns in [start, stop) whose tap `across` is on the image.

    Return (that tap's input pixel for column 0, first column, end column).
    """
    left = across * window.column_dilation - window.left
    _, first, end = _taps_inside(left, stop, window.column_stride, images.shape[3])
    return left, maximum(first, start), end


@inline
def windows_over(position: int, span: int, stride: int, count: int) -> tuple[int, int]:
    """The [first, end) of the `count` windows that span `position`, in padded coordinates."""
    return maximum((position - span) // stride + 1, 0), minimum(position // stride + 1, count)


@inline
def has_contiguous_taps(window: Window, images: Array, channels: int) -> bool:
    """Whether a row's taps, of `channels` channels each, form one contiguous run in memory."""
    return bool(images.strides[3] * window.column_dilation == channels * images.itemsize)
