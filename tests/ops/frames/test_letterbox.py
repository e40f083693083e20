import cv2
import numpy as np
import pytest

from cuvision import Letterboxed, letterbox, letterbox_matrix, transform_boxes
from tests.ops.frames.helpers import assert_filtered, each_filter, photograph
from tests.ops.frames.reference import resize as reference
from tests.support.helpers import assert_refused, frames, noise

SIZES = (72, 128), (50, 33), (9, 11), (1, 400), (40, 40)
FRAMES = [frames(*size, 3) for size in SIZES]
PLANES = [frame.transpose(2, 0, 1) for frame in FRAMES]


@each_filter
@pytest.mark.parametrize("options", [{}, {"center": False, "upscale": False, "fill": [1, 2, 3]}])
def test_matches_the_reference(backend, filter, options):
    options = {"antialias": True, "scale": 1 / 255} | filter | options
    batch = backend.call(letterbox, FRAMES, (40, 47), **options)
    assert_filtered(batch.images, reference.letterbox(PLANES, (40, 47), **options))


def test_a_photograph_is_within_a_level_of_opencvs(backend):
    photo = photograph()
    resized = cv2.resize(photo, (320, 213))
    expected = cv2.copyMakeBorder(resized, 53, 54, 0, 0, cv2.BORDER_CONSTANT, value=(114,) * 3)
    result = backend.call(letterbox, photo, 320, out_layout="NHWC").images
    assert (result.shape, result.dtype) == ((1, 320, 320, 3), np.uint8)
    assert np.abs(result[0].astype(int) - expected).max() == 1


@pytest.mark.parametrize("options", [{}, {"center": False}, {"upscale": False}])
def test_matrices_and_sizes(backend, options):
    batch = backend.call(letterbox, FRAMES, 64, **options)
    np.testing.assert_array_equal(batch.sizes, np.array(SIZES), strict=True)
    expected = np.stack([letterbox_matrix(size, 64, **options) for size in SIZES])
    np.testing.assert_array_equal(batch.matrices, expected, strict=True)
    batch = backend.call(letterbox, np.stack([FRAMES[0]] * 3), 64, **options)
    np.testing.assert_array_equal(batch.matrices, expected[[0, 0, 0]])
    assert batch.sizes.tolist() == [[72, 128]] * 3


def test_each_call_has_its_own_matrices_and_sizes(backend):
    images = backend.put(FRAMES[0])
    first = letterbox(images, 64)
    first.matrices[:] = first.sizes[:] = 0
    second = letterbox(images, 64)
    assert (second.matrices[0, 0, 0], second.sizes[0, 0]) == (0.5, 72)


def test_a_stride_drops_whole_strides_of_padding(backend):
    wide = [np.full((*size, 1), 255, np.uint8) for size in [(36, 128), (50, 128)]]
    batch = backend.call(letterbox, wide, 64, stride=16, fill=0)
    assert batch.images.shape == (2, 1, 32, 64)
    assert [np.flatnonzero(image[0, :, 0])[[0, -1]].tolist() for image in batch.images] == [
        [7, 24],
        [3, 27],
    ]
    boxes = transform_boxes([[[0, 0, 128, 36]], [[0, 0, 128, 50]]], batch.matrices)
    np.testing.assert_allclose(boxes[:, 0], [[0, 7, 64, 25], [0, 3, 64, 28]], atol=1e-5)


def test_out_is_the_records_images(backend):
    out = backend.put(np.zeros((5, 3, 16, 16), "f2"))
    batch = letterbox(backend.put(FRAMES), 16, scale=1 / 255, out=out)
    assert (type(batch), batch.images is out, batch.sizes.shape) == (Letterboxed, True, (5, 2))
    assert_filtered(backend.get(out), reference.letterbox(PLANES, (16, 16), scale=1 / 255), "f2")
    with pytest.raises(ValueError, match=r"^letterbox: out must not overlap input\[1\]"):
        letterbox([out[0].copy(), out[3]], 16, fill=0, layout="NCHW", out=out[2:4])


def test_the_result_always_has_a_batch_axis(backend):
    for given, options, expected in [
        ((9, 9), {}, (1, 1, 4, 4)),
        ((9, 9, 3), {}, (1, 3, 4, 4)),
        ((3, 20, 20), {"layout": "NCHW"}, (1, 3, 4, 4)),
        ((3, 20, 20), {"layout": "NHWC"}, (1, 20, 4, 4)),
        ((2, 9, 9, 3), {"out_layout": None}, (2, 4, 4, 3)),
        ((0, 9, 9, 3), {}, (0, 3, 4, 4)),
    ]:
        batch = backend.call(letterbox, frames(*given), 4, **options)
        assert (batch.images.shape, len(batch.matrices)) == (expected, expected[0])


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"input": frames(3, 20, 20)}, ValueError, 'input .* channels first; pass layout="NCHW"'),
        ({"input": noise(9, 9, 3)}, ValueError, "fill must be given for input of float32"),
        ({"input": FRAMES[0] > 9, "mode": "nearest"}, ValueError, "fill .* label that training"),
        ({"size": 0}, ValueError, "size must be at least 1"),
        ({"stride": 0}, ValueError, "stride must be at least 1"),
        ({"center": "yes"}, TypeError, "center must be True or False"),
        ({"mode": "lanczos"}, ValueError, ".*pass antialias=True"),
    ],
)
def test_bad_input(backend, change, error, message):
    assert_refused(backend, letterbox, {"input": FRAMES[0], "size": 8} | change, error, message)
