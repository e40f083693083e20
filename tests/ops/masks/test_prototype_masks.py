import numpy as np
import pytest

import cuvision
from cuvision import prototype_masks
from tests.ops.masks.helpers import assert_thresholded, scattered_boxes
from tests.ops.masks.reference import stretch_masks as reference
from tests.support.helpers import FLOATS, INF, NAN, VIEWS, assert_refused, noise
from tests.support.scenes import TILT, TURN

SIZE = 90, 160


def scene(count=6, planes=(5, 16, 16), size=SIZE, dtype=np.float32):
    weights = noise(count, planes[0], dtype=dtype)
    return noise(*planes, dtype=dtype), weights, scattered_boxes(count, *size), size


def check(backend, *arguments, threshold=0.0, **options):
    result = backend.call(prototype_masks, *arguments, threshold=threshold, **options)
    slack = 1e-11 if arguments[0].dtype == np.float64 else 1e-4
    assert_thresholded(result, reference.prototype_masks(*arguments, **options), threshold, slack)
    return result


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_a_letterboxed_frame(backend, dtype):
    matrix = cuvision.letterbox_matrix(SIZE, 64)
    assert check(backend, *scene(dtype=dtype), matrix=matrix).any()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"stride": 10.5, "threshold": 0.3},
        {"stride": 0.25},
        {"stride": 1, "threshold": -99},
        {"matrix": np.array([[-0.4, 0, 63], [0, -2.5, 100]])},
        {"matrix": np.array([[0, 0, 9], [0, 40, -2000]])},
    ],
)
def test_options(backend, options):
    check(backend, *scene(planes=(3, 70, 45)), **options)


@pytest.mark.parametrize(
    ("planes", "size"), [((1, 1, 1), (5, 7)), ((33, 2, 9), (1, 1)), ((2, 3, 600), (4, 4500))]
)
def test_sizes(backend, planes, size):
    prototypes, weights, boxes, _ = scene(3, planes, size)
    boxes[0] = 0, 0, *size[::-1]
    check(backend, prototypes, weights, boxes, size, stride=7)


def test_a_box_holds_the_pixels_whose_own_numbers_are_in_it(backend):
    ones, box = np.ones((1, 2, 2), "f4"), np.float32([[0.1, 1, 3, 2.1]])
    (mask,) = check(backend, ones, ones[0, :1, :1], box, (4, 5))
    assert np.argwhere(mask).tolist() == [[1, 1], [1, 2], [2, 1], [2, 2]]


def test_padding_and_boxes_that_are_outside_or_not_finite_give_empty_masks(backend):
    boxes = np.float32(
        [
            [0, 0, 0, 0],
            [9, 9, 2, 2],
            [-9, -9, 0, 0],
            [12, 0, 1e30, 9],
            [NAN, 0, 9, 9],
            [0, 0, 9, INF],
        ]
    )
    assert not check(backend, noise(2, 3, 3), noise(6, 2), boxes, (12, 12), threshold=-9).any()


def test_no_detections(backend):
    assert check(backend, *scene(0)).shape == (0, *SIZE)
    assert prototype_masks(backend.put(noise(2, 3, 3)), [], [], 5).shape == (0, 5, 5)


@pytest.mark.parametrize("is_on_the_host", [False, True])
@pytest.mark.parametrize("matrices", [1, 3])
def test_a_batch(backend, matrices, is_on_the_host):
    prototypes, weights = noise(3, 4, 12, 16), noise(3, 5, 4)
    boxes = scattered_boxes(15, *SIZE).reshape(3, 5, 4)
    matrix = np.stack([[[0.4, 0, shift], [0, 0.5, -shift]] for shift in range(matrices)])
    given = matrix if is_on_the_host else backend.put(matrix)
    result = prototype_masks(*backend.put([prototypes, weights, boxes]), SIZE, matrix=given)
    for image, masks in enumerate(backend.get(result)):
        arguments = prototypes[image], weights[image], boxes[image], SIZE
        assert_thresholded(
            masks, reference.prototype_masks(*arguments, 4, matrix[image % matrices]), 0
        )


def test_a_matrix_may_be_scaled_or_off_by_rounding(backend):
    matrix = np.array([[0.4, 0, 1], [0, 0.5, 2], [0, 0, 1]])
    rough = -2 * matrix + [[0, 1e-16, 0], [1e-16, 0, 0], [0, 0, 0]]
    result = backend.call(prototype_masks, *scene(), matrix=rough)
    assert_thresholded(result, reference.prototype_masks(*scene(), matrix=matrix), 0)


@pytest.mark.parametrize("matrix", [TURN, TILT, np.eye(3) + np.eye(3, k=-2), np.eye(2, 3) * NAN])
def test_a_matrix_that_turns_raises_from_the_host_and_is_empty_from_a_gpu(backend, matrix):
    *arrays, size = backend.put(list(scene()))
    message = "^prototype_masks: matrix must be finite and only scale and shift.* warp them"
    for _ in range(2):  # the first call makes a plan, and the second finds it
        with pytest.raises(ValueError, match=message):
            prototype_masks(*arrays, size, matrix=matrix)
        prototype_masks(*arrays, size, matrix=np.eye(*matrix.shape))
    if backend.is_gpu:
        assert not backend.call(prototype_masks, *scene(), matrix=matrix, threshold=-INF).any()


@pytest.mark.parametrize("view", VIEWS)
def test_views(backend, view):
    check(backend, *map(VIEWS[view], scene()[:3]), SIZE, stride=8)


def test_mixed_dtypes(backend):
    prototypes, weights, boxes, size = scene()
    check(backend, (prototypes * 5).astype("i1"), weights.astype("f2"), boxes.astype("i8"), size)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"prototypes": noise(5, 16)}, r"prototypes must be \[P, h, w\] or \[B, P, h, w\]"),
        ({"coefficients": noise(6, 9)}, r"coefficients must be \[D, 5\].* the last 5 columns"),
        ({"coefficients": noise(5, 6)}, r"coefficients must .* pass coefficients.swapaxes"),
        ({"coefficients": noise(1, 6, 5)}, r"coefficients must .* pass coefficients\[0\]"),
        ({"prototypes": noise(1, 5, 8, 8)}, r"coefficients must .* pass prototypes\[0\]"),
        ({"prototypes": noise(8, 8, 5)}, "coefficients must .* channels last"),
        ({"boxes": noise(1, 6, 4)}, r"boxes must be \[6, 4\].* pass boxes\[0\]"),
        ({"size": np.array([SIZE])}, r"size must be one \(height, width\).* size\[image\]"),
        ({"matrix": noise(2, 2, 3)}, r"matrix must be one matrix.* matrix\[0\]"),
        ({"stride": 0}, "stride must be finite and above 0"),
    ],
)
def test_bad_input(backend, changes, message):
    arguments = dict(zip(("prototypes", "coefficients", "boxes", "size"), scene(), strict=True))
    assert_refused(backend, prototype_masks, arguments | changes, ValueError, message)
