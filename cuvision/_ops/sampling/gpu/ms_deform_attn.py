"""Launches ``ms_deform_attn.cu`` and its two backward kernels, which share ``attention.cuh``."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from cuvision._core.devices import new_result
from cuvision._core.dtypes import Array, compute_dtype_for, storage_of
from cuvision._gpu.atomic_sums import FixedPointPass, accumulate_gradient
from cuvision._gpu.images import ChannelAccess, compute_type_options, plan_access, threads_for_items
from cuvision._gpu.loader import element_strides, load_kernel
from cuvision._ops.sampling.attention_params import MAX_LEVELS, Attention
from cuvision._ops.sampling.gpu.grids import Grid, describe_grid, launches


class Levels(NamedTuple):
    height: tuple[int, ...]
    width: tuple[int, ...]
    count: int  # type: ignore[assignment]
    points: int


class SampleLayout(NamedTuple):
    locations: Grid
    weights: Grid
    levels: Levels


class HeadLayout(NamedTuple):
    image_step: int
    pixel_step: int
    head_step: int
    channel_step: int
    storage: int


class QueryShape(NamedTuple):
    query_heads: int
    heads: int
    channels: int
    first_image: int


def describe_heads(array: Array) -> HeadLayout:
    return HeadLayout._make((*element_strides(array), storage_of(array)))


def plan_value_access(attention: Attention, *others: Array) -> ChannelAccess:
    value, _, locations, weights = attention
    return plan_access([value.transpose(0, 3, 1, 2)], True, locations, weights, *others)


def launch_on_heads(
    launch: Callable[..., None], attention: Attention, lanes: int, *arguments: Any
) -> None:
    """Launch a kernel with `lanes` threads for each head of each query.

    `arguments` follow the four that all these kernels start with.
    """
    value, sizes, locations, weights = attention
    batch, _, heads, channels = value.shape
    levels, query_heads = _describe_levels(sizes, attention.points), weights.shape[1] * heads
    layout = SampleLayout(describe_grid(locations), describe_grid(weights), levels)
    for blocks, threads, first in launches(batch, query_heads, lanes):
        shape = QueryShape(query_heads, heads, channels, first)
        launch(blocks, threads, locations, weights, layout, shape, *arguments)


@functools.lru_cache(maxsize=16)
def _describe_levels(sizes: tuple[tuple[int, int], ...], points: int) -> Levels:
    heights, widths = zip(*sizes, *[(0, 0)] * (MAX_LEVELS - len(sizes)), strict=True)
    return Levels(heights, widths, len(sizes), points)


def ms_deform_attn(attention: Attention, out: Array) -> None:
    """Fill [B, Q, heads, D] `out`."""
    value, access = attention.value, plan_value_access(attention, out)
    launch = load_kernel("sampling/ms_deform_attn", **access.options)
    launch_on_heads(launch, attention, access.lanes, value, describe_heads(value), out)


def ms_deform_attn_backward_samples(grads: Array, attention: Attention) -> tuple[Array, Array]:
    """The gradients of the locations and of the weights, in the compute type."""
    value, _, locations, weights = attention
    compute_dtype, access = compute_dtype_for(value.dtype), plan_value_access(attention, grads)
    gradients = (
        new_result(grads, locations.shape, compute_dtype),
        new_result(grads, weights.shape, compute_dtype),
    )
    launch = load_kernel(
        "sampling/ms_deform_attn_backward_samples", "sample_gradients", **access.options
    )
    launch_on_heads(
        launch, attention, access.lanes,
        value, describe_heads(value), grads, describe_heads(grads), *gradients,
    )  # fmt: skip
    return gradients


def ms_deform_attn_backward_value(grads: Array, attention: Attention, deterministic: bool) -> Array:
    """The value's gradient, from [B, Q, heads, D] `grads`."""
    value, _, locations, weights = attention

    def add(like: Array, totals: Array, peaks: Array | None, summing: FixedPointPass) -> None:
        options = compute_type_options(like, value.dtype, grads, locations, weights)
        launch = load_kernel(
            "sampling/ms_deform_attn_backward_value",
            "value_gradient",
            **options,
            EXACT=int(deterministic),
        )
        launch_on_heads(
            launch, attention, threads_for_items(value.shape[3]), grads, describe_heads(grads),
            HeadLayout._make((*element_strides(like), 0)), totals, peaks, summing,
        )  # fmt: skip

    terms = weights.shape[1] * attention.points  # a sample adds to a pixel at most once
    return accumulate_gradient(add, grads, value.shape, value.dtype, terms, deterministic)
