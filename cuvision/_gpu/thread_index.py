"""The launch side of ``thread_index.cuh``."""

from typing import NamedTuple

from cuvision._core.devices import converted
from cuvision._core.dtypes import Array, compute_dtype_for
from cuvision._gpu.images import ArrayLayout, describe_result, has_adjacent_channels
from cuvision._gpu.loader import MAX_BLOCKS_X, ceil_div, division_magic
from cuvision._gpu.sources import constant

THREADS = constant("common/channel_sums", "THREADS")


class ThreadLayout(NamedTuple):
    count: int  # type: ignore[assignment]
    packs: int
    rows: int
    columns: int
    channels_last: bool
    by_packs: tuple[int, int]
    by_rows: tuple[int, int]
    by_columns: tuple[int, int]


def thread_layout(
    batch: int, packs: int, size: tuple[int, ...], channels_last: bool
) -> ThreadLayout:
    rows, columns = size
    magic = map(division_magic, (packs, rows, columns))
    return ThreadLayout(batch * packs * rows * columns, packs, rows, columns, channels_last, *magic)


def thread_layout_like(images: Array, pack: int, order: Array) -> ThreadLayout:
    """An item for each pack at each pixel of `images`, numbered in the memory order of `order`."""
    packs = ceil_div(images.shape[1], pack)
    return thread_layout(len(images), packs, images.shape[2:], has_adjacent_channels(order))


def launch_shape(items: ThreadLayout, lanes: int = 1) -> tuple[tuple[int, int], tuple[int]]:
    """The grid and the block, with `lanes` threads per item."""
    return grid_of(ceil_div(items.count, THREADS // lanes)), (THREADS,)


def grid_of(blocks: int) -> tuple[int, int]:
    """A grid of at least `blocks` blocks, which is 2-D only if they do not fit along x."""
    rows = ceil_div(blocks, MAX_BLOCKS_X)
    return ceil_div(blocks, rows), rows


def describe_grouped(out: Array, pack: int, length: int) -> ArrayLayout:
    """`describe_result`, for a kernel whose packs stay within groups of `length` channels."""
    result = describe_result(out, pack)
    return result._replace(has_packs=result.has_packs and length % pack == 0)


def in_one_dtype(images: Array, grads: Array) -> tuple[Array, Array]:
    """Both arrays in one dtype, for a kernel that reads both as its DATA type."""
    dtype = images.dtype if images.dtype == grads.dtype else compute_dtype_for(images.dtype)
    return converted(images, dtype), converted(grads, dtype)
