import numpy as np
import pytest

from cuvision import box_convert, roi_align, roi_align_rotated, roi_align_rotated_backward
from tests.ops.regions.helpers import BOXES
from tests.support.helpers import assert_close, assert_refused, noise


@pytest.mark.parametrize("ratio", [-1, 3])
def test_no_turn_is_aligned_roi_align(backend, ratio):
    input, sized = noise(2, 3, 13, 17), box_convert(BOXES[:, 1:], "xyxy", "cxcywh")
    boxes = np.column_stack([BOXES[:, 0], sized, np.float32([720] * len(BOXES))])
    result = backend.call(roi_align_rotated, input, boxes, (3, 4), 0.9, ratio)
    assert_close(result, roi_align(input, BOXES, (3, 4), 0.9, ratio, True), np.float32)


@pytest.mark.parametrize("quarters", range(-1, 4))
def test_right_angles_turn_the_crop_back_exactly(backend, quarters):
    input = noise(1, 2, 4, 6)
    size = (6, 4) if quarters % 2 else (4, 6)
    box = np.float32([[0, 3, 2, *size[::-1], 90 * quarters]])
    result = backend.call(roi_align_rotated, input, box, size)
    np.testing.assert_array_equal(result, np.rot90(input, -quarters, (2, 3)))


def test_a_crops_corners_are_those_of_box_convert(backend):
    y, x = np.mgrid[:60, :60] + np.float32(0.5)
    box = np.float32([30, 28, 30, 12, 37])
    crop = backend.call(roi_align_rotated, np.float32([[x, y]]), [box[None]], 200, 1, 1)[0]
    corners = crop[:, [0, 0, -1, -1], [0, -1, -1, 0]].T.ravel()
    np.testing.assert_allclose(corners, box_convert(box, "cxcywhr", "xyxyxyxy"), atol=0.1)


def test_outside_samples_are_skipped_but_counted(backend):
    # The image's samples count up to one pixel outside it: 14 by 18 of them.
    box = np.float64([[0, 8.1, 6.1, 1e9, 1e9, 90]])
    result = backend.call(roi_align_rotated, np.ones((1, 1, 13, 17)), box, 1)
    np.testing.assert_allclose(result.ravel(), [14 * 18e-18])


@pytest.mark.parametrize("height", [5, 7, 10, 14, 17, 20, 23])
def test_backends_agree_on_a_sample_at_the_very_edge(gpu, height):
    """The middle row of samples lies within rounding of y = -1, beyond which they count as 0."""
    arguments = np.ones((1, 1, 64, 8), "f4"), np.float32([[0, 4, -0.5, 3, height, 0]]), 1, 1, 3
    assert_close(gpu.call(roi_align_rotated, *arguments), roi_align_rotated(*arguments), "f4")
    arguments = np.ones((1, 1, 1, 1), "f4"), *arguments
    expected = roi_align_rotated_backward(*arguments)
    assert_close(gpu.call(roi_align_rotated_backward, *arguments), expected, "f4")


def test_a_long_narrow_image_costs_its_area_and_not_its_length_squared(backend):
    # Visiting the square around it would take some 10**11 samples.
    input, box = np.ones((1, 1, 2, 400_000)), np.float64([[0, 200_000, 1, 1e9, 1e9, 45]])
    result = backend.call(roi_align_rotated, input, box, 1)
    np.testing.assert_allclose(result.ravel(), [3 * 400_000 / 1e18], rtol=0.2)


@pytest.mark.parametrize(
    ("boxes", "message"),
    [
        (noise(3, 5), r"boxes must be \[K, 6\] with the image index first.*pass \[boxes\]"),
        (noise(1, 3, 4), r"boxes with a batch axis must be \[1, L, 5\]"),
        ([noise(3, 4)], r"boxes\[0\] must be \[L, 5\]"),
    ],
)
def test_boxes_of_the_wrong_width(backend, boxes, message):
    arguments = {"input": noise(1, 1, 4, 4), "boxes": boxes, "output_size": 2}
    assert_refused(backend, roi_align_rotated, arguments, ValueError, message)
