import numpy as np
import pytest

from cuvision import paste_masks
from tests.ops.masks.helpers import assert_thresholded, scattered_boxes
from tests.ops.masks.reference import stretch_masks as reference
from tests.support.helpers import FLOATS, INF, NAN, VIEWS, assert_refused, noise


def check(backend, masks, boxes, size, threshold=0.5):
    result = backend.call(paste_masks, masks, boxes, size, threshold=threshold)
    slack = 1e-11 if masks.dtype == np.float64 else 1e-4
    assert_thresholded(result, reference.paste_masks(masks, boxes, size), threshold, slack)
    return result


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_dtypes(backend, dtype):
    masks = noise(9, 14, 11, low=0, dtype=dtype)
    assert check(backend, masks, scattered_boxes(9, 70, 150), (70, 150)).any()


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int64])
def test_masks_and_boxes_of_integers(backend, dtype):
    masks, boxes = (noise(4, 5, 5) > 0).astype(dtype), scattered_boxes(4, 40, 40, np.int32)
    assert check(backend, masks, boxes, (40, 40), 0.45).any()


@pytest.mark.parametrize(
    ("small", "size"),
    [((1, 1), (9, 40)), ((28, 28), (1, 1)), ((90, 130), (7, 9)), ((3, 300), (5, 4500))],
)
@pytest.mark.parametrize("threshold", [0.5, 0.1, -1])
def test_sizes_and_thresholds(backend, small, size, threshold):
    boxes = np.vstack([scattered_boxes(3, *size), np.float32([0, 0, *size[::-1]])])
    check(backend, noise(4, *small, low=0), boxes, size, threshold)


def test_a_full_mask_fills_the_pixels_whose_centres_are_in_the_box(backend):
    (mask,) = check(backend, np.ones((1, 28, 28), "f4"), np.float32([[1.4, 0.6, 4.6, 2.4]]), (4, 6))
    assert np.argwhere(mask).tolist() == [[1, 1], [1, 2], [1, 3], [1, 4]]


def test_a_value_at_the_threshold_is_clear(backend):
    masks, boxes = np.full((1, 9, 9), 0.3, "f4"), np.float32([[0.1, 0.2, 77.7, 33.3]])
    assert not backend.call(paste_masks, masks, boxes, (40, 90), threshold=0.3).any()


def test_boxes_that_are_empty_outside_or_not_finite_give_empty_masks(backend):
    boxes = np.float32(
        [
            *([0, 0, 0, 0], [5, 5, 5, 9], [9, 9, 2, 2], [-20, -20, -1, -1], [12, 0, 1e30, 9]),
            *([NAN, 0, 9, 9], [0, 0, 9, NAN], [-INF, 0, 9, 9], [0, 0, 9, INF]),
        ]
    )
    assert not check(backend, np.ones((9, 3, 3), "f4"), boxes, (12, 12), -1).any()


def test_a_box_far_larger_than_the_image(backend):
    boxes = np.float32([[-1e9, -1e9, 3e9, 1e9]])
    assert check(backend, np.float32([[[1, 0], [1, 0]]]), boxes, (3, 40)).all()


def test_infinite_logits_count_as_large_and_nan_as_clear(backend):
    masks, box = np.float32([[INF, INF, -INF, NAN, 1]]), np.float32([0, 0, 5, 1])
    result = backend.call(paste_masks, masks, box, (1, 5), threshold=0)
    assert result.tolist() == [[True, True, False, False, True]]


@pytest.mark.parametrize("axes", [(), (0,), (2, 3), (2, 0)])
def test_leading_axes(backend, axes):
    boxes = scattered_boxes(int(np.prod(axes)), 20, 30).reshape(*axes, 4)
    check(backend, noise(*axes, 4, 5, low=0), boxes, (20, 30))


@pytest.mark.parametrize("view", VIEWS)
def test_views(backend, view):
    masks, boxes = map(VIEWS[view], (noise(5, 9, 12, low=0), scattered_boxes(5, 30, 50)))
    check(backend, masks, boxes, (30, 50))


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"masks": noise(4)}, ValueError, r"masks must be \[..., h, w\]"),
        ({"masks": noise(3, 0, 5)}, ValueError, "masks must be .* h and w above 0"),
        ({"masks": noise(3, 1, 5, 5)}, ValueError, r"boxes must .* pass masks\[:, 0\]"),
        ({"masks": noise(3, 9, 5, 5)}, ValueError, r"boxes must .* pass masks\[arange.*labels\]"),
        ({"boxes": noise(2, 4)}, ValueError, r"boxes must be \[3, 4\], one xyxy box for each mask"),
        ({"size": (8, 8, 3)}, ValueError, r"size must .* pass image.shape\[:2\]"),
        ({"size": (0, 8)}, ValueError, r"size\[0\] must be at least 1"),
        ({"threshold": NAN}, ValueError, "threshold must be a number"),
        ({"threshold": None}, TypeError, "threshold must be a number"),
    ],
)
def test_bad_input(backend, changes, error, message):
    arguments = {"masks": noise(3, 5, 5), "boxes": noise(3, 4), "size": (8, 8)}
    assert_refused(backend, paste_masks, arguments | changes, error, message)
