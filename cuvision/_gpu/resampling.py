"""The launch side of ``resampling.cuh`` and ``tones.cuh``."""

from typing import Any, NamedTuple

import cupy
import numpy as np

from cuvision._core.dtypes import Array, compute_dtype
from cuvision._core.sampling import Sampling
from cuvision._core.tones import PLAIN, Tones, host_table
from cuvision._gpu.grids import Locations, launches
from cuvision._gpu.images import Access, Result
from cuvision._gpu.loader import Launch, blocks_for, load_kernel, steps_of
from cuvision._gpu.plans import as_key
from cuvision._gpu.taps import describe_axes

_CHANNELS_BY_VALUE = 4


class Batch(NamedTuple):
    image_step: int
    channel_step: int
    channels: int
    is_toned: bool


class ToneValues(NamedTuple):
    values: tuple[float, ...]


_UNREAD = ToneValues((0,) * 3 * _CHANNELS_BY_VALUE)


def describe_input(
    images: Array, sampling: Sampling, values: ToneValues | None, table: Array | None
) -> tuple[Any, ...]:
    """The arguments that a kernel which reads `images` starts with, after `describe_tones`."""
    image_step, channel_step, *steps = steps_of(images)
    batch = Batch(image_step, channel_step, images.shape[1], values is not None)
    axes = describe_axes(images.shape[2:], tuple(steps), sampling)
    return images, batch, axes, values or _UNREAD, table


def describe_tones(tones: Tones, images: Array) -> tuple[ToneValues | None, Array | None]:
    """By value where they fit, which needs no copy from the host. Otherwise as a table."""
    if tones is PLAIN:
        return None, None
    channels, real = images.shape[1], compute_dtype(images.dtype)
    arrays: list[Array] = [tone for tone in tones if type(tone) is not float]
    if any(type(array) is not np.ndarray for array in arrays):
        table = cupy.empty((len(tones), channels), real)
        for row, tone in zip(table, tones, strict=True):
            row[...] = tone if type(tone) is float else cupy.asarray(tone)
        return _UNREAD, table
    distinct = max(map(len, arrays), default=1)
    table = host_table(tones, distinct, real)
    if distinct > _CHANNELS_BY_VALUE:
        return _UNREAD, cupy.asarray(table)
    rows = [(row * _CHANNELS_BY_VALUE)[:_CHANNELS_BY_VALUE] for row in table.tolist()]
    return ToneValues(as_key(value for row in rows for value in row)), None


def plan_resampling(
    op: str,
    options: dict[str, int],
    access: Access,
    input: tuple[Any, ...],
    output: tuple[Array, Result, Locations],
    source: tuple[Any, ...],
) -> list[Launch]:
    """The launches of the kernel ``op(*input, *output, first_image, *source)``."""
    out, _, locations = output
    kernel = load_kernel(op, op, **access.options, **options)
    packs = blocks_for(out.shape[1], access.pack)
    return [
        kernel.bind(blocks, threads, *input, *output, first, *source)
        for blocks, threads, first in launches(len(out), locations.count, access.lanes, packs)
    ]
