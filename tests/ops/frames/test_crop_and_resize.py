from functools import partial

import numpy as np
import pytest

from cuvision import crop_and_resize, resize
from tests.emulator import control
from tests.ops.frames.helpers import (
    PILLOW_FILTERS,
    assert_filtered,
    by_pillow,
    each_filter,
    photograph,
)
from tests.ops.frames.reference import resize as reference
from tests.support.helpers import INF, NAN, assert_refused, frames, noise

IMAGES = noise(2, 3, 21, 90)
ROWS = np.float32(
    [
        [1, 3.25, 2.5, 70.125, 17],
        [0, -20.5, -3, 30, 40.25],
        [0, 85, 19, 95.5, 22],
        [1, 7, 7, 7.0625, 7.03125],
        [1, -1000, -700, 1100, 720],
        [0, 200, 0, 300, 20],
        [-1, 0, 0, 9, 9],
    ]
)


@each_filter
@pytest.mark.parametrize("size", [(5, 7), (19, 45)])
def test_matches_the_reference(backend, filter, size):
    options = filter | {"fill": [0.5, -1, 0], "scale": 0.5, "offset": [0, 0.25, -0.25]}
    result = backend.call(crop_and_resize, IMAGES, ROWS, size, **options)
    assert_filtered(result, reference.crop_and_resize(IMAGES, ROWS, size, **options))


@pytest.mark.parametrize("mode", PILLOW_FILTERS)
def test_a_box_of_a_photograph_is_as_pillow_resizes_it(backend, mode):
    photo, boxes = (
        photograph(),
        [(75.5, 0, 375.5, 300), (120.25, 80.75, 161, 130.5), (0, 3, 451, 9)],
    )
    options = {"mode": mode, "layout": "NHWC", "dtype": "float32"}
    result = backend.call(crop_and_resize, photo, np.array(boxes), (64, 56), **options)
    expected = np.stack([by_pillow(photo, (64, 56), mode, box) for box in boxes])
    assert_filtered(result, expected.clip(0, 255), span=255)


@each_filter
def test_a_box_on_whole_pixels_is_a_slice_and_a_whole_box_a_resize(backend, filter):
    result = backend.call(crop_and_resize, IMAGES, [[1, 5, 3, 45, 20]], (17, 40), **filter)
    np.testing.assert_array_equal(result, IMAGES[1:, :, 3:20, 5:45])
    result = backend.call(crop_and_resize, IMAGES, [[[0, 0, 90, 21]]] * 2, 9, **filter)
    np.testing.assert_array_equal(result, backend.call(resize, IMAGES, (9, 9), **filter))


@each_filter
def test_boxes_that_hold_nothing_give_the_fill(backend, filter):
    boxes = [[4, 4, 4, 9], [9, 9, 4, 12], [0, NAN, 9, 9], [0, 0, INF, 9], [-INF, 0, INF, 9]]
    boxes += [[0, -1e308, 9, 1e308], [1e30, 0, 2e30, 9], [0, 0, 0, 0]]
    result = backend.call(
        crop_and_resize, IMAGES[0], np.array(boxes), 4, fill=7, offset=1, **filter
    )
    np.testing.assert_array_equal(result, np.full((8, 3, 4, 4), 8))


@each_filter
def test_boxes_of_absurd_sizes_still_read_the_image(backend, filter):
    boxes = np.array([[0, 0, 1e-300, 1e-300], [3, 3, 3 + 1e-15, 9], [-1e300, -1e300, 1e300, 1e300]])
    result = backend.call(crop_and_resize, np.full((9, 40), 5, "f4"), boxes, 1, **filter)
    assert_filtered(result, np.full((3, 1, 1, 1), 5), span=5)


@pytest.mark.parametrize("is_list", [False, True])
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i4"])
def test_every_form_of_boxes_on_the_host_or_the_device(backend, is_list, dtype):
    boxes = np.array([[[1, 2, 30, 9], [5, 5, 8, 20]], [[-4, 0, 88, 21], [40, 7, 60, 11]]], dtype)
    rows = np.column_stack([[0, 0, 1, 1], boxes.reshape(-1, 4)]).astype(dtype)
    crop = partial(crop_and_resize, backend.put(list(IMAGES) if is_list else IMAGES), size=(4, 6))
    expected = reference.crop_and_resize(IMAGES, rows, (4, 6))
    ragged = [boxes[0, :0], boxes[1]]
    for put in (backend.put, lambda value: value):
        for given, chosen in [
            (boxes, ...),
            (list(boxes), ...),
            (rows[::-1], np.s_[::-1]),
            (ragged, np.s_[2:]),
        ]:
            assert_filtered(backend.get(crop(put(given))), expected[chosen])
    for given in (rows.tolist(), boxes.tolist(), [boxes[0], backend.put(boxes[1])]):
        assert_filtered(backend.get(crop(given)), expected)
    assert (
        crop([]).shape == crop([[], []]).shape == crop(backend.put(rows[:0])).shape == (0, 3, 4, 6)
    )


@each_filter
def test_boxes_at_the_limits_of_float64_read_inside_the_image(backend, filter):
    plane = np.full((1, 5), 7, "f4")
    boxes = np.array([[5 - 2e-15, 0, 5, 1], [-1e17, 0, 1e17, 1]])
    result = backend.call(crop_and_resize, plane, boxes, 1, **filter)
    np.testing.assert_allclose(result.ravel(), [7, 7], rtol=1e-6)


def test_one_huge_box_among_small_ones(backend):
    images = frames(1, 1, 3, 20_000)
    rows = np.array([[0, 5, 0, 50, 3], [0, 0, 0, 20_000, 3], [0, 19_000, 1, 20_010, 2]])
    result = backend.call(crop_and_resize, images, rows, 2, fill=3, dtype="f4")
    assert_filtered(result, reference.crop_and_resize(images, rows, (2, 2), fill=3), span=255)


def test_a_bad_image_index_raises_on_the_host_and_gives_nan_on_a_gpu(backend):
    images = backend.put(IMAGES)
    crop_and_resize(images, ROWS[:1], 2)  # so that a plan exists
    for index in (2, -2, 0.5, NAN):
        rows = np.float32([[index, 0, 0, 9, 9]])
        with pytest.raises(ValueError, match=r"^crop_and_resize: the image index in boxes"):
            crop_and_resize(images, rows, 2)
        if backend.is_gpu:
            assert np.isnan(crop_and_resize(images, backend.put(rows), 2, fill=1).get()).all()


@pytest.mark.emulator
@pytest.mark.parametrize(("count", "uploads"), [(4096, 0), (4097, 1)])
def test_host_boxes_of_up_to_64_kb_are_not_copied(gpu, count, uploads):
    boxes = noise(1, count, 4, low=0, high=9) + np.float32([0, 0, 9, 9])
    images = gpu.put(IMAGES[:1, :1])
    with control.counting() as counts:
        result = crop_and_resize(images, boxes, 1, mode="nearest")
    assert (counts.uploads, counts.syncs) == (uploads, 0)
    np.testing.assert_array_equal(
        result.get(), crop_and_resize(IMAGES[:1, :1], boxes, 1, mode="nearest")
    )


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"boxes": noise(3, 4)}, ValueError, r"boxes must be \[K, 5\].*pass \[boxes\]"),
        (
            {"boxes": [noise(3, 4)]},
            ValueError,
            r"boxes must have one \[L, 4\] array for each of the 2",
        ),
        ({"boxes": noise(3, 1, 4)}, ValueError, r"boxes with a batch axis must be \[2, L, 4\]"),
        ({"input": IMAGES[0], "boxes": [1, 1, 5, 5]}, ValueError, r"boxes .* pass \[box\]"),
        ({"boxes": None}, TypeError, "boxes must be an array"),
        ({"size": 0}, ValueError, "size must be at least 1"),
        ({"fill": [1, 2]}, ValueError, "fill must be a number, or one for each"),
    ],
)
def test_bad_input(backend, change, error, message):
    arguments = {"input": IMAGES, "boxes": ROWS, "size": 4}
    assert_refused(backend, crop_and_resize, arguments | change, error, message)
