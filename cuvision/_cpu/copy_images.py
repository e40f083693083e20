"""Copying a batch of images to other strides and another float type, adding an optional bias."""

import functools

import numpy as np

from cuvision._core.dtypes import Array, compute_dtype_for
from cuvision._cpu.channel_vectors import (
    MAX_LANES,
    byte_offset,
    load_partial,
    read_tile,
    store_partial,
    write_tile,
)
from cuvision._cpu.jit import DenseInput, Input, Output, inline, kernel
from cuvision._cpu.simd.memory import load, load_scalar, local_array, store, zero_of
from cuvision._cpu.simd.vectors import cast, minimum
from cuvision._cpu.threads import parallel_for

_COST, _TRANSPOSING_COST = 0.3, 0.7  # nanoseconds per element
_TILE = 128  # pixels
_LANES = 16


def copy_images(source: Array, target: Array, bias: Array | None) -> None:
    count, _, height, width = source.shape
    if bias is None:
        bias = np.empty(0, compute_dtype_for(source.dtype))
    work = functools.partial(_copy_pixels, source, target, bias)
    transposes = (source.strides[1] == source.itemsize) != (target.strides[1] == target.itemsize)
    cost = source.size * (_TRANSPOSING_COST if transposes else _COST)
    parallel_for(work, 0, count * height * width, cost)


@kernel
def _copy_pixels(source: Input, target: Output, bias: DenseInput, start: int, stop: int) -> None:
    """Copy pixels [start, stop), numbered across the batch. An empty `bias` means no bias."""
    _, channels, height, width = source.shape
    tile = local_array(zero_of(source), (_TILE, MAX_LANES))
    has_contiguous_rows = source.strides[2] == width * source.strides[3]
    if has_contiguous_rows and target.strides[2] == width * target.strides[3]:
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
                    vector = load_partial(source, at, remaining, _LANES)
                    if len(bias):
                        vector += load_partial(bias, (channel,), remaining, _LANES)
                    store_partial(target, at, remaining, cast(vector, zero_of(target)), _LANES)
        else:
            count = minimum(count, _TILE)
            for channel in range(0, channels, MAX_LANES):
                size = count, minimum(channels - channel, MAX_LANES)
                at = image, channel, row, column
                read_tile(source, byte_offset(source, at), size, tile, MAX_LANES)
                if len(bias):
                    added = load_partial(bias, (channel,), size[1], MAX_LANES)
                    for pixel in range(count):
                        store(tile, (pixel, 0), load(tile, (pixel, 0), MAX_LANES) + added)
                write_tile(tile, size, target, byte_offset(target, at), MAX_LANES)
        start += count


@inline
def _copy_row(
    source: Array, target: Array, bias: Array, at: tuple[int, int, int, int], count: int
) -> None:
    read, write = byte_offset(source, at), byte_offset(target, at)
    added = load_scalar(bias, (at[1],)) if len(bias) else zero_of(bias)
    is_dense = source.strides[3] == source.itemsize and target.strides[3] == target.itemsize
    whole = count - count % _LANES if is_dense else 0
    # With no bias, do not add zero: the copy must keep every bit, since it also moves indices.
    for column in range(0, whole, _LANES):
        vector = load(source, read + column * source.itemsize, _LANES)
        vector = vector + added if len(bias) else vector
        store(target, write + column * target.itemsize, cast(vector, zero_of(target)))
    for column in range(whole, count):
        value = load_scalar(source, read + column * source.strides[3])
        store(target, write + column * target.strides[3], value + added if len(bias) else value)
