"""The launch side of ``resampling.cuh`` and ``tones.cuh``."""

from typing import Any, NamedTuple

import numpy as np

from cuvision._core.devices import assign, new_array, uploaded
from cuvision._core.dtypes import Array, compute_dtype
from cuvision._core.placeholders import Placeholder, derived
from cuvision._core.sampling import Sampling
from cuvision._core.tones import PLAIN, Tones, host_table
from cuvision._gpu.grids import Locations, launches
from cuvision._gpu.images import Access, Result
from cuvision._gpu.loader import blocks_for, load_kernel, steps_of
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


def describe_input(images: Array, sampling: Sampling, tones: Tones) -> tuple[Any, ...]:
    """The arguments that a kernel which reads `images` starts with."""
    image_step, channel_step, *steps = steps_of(images)
    batch = Batch(image_step, channel_step, images.shape[1], tones is not PLAIN)
    axes = describe_axes(images.shape[2:], tuple(steps), sampling)
    return images, batch, axes, *_describe_tones(tones, images)


def _describe_tones(tones: Tones, images: Array) -> tuple[ToneValues, Array | None]:
    """By value where they fit, which needs no copy from the host. Otherwise as a table."""
    if tones is PLAIN:
        return _UNREAD, None
    real = compute_dtype(images.dtype)
    if any(type(tone) is Placeholder for tone in tones):
        table = new_array(images, (len(tones), images.shape[1]), real)
        for row, tone in enumerate(tones):
            assign(table[row], tone)
        return _UNREAD, table
    distinct = max(getattr(tone, "size", 1) for tone in tones)
    if distinct <= _CHANNELS_BY_VALUE:
        return derived(_by_value, *tones), None
    return _UNREAD, uploaded(derived(host_table, derived(Tones, *tones), distinct, real), images)


def _by_value(*tones: float | Array) -> ToneValues:
    values: list[float] = []
    for tone in tones:
        own = tone.tolist() if isinstance(tone, np.ndarray) else [tone]
        values += (own * _CHANNELS_BY_VALUE)[:_CHANNELS_BY_VALUE]
    return ToneValues(tuple(values))


def launch_resampling(
    op: str,
    options: dict[str, int],
    access: Access,
    input: tuple[Any, ...],
    output: tuple[Array, Result, Locations],
    source: tuple[Any, ...],
) -> None:
    """The kernel ``op(*input, *output, first_image, *source)``."""
    out, _, locations = output
    launch = load_kernel(op, op, **access.options, **options)
    packs = blocks_for(out.shape[1], access.pack)
    for blocks, threads, first in launches(len(out), locations.count, access.lanes, packs):
        launch(blocks, threads, *input, *output, first, *source)
