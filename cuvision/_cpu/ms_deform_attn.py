"""Deformable attention: place the taps of all a query's samples, then sum vectors of channels."""

import functools
import itertools
import math
from typing import Any

import numpy as np

from cuvision._core.attention import Attention
from cuvision._core.dtypes import Array, DType, compute_dtype
from cuvision._cpu.channel_taps import sum_taps
from cuvision._cpu.channels import STRIDED, load_channels, store_run, vector_form
from cuvision._cpu.grids import read_grid
from cuvision._cpu.jit import DenseInput, DenseOutput, Input, Static, inline, kernel
from cuvision._cpu.memory import load, peek, store, zero_of
from cuvision._cpu.simd import Vector, cast, floor, fma, maximum, minimum, splat, where
from cuvision._cpu.taps import LEAD, LOCATIONS, OUTSIDE, SIZE, STEP, Tables, offset_type
from cuvision._cpu.threads import spread


def ms_deform_attn(attention: Attention, out: Array) -> None:
    """Fill [B, Q, heads, D] `out`."""
    value, sizes, locations, weights = attention
    batch, queries, heads, channels = out.shape
    axes = describe_samples(sizes, attention.points, heads, value.strides[1])
    form = vector_form(value.transpose(0, 3, 1, 2))

    def work(start: int, stop: int) -> None:
        scratch = new_scratch(axes, compute_dtype(value.dtype))
        _attend(value, locations, weights, axes, *scratch, out, start, stop, *form)

    spread(work, 0, batch * queries, weights.size * (0.3 * channels + 2))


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


@kernel
def _attend(
    value: Input,
    locations: Input,
    attention: Input,
    axes: DenseInput,
    points: DenseOutput,
    offsets: DenseOutput,
    weights: DenseOutput,
    out: DenseOutput,
    start: int,
    stop: int,
    lanes: Static,
    form: Static,
) -> None:
    """Queries [start, stop), counted through the batch."""
    _, queries, heads, channels = out.shape
    samples, tables = attention.shape[2] // heads, (offsets, weights)
    for item in range(start, stop):
        batch, query = divmod(item, queries)
        place_query(locations, batch, query, axes, points, tables)
        for head in range(heads):
            for channel in range(0, channels, lanes):
                count = minimum(channels - channel, lanes)
                source = value, origin_of(value, batch, head, channel), (count, value.strides[3])
                total = splat(zero_of(weights), lanes)
                for sample in range(head * samples, (head + 1) * samples):
                    sampled = sum_taps(source, tables, sample, 2, 2, lanes, form)
                    total = fma(sampled, peek(attention, (batch, query, sample)), total)
                store_run(out, (batch, query, head, channel), count, total, lanes)
