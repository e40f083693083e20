"""Launches ``batch_norm.cu`` and ``batch_norm_channels.cu``, for the forward and the backward."""

from typing import Any, NamedTuple

from cuvision._core.arrays import AXIS_LIMIT
from cuvision._core.batch_views import merge_axes
from cuvision._core.devices import new_array
from cuvision._core.dispatch.placeholders import derived
from cuvision._core.dtypes import Array, compute_dtype_for
from cuvision._gpu.channel_sums import partial_moments
from cuvision._gpu.images import (
    describe_images,
    describe_result,
    has_adjacent_channels,
    plan_access,
)
from cuvision._gpu.loader import ceil_div, load_kernel, type_name
from cuvision._gpu.sources import constant
from cuvision._gpu.thread_index import in_one_dtype, launch_shape, thread_layout
from cuvision._ops.normalization.params import Normalization

_THREADS = constant("normalization/batch_norm_channels", "THREADS")
_PIXELS = constant("normalization/batch_norm", "PIXELS")
_LARGEST_PACK = 8


class ChannelSums(NamedTuple):
    count: int  # type: ignore[assignment]
    parts: int
    sums: int
    pitch: int
    values: float


class Settings(NamedTuple):
    training: bool
    momentum: float
    eps: float


def batch_norm(images: Array, normalization: Normalization, out: Array) -> None:
    """Fill `out`. In training, also update the running statistics."""
    centres, table = centres_of(images, normalization), new_table(images)
    partial = partial_moments(images, None, centres) if normalization.training else None
    settings = derived(Settings, *normalization[4:])
    _launch_per_channel(
        "prepare_forward", images, partial, centres, *normalization[:4], settings, table
    )
    apply([images], table, out)


def centres_of(images: Array, normalization: Normalization) -> Array:
    """Each channel's centre: its approximate mean in training, and its running mean otherwise."""
    if not normalization.training:
        return normalization.running_mean
    centres = new_array(images, images.shape[1:2], compute_dtype_for(images.dtype))
    _launch_per_channel("find_centres", images, partial_moments(images, None, None), centres)
    return centres


def new_table(images: Array) -> Array:
    return new_array(images, (4, _pitch(images)), compute_dtype_for(images.dtype))


def _pitch(images: Array) -> int:
    return ceil_div(images.shape[1], _LARGEST_PACK) * _LARGEST_PACK


def _launch_per_channel(kernel: str, images: Array, partial: Array | None, *arguments: Any) -> None:
    """Launch a kernel of ``batch_norm_channels.cu``, with one thread for each channel."""
    count = images.shape[1]
    parts, sums = (0, 0) if partial is None else partial.shape[:2]
    channels = ChannelSums(count, parts, sums, _pitch(images), images.size // count)
    load_kernel(
        "normalization/batch_norm_channels", kernel, REAL=type_name(compute_dtype_for(images.dtype))
    )((ceil_div(count, _THREADS),), (_THREADS,), partial, channels, *arguments)


def apply(inputs: list[Array], table: Array, out: Array) -> None:
    """Apply the coefficients in `table`.

    `inputs` is [images] in the forward pass. In the backward pass it is [images, grads] for
    training, and [grads] for inference.
    """
    options, pack, _ = plan_access(inputs, True, out, table)
    # A thread takes several pixels of a row, so one long row wastes less than many short rows.
    as_rows = [merge_axes(array, 2) for array in (*inputs, out)]
    if all(array is not None and array.shape[2] < AXIS_LIMIT for array in as_rows):
        *inputs, out = (array[:, :, None] for array in as_rows if array is not None)
    count, channels, rows, columns = out.shape
    size = rows, ceil_div(columns, _PIXELS)
    items = thread_layout(count, ceil_div(channels, pack), size, has_adjacent_channels(inputs[0]))
    load_kernel("normalization/batch_norm", **options, WITH_GRADS=len(inputs) - 1)(
        *launch_shape(items), inputs[0], describe_images(inputs[0]), inputs[-1],
        describe_images(inputs[-1]), table, table.shape[1], items, out, describe_result(out, pack),
    )  # fmt: skip


def batch_norm_backward(
    grads: Array, images: Array, normalization: Normalization, out: Array | None, needs_sums: bool
) -> Array:
    """Fill `out` unless it is None. With `needs_sums`, return the weight and bias gradients."""
    if needs_sums:
        images, grads = in_one_dtype(images, grads)
    centres, table = centres_of(images, normalization), new_table(images)
    partial = partial_moments(images, grads, centres) if needs_sums else None
    gradients = new_array(images, (2, images.shape[1]), table.dtype)
    _launch_per_channel(
        "prepare_backward", images, partial, centres, normalization.running_var,
        normalization.weight, derived(Settings, *normalization[4:]), table, gradients,
    )  # fmt: skip
    if out is not None:
        apply([images, grads] if normalization.training else [grads], table, out)
    return gradients
