"""Label maps are copied exactly under "nearest", and uint16 is taken wherever uint8 is."""

import numpy as np
import pytest

import cuvision
from cuvision import crop_and_resize, grid_sample, letterbox, resize, warp
from tests.support.helpers import VIEWS, assert_refused, noise
from tests.support.scenes import TURN

GRID = noise(2, 5, 19, 2, low=-1.3, high=1.3)
OPS = {
    "resize": lambda labels, fill, **options: resize(labels, (5, 50), **options),
    "crop_and_resize": lambda labels, **options: crop_and_resize(
        labels, [[1, -3, 2, 30, 12], [-1, 0, 0, 0, 0]], 7, **options
    ),
    "letterbox": lambda labels, **options: letterbox(labels, 20, layout="NCHW", **options).images,
    "warp": lambda labels, **options: warp(labels, TURN, (9, 19), **options),
    "warp-list": lambda labels, **options: warp(list(labels), TURN, 9, indices=[1, -1], **options),
    "grid_sample": lambda labels, **options: grid_sample(labels, GRID.tolist(), **options),
}


@pytest.mark.parametrize("op", OPS.values(), ids=OPS)
@pytest.mark.parametrize("dtype", ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"])
def test_labels_are_copied_exactly(backend, op, dtype):
    shape = 2, 2, 9, 40
    low, high = (0, 1) if dtype == "?" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    labels = np.random.default_rng(0).integers(low, high, shape, dtype, endpoint=True)
    places = np.arange(labels.size, dtype="f4").reshape(shape)
    picked = op(places, mode="nearest", fill=-1).astype(int)
    for fill, given in [(0, labels), (high, VIEWS["reversed"](labels)), (low + 1, labels)]:
        expected = np.append(labels, np.array(fill, dtype))[picked]
        result = backend.call(op, given, mode="nearest", fill=fill)
        np.testing.assert_array_equal(result, expected, strict=True)


def test_a_volume_of_labels_with_a_fill_for_each_channel(backend):
    labels = np.arange(16).reshape(1, 2, 2, 2, 2) + 2**60
    grid = np.float32([[[[[1, 0, 1], [5, 0, 0]]]]])
    options = {"normalized": False, "fill": [-1, 2**62 + 1]}
    result = grid_sample(backend.put(labels), backend.put(grid), "nearest", **options)
    assert result.ravel().tolist() == [2**60 + 5, -1, 2**60 + 13, 2**62 + 1]


@pytest.mark.parametrize("dtype", ["?", "i1", "i8"])
def test_labels_can_be_scaled_or_stored_as_another_dtype(backend, dtype):
    labels = np.array([[0, 1]], dtype)
    for options, expected in [
        ({"scale": 0.5}, np.float32([[0, 0, 0.5, 0.5]])),
        ({"dtype": "uint8"}, np.uint8([[0, 0, 1, 1]])),
        ({"dtype": np.dtype(dtype).name}, np.array([[0, 0, 1, 1]], dtype)),
    ]:
        result = backend.call(resize, labels, (1, 4), mode="nearest", **options)
        np.testing.assert_array_equal(result, expected, strict=True)
    result = backend.call(warp, labels, np.eye(2, 3), (1, 3), mode="nearest", fill=0.5, dtype="f4")
    assert result.tolist() == [[0, 1, 0.5]]


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"fill": 0.5}, ValueError, "fill must be a whole number that int8 holds, got 0.5"),
        ({"fill": 255}, ValueError, "fill must be a whole number that int8 holds, got 255"),
        ({"fill": np.nan}, ValueError, "fill must be a whole number"),
        ({"mode": "bilinear"}, TypeError, 'input .* got int8; for a label map pass mode="nearest"'),
        ({"out": noise(2, 2)}, TypeError, "out must have the result's dtype, int8"),
        ({"dtype": "int64"}, TypeError, "dtype must be the label map's own, int8.* astype"),
        ({"scale": 2, "dtype": "int8"}, TypeError, "dtype must be"),
    ],
)
def test_bad_input(backend, change, error, message):
    arguments = {
        "input": np.zeros((3, 3), "i1"),
        "matrix": TURN,
        "output_size": 2,
        "mode": "nearest",
    }
    assert_refused(backend, warp, arguments | change, error, message)


def test_a_fill_on_the_gpu_is_refused(gpu):
    with pytest.raises(ValueError, match=r"^warp: the fill of a label map must be on the host"):
        gpu.call(warp, np.zeros((3, 3), "i4"), TURN, 2, mode="nearest", fill=np.ones(1, "i4"))


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("warp", (TURN, (9, 37))),
        ("grid_sample", (GRID, "bicubic")),
        ("roi_align", (np.float32([[1, 0.5, 1, 30, 8]]), 5)),
        ("roi_align_rotated", (np.float32([[1, 20, 4, 30, 8, 10]]), 5)),
    ],
)
def test_uint16_is_sampled_as_its_floats_and_rounded(backend, name, arguments):
    op, depth = getattr(cuvision, name), noise(2, 3, 9, 40, low=0, high=65535).astype(np.uint16)
    expected = backend.call(op, depth.astype("f4"), *arguments)
    np.testing.assert_array_equal(backend.call(op, depth, *arguments, dtype="f4"), expected)
    rounded = np.rint(expected).clip(0, 65535).astype(np.uint16)
    np.testing.assert_array_equal(backend.call(op, depth, *arguments), rounded, strict=True)
