import numpy as np
import pytest

from cuvision import box_area
from tests.support.helpers import FLOATS, VIEWS, assert_refused, noise
from tests.support.scenes import ALIGNED, ROTATED, in_format, rotated_scene, scene

AREAS = in_format(scene(24), "xywh")[:, 2:].prod(axis=1)


@pytest.mark.parametrize("fmt", ALIGNED)
@pytest.mark.parametrize("dtype", [*FLOATS, np.uint8, np.int32], ids=str)
def test_axis_aligned(backend, fmt, dtype):
    result = backend.call(box_area, in_format(scene(24), fmt).astype(dtype), fmt)
    wide = np.dtype(dtype).kind in "iu" and np.int64
    assert result.dtype == (wide or (np.float64 if dtype == np.float64 else np.float32))
    np.testing.assert_array_equal(result, AREAS)


@pytest.mark.parametrize("fmt", ROTATED)
def test_rotated(backend, fmt):
    expected = rotated_scene(20, "cxcywhr", np.float64)[:, 2:4].prod(axis=1)
    result = backend.call(box_area, rotated_scene(20, fmt, np.float64), fmt)
    np.testing.assert_allclose(result, expected, rtol=1e-13)


def test_right_values(backend):
    def area(box, dtype, fmt="xyxy"):
        return backend.call(box_area, np.array(box, dtype), fmt).item()

    assert area([0, 0, 4000, 4000], np.float16) == 16e6
    assert area([0, 0, 2**30 + 1, 2**30 + 1], np.int32) == (2**30 + 1) ** 2
    assert area([9, 0, 4, 2], np.uint8) == area([9, 0, 4, 2], np.float32) == -10
    assert area([0, 0, 3, 5, 45], np.int16, "cxcywhr") == 15
    assert area([0, 0, 0, 1, 1, 1, 2, 0], np.int32, "xyxyxyxy") == 1.5
    assert area(np.array([0, 0, 2, 0, 1, 1, 0, 1]) + 1e6, np.float32, "xyxyxyxy") == 1.5


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("dtype", [np.float32, np.int16])
def test_views_and_batch_axes(backend, view, dtype):
    result = backend.call(box_area, VIEWS[view](scene(24, dtype).reshape(2, 12, 4)))
    np.testing.assert_array_equal(result, AREAS.reshape(2, 12))


@pytest.mark.parametrize("dtype", [np.float32, np.int16])
def test_no_boxes(backend, dtype):
    assert backend.call(box_area, np.zeros((2, 0, 4), dtype)).shape == (2, 0)


def test_bad_input(backend):
    arguments = {"boxes": noise(3, 8), "fmt": "xywhr"}
    assert_refused(backend, box_area, arguments, ValueError, "boxes must be .* 8 are 'xyxyxyxy'")
    assert_refused(backend, box_area, arguments | {"fmt": "poly"}, ValueError, "fmt must be one of")
