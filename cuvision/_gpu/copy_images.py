"""Launches ``copy_images.cu``."""

from typing import NamedTuple

from cuvision._core.dtypes import Array
from cuvision._gpu.images import compute_type_options, describe_result
from cuvision._gpu.loader import ceil_div, load_kernel
from cuvision._gpu.sources import constant
from cuvision._gpu.thread_index import THREADS, grid_of

_TILE_CHANNELS = constant("common/copy_images", "TILE_CHANNELS")
_TILE_PIXELS = constant("common/copy_images", "TILE_PIXELS")


class CopyTiles(NamedTuple):
    count: int  # type: ignore[assignment]
    pixels: int
    channels: int
    height: int
    width: int


def copy_images(source: Array, target: Array, bias: Array | None) -> None:
    count, channels, height, width = source.shape
    pixels = count * height * width
    tiles = ceil_div(pixels, _TILE_PIXELS) * ceil_div(channels, _TILE_CHANNELS)
    load_kernel("common/copy_images", **compute_type_options(source, source.dtype, target))(
        grid_of(tiles), (THREADS,), source, describe_result(source, 1), target,
        describe_result(target, 1), CopyTiles(tiles, pixels, channels, height, width), bias,
    )  # fmt: skip
