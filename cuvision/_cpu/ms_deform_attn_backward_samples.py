"""The gradients of deformable attention's locations and weights. A task owns some queries."""

import numpy as np

from cuvision._core.attention import Attention
from cuvision._core.devices import new_result
from cuvision._core.dtypes import Array, compute_dtype
from cuvision._cpu.attention import (
    describe_samples,
    load_grad,
    new_scratch,
    origin_of,
    place_query,
)
from cuvision._cpu.channel_taps import dot_taps
from cuvision._cpu.channels import vector_form
from cuvision._cpu.grids import start_of, write_locations
from cuvision._cpu.jit import DenseInput, DenseOutput, Input, Output, Static, inline, kernel
from cuvision._cpu.memory import clear, load, local_array, peek, store, store_first, zero_of
from cuvision._cpu.simd import Vector, cast, fma, minimum, splat
from cuvision._cpu.taps import LOCATIONS, SIZE
from cuvision._cpu.threads import spread


def ms_deform_attn_backward_samples(grads: Array, attention: Attention) -> tuple[Array, Array]:
    """Both in the compute type."""
    value, sizes, locations, weights = attention
    (batch, queries, heads, channels), real = grads.shape, compute_dtype(value.dtype)
    of_locations = new_result(grads, locations.shape, real)
    of_weights = new_result(grads, weights.shape, real)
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
                grad = load_grad(grads, at + channel * grads.strides[3], count, lanes)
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
            target = start_of(of_locations, (batch, query, at, count), 0)
            write_locations(results, count, of_locations, target, 2)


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
