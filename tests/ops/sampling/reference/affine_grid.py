import numpy as np


def centres(size, align_corners):
    """[..., (x, y, 1) or (x, y, z, 1)] for an output of `size`."""

    def centre(pixel, length):
        if align_corners:
            return 2 * pixel / (length - 1) - 1 if length > 1 else 0
        return 2 * (pixel + 0.5) / length - 1

    points = [[*map(centre, index[::-1], size[:1:-1]), 1] for index in np.ndindex(*size[2:])]
    return np.reshape(points, (*size[2:], len(size) - 1))


def affine_grid(theta, size, align_corners=False):
    return np.stack([centres(size, align_corners) @ matrix.T for matrix in theta.astype("f8")])


def affine_grid_backward(grads, size, align_corners=False):
    points = centres(size, align_corners).reshape(-1, len(size) - 1)
    return np.stack([grad.reshape(len(points), -1).T @ points for grad in grads.astype("f8")])
