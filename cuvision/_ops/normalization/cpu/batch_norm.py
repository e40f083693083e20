"""Batch normalisation and its gradients: sums in float64, then a multiply-add per element."""

import functools

import numpy as np

from cuvision._core.dtypes import FLOAT64, Array, compute_dtype_for
from cuvision._cpu.channel_sums import (
    ACCUMULATOR_LANES,
    Flattening,
    flattening_of,
    moments,
    sum_channel,
)
from cuvision._cpu.jit import DenseInput, DenseOutput, kernel
from cuvision._cpu.threads import parallel_for
from cuvision._ops.normalization.cpu.coefficients import (
    GRAD_BIAS,
    GRAD_WEIGHT,
    GRADS,
    MEAN,
    PRODUCTS,
    VARIANCE,
    Batch,
    fill_coefficients,
    fill_gradient_coefficients,
    fill_running_coefficients,
    gradient_coefficients,
)
from cuvision._ops.normalization.cpu.multiply_add import apply, apply_to_elements
from cuvision._ops.normalization.params import SCALE, Normalization

_SUM_LANES = ACCUMULATOR_LANES // 4


def batch_norm(images: Array, normalization: Normalization, out: Array) -> None:
    """Fill `out`, which is dense. In training, also update the running statistics."""
    running_mean, running_var, weight, bias, training, _, eps = normalization
    form, channels = flattening_of(out), images.shape[1]
    values = form.of(images, images.dtype)
    table = np.empty((3, channels), compute_dtype_for(out.dtype))
    weight, bias = _or_empty(weight, out), _or_empty(bias, out)
    if training:
        centres = _centres_of(form, values, channels)
        batch = _batch_of(values, normalization, centres, moments(form, values, centres))
        fill_coefficients(batch, bias, table)
    else:
        fill_running_coefficients(running_mean, running_var, weight, bias, eps, table)
    apply(form, values, values, table, form.of(out, out.dtype))
    if training and running_mean is not None:
        _update_running_statistics(normalization, batch)


@np.errstate(all="ignore")
def _update_running_statistics(normalization: Normalization, batch: Batch) -> None:
    momentum, count = normalization.momentum, batch.channel_size
    unbiased = batch.sums[VARIANCE] * count / (count - 1)
    for running, new in zip(normalization[:2], (batch.sums[MEAN], unbiased), strict=True):
        running[...] = (1 - momentum) * running.astype(FLOAT64) + momentum * new


@np.errstate(all="ignore")
def batch_norm_backward(
    grads: Array, images: Array, normalization: Normalization, out: Array | None, needs_sums: bool
) -> tuple[Array | None, Array | None]:
    """Fill `out` unless it is None. Return the weight and bias gradients, if `needs_sums`."""
    channels, form = images.shape[1], flattening_of(images if out is None else out)
    values, grads = form.of(images, images.dtype), form.of(grads, grads.dtype)
    out = None if out is None else form.of(out, out.dtype)
    if normalization.training:
        sums = _training_backward(form, values, grads, normalization, channels, out)
        return sums[GRAD_WEIGHT], sums[GRAD_BIAS]
    std = np.sqrt(normalization.running_var.astype(FLOAT64) + normalization.eps)
    if out is not None:
        table = np.zeros((3, channels), compute_dtype_for(grads.dtype))
        table[SCALE] = (1 if normalization.weight is None else normalization.weight) / std
        apply(form, grads, grads, table, out)
    if not needs_sums:
        return None, None
    sums = moments(form, values, normalization.running_mean.astype(FLOAT64), grads)
    return sums[PRODUCTS] / std, sums[GRADS]


def _training_backward(
    form: Flattening, values: Array, grads: Array, normalization: Normalization, channels: int,
    out: Array | None,
) -> Array:  # fmt: skip
    """Fill `out` unless it is None. Return the sums, which hold the other two gradients."""
    centres = _centres_of(form, values, channels)
    table = np.empty((4, channels), compute_dtype_for(values.dtype))
    if out is not None and form.has_small_planar_channels:
        batch = _batch_of(values, normalization, centres, np.empty(table.shape))
        work = functools.partial(_backward_by_channel, values, grads, batch, table, out)
        parallel_for(work, 0, channels, 0.6 * out.size)
        return batch.sums
    batch = _batch_of(values, normalization, centres, moments(form, values, centres, grads))
    fill_gradient_coefficients(batch, table)
    if out is not None:
        apply(form, values, grads, table, out)
    return batch.sums


@kernel
def _backward_by_channel(
    values: DenseInput,
    grads: DenseInput,
    batch: Batch,
    table: DenseOutput,
    out: DenseOutput,
    start: int,
    stop: int,
) -> None:
    """Sum a channel, and write its input gradient while its planes are still in the cache."""
    (count, channels, run), arrays = out.shape, (values, grads, out)
    is_channels_last, has_grads = False, True
    for channel in range(start, stop):
        sum_channel(values, grads, batch.centres, batch.sums, (channel, 0, 1), 4, _SUM_LANES)
        gradient_coefficients(batch, channel, table)
        for image in range(count):
            first = (image * channels + channel) * run
            apply_to_elements(arrays, table, is_channels_last, has_grads, first, first + run)


def _or_empty(values: Array | None, data: Array) -> Array:
    return np.empty(0, compute_dtype_for(data.dtype)) if values is None else values


def _batch_of(values: Array, normalization: Normalization, centres: Array, sums: Array) -> Batch:
    weight = _or_empty(normalization.weight, values)
    return Batch(sums, centres, weight, values.size // len(centres), normalization.eps)


@np.errstate(all="ignore")
def _centres_of(form: Flattening, values: Array, channels: int) -> Array:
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
