"""Grids and attention scenes for the sampling ops."""

import numpy as np

from cuvision._core.dtypes import compute_dtype_for
from tests.support.helpers import noise

MODES = ["bilinear", "nearest", "bicubic"]
PADDINGS = ["zeros", "border", "reflection"]
LEVELS = ((6, 9), (3, 4), (1, 1))


def make_grid(batch, *size, dtype=np.float32):
    """Upper rows well inside the image and lower ones far around it, on multiples of 1/32.

    Those give exact positions, so "nearest" meets its ties and has one right answer to each.
    """
    grid = noise(batch, *size, len(size))
    grid[:, : size[0] // 2] *= 0.6
    grid[:, size[0] // 2 :] *= 3.9
    return (np.round(grid * 32) / 32).astype(dtype)


def smooth_grid(batch, size, shape, dtype=np.float32):
    """Pixel coordinates, first well inside and then far around, all clear of every kink."""
    unit = noise(batch, *shape, len(size), low=0, high=1)
    half = shape[0] // 2
    unit[:, :half], unit[:, half:] = unit[:, :half] * 0.4 + 0.25, unit[:, half:] * 4 - 1.5
    return (np.floor(unit * size[::-1] * 2) / 2 + 0.125 + (unit > 0.4) / 4).astype(dtype)


def assert_slopes_close(result, expected, dtype, size=1):
    """`size` is how many pixels a unit of the grid may span. The reference is good to 1e-10."""
    assert (result.shape, result.dtype) == (expected.shape, dtype)
    slack = size * (1e-10 if dtype == np.float64 else 256 * np.finfo(np.float32).eps)
    rounding = float(np.finfo(np.float32).eps if dtype.itemsize > 2 else 2**-8)
    np.testing.assert_allclose(result.astype("f8"), expected, rounding * (dtype != "f8"), slack)


def attention_scene(channels=32, dtype="f4", sizes=LEVELS, points=3, batch=2, heads=2):
    """grad_output and the forward's arguments. Locations are in and out, and off the kinks."""
    shape, real = (batch, 3, heads, len(sizes), points), compute_dtype_for(np.dtype(dtype))
    extents = np.array(sizes)[:, None, ::-1]
    pixels = np.floor(noise(*shape, 2, low=-0.3, high=1.3) * extents) + noise(
        *shape, 2, low=0.6, high=1.4
    )
    value = noise(batch, sum(h * w for h, w in sizes), heads, channels, dtype=dtype)
    weights = noise(*shape, low=0) * 2 / (len(sizes) * points)
    grads = (noise(batch, 3, heads * channels) / 4).astype(dtype)
    return grads, value, sizes, (pixels / extents).astype(real), weights.astype(real)
