"""Pooling by its definition, a window at a time, in float64."""

import itertools

import numpy as np

from tests.ops.convolution.reference.conv2d import pair


def _along(length, kernel, stride, padding, dilation, ceil_mode):
    """For each window, the positions of its taps."""
    span, start = (kernel - 1) * dilation + 1, -padding
    while start + span <= length + padding or (
        ceil_mode and start < length and start - stride + span < length + padding
    ):
        yield range(start, start + span, dilation)
        start += stride


def _windows(size, kernel, stride, padding, dilation, ceil_mode):
    settings = map(pair, (kernel, stride or kernel, padding, dilation))
    return [list(_along(*axis, ceil_mode)) for axis in zip(size, *settings, strict=True)]


def max_pool2d(input, kernel_size, stride=None, padding=0, dilation=1, ceil_mode=False):
    """The maxima and their indices."""
    height, width = input.shape[2:]
    rows, columns = _windows((height, width), kernel_size, stride, padding, dilation, ceil_mode)
    maxima = np.full((*input.shape[:2], len(rows), len(columns)), -np.inf)
    indices = np.full(maxima.shape, -1)
    for row, column in np.ndindex(maxima.shape[2:]):
        best, index = maxima[..., row, column], indices[..., row, column]
        for y, x in itertools.product(rows[row], columns[column]):
            if 0 <= y < height and 0 <= x < width:
                value = input[..., y, x].astype(np.float64)
                wins = (index < 0) | np.isnan(value) | (value > best)
                best[wins], index[wins] = value[wins], y * width + x
    return maxima, indices


def max_pool2d_gradient(grads, input, *settings):
    _, indices = max_pool2d(input, *settings)
    gradient = np.zeros((*input.shape[:2], input[0, 0].size + 1))  # the last takes index -1
    np.add.at(gradient, (*np.indices(grads.shape)[:2], indices), grads.astype(np.float64))
    return gradient[..., :-1].reshape(input.shape)


def _shares(
    size, kernel_size, stride=None, padding=0, ceil_mode=False, includes_pad=True, divisor=None
):
    """[rows, columns, H, W]: how much of each pixel goes into each mean."""
    matrices = []
    axes = _windows(size, kernel_size, stride, padding, 1, ceil_mode)
    for length, pad, windows in zip(size, pair(padding), axes, strict=True):
        counted = range(-pad, length + pad) if includes_pad else range(length)
        counts = [1 if divisor else sum(tap in counted for tap in taps) for taps in windows]
        covered = np.array([np.isin(range(length), taps) for taps in windows])
        matrices.append(covered / np.array(counts)[:, None])
    return np.einsum("ry,cx->rcyx", *matrices) / (divisor or 1)


def _weighted_sums(values, shares):
    """For each [H, W] plane of `shares`. A value with no share is left out, even if it is NaN."""
    sums = np.empty((*values.shape[:2], *shares.shape[:2]))
    for row, column in np.ndindex(shares.shape[:2]):
        own = shares[row, column]
        sums[..., row, column] = (values[..., own != 0].astype(np.float64) * own[own != 0]).sum(-1)
    return sums


def avg_pool2d(input, *settings):
    return _weighted_sums(input, _shares(input.shape[2:], *settings))


def avg_pool2d_gradient(grads, input, *settings):
    return _weighted_sums(grads, _shares(input.shape[2:], *settings).transpose(2, 3, 0, 1))
