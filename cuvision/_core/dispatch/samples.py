"""The data from which each op makes its samples: the small calls of `check` and `warmup`."""

from typing import Any, NamedTuple

import numpy as np

from cuvision._core.dtypes import PIXEL_INTEGERS, Array, DType, compute_dtype_for

CHANNELS = 32  # the samples reach the kernels of every multiple of this
SIDE = 16


class Arguments(NamedTuple):
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


def arguments(*args: Any, **kwargs: Any) -> Arguments:
    return Arguments(args, kwargs)


class SampleData:
    """Seeded arrays. Data has `dtype` and `layout`, and coordinates have its compute type."""

    def __init__(self, dtype: DType, layout: str) -> None:
        self.dtype, self.layout = dtype, layout
        self.compute_dtype = compute_dtype_for(dtype)
        self.random = np.random.RandomState(0)  # its stream is the same in every NumPy release

    def values(self, *shape: int) -> Array:
        low, high = (0, 255) if self.dtype in PIXEL_INTEGERS else (-1, 1)
        return self.random.uniform(low, high, shape).astype(self.dtype)

    def images(self, channels: int = CHANNELS, side: int = SIDE, count: int = 2) -> Array:
        is_last = self.layout == "NHWC"
        return self.values(count, *((side, side, channels) if is_last else (channels, side, side)))

    def coordinates(self, *shape: int, low: float = -1.1, high: float = 1.1) -> Array:
        return self.random.uniform(low, high, shape).astype(self.compute_dtype)

    def boxes(self, *shape: int, span: int = 200, is_rotated: bool = False) -> Array:
        """Boxes with whole-number coordinates, which every float type holds exactly."""
        corners = self.random.randint(0, span * 3 // 4, (*shape, 2))
        sizes = self.random.randint(2, span // 4 + 1, (*shape, 2))
        angles = self.random.randint(-90, 90, (*shape, 1))
        parts = (corners, sizes, angles) if is_rotated else (corners, corners + sizes)
        return np.concatenate(parts, axis=-1).astype(self.dtype)
