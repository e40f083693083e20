import numpy as np
import pytest

from cuvision import mask_iou, paste_masks, rle_encode
from tests.ops.masks.helpers import blobs, specks
from tests.ops.masks.reference import mask_iou as reference
from tests.support.helpers import FLOATS, VIEWS, assert_refused, noise


def check(backend, first, second, metric="iou"):
    result = backend.call(mask_iou, first, second, metric=metric)
    expected = reference.mask_iou(first, second, metric).astype(np.float32)
    np.testing.assert_array_equal(result, expected, strict=True)


@pytest.mark.parametrize("metric", ["iou", "ios", "ioa"])
@pytest.mark.parametrize("size", [(1, 1), (1, 63), (70, 1), (33, 65), (48, 64), (270, 272)])
def test_sizes_and_metrics(backend, size, metric):
    check(backend, np.vstack([blobs(3, *size), specks(*size)[:6]]), blobs(5, *size), metric)


def test_empty_masks_overlap_nothing(backend):
    masks = np.stack([np.zeros((9, 9), bool), np.ones((9, 9), bool)])
    for metric in ("iou", "ios", "ioa"):
        assert backend.call(mask_iou, masks, masks, metric=metric).tolist() == [[0, 0], [0, 1]]


@pytest.mark.parametrize("dtype", [*FLOATS, np.uint8, np.int16, np.int64], ids=str)
def test_any_value_but_zero_is_set(backend, dtype):
    values = np.where(blobs(3, 12, 80), noise(3, 12, 80, low=1, high=99), -0.0).astype(dtype)
    check(backend, values, blobs(2, 12, 80))


@pytest.mark.parametrize("view", VIEWS)
def test_views(backend, view):
    check(backend, VIEWS[view](blobs(3, 70, 66)), blobs(2, 70, 66))
    check(backend, blobs(2, 70, 66), VIEWS[view](blobs(3, 70, 66)), "ioa")


def test_column_major_and_cropped_masks(backend):
    by_column = blobs(4, 66, 70).swapaxes(1, 2)
    check(backend, by_column, by_column[::-1])
    check(backend, blobs(3, 20, 112)[:, 1:, :80], blobs(2, 19, 80))


@pytest.mark.parametrize(
    "shapes", [[(0, 3, 3), (2, 3, 3)], [(2, 3, 3), (0, 3, 3)], [(2, 0, 3)] * 2]
)
def test_no_masks_or_no_pixels(backend, shapes):
    check(backend, *[np.ones(shape, bool) for shape in shapes])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"masks1": noise(4, 4)}, r"masks1 must be \[N, H, W\].*masks1\[None\]"),
        ({"masks2": noise(2, 4, 5)}, r"masks2 must have the height and width of masks1.* resize"),
        ({"metric": "probiou"}, "metric must be one of 'iou', 'ios', 'ioa'"),
    ],
)
def test_bad_input(backend, changes, message):
    arguments = {"masks1": noise(2, 4, 4), "masks2": noise(2, 4, 4)}
    assert_refused(backend, mask_iou, arguments | changes, ValueError, message)


def test_an_empty_list_is_no_masks(backend):
    assert backend.call(mask_iou, [], blobs(2, 5, 5)).shape == (0, 2)
    assert (rle_encode([]), paste_masks([], [], 5).shape) == ([], (0, 5, 5))
