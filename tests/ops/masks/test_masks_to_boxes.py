import numpy as np
import pytest

from cuvision import masks_to_boxes
from tests.ops.masks.helpers import specks
from tests.ops.masks.reference import masks_to_boxes as reference
from tests.support.helpers import FLOATS, VIEWS, assert_refused, noise


def check(backend, masks):
    result = backend.call(masks_to_boxes, masks)
    assert result.dtype == np.float32
    np.testing.assert_array_equal(result, reference.masks_to_boxes(masks))


@pytest.mark.parametrize("dtype", [bool, *FLOATS, np.int8, np.uint16, np.int32, np.int64], ids=str)
@pytest.mark.parametrize("width", [71, 96])
def test_dtypes(backend, dtype, width):
    check(backend, specks(9, width, dtype))


@pytest.mark.parametrize("size", [(1, 1), (1, 300), (300, 1), (5, 63), (70, 65), (260, 272)])
def test_sizes(backend, size):
    check(backend, specks(*size))


@pytest.mark.parametrize("view", VIEWS)
def test_views(backend, view):
    check(backend, VIEWS[view](specks(80, 66)))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_minus_zero_is_unset_and_nan_is_set(backend, dtype):
    masks = np.full((1, 4, 80), -0.0, dtype)
    masks[0, 1, 3], masks[0, 2, 70] = np.nan, -1
    assert backend.call(masks_to_boxes, masks).tolist() == [[3, 1, 70, 2]]


@pytest.mark.parametrize("dtype", [np.int8, np.int16, np.int32, np.int64])
def test_an_integer_with_only_its_sign_is_set(backend, dtype):
    check(backend, specks(3, 80, dtype) * dtype(np.iinfo(dtype).min))


@pytest.mark.parametrize("shape", [(0, 3, 3), (2, 0, 3), (2, 3, 0)])
def test_no_pixels(backend, shape):
    check(backend, np.zeros(shape, bool))


@pytest.mark.parametrize(("shape", "remedy"), [((4, 4), "None"), ((2, 1, 4, 4), ":, 0")])
def test_bad_input(backend, shape, remedy):
    message = rf"masks must be \[N, H, W\].*pass masks\[{remedy}\]"
    assert_refused(backend, masks_to_boxes, {"masks": noise(*shape)}, ValueError, message)
