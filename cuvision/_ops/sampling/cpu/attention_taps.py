"""The taps of a query's samples, for deformable attention and its gradients."""

import functools
import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from cuvision._core.dtypes import Array, DType
from cuvision._cpu.channel_vectors import STRIDED, load_channels
from cuvision._cpu.jit import DenseInput, DenseOutput, inline
from cuvision._cpu.simd.memory import load, store
from cuvision._cpu.simd.vectors import Vector, cast, floor, fma, maximum, minimum, where
from cuvision._ops.sampling.cpu.grids import read_grid
from cuvision._ops.sampling.cpu.taps import (
    BASE,
    LOCATIONS,
    OUTSIDE,
    SIZE,
    STEP,
    TapTables,
    offset_type,
)


class QueryTaps(NamedTuple):
    """The levels that a query's samples read, and a task's scratch memory for their taps."""

    axes: DenseInput  # from `describe_samples`
    points: DenseOutput  # [axis, sample]
    offsets: DenseOutput  # [axis, tap, sample]
    weights: DenseOutput  # [axis, tap, sample]


@functools.lru_cache(maxsize=16)
def describe_samples(sizes: tuple[tuple[int, int], ...], points: int, heads: int, step: int) -> Any:
    """The axes of each sample's level, as [axis, SIZE or STEP or BASE, sample].

    The samples are one query's, padded to whole vectors. `step` is the distance between pixels.
    Offsets count from the lowest address, as in ``taps.py``.
    """
    *starts, pixels = itertools.accumulate(map(math.prod, sizes), initial=0)
    levels = [
        ((width, step, 0), (height, width * step, start * step))
        if step >= 0
        else (
            (width, step, (1 - width) * step),
            (height, width * step, (start + width - pixels) * step),
        )
        for (height, width), start in zip(sizes, starts, strict=True)
    ]
    samples = np.repeat(np.array(levels, offset_type([(pixels, step)])), points, axis=0)
    length = -(-heads * len(samples) // LOCATIONS) * LOCATIONS
    return np.resize(samples, (length, 2, 3)).transpose(1, 2, 0).copy()


def new_query_taps(axes: Array, compute_dtype: DType) -> QueryTaps:
    shape = 2, 2, axes.shape[2]
    return QueryTaps(
        axes,
        np.empty(shape[1:], compute_dtype),
        np.empty(shape, axes.dtype),
        np.empty(shape, compute_dtype),
    )


@inline
def place_query(
    locations: Array, batch: int, query: int, axes: Array, points: Array, tables: TapTables
) -> None:
    """Fill the tap tables for one query's samples.

    Like a bilinear `place_taps` with zero padding, but each lane uses the size of its own level.
    """
    offsets, weights = tables
    read_grid(locations, (batch, query, 0, locations.shape[2]), 1, points, 2)
    for axis in range(2):
        for at in range(0, locations.shape[2], LOCATIONS):
            size = load(axes, (axis, SIZE, at), LOCATIONS)
            step = load(axes, (axis, STEP, at), LOCATIONS)
            position = load(points, (axis, at), LOCATIONS)
            length = cast(size, position)
            position = fma(position, length, -0.5)
            clamped = minimum(maximum(position, -3), length * 2 + 2)
            fraction = where(position == position, clamped - floor(clamped), position)
            for tap in range(2):
                pixel = cast(floor(clamped), size) + tap
                offset = pixel * step + load(axes, (axis, BASE, at), LOCATIONS)
                store(
                    offsets, (axis, tap, at), where((pixel >= 0) & (pixel < size), offset, OUTSIDE)
                )
                store(weights, (axis, tap, at), fraction if tap else 1 - fraction)


@inline
def origin_of(value: Array, batch: int, head: int, channel: int) -> int:
    """The byte in `value` that tap offsets count from, for one image, head and channel."""
    batch_step, pixel_step, head_step, channel_step = value.strides
    lowest = minimum((value.shape[1] - 1) * pixel_step, 0)
    return int(batch * batch_step + lowest + head * head_step + channel * channel_step)


@inline
def load_grad(grads: Array, at: int, count: int, lanes: int) -> Vector:
    """Load `count` channels of the last axis from byte `at`. The other lanes are undefined."""
    if count == lanes and grads.strides[-1] == grads.itemsize:
        return load(grads, at, lanes)
    return load_channels(grads, at, (count, grads.strides[-1]), lanes, STRIDED)
