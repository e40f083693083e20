import numpy as np
import pytest

from cuvision import autocast, clip_boxes_to_image
from tests.support.helpers import FLOATS, VIEWS, assert_refused, noise
from tests.support.scenes import scene

BOXES = scene(24).reshape(2, 12, 4) - 20
CLIPPED = BOXES.clip(0, [70, 50, 70, 50])


@pytest.mark.parametrize("dtype", [*FLOATS, np.int8, np.int32, np.int64], ids=str)
def test_dtypes(backend, dtype):
    result = backend.call(clip_boxes_to_image, BOXES.astype(dtype), (50, 70))
    assert result.dtype == dtype
    np.testing.assert_array_equal(result.astype(np.float64), CLIPPED)


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_views(backend, view, dtype):
    result = backend.call(clip_boxes_to_image, VIEWS[view](BOXES.astype(dtype)), [50, 70])
    np.testing.assert_array_equal(result, CLIPPED)


def test_right_values(backend):
    def clip(box, dtype, size):
        return backend.call(clip_boxes_to_image, np.array(box, dtype), size).tolist()

    np.testing.assert_equal(clip([np.nan, -np.inf, np.inf, 9], "f4", (0.5, 3)), [np.nan, 0, 3, 0.5])
    assert clip([0, 9, 255, 255], "u1", (1000, 200)) == [0, 9, 200, 255]
    assert clip([2**24 + 1, 0, 2**40, 0], "i8", (1, 2**30 + 1)) == [2**24 + 1, 0, 2**30 + 1, 0]
    assert clip([0, 0, 20, 20], "i8", (10.5, np.inf)) == [0, 0, 20, 10.5]
    assert clip([], "f4", (1, 1)) == []
    with autocast():
        assert clip([0, 0, 5000, 0], "f2", (1, 4003)) == [0, 0, 4003, 0]


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"boxes": noise(3, 5)}, ValueError, r"boxes must be \[..., 4\], got \(3, 5\)"),
        ({"size": (4, 5, 3)}, ValueError, r"size must be \(height, width\).*shape\[:2\]"),
        ({"size": 640}, TypeError, r"size must be \(height, width\), got 640"),
        ({"size": (-1, 5)}, ValueError, "size must be at least 0"),
        ({"size": (5, np.nan)}, ValueError, "size must be at least 0"),
        ({"size": (5, "5")}, TypeError, r"size\[1\] must be a number"),
    ],
)
def test_bad_input(backend, change, error, message):
    arguments = {"boxes": BOXES, "size": (5, 5)} | change
    assert_refused(backend, clip_boxes_to_image, arguments, error, message)
