"""Copying a batch of images to other strides and another float type, with a bias on the way."""

import functools

import numpy as np

from cuvision._core.dtypes import Array, compute_dtype
from cuvision._cpu.channels import MAX_LANES, load_run, read_tile, store_run, write_tile
from cuvision._cpu.jit import DenseInput, Input, Output, inline, kernel
from cuvision._cpu.memory import load, local_array, peek, store, zero_of
from cuvision._cpu.simd import cast, minimum
from cuvision._cpu.threads import spread

_COST = 0.3  # nanoseconds per element
_TILE = 128  # pixels
_LANES = 16


def copy_images(source: Array, target: Array, bias: Array | None) -> None:
    count, _, height, width = source.shape
    if bias is None:
        bias = np.empty(0, compute_dtype(source.dtype))
    work = functools.partial(_copy_pixels, source, target, bias)
    spread(work, 0, count * height * width, source.size * _COST)


@kernel
def _copy_pixels(source: Input, target: Output, bias: DenseInput, start: int, stop: int) -> None:
    """Pixels [start, stop), counted through the batch. An empty `bias` is none."""
    _, channels, height, width = source.shape
    tile = local_array(zero_of(source), (_TILE, MAX_LANES))
    has_joined_rows = source.strides[2] == width * source.strides[3]
    if has_joined_rows and target.strides[2] == width * target.strides[3]:
        height, width = 1, height * width
    is_planar = abs(source.strides[3]) < abs(source.strides[1]) or channels == 1
    is_planar &= abs(target.strides[3]) < abs(target.strides[1]) or channels == 1
    while start < stop:
        line, column = divmod(start, width)
        image, row = divmod(line, height)
        count = minimum(width - column, stop - start)
        if is_planar:
            for channel in range(channels):
                _copy_row(source, target, bias, (image, channel, row, column), count)
        elif source.strides[1] == source.itemsize and target.strides[1] == target.itemsize:
            for pixel in range(column, column + count):
                for channel in range(0, channels, _LANES):
                    at, remaining = (image, channel, row, pixel), channels - channel
                    vector = load_run(source, at, remaining, _LANES)
                    if len(bias):
                        vector += load_run(bias, (channel,), remaining, _LANES)
                    store_run(target, at, remaining, cast(vector, zero_of(target)), _LANES)
        else:
            count = minimum(count, _TILE)
            for channel in range(0, channels, MAX_LANES):
                size = count, minimum(channels - channel, MAX_LANES)
                at = image, channel, row, column
                read_tile(source, _byte_of(source, at), size, tile, MAX_LANES)
                if len(bias):
                    added = load_run(bias, (channel,), size[1], MAX_LANES)
                    for pixel in range(count):
                        store(tile, (pixel, 0), load(tile, (pixel, 0), MAX_LANES) + added)
                write_tile(tile, size, target, _byte_of(target, at), MAX_LANES)
        start += count


@inline
def _byte_of(images: Array, at: tuple[int, int, int, int]) -> int:
    steps = images.strides
    return int(at[0] * steps[0] + at[1] * steps[1] + at[2] * steps[2] + at[3] * steps[3])


@inline
def _copy_row(
    source: Array, target: Array, bias: Array, at: tuple[int, int, int, int], count: int
) -> None:
    read, write = _byte_of(source, at), _byte_of(target, at)
    added = peek(bias, (at[1],)) if len(bias) else zero_of(bias)
    is_dense = source.strides[3] == source.itemsize and target.strides[3] == target.itemsize
    whole = count - count % _LANES if is_dense else 0
    # With no bias nothing is added, so that any bits come through, those of indices too.
    for column in range(0, whole, _LANES):
        vector = load(source, read + column * source.itemsize, _LANES)
        vector = vector + added if len(bias) else vector
        store(target, write + column * target.itemsize, cast(vector, zero_of(target)))
    for column in range(whole, count):
        value = peek(source, read + column * source.strides[3])
        store(target, write + column * target.strides[3], value + added if len(bias) else value)
