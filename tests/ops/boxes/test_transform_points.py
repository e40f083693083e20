import cv2
import numpy as np
import pytest

from cuvision import transform_boxes, transform_points
from tests.ops.boxes.reference import transform_boxes as reference
from tests.support.helpers import FLOATS, INF, NAN, VIEWS, assert_close, assert_refused, noise
from tests.support.scenes import SHIFTS, TILT, TURN


@pytest.mark.parametrize("origin", ["corner", "center"])
@pytest.mark.parametrize("dtype", [*FLOATS, np.uint8, np.int64], ids=str)
def test_matches_the_reference(backend, dtype, origin):
    points = noise(3, 17, 3, low=0, high=30).astype(dtype)
    for matrix in (TURN, TILT):
        result = backend.call(transform_points, points, matrix, origin=origin)
        expected = reference.transform_points(points, matrix, origin)
        assert_close(result, expected, np.float64 if dtype == np.float64 else np.float32)
        np.testing.assert_array_equal(result[..., 2], points[..., 2].astype(result.dtype))


def test_the_origins_are_those_of_opencv_and_of_boxes(backend):
    points = noise(5, 4, 2, dtype="f8") * 20
    centred = backend.call(transform_points, points, TILT, origin="center")
    np.testing.assert_allclose(centred, cv2.perspectiveTransform(points, TILT), 0, 1e-12)
    corners = transform_boxes(points.reshape(5, 8), TILT, inverse=True, fmt="xyxyxyxy")
    result = backend.call(transform_points, points, TILT, inverse=True)
    np.testing.assert_allclose(result.reshape(5, 8), corners, 0, 1e-12)


@pytest.mark.parametrize(
    ("shape", "matrices", "expected"),
    [
        ((2, 5, 17, 3), 2, (2, 5, 17, 3)),
        ((2, 2), 2, (2, 2)),
        ((1, 9, 2), 2, (2, 9, 2)),
        ((9, 2), 1, (9, 2)),
        ((2,), 2, (2, 2)),
        ((2, 0, 2), 2, (2, 0, 2)),
    ],
)
def test_a_batch_of_matrices_goes_with_the_first_axis(backend, shape, matrices, expected):
    points, shifts = noise(*shape), np.zeros((matrices, *[1] * (len(expected) - 2), shape[-1]))
    shifts[..., :2] = SHIFTS[:matrices, :, 2].reshape(shifts[..., :2].shape)
    for matrix in (SHIFTS[:matrices], backend.put(SHIFTS[:matrices])):
        result = backend.get(transform_points(backend.put(points), matrix))
        assert_close(result, np.broadcast_to(points + shifts, expected), np.float32)


def test_a_point_that_is_not_finite_or_on_the_horizon_gives_nan(backend):
    points = np.float32([[NAN, 1, 7], [1, INF, 7], [-1, 5, 7], [1, 1, 7]])
    result = backend.call(transform_points, points, np.eye(3) + np.eye(3, k=-2), origin="center")
    np.testing.assert_array_equal(result, [[NAN, NAN, 7]] * 3 + [[0.5, 0.5, 7]])
    assert np.isnan(backend.call(transform_points, points[3, :2], TURN * 0, inverse=True)).all()


@pytest.mark.parametrize("view", VIEWS)
def test_views(backend, view):
    points = noise(2, 3, 5, 3)
    result = backend.call(transform_points, VIEWS[view](points), TURN)
    assert_close(result, reference.transform_points(points, TURN), np.float32)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"points": noise(5, 1)}, r"points must be \[..., 2\] or wider"),
        (
            {"matrix": SHIFTS},
            "matrix must be one matrix, or one for each of the 5 images in points",
        ),
        ({"origin": "centre"}, "origin must be one of 'corner', 'center'"),
    ],
)
def test_bad_input(backend, changes, message):
    arguments = {"points": noise(5, 2), "matrix": TURN}
    assert_refused(backend, transform_points, arguments | changes, ValueError, message)
