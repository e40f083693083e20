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


def taps(coordinate, size, mode, padding_mode, align_corners):
    """The (pixel, weight) pairs of one axis that lie in the image, or None for NaN."""
    if math.isnan(coordinate) or (math.isinf(coordinate) and padding_mode == "reflection"):
        return None
    if math.isinf(coordinate):
        return [] if padding_mode == "zeros" else [(0 if coordinate < 0 else size - 1, 1)]
    if align_corners:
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


def grid_sample(input, grid, mode="bilinear", padding_mode="zeros", align_corners=False):
    input, grid = input.astype(np.float64), grid.astype(np.float64)
    batch, channels, height, width = input.shape
    result = np.zeros((batch, channels, *grid.shape[1:3]))
    for image, row, column in np.ndindex(grid.shape[:3]):
        x, y = grid[image, row, column].tolist()
        down = taps(y, height, mode, padding_mode, align_corners)
        across = taps(x, width, mode, padding_mode, align_corners)
        if down is None or across is None:
            result[image, :, row, column] = np.nan
            continue
        for pixel_y, weight_y in down:
            for pixel_x, weight_x in across:
                result[image, :, row, column] += (
                    input[image, :, pixel_y, pixel_x] * weight_y * weight_x
                )
    return result
