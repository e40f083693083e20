"""Kernels that slide a window over channels-last blocks, which are staged to stay in cache."""

import math
from collections.abc import Callable, Iterator
from typing import TypeAlias

from cuvision._core.blocks import Block, blocks_of, even_slices
from cuvision._core.dtypes import Array, compute_dtype
from cuvision._core.staging import channels_last, filling
from cuvision._core.windows import Window
from cuvision._cpu.channels import ALL_SLABS_BYTES, MAX_LANES, SHORT_RUN_LANES
from cuvision._cpu.jit import inline
from cuvision._cpu.simd import maximum, minimum
from cuvision._cpu.threads import share, threads_for

_BLOCK_BYTES = 1 << 21  # smaller blocks lose more to Python than they gain from the cache

# Along one axis: the pixel of a window's tap 0, its first tap on the image, and the end of those.
Taps: TypeAlias = tuple[int, int, int]


def plan_blocks(
    images: Array, out: Array, threads: int, takes_whole_pixels: bool
) -> list[list[Block]]:
    """Blocks of `out`, small enough with their share of `images`. Those in a list share planes."""
    count, channels, rows, columns = out.shape
    area = max(rows * columns, math.prod(images.shape[2:]))
    depth = max(channels, images.shape[1])
    room = (
        min(_BLOCK_BYTES, ALL_SLABS_BYTES // (2 * threads)) // compute_dtype(images.dtype).itemsize
    )
    if is_staged(images) and is_staged(out):  # no block is copied, so they only share out the work
        room *= 16
    room = min(room, count * depth * area // threads + 1)
    if not takes_whole_pixels:
        depth = min(max(room // area // MAX_LANES, 1) * MAX_LANES, depth)
    most = room * rows * columns // (area * depth)
    parts = list(blocks_of(1, (rows, columns), most))
    return [
        [Block(own, slice(channel, channel + depth), *part[2:]) for part in parts]
        for own in even_slices(count, most // (rows * columns))
        for channel in range(0, channels, depth)
    ]


def for_each_block(
    work: Callable[[Array, Block, Array, Block], None],
    images: Array,
    reach: Callable[[Block, tuple[int, ...]], Block],
    out: Array,
    cost: float,
    mixes_channels: bool = False,
) -> None:
    """Call ``work(staged images, their block, staged room, its block)`` until `out` is full.

    `reach` gives the block of `images` that one of `out` needs. The sums take `cost` nanoseconds.
    """
    threads = threads_for(cost + 0.4 * (images.size + out.size))
    planned = plan_blocks(images, out, threads, mixes_channels or has_runs(out))
    pairs = [(reach(block, images.shape[2:]), block) for blocks in planned for block in blocks]
    # A wide or dilated window would have each block stage much of what the others do.
    if len(pairs) > 1 and sum(images[read].size for read, _ in pairs) > 2 * images.size:
        images = staged(images)

    def worker(mine: Iterator[tuple[Block, Block]]) -> None:
        for read, block in mine:
            with filling(out[block], compute_dtype(images.dtype)) as room:
                work(staged(images[read]), read, room, block)

    share(worker, pairs, threads)


def has_runs(images: Array) -> bool:
    """Whether each pixel's channels are adjacent and rising, or there is only one."""
    return bool(images.strides[1] == images.itemsize or images.shape[1] == 1)


def is_staged(images: Array) -> bool:
    """In the compute type, with adjacent channels."""
    return images.dtype == compute_dtype(images.dtype) and has_runs(images)


def staged(images: Array) -> Array:
    return images if is_staged(images) else channels_last(images, compute_dtype(images.dtype))


@inline
def vector_at(channel: int, channels: int, lanes: int) -> tuple[int, int]:
    """Its first channel, and those that remain, for `lanes_for_run` and a kernel that only writes.

    A last long vector is moved back over the one before it, which spares the inner loops a branch.
    """
    if lanes > SHORT_RUN_LANES:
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
def pixels_from(
    window: Window, column: int, columns: int, images: Array, sums: int
) -> tuple[int, int, int, Taps]:
    """For a kernel of several `sums`: their first column, how many differ, their step and taps.

    They cover `column`, and move back over earlier ones rather than reach pixels with other taps,
    as at an edge. If they cannot, all the sums are of that one pixel. Their step is then 0, as it
    is in any broadcast row, so only the count tells.
    """
    taps = column_taps(window, column, images)
    for start in range(minimum(column, columns - sums), maximum(column - sums, -1), -1):
        own = column_taps(window, start, images)
        if own[1:] == taps[1:] == column_taps(window, start + sums - 1, images)[1:]:
            return start, sums, window.column_stride * images.strides[3], own
    return column, 1, 0, taps


@inline
def columns_meeting(window: Window, across: int, start: int, stop: int, images: Array) -> Taps:
    """A tap's pixel for column 0, and those of columns [start, stop) where it is on the image."""
    left = across * window.column_dilation - window.left
    _, first, end = _taps_inside(left, stop, window.column_stride, images.shape[3])
    return left, maximum(first, start), end


@inline
def windows_over(position: int, span: int, stride: int, count: int) -> tuple[int, int]:
    """Which of `count` windows span a position, which counts from the padding's edge."""
    return maximum((position - span) // stride + 1, 0), minimum(position // stride + 1, count)


@inline
def has_joined_taps(window: Window, images: Array, channels: int) -> bool:
    """Whether a group's channels run on from one tap of a row into the next."""
    return bool(images.strides[3] * window.column_dilation == channels * images.itemsize)
