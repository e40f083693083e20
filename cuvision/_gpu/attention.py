"""The launch side of ``attention.cuh``."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from cuvision._core.attention import MAX_LEVELS, Attention
from cuvision._core.dtypes import Array
from cuvision._gpu.grids import describe_grid, launches
from cuvision._gpu.images import Access, plan_access, storage_of
from cuvision._gpu.loader import steps_of


class Levels(NamedTuple):
    height: tuple[int, ...]
    width: tuple[int, ...]
    count: int  # type: ignore[assignment]
    points: int


class Heads(NamedTuple):
    image_step: int
    pixel_step: int
    head_step: int
    channel_step: int
    storage: int


class Job(NamedTuple):
    items: int
    heads: int
    channels: int
    first_image: int


def describe_heads(array: Array) -> Heads:
    return Heads._make((*steps_of(array), storage_of(array)))


def plan_value_access(attention: Attention, *others: Array) -> Access:
    value, _, locations, weights = attention
    return plan_access([value.transpose(0, 3, 1, 2)], True, locations, weights, *others)


def launch_on_heads(
    launch: Callable[..., None], attention: Attention, lanes: int, *arguments: Any
) -> None:
    """`arguments` follow those that all the kernels start with."""
    value, sizes, locations, weights = attention
    batch, _, heads, channels = value.shape
    samples = locations, describe_grid(locations), weights, describe_grid(weights)
    levels, items = _describe_levels(sizes, attention.points), weights.shape[1] * heads
    for blocks, threads, first in launches(batch, items, lanes):
        launch(blocks, threads, *samples, levels, Job(items, heads, channels, first), *arguments)


@functools.lru_cache(maxsize=16)
def _describe_levels(sizes: tuple[tuple[int, int], ...], points: int) -> Levels:
    heights, widths = zip(*sizes, *[(0, 0)] * (MAX_LEVELS - len(sizes)), strict=True)
    return Levels(heights, widths, len(sizes), points)
