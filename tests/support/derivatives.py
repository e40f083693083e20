"""Two ways for a reference to differentiate itself."""

import numpy as np

_IMAGINARY_STEP = 1e-60


def least(first, second):
    """A minimum that `complex_step` can differentiate. A tie gives each half."""
    if first.real == second.real:
        return (first + second) / 2
    return first if first.real < second.real else second


def greatest(first, second):
    return -least(-first, -second)


def ratio(part, whole):
    return part / whole if whole.real else 0 * part


def complex_step(function, point):
    """The gradient of a function of a vector, exact but for rounding."""
    steps = 1j * _IMAGINARY_STEP * np.eye(len(point))
    return np.array([np.imag(function(point + step)) / _IMAGINARY_STEP for step in steps])


def central_differences(function, point, step=1e-6):
    """The gradient of a scalar function of an array."""
    point, gradient = point.astype(np.float64), np.empty(point.shape)
    for index in np.ndindex(point.shape):
        shift = np.zeros(point.shape)
        shift[index] = step
        gradient[index] = (function(point + shift) - function(point - shift)) / (2 * step)
    return gradient


def pair_gradients(differentiate, grads, boxes1, boxes2):
    """Both sets' gradients, from ``differentiate(pair)``: that of two boxes' numbers, end to end.

    The leading axes of the boxes broadcast to those of `grads`.
    """
    sets = [np.asarray(boxes, np.float64) for boxes in (boxes1, boxes2)]
    gradients = [np.zeros(boxes.shape) for boxes in sets]
    for index in np.ndindex(grads.shape):
        own = [
            tuple(at % length for at, length in zip(index[::-1], boxes.shape[-2::-1]))[::-1]  # noqa: B905
            for boxes in sets
        ]
        both = differentiate(np.concatenate([sets[0][own[0]], sets[1][own[1]]]))
        for gradient, at, part in zip(gradients, own, np.split(both, 2), strict=True):
            gradient[at] += float(grads[index]) * part
    return gradients
