import cv2
import numpy as np
import pytest
from skimage import transform

from cuvision import fit_matrix, warp
from tests.ops.frames.reference import fit_matrix as reference
from tests.support.helpers import FLOATS, INF, NAN, VIEWS, assert_refused, noise

KINDS = "similarity", "affine", "perspective"
SQUARE = np.array([[0.0, 0], [100, 0], [100, 100], [0, 100]])
each_kind = pytest.mark.parametrize("kind", KINDS)


def quads(*batch):
    return SQUARE * 2 + 300 + noise(*batch, 4, 2, dtype="f8") * 40


@each_kind
@pytest.mark.parametrize("origin", ["corner", "center"])
@pytest.mark.parametrize("dtype", [*FLOATS, np.dtype("i4")], ids=str)
def test_matches_the_reference(backend, kind, origin, dtype):
    source = VIEWS["gapped"](quads(70).astype(dtype))
    result = backend.call(fit_matrix, source, SQUARE, kind, origin=origin)
    expected = np.stack([reference.fit_matrix(points, SQUARE, kind, origin) for points in source])
    np.testing.assert_allclose(result, expected, rtol=1e-7, atol=1e-9, strict=True)


def test_agrees_with_scikit_image_and_opencv(backend):
    source, target = noise(2, 68, 2, dtype="f8") * 100
    for points in (target, source * [-1, 1] + target / 9):  # the second is nearly a mirror image
        expected = transform.estimate_transform("similarity", source, points).params
        result = backend.call(fit_matrix, source, points, origin="center")
        np.testing.assert_allclose(result, expected, atol=1e-10)
    source, target = quads().astype("f4"), SQUARE.astype("f4")
    result = backend.call(fit_matrix, source, target, "perspective", origin="center")
    np.testing.assert_allclose(result, cv2.getPerspectiveTransform(source, target), rtol=1e-5)
    result = backend.call(fit_matrix, source[:3], target[:3], "affine", origin="center")
    np.testing.assert_allclose(result[:2], cv2.getAffineTransform(source[:3], target[:3]))


@each_kind
def test_a_box_fitted_to_a_crops_corners_is_that_crop(backend, kind):
    image = noise(30, 30)
    matrix = backend.call(fit_matrix, SQUARE / 10 + [7, 3], SQUARE / 10, kind)
    np.testing.assert_allclose(warp(image, matrix, 10), image[3:13, 7:17], atol=1e-6)
    halved = backend.call(fit_matrix, SQUARE * 0.3, SQUARE * 0.15, kind)
    np.testing.assert_allclose(
        warp(image, halved, 15), image.reshape(15, 2, 15, 2).mean((1, 3)), atol=1e-6
    )


@each_kind
def test_far_from_the_origin_and_long_and_thin(backend, kind):
    line = SQUARE * [40, 0.1] @ np.array([[0.6, 0.8], [-0.8, 0.6]]) + 1e6
    matrix = backend.call(fit_matrix, line, SQUARE * [40, 0.1], kind, origin="center")
    moved = np.column_stack([line, np.ones(4)]) @ matrix.T
    np.testing.assert_allclose(moved[:, :2] / moved[:, 2:], SQUARE * [40, 0.1], atol=1e-6)


@each_kind
def test_degenerate_points_give_nan(backend, kind):
    spoilt = [np.full((4, 2), 0.1), SQUARE * [NAN, 1], np.where(SQUARE > 0, INF, 0)]
    if kind != "similarity":
        spoilt.append(np.arange(4)[:, None] * [0.1, 0.7] + 5)
    if kind == "perspective":
        spoilt += [np.roll([[0, 0], [1, 1], [3, 3], [0, 9]], shift, 0) for shift in range(4)]
    points = np.stack([SQUARE, *spoilt])
    for pair in ((points, quads()), (quads(), points)):
        result = backend.call(fit_matrix, *pair, kind)
        assert np.isfinite(result[0]).all()
        assert np.isnan(result[1:]).all()


def test_leading_axes_broadcast_and_either_set_may_be_on_the_host(backend):
    source, target = quads(3, 1), quads(5)
    expected = [[reference.fit_matrix(a[0], b) for b in target] for a in source]
    put = backend.put
    for pair in [(put(source), put(target)), (source, put(target)), (put(source), target.tolist())]:
        np.testing.assert_allclose(backend.get(fit_matrix(*pair)), expected, atol=1e-9)
    assert backend.call(fit_matrix, quads(0), SQUARE).shape == (0, 3, 3)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"source": noise(4, 3)}, ValueError, r"source must be \[..., P, 2\].*source\[..., :2\]"),
        (
            {"target": noise(5, 2)},
            ValueError,
            "target must have as many points as source, 4, got 5",
        ),
        ({"source": noise(1, 2), "target": noise(1, 2)}, ValueError, "source must have at least 2"),
        (
            {"source": noise(5, 2), "target": noise(5, 2), "kind": "perspective"},
            ValueError,
            "source must have exactly 4 points",
        ),
        (
            {"source": quads(2), "target": quads(3)},
            ValueError,
            "the leading axes .* must broadcast",
        ),
        ({"source": 1.5}, TypeError, "source must be an array"),
        ({"target": 1.5}, TypeError, "target must be an array"),
        ({"kind": "rigid"}, ValueError, "kind must be one of"),
        ({"origin": "centre"}, ValueError, "origin must be one of"),
    ],
)
def test_bad_input(backend, change, error, message):
    assert_refused(
        backend, fit_matrix, {"source": SQUARE, "target": SQUARE} | change, error, message
    )
