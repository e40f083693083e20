"""Batch normalisation and its gradients: sums in float64, then a multiply-add per element."""

import functools
from typing import TypeAlias

import numpy as np

from cuvision._core.dtypes import FLOAT64, Array, compute_dtype_for
from cuvision._cpu.channel_sums import Flattening, flattening_of, moments
from cuvision._cpu.channel_vectors import load_partial, store_partial
from cuvision._cpu.jit import DenseInput, DenseOutput, Static, inline, kernel
from cuvision._cpu.simd.memory import load_scalar, prefetch
from cuvision._cpu.simd.vectors import Vector, fma, minimum, splat
from cuvision._cpu.threads import parallel_for
from cuvision._ops.normalization.params import CENTRE, GRAD_SCALE, SCALE, SHIFT, Normalization

_LANES = 16
_PREFETCH_BYTES = 2048  # how far ahead; the hardware prefetcher starts afresh on each page

Terms: TypeAlias = tuple[Vector, Vector, Vector, Vector]


@np.errstate(all="ignore")
def batch_norm(images: Array, normalization: Normalization, out: Array) -> None:
    """Fill `out`, which is dense. In training, also update the running statistics."""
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
    """A value near each channel's data, for `moments` to subtract before it sums.

    The channel's first value is enough for float32 or narrower data, since float64 sums have 29
    more bits. float64 data has no such margin, so its centre is refined to the mean.
    """
    first_values = values[0, 0, :channels] if form.is_channels_last else values[0, :, 0]
    centres = first_values.astype(FLOAT64)
    centres[~np.isfinite(centres)] = 0
    if values.dtype == FLOAT64:
        centres += moments(form, values, centres)[0] / (values.size // channels)
    return centres


def statistics(centres: Array, means: Array, like: Array) -> tuple[Array, Array, Array]:
    """Return (mean, residue, variance), from the `means` of the moments about `centres`.

    The mean is rounded to `like`'s compute type, and the residue is what that rounding lost.
    """
    offset, squares = means[:2]
    mean = (centres + offset).astype(compute_dtype_for(like.dtype))
    return mean, centres - mean + offset, np.maximum(squares - offset**2, 0)


def apply(form: Flattening, values: Array, grads: Array, rows: list[Array], out: Array) -> None:
    """Write ``(values - rows[0]) * rows[1] + rows[2]``, plus ``grads * rows[3]`` if given."""
    table = np.empty((len(rows), len(rows[0])), compute_dtype_for(values.dtype))
    for number, row in enumerate(rows):
        table[number] = row
    table = form.repeated(table)
    options = form.is_channels_last, len(rows) > GRAD_SCALE
    work = functools.partial(_apply, values, grads, table, *options, out)
    parallel_for(work, 0, out.size, 0.2 * out.size)


@inline
def _coefficients(table: Array, channel: int, count: int, is_channels_last: int) -> Terms:
    """A vector from each row of `table`: of `count` channels, or of one channel in every lane.

    A table with no `GRAD_SCALE` gives its last row for that.
    """
    last = len(table) - 1
    if is_channels_last:
        return (
            load_partial(table, (CENTRE, channel), count, _LANES),
            load_partial(table, (SCALE, channel), count, _LANES),
            load_partial(table, (SHIFT, channel), count, _LANES),
            load_partial(table, (last, channel), count, _LANES),
        )
    return (
        splat(load_scalar(table, (CENTRE, channel)), _LANES),
        splat(load_scalar(table, (SCALE, channel)), _LANES),
        splat(load_scalar(table, (SHIFT, channel)), _LANES),
        splat(load_scalar(table, (last, channel)), _LANES),
    )


@inline
def _apply_to_vector(
    arrays: tuple[Array, Array, Array], position: int, count: int, terms: Terms, has_grads: int
) -> None:
    values, grads, out = arrays
    at = position * values.itemsize
    prefetch(values, at + _PREFETCH_BYTES)
    centred = load_partial(values, at, count, _LANES) - terms[CENTRE]
    result = fma(centred, terms[SCALE], terms[SHIFT])
    if has_grads:
        prefetch(grads, position * grads.itemsize + _PREFETCH_BYTES)
        grad = load_partial(grads, position * grads.itemsize, count, _LANES)
        result = fma(grad, terms[GRAD_SCALE], result)
    prefetch(out, position * out.itemsize + _PREFETCH_BYTES)
    store_partial(out, position * out.itemsize, count, result, _LANES)


@kernel
def _apply(
    values: DenseInput,
    grads: DenseInput,
    table: DenseInput,
    is_channels_last: Static,
    has_grads: Static,
    out: DenseOutput,
    start: int,
    stop: int,
) -> None:
    """Fill elements [start, stop) of `out`, counted in memory order."""
    (_, rows, run), arrays = out.shape, (values, grads, out)
    line = start // run
    first, row = line * run, line % rows
    while start < stop:
        end = minimum(first + run, stop)
        whole = end - ((end - start) & (_LANES - 1))
        terms = _coefficients(table, row, 0, is_channels_last)
        for position in range(start, whole, _LANES):
            if is_channels_last:
                terms = _coefficients(table, position - first, _LANES, is_channels_last)
            _apply_to_vector(arrays, position, _LANES, terms, has_grads)
        if whole < end:
            if is_channels_last:
                terms = _coefficients(table, whole - first, end - whole, is_channels_last)
            _apply_to_vector(arrays, whole, end - whole, terms, has_grads)
        start, first, row = end, first + run, row + 1 if row + 1 < rows else 0


@np.errstate(all="ignore")
def batch_norm_backward(
    grads: Array, images: Array, normalization: Normalization, out: Array | None, needs_sums: bool
) -> Array:
    """Fill `out` unless it is None. With `needs_sums`, return the weight and bias gradients."""
    channels, form = images.shape[1], flattening_of(images if out is None else out)
    values, grads = form.of(images, images.dtype), form.of(grads, grads.dtype)
    count, training = values.size // channels, normalization.training
    centres = centres_of(form, values, channels) if training else normalization.running_mean
    variance, grad_weight, grad_bias = normalization.running_var, None, None
    if needs_sums:
        sums = moments(form, values, centres.astype(FLOAT64), grads)
        grad_bias, products = sums[2:]
    if training:
        mean, residue, variance = statistics(centres, sums / count, values)
        products = products - sums[0] / count * grad_bias
    inverse_std = 1 / np.sqrt(variance.astype(FLOAT64) + normalization.eps)
    if needs_sums:
        grad_weight = products * inverse_std
    if out is not None:
        scale = inverse_std if normalization.weight is None else inverse_std * normalization.weight
        flat, zeros = form.of(out, out.dtype), np.zeros(channels)
        if training:
            slope = -scale * inverse_std * grad_weight / count
            shift = -scale * grad_bias / count - residue * slope
            apply(form, values, grads, [mean, slope, shift, scale], flat)
        else:
            apply(form, grads, grads, [zeros, scale, zeros], flat)
    return grad_weight, grad_bias
