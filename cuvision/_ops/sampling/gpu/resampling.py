"""The launch side of ``resampling.cuh`` and ``pixel_transform.cuh``."""

from typing import Any, NamedTuple

import numpy as np

from cuvision._core.devices import assign, new_array, sent
from cuvision._core.dispatch.placeholders import Placeholder, derived
from cuvision._core.dtypes import Array, compute_dtype_for
from cuvision._gpu.images import ChannelAccess
from cuvision._gpu.loader import ceil_div, element_strides, load_kernel
from cuvision._ops.sampling.gpu.grids import ResultLayout, launches
from cuvision._ops.sampling.gpu.taps import Axes, describe_axes
from cuvision._ops.sampling.modes import Sampling
from cuvision._ops.sampling.pixel_transform import IDENTITY, PixelTransform, host_table

_CHANNELS_BY_VALUE = 4


class InputLayout(NamedTuple):
    image_step: int
    channel_step: int
    channels: int
    has_transform: bool
    axes: Axes


class TransformValues(NamedTuple):
    values: tuple[float, ...]


_IDENTITY_VALUES = TransformValues(tuple(np.repeat(IDENTITY, _CHANNELS_BY_VALUE).tolist()))


def describe_input(images: Array, sampling: Sampling, transform: PixelTransform) -> tuple[Any, ...]:
    """The first four arguments of a kernel that samples `images`.

    They are the images, their `InputLayout`, and the pixel transform by value and as a table.
    """
    image_step, channel_step, *steps = element_strides(images)
    axes = describe_axes(images.shape[2:], tuple(steps), sampling)
    layout = InputLayout(image_step, channel_step, images.shape[1], transform is not IDENTITY, axes)
    return images, layout, *describe_transform(transform, images)


def describe_transform(
    transform: PixelTransform, images: Array
) -> tuple[TransformValues, Array | None]:
    """The transform as (values, None) if it fits by value, or else as (unused values, table).

    Passing it by value saves a launch.
    """
    if transform is IDENTITY:
        return _IDENTITY_VALUES, None
    compute_dtype = compute_dtype_for(images.dtype)
    if any(type(term) is Placeholder for term in transform):
        table = new_array(images, (len(transform), images.shape[1]), compute_dtype)
        for row, term in enumerate(transform):
            assign(table[row], term)
        return _IDENTITY_VALUES, table
    distinct = max(getattr(term, "size", 1) for term in transform)
    if distinct <= _CHANNELS_BY_VALUE:
        return derived(_by_value, *transform), None
    return _IDENTITY_VALUES, sent(
        derived(host_table, derived(PixelTransform, *transform), distinct, compute_dtype), images
    )


def _by_value(*transform: float | Array) -> TransformValues:
    values: list[float] = []
    for term in transform:
        per_channel = term.tolist() if isinstance(term, np.ndarray) else [term]
        values += (per_channel * _CHANNELS_BY_VALUE)[:_CHANNELS_BY_VALUE]
    return TransformValues(tuple(values))


def launch_resampling(
    op: str,
    options: dict[str, int],
    access: ChannelAccess,
    input: tuple[Any, ...],
    output: tuple[Array, ResultLayout],
    source: tuple[Any, ...],
) -> None:
    """Launch the kernel ``op(*input, *output, first_image, *source)`` over the whole batch."""
    out, (_, locations) = output
    launch = load_kernel(f"sampling/{op}", **access.options, **options)
    packs = ceil_div(out.shape[1], access.pack)
    for blocks, threads, first in launches(len(out), locations.count, access.lanes, packs):
        launch(blocks, threads, *input, *output, first, *source)
