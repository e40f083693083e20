import numpy as np
import pytest

from cuvision import multiscale_roi_align, roi_align
from tests.support.helpers import assert_refused, noise


def levels_of(backend, sides, strides, **options):
    """The stride of the map that each square region is read from."""
    pyramid = [np.full((1, 1, 1, 1), stride, np.float32) for stride in strides]
    boxes = np.float32([[0, -side / 2, -side / 2, side / 2, side / 2] for side in sides])
    scales = [1 / stride for stride in strides]
    return (
        backend.call(multiscale_roi_align, pyramid, boxes, 1, scales, 1, **options).ravel().tolist()
    )


def test_levels_are_those_of_the_fpn_paper(backend):
    sides = [0, 111.99, 112, 223.99, 224, 447.99, 448, 1e4]
    assert levels_of(backend, sides, [4, 8, 16, 32]) == [4, 4, 8, 8, 16, 16, 32, 32]


def test_canonical_scale_and_level(backend):
    options = {"canonical_scale": 56, "canonical_level": 3}
    assert levels_of(backend, [55, 56, 112], [4, 8, 16], **options) == [4, 8, 16]


def test_gaps_odd_strides_one_level_and_eight(backend):
    assert levels_of(backend, [223, 224, 895, 896], [4, 16, 64]) == [4, 16, 16, 64]
    assert levels_of(backend, [223, 224], [7.5, 15]) == [7.5, 15]
    assert levels_of(backend, [1, 1e4], [8]) == [8, 8]
    strides = [2**level for level in range(8)]
    assert levels_of(backend, [14 * stride for stride in strides], strides) == strides


def test_levels_that_lie_differently_in_memory(backend):
    fine = noise(1, 12, 12, 8).transpose(0, 3, 1, 2)
    coarse, boxes = (
        noise(1, 8, 6, 6)[:, :, ::-1],
        np.float32([[0, 9, 9, 60, 70], [0, -90, 0, 200, 250]]),
    )
    result = backend.call(multiscale_roi_align, [fine, coarse], boxes, 3, [1 / 8, 1 / 16])
    expected = [roi_align(fine, boxes[:1], 3, 1 / 8), roi_align(coarse, boxes[1:], 3, 1 / 16)]
    np.testing.assert_allclose(result, np.concatenate(expected), atol=1e-6)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (
            {"features": {"p2": 0}},
            TypeError,
            r"features must be a list.*list\(features.values\(\)\)",
        ),
        ({"features": noise(1, 3, 8, 8)}, TypeError, r"features must be a list.*pass \[features\]"),
        ({"features": []}, ValueError, "features must have 1 to 8 maps, got 0"),
        (
            {"features": [noise(1, 3, 8, 8), noise(1, 2, 4, 4)]},
            ValueError,
            r"features\[1\] must have the first's batch size and channels, \(1, 3\), got \(1, 2\)",
        ),
        (
            {"features": [noise(1, 3, 8, 8), np.zeros((1, 3, 4, 4))]},
            TypeError,
            r"features\[1\] must have the first's dtype, float32",
        ),
        (
            {"spatial_scales": [1]},
            ValueError,
            "spatial_scales must have one scale for each of the 2",
        ),
        ({"spatial_scales": [4, 8]}, ValueError, "spatial_scales must fall.*a stride of 8 as 1/8"),
        ({"spatial_scales": 0.5}, TypeError, "spatial_scales must be a list"),
        ({"spatial_scales": [1, 0]}, ValueError, r"spatial_scales\[1\] must be positive"),
        ({"canonical_scale": 0}, ValueError, "canonical_scale must be positive"),
        ({"canonical_level": 4.5}, TypeError, "canonical_level must be an integer"),
    ],
)
def test_bad_input(backend, change, error, message):
    features = [noise(1, 3, 8, 8), noise(1, 3, 4, 4)]
    arguments = {"features": features, "boxes": noise(1, 2, 4), "output_size": 2}
    arguments |= {"spatial_scales": [1 / 4, 1 / 8]} | change
    assert_refused(backend, multiscale_roi_align, arguments, error, message)
