"""Batch normalisation by its definition, in NumPy's widest float."""

import numpy as np


def _by_channel(array):
    return (
        np.moveaxis(array.astype(np.float64), 1, 0)
        .reshape(array.shape[1], -1)
        .astype(np.longdouble)
    )


def _like(array, rows):
    return np.moveaxis(rows.reshape(len(rows), len(array), *array.shape[2:]), 0, 1).astype(
        np.float64
    )


def _column(values, absent):
    return absent if values is None else values.astype(np.float64)[:, None]


def _standardised(input, running_mean, running_var, training, eps):
    values = _by_channel(input)
    mean = values.mean(1, keepdims=True) if training else _column(running_mean, None)
    variance = values.var(1, keepdims=True) if training else _column(running_var, None)
    return (values - mean) / np.sqrt(variance + eps), np.sqrt(variance + eps)


def batch_norm(
    input, mean, variance, weight=None, bias=None, training=False, momentum=0.1, eps=1e-5
):
    values, _ = _standardised(input, mean, variance, training, eps)
    return _like(input, values * _column(weight, 1) + _column(bias, 0))


def running_statistics(input, mean, variance, momentum):
    batch = _by_channel(input).mean(1), _by_channel(input).var(1, ddof=1)
    pairs = zip((mean, variance), batch, strict=True)
    return [
        ((1 - momentum) * old.astype(np.float64) + momentum * new).astype(np.float64)
        for old, new in pairs
    ]


def batch_norm_gradients(
    grads, input, mean, variance, weight=None, bias=None, training=False, momentum=0.1, eps=1e-5
):
    values, spread = _standardised(input, mean, variance, training, eps)
    rows = free = _by_channel(grads)
    if training:
        free = rows - rows.mean(1, keepdims=True) - values * (rows * values).mean(1, keepdims=True)
    return {
        "input": _like(input, free * _column(weight, 1) / spread),
        "weight": (rows * values).sum(1).astype(np.float64),
        "bias": rows.sum(1).astype(np.float64),
    }
