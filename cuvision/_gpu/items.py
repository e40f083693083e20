"""The launch side of ``items.cuh`` and ``columns.cuh``."""

from typing import NamedTuple

from cuvision._core.devices import converted
from cuvision._core.dtypes import Array, compute_dtype
from cuvision._gpu.images import Result, describe_result, has_runs
from cuvision._gpu.loader import MOST_BLOCKS_X, blocks_for, division_magic
from cuvision._gpu.sources import constant

THREADS = constant("channel_sums", "THREADS")


class Items(NamedTuple):
    count: int  # type: ignore[assignment]
    packs: int
    rows: int
    columns: int
    channels_last: bool
    by_packs: tuple[int, int]
    by_rows: tuple[int, int]
    by_columns: tuple[int, int]


class Columns(NamedTuple):
    pixels: int
    length: int
    rows: int
    columns: int
    channels: int


def items_of(batch: int, packs: int, size: tuple[int, ...], channels_last: bool) -> Items:
    rows, columns = size
    magic = map(division_magic, (packs, rows, columns))
    return Items(batch * packs * rows * columns, packs, rows, columns, channels_last, *magic)


def items_like(images: Array, pack: int, order: Array) -> Items:
    """One for each pack at each pixel of `images`, as the elements of `order` lie."""
    packs = blocks_for(images.shape[1], pack)
    return items_of(len(images), packs, images.shape[2:], has_runs(order))


def shape_for(items: Items, lanes: int = 1) -> tuple[tuple[int, int], tuple[int]]:
    """The grid and the block, for `lanes` threads to an item."""
    return grid_of(blocks_for(items.count, THREADS // lanes)), (THREADS,)


def grid_of(blocks: int) -> tuple[int, int]:
    rows = blocks_for(blocks, MOST_BLOCKS_X)
    return blocks_for(blocks, rows), rows


def describe_columns(columns: Array, taps: int) -> Columns:
    _, count, rows, width, length = columns.shape
    return Columns(count * rows * width, length, rows, width, length // taps)


def describe_grouped(out: Array, pack: int, length: int) -> Result:
    """For a kernel whose packs stay within groups of `length` channels."""
    result = describe_result(out, pack)
    return result._replace(has_packs=result.has_packs and length % pack == 0)


def in_one_dtype(images: Array, grads: Array) -> tuple[Array, Array]:
    """For a kernel that reads both as its DATA."""
    dtype = images.dtype if images.dtype == grads.dtype else compute_dtype(images.dtype)
    return converted(images, dtype), converted(grads, dtype)
