"""Convolution by its definition, a tap at a time, in float64."""

import numpy as np


def pair(value):
    return tuple(np.broadcast_to(value, 2).tolist())


def taps_of(size, kernel, stride, padding, dilation):
    """[kh, kw, rows, columns] arrays of the y and the x that each tap of each result reads."""
    padding = np.resize(padding, 4)
    axes = []
    for axis in range(2):
        reaches = np.arange(kernel[axis]) * pair(dilation)[axis]
        last = size[axis] + padding[axis + 2] - 1 - reaches[-1]
        axes.append(reaches[:, None] + np.arange(-padding[axis], last + 1, pair(stride)[axis]))
    return np.broadcast_arrays(axes[0][:, None, :, None], axes[1][None, :, None, :])


def read(images, y, x, outside=0.0):
    """[N, C, ...] values at integer positions, which have one entry for all images or for each."""
    inside = (y >= 0) & (y < images.shape[2]) & (x >= 0) & (x < images.shape[3])
    return np.where(inside, images[_index(images, y, x, inside)].astype(np.float64), outside)


def add(images, y, x, values):
    """The adjoint of `read`, in place."""
    inside = (y >= 0) & (y < images.shape[2]) & (x >= 0) & (x < images.shape[3])
    np.add.at(images, _index(images, y, x, inside), np.where(inside, values, 0))


def _index(images, y, x, inside):
    image, channel = np.indices((*images.shape[:2], 1, 1, 1, 1), sparse=True)[:2]
    return image, channel, np.where(inside, y, 0), np.where(inside, x, 0)


def _grouped(array, groups, axis):
    shape = *array.shape[:axis], groups, -1, *array.shape[axis + 1 :]
    return array.astype(np.float64).reshape(shape)


def combine(windows, weight, bias):
    """From [N, C, kh, kw, rows, columns] samples."""
    groups = windows.shape[1] // weight.shape[1]
    sums = np.einsum(
        "ngcijyx,gocij->ngoyx", _grouped(windows, groups, 1), _grouped(weight, groups, 0)
    )
    sums = sums.reshape(len(sums), -1, *sums.shape[3:])
    return sums if bias is None else sums + bias.astype(np.float64)[:, None, None]


def combine_backward(grads, windows, weight):
    """The gradients of the samples, the weight and the bias."""
    groups = windows.shape[1] // weight.shape[1]
    grouped = _grouped(grads, groups, 1)
    return (
        np.einsum("ngoyx,gocij->ngcijyx", grouped, _grouped(weight, groups, 0)).reshape(
            windows.shape
        ),
        np.einsum("ngoyx,ngcijyx->gocij", grouped, _grouped(windows, groups, 1)).reshape(
            weight.shape
        ),
        grouped.sum(axis=(0, 3, 4)).ravel(),
    )


def conv2d(input, weight, bias=None, stride=1, padding=0, dilation=1, groups=None):
    taps = taps_of(input.shape[2:], weight.shape[2:], stride, padding, dilation)
    return combine(read(input, *taps), weight, bias)


def conv2d_gradients(grads, input, weight, bias=None, stride=1, padding=0, dilation=1, groups=None):
    taps = taps_of(input.shape[2:], weight.shape[2:], stride, padding, dilation)
    of_windows, of_weight, of_bias = combine_backward(grads, read(input, *taps), weight)
    of_input = np.zeros(input.shape)
    add(of_input, *taps, of_windows)
    return {"input": of_input, "weight": of_weight, "bias": of_bias}
