"""Deformable attention and its gradients.

The taps of all a query's samples are placed first, and then applied to vectors of channels. In the
forward, and for the gradients of the locations and weights, a task owns some queries.

For the value's gradient, a task owns one vector of channels of one head of one image. It adds the
queries into a slab in their order, so the result does not depend on the number of threads.
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cuvision._core.allocation import aligned_empty
from cuvision._core.devices import new_result
from cuvision._core.dtypes import Array, compute_dtype_for
from cuvision._cpu.channel_vectors import (
    ALL_SLABS_BYTES,
    channel_load_kind,
    lanes_for_channels,
    store_partial,
    write_tile,
)
from cuvision._cpu.jit import DenseOutput, Input, Output, Static, inline, kernel
from cuvision._cpu.simd.memory import (
    clear,
    load,
    load_scalar,
    local_array,
    prefetch,
    store,
    store_first,
    zero_of,
)
from cuvision._cpu.simd.vectors import Vector, cast, fma, minimum, splat
from cuvision._cpu.threads import Piece, parallel_for, pieces, run_tasks, threads_for
from cuvision._ops.sampling.attention_params import Attention
from cuvision._ops.sampling.cpu.attention_taps import (
    QueryTaps,
    describe_samples,
    load_grad,
    new_query_taps,
    origin_of,
    place_query,
)
from cuvision._ops.sampling.cpu.channel_taps import add_taps, dot_taps, sum_taps
from cuvision._ops.sampling.cpu.grids import tile_offset, write_locations
from cuvision._ops.sampling.cpu.taps import LOCATIONS, SIZE

# Prefetch distance. One head's data for successive queries is too far apart for the hardware
# prefetcher.
_QUERIES_AHEAD = 4


class AttentionInputs(NamedTuple):
    """The arrays of an `Attention`, as kernels take them."""

    value: Input
    locations: Input
    weights: Input


class SampleGradients(NamedTuple):
    locations: Output  # [B, 2, Q, samples]
    weights: DenseOutput  # [B, Q, samples]


def ms_deform_attn(attention: Attention, out: Array) -> None:
    """Fill [B, Q, heads, D] `out`."""
    value, sizes, locations, weights = attention
    batch, queries, heads, channels = out.shape
    axes = describe_samples(sizes, attention.points, heads, value.strides[1])
    inputs = AttentionInputs(value, locations, weights)
    lanes, form = channel_load_kind(value.transpose(0, 3, 1, 2))

    def work(start: int, stop: int) -> None:
        query_taps = new_query_taps(axes, compute_dtype_for(value.dtype))
        _attend(inputs, query_taps, out, lanes, form, start, stop)

    parallel_for(work, 0, batch * queries, weights.size * (0.3 * channels + 2))


@kernel
def _attend(
    inputs: AttentionInputs,
    query_taps: QueryTaps,
    out: DenseOutput,
    lanes: Static,
    form: Static,
    start: int,
    stop: int,
) -> None:
    """Fill `out` for queries [start, stop), numbered across the batch."""
    value, locations, attention = inputs
    axes, points, offsets, weights = query_taps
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
                    total = fma(sampled, load_scalar(attention, (batch, query, sample)), total)
                store_partial(out, (batch, query, head, channel), count, total, lanes)


def ms_deform_attn_backward_samples(grads: Array, attention: Attention) -> tuple[Array, Array]:
    """The gradients of the locations and of the weights, in the compute type."""
    value, sizes, locations, weights = attention
    (batch, queries, heads, channels), compute_dtype = grads.shape, compute_dtype_for(value.dtype)
    grad_locations = new_result(grads, locations.shape, compute_dtype)
    grad_weights = new_result(grads, weights.shape, compute_dtype)
    gradients = SampleGradients(grad_locations.transpose(0, 3, 1, 2), grad_weights)
    axes = describe_samples(sizes, attention.points, heads, value.strides[1])
    inputs = AttentionInputs(value, locations, weights)
    lanes, form = channel_load_kind(value.transpose(0, 3, 1, 2))

    def work(start: int, stop: int) -> None:
        dots = np.empty((1, 2, 2, axes.shape[2]), compute_dtype)
        query_taps = new_query_taps(axes, compute_dtype)
        _differentiate_queries(grads, inputs, query_taps, dots, gradients, lanes, form, start, stop)

    parallel_for(work, 0, batch * queries, weights.size * (0.4 * channels + 4))
    return grad_locations, grad_weights


@kernel
def _differentiate_queries(
    grads: Input,
    inputs: AttentionInputs,
    query_taps: QueryTaps,
    dots: DenseOutput,
    gradients: SampleGradients,
    lanes: Static,
    form: Static,
    start: int,
    stop: int,
) -> None:
    """Fill `gradients` for queries [start, stop), numbered across the batch. `dots` is scratch."""
    value, locations, attention = inputs
    axes, points, offsets, weights = query_taps
    grad_locations, grad_attention = gradients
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
                grad = load_grad(grads, at + channel * grads.strides[3], count, lanes)
                for sample in range(head * samples, (head + 1) * samples):
                    factors = grad, splat(zero, lanes)
                    dot_taps(source, factors, offsets, sample, dots, 2, 2, lanes, form)

        for sample in range(attention.shape[2]):  # reuse `points` for the attention weights
            store(points, (0, sample), load_scalar(attention, (batch, query, sample)))
        for at in range(0, attention.shape[2], LOCATIONS):
            sampled, slope_x, slope_y = _interpolate(dots, weights, at)
            weight = load(points, (0, at), LOCATIONS) + sampled * 0  # propagates a NaN sample
            for axis, slope in enumerate((slope_x, slope_y)):
                size = cast(load(axes, (axis, SIZE, at), LOCATIONS), weight)
                store(results, (axis, 0), slope * size * weight)
            count = minimum(attention.shape[2] - at, LOCATIONS)
            store_first(grad_attention, (batch, query, at), count, sampled)
            target = tile_offset(grad_locations, (batch, query, at, count), 0)
            write_locations(results, count, grad_locations, target, 2)


@inline
def _interpolate(dots: Array, weights: Array, at: int) -> tuple[Vector, Vector, Vector]:
    """The bilinear sum of the four `dots`, and its derivatives by x and y."""
    left, right = load(weights, (0, 0, at), LOCATIONS), load(weights, (0, 1, at), LOCATIONS)
    top, bottom = load(weights, (1, 0, at), LOCATIONS), load(weights, (1, 1, at), LOCATIONS)
    first, second = load(dots, (0, 0, 0, at), LOCATIONS), load(dots, (0, 0, 1, at), LOCATIONS)
    third, fourth = load(dots, (0, 1, 0, at), LOCATIONS), load(dots, (0, 1, 1, at), LOCATIONS)
    upper, lower = fma(second, right, first * left), fma(fourth, right, third * left)
    slope_x = fma(fourth - third, bottom, (second - first) * top)
    return fma(lower, bottom, upper * top), slope_x, lower - upper


def ms_deform_attn_backward_value(grads: Array, attention: Attention, deterministic: bool) -> Array:
    """The value's gradient, from [B, Q, heads, D] `grads`."""
    value, sizes, locations, weights = attention
    (batch, pixels, heads, channels), compute_dtype = value.shape, compute_dtype_for(value.dtype)
    gradient = new_result(grads, value.shape, value.dtype)
    queries, samples, lanes = (
        grads.shape[1],
        weights.shape[2] // heads,
        lanes_for_channels(channels),
    )
    axes = describe_samples(sizes, attention.points, 1, 1)

    def worker(queue: Iterator[tuple[int, int, int]]) -> None:
        slab = aligned_empty((pixels, lanes), compute_dtype)
        query_taps = new_query_taps(axes, compute_dtype)
        for image, head, channel in queue:
            in_head = slice(head * samples, (head + 1) * samples)
            chosen = slice(channel, channel + lanes)
            arrays = grads[:, :, head, chosen], locations[:, :, in_head], weights[:, :, in_head]
            planes = gradient[:, :, head, chosen].transpose(0, 2, 1)
            for piece in pieces(0, queries, queries * samples * (0.5 * lanes + 2)):
                _add_queries(*arrays, image, piece, query_taps, slab, planes, lanes)

    threads = threads_for(weights.size * (0.5 * channels + 2) + 0.3 * value.size)
    most_slabs = (ALL_SLABS_BYTES // compute_dtype.itemsize + value.size) // (pixels * lanes)
    tasks = list(itertools.product(range(batch), range(heads), range(0, channels, lanes)))
    run_tasks(worker, tasks, max(min(threads, most_slabs), 1))
    return gradient


@kernel
def _add_queries(
    grads: Input,
    locations: Input,
    attention: Input,
    batch: int,
    piece: Piece,
    query_taps: QueryTaps,
    slab: DenseOutput,
    planes: Output,
    lanes: Static,
) -> None:
    """Add a piece of one head's queries to `slab`. The last writes it to [B, C, S] `planes`."""
    axes, points, offsets, weights = query_taps
    tables, pixels, count = (offsets, weights), (0, len(slab)), grads.shape[2]
    if piece.is_first:
        clear(slab)
    for query in range(piece.start, piece.stop):
        for half in range(2):
            prefetch(grads, (batch, query + _QUERIES_AHEAD, half * (count // 2)))
            prefetch(locations, (batch, query + _QUERIES_AHEAD, half * (LOCATIONS // 2), 0))
        prefetch(attention, (batch, query + _QUERIES_AHEAD, 0))
        place_query(locations, batch, query, axes, points, tables)
        grad = load_grad(grads, batch * grads.strides[0] + query * grads.strides[1], count, lanes)
        for sample in range(attention.shape[2]):
            weighted_grad = grad * load_scalar(attention, (batch, query, sample))
            add_taps(weighted_grad, tables, sample, slab, pixels, 2, 2, lanes)
    if piece.is_last:
        write_tile(slab, (len(slab), count), planes, batch * planes.strides[0], lanes)
