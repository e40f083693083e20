"""Where a query's samples lie, for deformable attention and its gradients."""

import functools
import itertools
import math
from typing import Any

import numpy as np

from cuvision._core.dtypes import Array, DType
from cuvision._cpu.channels import STRIDED, load_channels
from cuvision._cpu.grids import read_grid
from cuvision._cpu.jit import inline
from cuvision._cpu.memory import load, store
from cuvision._cpu.simd import Vector, cast, floor, fma, maximum, minimum, where
from cuvision._cpu.taps import LEAD, LOCATIONS, OUTSIDE, SIZE, STEP, Tables, offset_type


@functools.lru_cache(maxsize=16)
def describe_samples(sizes: tuple[tuple[int, int], ...], points: int, heads: int, step: int) -> Any:
    """[axis, SIZE or STEP or LEAD, sample] for a query's samples, in whole vectors.

    `step` is from one pixel to the next. Offsets count from the lowest address, as in `taps`.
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


def new_scratch(axes: Array, real: DType) -> tuple[Array, Array, Array]:
    """Room for a query's coordinates, and for its tables."""
    shape = 2, 2, axes.shape[2]
    return np.empty(shape[1:], real), np.empty(shape, axes.dtype), np.empty(shape, real)


@inline
def place_query(
    locations: Array, batch: int, query: int, axes: Array, points: Array, tables: Tables
) -> None:
    """As `taps.place_taps`, but bilinear with zeros outside, and with a size for each lane."""
    offsets, weights = tables
    read_grid(locations, (batch, query, 0, locations.shape[2]), 1, points, 2)
    for axis in range(2):
        for at in range(0, locations.shape[2], LOCATIONS):
            size, step = (
                load(axes, (axis, SIZE, at), LOCATIONS),
                load(axes, (axis, STEP, at), LOCATIONS),
            )
            position = load(points, (axis, at), LOCATIONS)
            length = cast(size, position)
            position = fma(position, length, -0.5)
            clamped = minimum(maximum(position, -3), length * 2 + 2)
            fraction = where(position == position, clamped - floor(clamped), position)
            for tap in range(2):
                pixel = cast(floor(clamped), size) + tap
                offset = pixel * step + load(axes, (axis, LEAD, at), LOCATIONS)
                store(
                    offsets, (axis, tap, at), where((pixel >= 0) & (pixel < size), offset, OUTSIDE)
                )
                store(weights, (axis, tap, at), fraction if tap else 1 - fraction)


@inline
def origin_of(value: Array, batch: int, head: int, channel: int) -> int:
    """The byte that offsets count from."""
    batch_step, pixel_step, head_step, channel_step = value.strides
    lowest = minimum((value.shape[1] - 1) * pixel_step, 0)
    return int(batch * batch_step + lowest + head * head_step + channel * channel_step)


@inline
def load_grad(grads: Array, at: int, count: int, lanes: int) -> Vector:
    """`count` channels, along the last axis. Other lanes mean nothing."""
    if count == lanes and grads.strides[-1] == grads.itemsize:
        return load(grads, at, lanes)
    return load_channels(grads, at, (count, grads.strides[-1]), lanes, STRIDED)
