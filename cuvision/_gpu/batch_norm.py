"""Launches ``batch_norm.cu`` and ``batch_norm_channels.cu``."""

from typing import Any, NamedTuple

from cuvision._core.arrays import AXIS_LIMIT
from cuvision._core.batches import joined
from cuvision._core.devices import new_array
from cuvision._core.dtypes import Array, compute_dtype
from cuvision._core.normalization import Normalization
from cuvision._core.placeholders import derived
from cuvision._gpu.channel_sums import partial_moments
from cuvision._gpu.images import describe_images, describe_result, has_runs, plan_access
from cuvision._gpu.items import items_of, shape_for
from cuvision._gpu.loader import blocks_for, load_kernel, type_name
from cuvision._gpu.sources import constant

_THREADS = constant("batch_norm_channels", "THREADS")
_PIXELS = constant("batch_norm", "PIXELS")
_LARGEST_PACK = 8


class Channels(NamedTuple):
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
    """In training, the running statistics are updated."""
    centres, table = centres_of(images, normalization), new_table(images)
    partial = partial_moments(images, None, centres) if normalization.training else None
    settings = derived(Settings, *normalization[4:])
    on_channels("prepare_forward", images, partial, centres, *normalization[:4], settings, table)
    apply([images], table, out)


def centres_of(images: Array, normalization: Normalization) -> Array:
    if not normalization.training:
        return normalization.running_mean
    centres = new_array(images, images.shape[1:2], compute_dtype(images.dtype))
    on_channels("find_centres", images, partial_moments(images, None, None), centres)
    return centres


def new_table(images: Array) -> Array:
    return new_array(images, (4, _pitch(images)), compute_dtype(images.dtype))


def _pitch(images: Array) -> int:
    return blocks_for(images.shape[1], _LARGEST_PACK) * _LARGEST_PACK


def on_channels(kernel: str, images: Array, partial: Array | None, *arguments: Any) -> None:
    count = images.shape[1]
    parts, sums = (0, 0) if partial is None else partial.shape[:2]
    channels = Channels(count, parts, sums, _pitch(images), images.size // count)
    load_kernel("batch_norm_channels", kernel, REAL=type_name(compute_dtype(images.dtype)))(
        (blocks_for(count, _THREADS),), (_THREADS,), partial, channels, *arguments
    )


def apply(inputs: list[Array], table: Array, out: Array) -> None:
    """`inputs` are the values, and then perhaps the grads."""
    options, pack, _ = plan_access(inputs, True, out, table)
    # One long row wastes fewer of the threads' pixels than many short ones.
    as_rows = [joined(array, 2) for array in (*inputs, out)]
    if all(array is not None and array.shape[2] < AXIS_LIMIT for array in as_rows):
        *inputs, out = (array[:, :, None] for array in as_rows if array is not None)
    count, channels, rows, columns = out.shape
    size = rows, blocks_for(columns, _PIXELS)
    items = items_of(count, blocks_for(channels, pack), size, has_runs(inputs[0]))
    load_kernel("batch_norm", "batch_norm", **options, WITH_GRADS=len(inputs) - 1)(
        *shape_for(items), inputs[0], describe_images(inputs[0]), inputs[-1],
        describe_images(inputs[-1]), table, table.shape[1], items, out, describe_result(out, pack),
    )  # fmt: skip
