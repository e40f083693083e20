"""Batch normalisation: statistics in float64, then one multiply-add for each element."""

import functools

import numpy as np

from cuvision._core.dtypes import FLOAT64, Array, compute_dtype
from cuvision._core.normalization import Normalization
from cuvision._cpu.channel_sums import Flattening, flattening_of, moments
from cuvision._cpu.channels import load_run, store_run
from cuvision._cpu.jit import DenseInput, DenseOutput, inline, kernel
from cuvision._cpu.memory import peek
from cuvision._cpu.simd import Vector, fma, minimum, splat
from cuvision._cpu.threads import spread

_LANES = 16
_CENTRE, _SCALE, _SHIFT, _GRAD_SCALE = range(4)


@np.errstate(all="ignore")
def batch_norm(images: Array, normalization: Normalization, out: Array) -> None:
    """`out` is dense. In training, the running statistics are updated."""
    running_mean, running_var, weight, bias, training, momentum, eps = normalization
    form = flattening_of(out)
    values = form.of(images, images.dtype)
    count = images.size // images.shape[1]
    if training:
        centres = centres_of(form, values, images.shape[1])
        means = moments(form, values, centres) / count
        mean, residue, variance = statistics(centres, means, out)
    else:
        mean, variance = running_mean, running_var.astype(FLOAT64)
    scale = (1 if weight is None else weight) / np.sqrt(variance + eps)
    shift = 0 if bias is None else bias
    if training:
        shift = shift - residue * scale
    apply(form, values, values, [mean, scale, shift], form.of(out, out.dtype))
    if training and running_mean is not None:
        unbiased = variance * count / (count - 1)
        for running, batch in ((running_mean, centres + means[0]), (running_var, unbiased)):
            running[...] = (1 - momentum) * running.astype(FLOAT64) + momentum * batch


def centres_of(form: Flattening, values: Array, channels: int) -> Array:
    """For `moments`. Any value will do while the sums have 29 bits to spare over the data."""
    centres = (values[0, 0, :channels] if form.is_channels_last else values[0, :, 0]).astype(
        FLOAT64
    )
    centres[~np.isfinite(centres)] = 0
    if values.dtype == FLOAT64:
        centres += moments(form, values, centres)[0] / (values.size // channels)
    return centres


def statistics(centres: Array, means: Array, like: Array) -> tuple[Array, Array, Array]:
    """From the moments' `means`: the mean in `like`'s compute type, its rest, and the variance."""
    offset, squares = means[:2]
    mean = (centres + offset).astype(compute_dtype(like.dtype))
    return mean, centres - mean + offset, np.maximum(squares - offset**2, 0)


def apply(form: Flattening, values: Array, grads: Array, rows: list[Array], out: Array) -> None:
    """``(values - rows[0]) * rows[1] + rows[2]``, plus `grads` times any fourth row."""
    table = np.empty((len(rows), len(rows[0])), compute_dtype(values.dtype))
    for number, row in enumerate(rows):
        table[number] = row
    table = form.repeated(table)
    work = functools.partial(_apply, values, grads, table, form.is_channels_last, out)
    spread(work, 0, out.size, 0.2 * out.size)


@inline
def _coefficient(table: Array, name: int, own: tuple[int, int, bool]) -> Vector:
    """`own` is a first channel, how many remain, and whether they run along the vector."""
    channel, remaining, is_channels_last = own
    if is_channels_last:
        return load_run(table, (name, channel), remaining, _LANES)
    return splat(peek(table, (name, channel)), _LANES)


@kernel
def _apply(
    values: DenseInput,
    grads: DenseInput,
    table: DenseInput,
    is_channels_last: bool,
    out: DenseOutput,
    start: int,
    stop: int,
) -> None:
    """Elements [start, stop)."""
    _, rows, run = out.shape
    line, begin = divmod(start, run)
    outer, row = divmod(line, rows)
    while start < stop:
        end = minimum(begin + stop - start, run)
        for place in range(begin, end, _LANES):
            at, remaining = (outer, row, place), end - place
            own = place if is_channels_last else row, remaining, is_channels_last
            centred = load_run(values, at, remaining, _LANES) - _coefficient(table, _CENTRE, own)
            scale = _coefficient(table, _SCALE, own)
            result = fma(centred, scale, _coefficient(table, _SHIFT, own))
            if len(table) > _GRAD_SCALE:
                scale = _coefficient(table, _GRAD_SCALE, own)
                result = fma(load_run(grads, at, remaining, _LANES), scale, result)
            store_run(out, at, remaining, result, _LANES)
        start, begin = start + end - begin, 0
        outer, row = (outer, row + 1) if row + 1 < rows else (outer + 1, 0)
