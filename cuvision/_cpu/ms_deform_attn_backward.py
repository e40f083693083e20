"""The gradients of deformable attention. None depends on how the work is shared among threads.

For the value's, a task owns a vector of channels of one head of one image, and adds the queries
into a slab in their order. For the other two, it owns some queries.
"""

import itertools
from collections.abc import Iterator

import numpy as np

from cuvision._core.allocation import aligned_empty
from cuvision._core.attention import Attention
from cuvision._core.dtypes import Array, compute_dtype
from cuvision._cpu.channel_taps import add_taps, dot_taps
from cuvision._cpu.channels import STRIDED, lanes_for, load_channels, vector_form, write_tile
from cuvision._cpu.grids import write_locations
from cuvision._cpu.jit import DenseInput, DenseOutput, Input, Output, Static, inline, kernel
from cuvision._cpu.memory import (
    clear,
    load,
    local_array,
    peek,
    prefetch,
    store,
    store_first,
    zero_of,
)
from cuvision._cpu.ms_deform_attn import describe_samples, new_scratch, origin_of, place_query
from cuvision._cpu.simd import Vector, cast, fma, minimum, splat
from cuvision._cpu.taps import LOCATIONS, SIZE
from cuvision._cpu.threads import share, spread, threads_for

_ALL_SLABS_BYTES = 32 << 20  # beyond the gradient's own size
_QUERIES_AHEAD = 4  # a head's share of one query is too far from the next for hardware to follow


def value_gradient(grads: Array, attention: Attention, deterministic: bool) -> Array:
    """From [B, Q, heads, D] `grads`."""
    value, sizes, locations, weights = attention
    (batch, pixels, heads, channels), real = value.shape, compute_dtype(value.dtype)
    gradient = aligned_empty(value.shape, value.dtype)
    samples, lanes = weights.shape[2] // heads, lanes_for(channels)
    axes = describe_samples(sizes, attention.points, 1, 1)

    def worker(mine: Iterator[tuple[int, int, int]]) -> None:
        slab, scratch = aligned_empty((pixels, lanes), real), new_scratch(axes, real)
        for image, head, channel in mine:
            own, chosen = (
                slice(head * samples, (head + 1) * samples),
                slice(channel, channel + lanes),
            )
            _add_queries(
                grads[:, :, head, chosen], locations[:, :, own], weights[:, :, own], image, axes,
                *scratch, slab, gradient[:, :, head, chosen].transpose(0, 2, 1), lanes,
            )  # fmt: skip

    threads = threads_for(weights.size * (0.5 * channels + 2) + 0.3 * value.size)
    room = (_ALL_SLABS_BYTES // real.itemsize + value.size) // (pixels * lanes)
    parts = list(itertools.product(range(batch), range(heads), range(0, channels, lanes)))
    share(worker, parts, max(min(threads, room), 1))
    return gradient


@inline
def _load_grad(grads: Array, at: int, count: int, lanes: int) -> Vector:
    """`count` channels, along the last axis. Other lanes mean nothing."""
    if count == lanes and grads.strides[-1] == grads.itemsize:
        return load(grads, at, lanes)
    return load_channels(grads, at, (count, grads.strides[-1]), lanes, STRIDED)


@kernel
def _add_queries(
    grads: Input,
    locations: Input,
    attention: Input,
    batch: int,
    axes: DenseInput,
    points: DenseOutput,
    offsets: DenseOutput,
    weights: DenseOutput,
    slab: DenseOutput,
    planes: Output,
    lanes: Static,
) -> None:
    """Write one image of [B, channels, S] `planes`, from one head's arrays."""
    _, queries, count = grads.shape
    tables, pixels = (offsets, weights), (0, len(slab))
    clear(slab)
    for query in range(queries):
        for half in range(2):
            prefetch(grads, (batch, query + _QUERIES_AHEAD, half * (count // 2)))
            prefetch(locations, (batch, query + _QUERIES_AHEAD, half * (LOCATIONS // 2), 0))
        prefetch(attention, (batch, query + _QUERIES_AHEAD, 0))
        place_query(locations, batch, query, axes, points, tables)
        grad = _load_grad(grads, batch * grads.strides[0] + query * grads.strides[1], count, lanes)
        for sample in range(attention.shape[2]):
            share_of_grad = grad * peek(attention, (batch, query, sample))
            add_taps(share_of_grad, tables, sample, slab, pixels, 2, 2, lanes)
    write_tile(slab, (len(slab), count), planes, batch * planes.strides[0], lanes)


def sample_gradients(grads: Array, attention: Attention) -> tuple[Array, Array]:
    """Those of the locations and of the weights, in the compute type."""
    value, sizes, locations, weights = attention
    (batch, queries, heads, channels), real = grads.shape, compute_dtype(value.dtype)
    of_locations, of_weights = (
        aligned_empty(locations.shape, real),
        aligned_empty(weights.shape, real),
    )
    axes = describe_samples(sizes, attention.points, heads, value.strides[1])
    form = vector_form(value.transpose(0, 3, 1, 2))

    def work(start: int, stop: int) -> None:
        dots = np.empty((1, 2, 2, axes.shape[2]), real)
        _differentiate_queries(
            grads, value, locations, weights, axes, *new_scratch(axes, real), dots,
            of_locations.transpose(0, 3, 1, 2), of_weights, start, stop, *form,
        )  # fmt: skip

    spread(work, 0, batch * queries, weights.size * (0.4 * channels + 4))
    return of_locations, of_weights


@kernel
def _differentiate_queries(
    grads: Input,
    value: Input,
    locations: Input,
    attention: Input,
    axes: DenseInput,
    points: DenseOutput,
    offsets: DenseOutput,
    weights: DenseOutput,
    dots: DenseOutput,
    of_locations: Output,
    of_attention: DenseOutput,
    start: int,
    stop: int,
    lanes: Static,
    form: Static,
) -> None:
    """Queries [start, stop), counted through the batch. `of_locations` has (x, y) second."""
    _, queries, heads, channels = grads.shape
    samples, zero = attention.shape[2] // heads, zero_of(weights)
    results = local_array(zero, (2, LOCATIONS))
    for item in range(start, stop):
        batch, query = divmod(item, queries)
        place_query(locations, batch, query, axes, points, (offsets, weights))
        clear(dots)
        for head in range(heads):
            for channel in range(0, channels, lanes):
                count = minimum(channels - channel, lanes)
                source = value, origin_of(value, batch, head, channel), (count, value.strides[3])
                at = batch * grads.strides[0] + query * grads.strides[1] + head * grads.strides[2]
                grad = _load_grad(grads, at + channel * grads.strides[3], count, lanes)
                for sample in range(head * samples, (head + 1) * samples):
                    factors = grad, splat(zero, lanes)
                    dot_taps(source, factors, offsets, sample, dots, 2, 2, lanes, form)

        for sample in range(attention.shape[2]):  # the coordinates are done with
            store(points, (0, sample), peek(attention, (batch, query, sample)))
        for at in range(0, attention.shape[2], LOCATIONS):
            sampled, across, down = _interpolate(dots, weights, at)
            weight = load(points, (0, at), LOCATIONS) + sampled * 0
            for axis, slope in enumerate((across, down)):
                size = cast(load(axes, (axis, SIZE, at), LOCATIONS), weight)
                store(results, (axis, 0), slope * size * weight)
            count = minimum(attention.shape[2] - at, LOCATIONS)
            store_first(of_attention, (batch, query, at), count, sampled)
            target = batch * of_locations.strides[0] + query * of_locations.strides[2]
            write_locations(results, count, of_locations, target + at * of_locations.strides[3], 2)


@inline
def _interpolate(dots: Array, weights: Array, at: int) -> tuple[Vector, Vector, Vector]:
    """The bilinear sum of the four `dots`, and its derivatives by x and y."""
    left, right = load(weights, (0, 0, at), LOCATIONS), load(weights, (0, 1, at), LOCATIONS)
    top, bottom = load(weights, (1, 0, at), LOCATIONS), load(weights, (1, 1, at), LOCATIONS)
    first, second = load(dots, (0, 0, 0, at), LOCATIONS), load(dots, (0, 0, 1, at), LOCATIONS)
    third, fourth = load(dots, (0, 1, 0, at), LOCATIONS), load(dots, (0, 1, 1, at), LOCATIONS)
    upper, lower = fma(second, right, first * left), fma(fourth, right, third * left)
    across = fma(fourth - third, bottom, (second - first) * top)
    return fma(lower, bottom, upper * top), across, lower - upper
