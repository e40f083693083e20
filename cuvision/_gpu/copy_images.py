"""Launches ``copy_images.cu``."""

from typing import NamedTuple

from cuvision._core.dtypes import Array
from cuvision._gpu.images import describe_result, real_options
from cuvision._gpu.items import THREADS, grid_of
from cuvision._gpu.loader import blocks_for, load_kernel
from cuvision._gpu.sources import constant

_TILE_CHANNELS = constant("copy_images", "TILE_CHANNELS")
_TILE_PIXELS = constant("copy_images", "TILE_PIXELS")


class Tiles(NamedTuple):
    count: int  # type: ignore[assignment]
    pixels: int
    channels: int
    height: int
    width: int


def copy_images(source: Array, target: Array, bias: Array | None) -> None:
    count, channels, height, width = source.shape
    pixels = count * height * width
    tiles = blocks_for(pixels, _TILE_PIXELS) * blocks_for(channels, _TILE_CHANNELS)
    load_kernel("copy_images", "copy_images", **real_options(source, source.dtype, target))(
        grid_of(tiles), (THREADS,), source, describe_result(source, 1), target,
        describe_result(target, 1), Tiles(tiles, pixels, channels, height, width), bias,
    )  # fmt: skip
