import tracemalloc
from functools import partial

import cv2
import numpy as np
import pytest
from PIL import Image
from skimage import transform

from cuvision import resize
from tests.ops.frames.helpers import (
    PILLOW_FILTERS,
    assert_filtered,
    by_pillow,
    each_filter,
    photograph,
)
from tests.ops.frames.reference import resize as reference
from tests.support.helpers import (
    FLOATS,
    INF,
    LAYOUTS,
    NAN,
    VIEWS,
    assert_refused,
    frames,
    in_layout,
    noise,
)

AS_FLOATS = {"layout": "NHWC", "dtype": "float32"}


@each_filter
@pytest.mark.parametrize(
    ("given", "size"),
    [
        ((23, 61), (9, 37)),
        ((9, 7), (21, 300)),
        ((40, 700), (90, 11)),
        ((1, 1), (3, 5)),
        ((2, 3), (7, 7)),
        ((17, 45), (1, 1)),
        ((1, 3000), (2, 3)),
        ((2000, 2), (2, 1)),
        ((2, 3), (200, 300)),
    ],
    ids=str,
)
def test_matches_the_reference(backend, filter, given, size):
    images = noise(1, 3, *given)
    result = backend.call(resize, images, size, layout="NCHW", **filter)
    assert_filtered(result, reference.resize(images, size, **filter))


@pytest.mark.parametrize("dtype", [*FLOATS, np.dtype("u1"), np.dtype("u2")], ids=str)
def test_every_dtype_in_and_out(backend, dtype):
    is_integer = dtype.kind == "u"
    span = np.iinfo(dtype).max if is_integer else 1
    images = (noise(2, 3, 19, 50, low=0) ** 4 * span).astype(dtype)
    for size in [(7, 11), (20, 67)]:
        expected = reference.resize(images, size, mode="lanczos")
        result = backend.call(resize, images, size, mode="lanczos")
        converted = backend.call(resize, images.astype("f4"), size, mode="lanczos", dtype=dtype)
        if is_integer:
            assert result.dtype == converted.dtype == dtype
            assert np.abs([result, converted] - expected).max() <= 0.5 + span * 2e-6
        else:
            assert_filtered(result, expected, dtype)
            assert_filtered(
                converted.astype("f4"), expected, "f4", span=1 + 2**12 * (dtype.itemsize == 2)
            )
    assert not is_integer or (expected == 0).any()  # some were clipped


@pytest.mark.parametrize("channels", [1, 2, 3, 4, 5, 7, 64])
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("out_layout", LAYOUTS)
def test_layouts_and_a_transform_for_each_channel(backend, channels, layout, out_layout):
    images, terms = frames(2, channels, 13, 70), noise(2, channels)
    options = {"mode": "bicubic", "scale": terms[0] / 255, "offset": terms[1]}
    for size in [(5, 19), (17, 81)]:
        expected = in_layout(reference.resize(images, size, **options), out_layout)
        layouts = {"layout": layout, "out_layout": out_layout}
        result = backend.call(resize, in_layout(images, layout), size, **layouts, **options)
        assert_filtered(result, expected)


@pytest.mark.parametrize("size", [(11, 23), (50, 300)])
def test_any_view_gives_the_same_bits(backend, size):
    image = frames(37, 1200, 3)
    call = partial(backend.call, resize, size=size, mode="bicubic", **AS_FLOATS)
    rgba = np.dstack([image, image[..., :1]])
    views = [
        *(view(image) for view in VIEWS.values()),
        image[..., ::-1].copy()[..., ::-1],
        image[:, ::-1].copy()[:, ::-1],
        np.rot90(np.rot90(image).copy(), -1),
        rgba[..., :3],
        rgba[..., [2, 1, 0, 3]].copy()[..., 2::-1],
        image.repeat(2, 1)[:, ::2],
        image.transpose(2, 0, 1).repeat(2, 2)[..., ::2].transpose(1, 2, 0),
    ]
    expected = call(image)
    for view in views:
        np.testing.assert_array_equal(call(view), expected)


@pytest.mark.parametrize("view", ["reversed", "transposed", "second-axis-last", "gapped"])
def test_out_has_any_strides_and_sets_the_dtype(backend, view):
    images, out = frames(2, 3, 9, 50), backend.put(VIEWS[view](np.zeros((2, 3, 10, 35), "f2")))
    assert resize(backend.put(images), (10, 35), out=out) is out
    np.testing.assert_array_equal(
        backend.get(out), backend.call(resize, images, (10, 35), dtype="f2")
    )


@each_filter
def test_the_same_size_is_an_exact_copy(backend, filter):
    image = noise(2, 9, 40)
    image[0, 4, :4] = NAN, INF, -INF, -0.0
    assert backend.call(resize, image, (9, 40), **filter).tobytes() == image.tobytes()


@each_filter
def test_a_nan_spoils_only_the_pixels_that_read_it(backend, filter):
    images = noise(1, 1, 23, 67)
    images[0, 0, 11, 31] = NAN
    for size in [(7, 19), (40, 101)]:
        expected = reference.resize(images, size, **filter)
        assert_filtered(backend.call(resize, images, size, **filter), expected)


@each_filter
@pytest.mark.parametrize(("width", "columns"), [(14, 6), (160, 120), (240, 28), (35, 21), (9, 21)])
def test_a_nan_that_a_filter_only_touches_does_not_spread(backend, filter, width, columns):
    rows = np.where(np.eye(width), NAN, 0).astype("f4")[None, None]
    for images, size in [(rows, (width, columns)), (rows.swapaxes(2, 3), (columns, width))]:
        result = backend.call(resize, images, size, **filter)
        np.testing.assert_array_equal(result, reference.resize(images, size, **filter))


@pytest.mark.parametrize("mode", PILLOW_FILTERS)
@pytest.mark.parametrize("size", [(224, 337), (37, 41), (333, 500)])
def test_a_photograph_is_as_pillow_resizes_it(backend, mode, size):
    photo = photograph()
    result = backend.call(resize, photo, size, mode=mode, **AS_FLOATS)
    assert_filtered(result, by_pillow(photo, size, mode).clip(0, 255), span=255)
    rounded = Image.fromarray(photo).resize(size[::-1], PILLOW_FILTERS[mode])
    assert np.abs(result - rounded).mean() < 0.4


@pytest.mark.parametrize(
    ("options", "flag", "size"),
    [
        ({"antialias": False}, cv2.INTER_LINEAR, (128, 97)),
        ({"antialias": False}, cv2.INTER_LINEAR, (333, 500)),
        ({"antialias": False, "mode": "bicubic"}, cv2.INTER_CUBIC, (128, 97)),
        ({"antialias": False, "mode": "bicubic"}, cv2.INTER_CUBIC, (333, 500)),
        ({"mode": "area"}, cv2.INTER_AREA, (128, 97)),
    ],
)
def test_a_photograph_is_as_opencv_resizes_it(backend, options, flag, size):
    photo = photograph().astype(np.float32)
    expected = cv2.resize(photo, size[::-1], interpolation=flag)
    # OpenCV's positions are float32, and its "area" drops weights of under a thousandth.
    np.testing.assert_allclose(
        backend.call(resize, photo, size, **options, **AS_FLOATS), expected, atol=0.01
    )


def test_area_is_scikit_images_local_mean(backend):
    plane = photograph("camera")[:201, :173].astype(np.float64)
    for size in [(30, 47), (250, 200)]:
        expected = transform.resize_local_mean(plane, size, preserve_range=True)
        np.testing.assert_allclose(
            backend.call(resize, plane, size, mode="area"), expected, atol=1e-9
        )


def test_nearest_is_exact_where_floats_are_not(backend):
    for length, count in [(4097, 41), (14, 21), (30, 100), (60_001, 777)]:
        result = backend.call(
            resize, np.arange(length, dtype="f4")[None], (1, count), mode="nearest"
        )
        assert result[0].tolist() == [(2 * at + 1) * length // (2 * count) for at in range(count)]


@pytest.mark.parametrize("mode", ["area", "lanczos"])
@pytest.mark.parametrize("shape", [(2, 8000), (8000, 2), (2, 150_000), (40_000, 1)], ids=str)
def test_a_long_window_keeps_its_precision(backend, mode, shape):
    images = np.full((1, 2, *shape), 251, np.uint8)
    images[0, 1] = frames(*shape)
    result = backend.call(resize, images, (1, 1), mode=mode, layout="NCHW", offset=1)
    assert_filtered(result, reference.resize(images, (1, 1), mode=mode, offset=1), span=255)


@pytest.mark.parametrize(
    ("shape", "size"),
    [((3000, 4000, 3), (3, 4)), ((1, 3_000_000, 3), (1, 1)), ((2, 2, 3), (2, 3_000_000))],
    ids=str,
)
def test_the_cpus_workspace_is_small(shape, size):
    call = partial(resize, np.zeros(shape, np.uint8), size, layout="NHWC")
    call()
    tracemalloc.start()
    result = call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak - result.nbytes < 16e6


def test_the_result_has_the_inputs_rank(backend):
    shapes = {
        (2, 3, 5, 7): (2, 3, 4, 6),
        (3, 5, 7): (3, 4, 6),
        (5, 7): (4, 6),
        (0, 3, 5, 7): (0, 3, 4, 6),
    }
    for given, expected in shapes.items():
        assert backend.call(resize, noise(*given), (4, 6)).shape == expected
    assert backend.call(resize, noise(5, 7, 3), (4, 6), layout="NHWC").shape == (4, 6, 3)
    assert backend.call(resize, noise(3, 5, 7), (4, 6), out_layout="NHWC").shape == (4, 6, 3)
    assert resize([[0.0, 2.0]], (1, 1)).tolist() == [[1]]


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"size": 256}, TypeError, "size must be .* shorter side in torchvision and a square"),
        ({"size": [256]}, ValueError, r"size must be \(height, width\), got \[256\]"),
        ({"size": (0, 4)}, ValueError, r"size\[0\] must be at least 1"),
        ({"mode": "lanczos", "antialias": False}, ValueError, ".*pass antialias=True"),
        ({"mode": "linear"}, ValueError, "mode must be one of"),
        ({"input": noise(3, 0, 5)}, ValueError, "input must have pixels, got a size of 0 × 5"),
        ({"input": noise(5)}, ValueError, r"input must be \[N, C, H, W\], \[C, H, W\] or \[H, W\]"),
        ({"input": noise(20, 20, 3)}, ValueError, 'input .* pass layout="NHWC"'),
        ({"input": np.zeros((5, 5), "i4")}, TypeError, 'input .* label map pass mode="nearest"'),
        ({"scale": [1, 2]}, ValueError, "scale must be a number, or one for each of the 3"),
        ({"dtype": "int32"}, TypeError, "dtype must be"),
        ({"out": noise(3, 4, 5)}, ValueError, r"out must have the result's shape, \(3, 4, 4\)"),
    ],
)
def test_bad_input(backend, change, error, message):
    assert_refused(
        backend, resize, {"input": noise(3, 5, 5), "size": (4, 4)} | change, error, message
    )
