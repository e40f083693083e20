import itertools
import math

import numpy as np

A = -0.75


def cubic(distance):
    if distance <= 1:
        return (A + 2) * distance**3 - (A + 3) * distance**2 + 1
    return A * distance**3 - 5 * A * distance**2 + 8 * A * distance - 4 * A


def pad(position, size, padding_mode, align_corners):
    if padding_mode == "zeros":
        return position
    if padding_mode == "reflection":
        low, high = (0, size - 1) if align_corners else (-0.5, size - 0.5)
        while high > low and not low <= position <= high:
            position = 2 * (low if position < low else high) - position
    return min(max(position, 0), size - 1)


def taps(coordinate, size, mode, padding_mode, align_corners, normalized):
    """The (pixel, weight) pairs of one axis that lie in the image, or None for NaN."""
    if math.isnan(coordinate) or (math.isinf(coordinate) and padding_mode == "reflection"):
        return None
    if math.isinf(coordinate):
        return [] if padding_mode == "zeros" else [(0 if coordinate < 0 else size - 1, 1)]
    if not normalized:
        position = coordinate
    elif align_corners:
        position = (coordinate + 1) / 2 * (size - 1)
    else:
        position = (coordinate + 1) / 2 * size - 0.5
    if mode == "bicubic":
        whole = math.floor(position)
        pairs = [
            (
                int(pad(whole + step, size, padding_mode, align_corners)),
                cubic(abs(position - whole - step)),
            )
            for step in (-1, 0, 1, 2)
        ]
    else:
        position = pad(position, size, padding_mode, align_corners)
        whole = math.floor(position)
        linear = [(whole, 1 - (position - whole)), (whole + 1, position - whole)]
        pairs = [(round(position), 1)] if mode == "nearest" else linear
    return [(pixel, weight) for pixel, weight in pairs if 0 <= pixel < size]


def stencils(size, grid, batch, *sampling):
    """For each image and location: the index of each tap on a pixel and its weight, or None."""
    grid = np.broadcast_to(grid.astype(np.float64), (batch, *grid.shape[1:]))
    for image, *place in np.ndindex(grid.shape[:-1]):
        point = grid[(image, *place)].tolist()[::-1]
        axes = [taps(at, length, *sampling) for at, length in zip(point, size, strict=True)]
        stencil = None
        if None not in axes:
            stencil = [
                ([pixel for pixel, _ in tap], math.prod(weight for _, weight in tap))
                for tap in itertools.product(*axes)
            ]
        yield image, place, stencil


def grid_sample(
    input, grid, mode="bilinear", padding_mode="zeros", align_corners=False, normalized=True, fill=0
):
    input, fill = input.astype(np.float64), np.asarray(fill, np.float64)
    sampling = mode, padding_mode, align_corners, normalized
    result = np.full((*input.shape[:2], *grid.shape[1:-1]), np.nan)
    for image, place, stencil in stencils(input.shape[2:], grid, len(input), *sampling):
        if stencil is not None:
            total = sum(input[image][(..., *pixel)] * weight for pixel, weight in stencil)
            outside = 1 - sum(weight for _, weight in stencil)
            is_filled = padding_mode == "zeros" and abs(outside) > 1e-14
            result[image][(..., *place)] = total + (fill * outside if is_filled else 0)
    return result


def input_gradient(
    grads, input, grid, mode="bilinear", padding_mode="zeros", align_corners=False, normalized=True
):
    sampling = mode, padding_mode, align_corners, normalized
    gradient, grads = np.zeros(input.shape), grads.astype(np.float64)
    for image, place, stencil in stencils(input.shape[2:], grid, len(input), *sampling):
        for pixel, weight in stencil or ():
            gradient[image][(..., *pixel)] += grads[image][(..., *place)] * weight
    return gradient


def grid_gradient(grads, input, grid, *arguments, forward=grid_sample, step=2**-12, **options):
    """By differences of `forward` that are exact for cubics. Kinks must be 2 steps away."""
    slopes = []
    for shift in np.eye(grid.shape[-1]) * step:
        far_back, back, ahead, far_ahead = (
            forward(input, grid.astype(np.float64) + times * shift, *arguments, **options)
            for times in (-2, -1, 1, 2)
        )
        slope = (8 * (ahead - back) - (far_ahead - far_back)) / (12 * step)
        slopes.append((slope * grads.astype(np.float64)).sum(1))
    gradient = np.stack(slopes, -1)
    return gradient if len(grid) > 1 else gradient.sum(0, keepdims=True)
