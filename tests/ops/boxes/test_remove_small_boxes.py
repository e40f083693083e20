import numpy as np
import pytest

from cuvision import remove_small_boxes
from tests.support.helpers import FLOATS, VIEWS, assert_refused, noise
from tests.support.scenes import in_format, scene

LARGE = np.flatnonzero(in_format(scene(700), "xywh")[:, 2:].min(axis=1) >= 20).tolist()


@pytest.mark.parametrize("dtype", [*FLOATS, np.uint8, np.int64], ids=str)
def test_dtypes(backend, dtype):
    result = backend.call(remove_small_boxes, scene(700, dtype), 20)
    assert (result.dtype, result.tolist()) == (np.int64, LARGE)


@pytest.mark.parametrize("view", VIEWS)
def test_views(backend, view):
    assert backend.call(remove_small_boxes, VIEWS[view](scene(700)), 20).tolist() == LARGE


def test_right_values(backend):
    def large(boxes, dtype, min_size):
        return backend.call(remove_small_boxes, np.array(boxes, dtype), min_size).tolist()

    assert large([[0, 0, 0.7, 0.7], [0, 0, np.nan, 9]], "f4", 0.7) == [0]
    assert large([[9, 0, 4, 9], [0, 0, 0, 0]], "u1", 0) == [1]
    assert large([[2**30, 0, 2**30 + 1, 1]], "i4", 1) == [0]
    assert large([[0, 0, 1, 1]], "f4", 1e300) == large([], "f4", 1) == []


def test_bad_input(backend):
    arguments = {"boxes": noise(2, 3, 4), "min_size": 1}
    message = r"boxes must be \[N, 4\].*one image at a time"
    assert_refused(backend, remove_small_boxes, arguments, ValueError, message)
    arguments = {"boxes": scene(3), "min_size": np.nan}
    assert_refused(backend, remove_small_boxes, arguments, ValueError, "min_size must be a number")
