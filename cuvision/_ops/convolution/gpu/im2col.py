"""Launches ``unfold.cu`` (im2col) and ``fold.cu`` (col2im)."""

from typing import NamedTuple

from cuvision._core.dtypes import Array
from cuvision._core.windows import Window
from cuvision._gpu.images import describe_images, plan_access
from cuvision._gpu.loader import ceil_div, load_kernel
from cuvision._gpu.sources import constant
from cuvision._gpu.thread_index import (
    describe_grouped,
    launch_shape,
    thread_layout,
)

_PIXELS = constant("convolution/unfold", "PIXELS")


class Columns(NamedTuple):
    pixels: int
    length: int
    rows: int
    columns: int
    channels: int


def describe_columns(columns: Array, taps: int) -> Columns:
    """The `Columns` struct for [groups, N, H, W, taps * channels] im2col columns."""
    _, count, rows, width, length = columns.shape
    return Columns(count * rows * width, length, rows, width, length // taps)


def unfold(images: Array, window: Window, columns: Array) -> None:
    """From channels-last `images`, fill [groups, N, rows, columns, taps * channels of a group]."""
    shape = describe_columns(columns, window.taps)
    options, pack, _ = plan_access([images], True, columns, run=shape.channels)
    units = shape.channels // pack if options["VECTORED"] else shape.channels
    items = thread_layout(len(columns), units, (ceil_div(shape.pixels, _PIXELS), window.taps), True)
    load_kernel("convolution/unfold", **options)(
        *launch_shape(items), images, describe_images(images), window, items, shape, columns
    )


def fold(columns: Array, window: Window, sums: Array) -> None:
    """Add [groups, N, rows, columns, taps * channels of a group] into channels-last `sums`."""
    shape = describe_columns(columns, window.taps)
    options, pack, _ = plan_access([sums], True, columns, run=shape.channels)
    packs = len(columns) * ceil_div(shape.channels, pack)
    items = thread_layout(len(sums), packs, sums.shape[2:], True)
    result = describe_grouped(sums, pack, shape.channels)
    launch = load_kernel("convolution/fold", **options)
    launch(*launch_shape(items), columns, shape, window, items, sums, result)
