import numpy as np

from tests.ops.sampling.reference.grid_sample import grid_sample


def square(matrix):
    matrix = np.asarray(matrix, np.float64)
    return matrix if len(matrix) == 3 else np.vstack([matrix, [0, 0, 1]])


def move(matrix, x, y):
    across, down, divisor = square(matrix) @ [x, y, 1]
    return np.array([across, down]) / divisor


def warp(
    input,
    matrix,
    size,
    inverse=False,
    mode="bilinear",
    padding_mode="zeros",
    fill=0,
    scale=1,
    offset=0,
):
    """Of one matrix."""
    back = matrix if inverse else np.linalg.inv(square(matrix))
    grid = np.array([[[move(back, x, y) for x in range(size[1])] for y in range(size[0])]])
    samples = grid_sample(input, grid, mode, padding_mode, False, False, fill)
    return samples * np.reshape(scale, (-1, 1, 1)) + np.reshape(offset, (-1, 1, 1))
