import functools

import numpy as np
import pytest
from PIL import Image
from skimage import data

from tests.support.helpers import assert_close

FILTERS = [
    *({"mode": mode} for mode in ("bilinear", "bicubic", "lanczos", "area", "nearest")),
    *({"mode": mode, "antialias": False} for mode in ("bilinear", "bicubic")),
]
each_filter = pytest.mark.parametrize(
    "filter", FILTERS, ids=lambda f: "-".join(map(str, f.values()))
)
PILLOW_FILTERS = {"bilinear": Image.BILINEAR, "bicubic": Image.BICUBIC, "lanczos": Image.LANCZOS}


@functools.cache
def photograph(name="chelsea"):
    """uint8 [H, W, 3], or [H, W] for "camera"."""
    return getattr(data, name)()


def by_pillow(image, size, mode, box=None):
    """An [H, W, C] image, resized a plane at a time in Pillow's float mode."""
    planes = [Image.fromarray(plane) for plane in np.moveaxis(image, 2, 0).astype(np.float32)]
    return np.dstack([plane.resize(size[::-1], PILLOW_FILTERS[mode], box) for plane in planes])


def assert_filtered(result, expected, dtype=np.float32, span=1):
    """For data of up to `span`. Positions are float64, so only weights and sums are rounded."""
    assert_close(result, expected, np.dtype(dtype), positions=2 * span)
