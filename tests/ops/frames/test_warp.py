from functools import partial

import numpy as np
import pytest

from cuvision import grid_sample, letterbox_matrix, warp
from tests.ops.boxes.reference.transform_boxes import transform_boxes
from tests.ops.sampling.helpers import MODES, PADDINGS
from tests.ops.sampling.reference import warp as reference
from tests.support.helpers import (
    FLOATS,
    INF,
    NAN,
    VIEWS,
    assert_close,
    assert_refused,
    assert_rounded,
    frames,
    in_layout,
    noise,
)
from tests.support.scenes import TILT, TURN


def check(backend, input, matrix, size=(9, 37), layout="NCHW", **options):
    expected = in_layout(reference.warp(input, matrix, size, **options), layout)
    result = backend.call(warp, in_layout(input, layout), matrix, size, layout=layout, **options)
    assert_close(result, expected, input.dtype)
    return result


@pytest.mark.parametrize(
    ("mode", "dtype", "layout", "channels"),
    [
        *((mode, FLOATS[2], "NCHW", 3) for mode in MODES),
        ("bilinear", FLOATS[2], "NHWC", 32),
        ("bilinear", FLOATS[0], "NHWC", 3),
        ("nearest", FLOATS[1], "NCHW", 32),
        ("bicubic", FLOATS[3], "NHWC", 2),
    ],
    ids=str,
)
def test_matches_the_reference(backend, mode, dtype, layout, channels):
    input = noise(2, channels, 15, 24, dtype=dtype)
    for padding, inverse in zip(PADDINGS * 2, [False, True] * 3, strict=True):
        for matrix in (TURN, TILT):
            options = {"mode": mode, "padding_mode": padding, "inverse": inverse}
            check(backend, input, matrix, layout=layout, **options)


@pytest.mark.parametrize("channels", [3, 32])
@pytest.mark.parametrize("place", ["host", "device"])
def test_fill_scale_and_offset(backend, channels, place):
    input, values = noise(1, channels, 15, 24), noise(3, channels)
    for tones in (values, (0.5, values[1], 0), (values[0, :1], -1, 0.25), (0, 1, values[2])):
        tones = dict(zip(("fill", "scale", "offset"), tones, strict=True))
        expected = reference.warp(input, TURN, (9, 37), **tones)
        if place == "device":
            tones = {name: backend.put(tone) for name, tone in tones.items()}
        result = backend.get(warp(backend.put(input), TURN, (9, 37), **tones))
        assert_close(result, expected, input.dtype)


@pytest.mark.parametrize("place", ["host", "device"])
@pytest.mark.parametrize("images", [1, 3])
def test_a_matrix_for_each_image_or_one_image_for_many(backend, place, images):
    input, matrices = noise(images, 3, 15, 24), np.stack([TILT, -2 * TILT.T, np.eye(3)])
    matrices[1, 2, :2] = 0.01
    given = backend.put(matrices) if place == "device" else matrices
    result = backend.get(warp(backend.put(input), given, 9))
    expected = [reference.warp(input[[n % images]], matrices[n], (9, 9)) for n in range(3)]
    assert_close(result, np.concatenate(expected), input.dtype)
    assert warp(backend.put(input), given[:1], 9).shape == (images, 3, 9, 9)


@pytest.mark.parametrize("padding", PADDINGS)
@pytest.mark.parametrize("place", ["host", "device"])
def test_indices_choose_each_matrixs_image(backend, place, padding):
    input, indices = noise(3, 3, 15, 24), np.int32([2, 2, -1, 0, 2])
    matrices = np.stack([TILT * [1 + at / 8, 1, 1] for at in range(5)])
    matrices[2] = NAN  # as `fit_matrix` gives for padding
    options = {"padding_mode": padding, "fill": [1, 2, 3], "scale": 0.5}
    put = backend.put if place == "device" else np.asarray
    expected = backend.call(warp, input[indices], matrices, 9, **options)
    expected[2] = np.reshape([0.5, 1, 1.5], (3, 1, 1))
    for images in (input, list(input)):
        result = warp(backend.put(images), put(matrices), 9, indices=put(indices), **options)
        np.testing.assert_array_equal(backend.get(result), expected)
    assert warp(backend.put(input), put(matrices[:0]), 9, indices=[]).shape == (0, 3, 9, 9)


def test_a_bad_index_on_a_gpu_gives_nan(gpu):
    result = gpu.call(warp, noise(2, 1, 3, 3), TURN, 2, indices=np.array([2, -2, 2**32]), fill=1)
    assert np.isnan(result).all()


def test_one_image_with_one_matrix_keeps_its_rank(backend):
    for given, matrix, options, expected in [
        ((5, 7), TURN, {}, (4, 4)),
        ((3, 5, 7), TURN, {}, (3, 4, 4)),
        ((5, 7, 3), TURN, {"layout": "NHWC"}, (4, 4, 3)),
        ((5, 7), TURN[None], {}, (1, 1, 4, 4)),
        ((3, 5, 7), TURN, {"indices": [0]}, (1, 3, 4, 4)),
    ]:
        assert backend.call(warp, noise(*given), matrix, 4, **options).shape == expected


@pytest.mark.parametrize(
    ("mode", "dtype", "layout", "channels"),
    [
        ("bilinear", "f4", "NCHW", 5),
        ("bilinear", "u1", "NHWC", 3),
        ("nearest", "f4", "NHWC", 3),
        ("bicubic", "f4", "NCHW", 3),
    ],
)
def test_resizing_has_the_bits_of_any_other_warp(monkeypatch, mode, dtype, layout, channels):
    input = in_layout((noise(3, channels, 15, 74) * 99 + 99).astype(dtype), layout)[:, ::-1]
    matrices = [[[1.3, 0, 19.2], [0, 0.7, 3.6]], [[-2, 0, 99], [0, -1, 14]], np.eye(2, 3)]
    calls = [
        partial(warp, input, np.array(given), (21, 135), mode=mode, layout=layout, **options)
        for given in (matrices, matrices[0])
        for options in (
            {"fill": noise(channels) * 50 + 50, "scale": 0.5, "offset": 3},
            {"padding_mode": "border"},
            {"padding_mode": "reflection", "inverse": True},
        )
    ]
    with monkeypatch.context() as patch:
        patch.setattr("cuvision._ops.sampling.cpu.resampling._sample_locations", None)
        results = [call() for call in calls]
    monkeypatch.setattr("cuvision._ops.sampling.cpu.warp_separable._MAX_COLUMNS", 0)
    for call, result in zip(calls, results, strict=True):
        np.testing.assert_array_equal(result, call(), strict=True)


@pytest.mark.parametrize("view", VIEWS)
def test_views(backend, view):
    check(backend, VIEWS[view](noise(2, 3, 15, 24)), VIEWS[view](TILT))


def test_matrices_of_any_dtype_sign_and_scale(backend):
    input = noise(1, 3, 15, 24)
    for matrix in (
        np.int8([[-2, 0, 30], [1, 1, 0]]),
        TURN.astype("f2"),
        TILT * -1e160,
        TILT * 1e-160,
    ):
        check(backend, input, matrix)
        check(backend, input, matrix, inverse=True)


@pytest.mark.parametrize("mode", MODES)
def test_whole_pixel_moves_are_exact(backend, mode):
    input = noise(1, 3, 7, 300)
    for matrix, expected in [
        ([[1, 0, 0], [0, 1, 0]], input),
        ([[-1, 0, 299], [0, 1, 0]], input[..., ::-1]),
        ([[0, 1, 0], [-1, 0, 299]], np.rot90(input, axes=(2, 3))),
    ]:
        result = backend.call(warp, input, matrix, expected.shape[2:], mode=mode, fill=NAN)
        np.testing.assert_array_equal(result, expected)


def test_a_half_image_4000_px_wide_is_sampled_at_float32_positions(backend):
    stripes = np.broadcast_to((np.arange(4000) % 2).astype("f2")[:, None], (1, 2, 4000, 3)).copy()
    result = backend.call(warp, stripes, [[1, 0, -3000.25], [0, 1, 0]], (1, 64), layout="NHWC")
    assert result[0, 0, :, 0].tolist() == [0.25, 0.75] * 32


@pytest.mark.parametrize("padding", PADDINGS)
@pytest.mark.parametrize("mode", MODES)
def test_a_horizon_across_the_output(backend, padding, mode):
    # Row 4 is on it, with 0/0 at column 8. Rows on both sides of it land in the image.
    matrix = np.array([[1, 2.75, -19], [0.0625, 1.75, -6.875], [0, 0.25, -1]])
    input = noise(1, 3, 15, 24)
    options = {"inverse": True, "mode": mode, "padding_mode": padding, "fill": 2}
    result = backend.call(warp, input, matrix, (9, 37), **options)
    assert np.isfinite(result).all()
    assert (result[:, :, 4] == 2).all() == (padding == "zeros")
    rows = [0, 2, 3, 5, 6, 8]  # whose divisors are powers of two, so that ties are exact
    grid = np.array([[[reference.move(matrix, x, y) for x in range(37)] for y in rows]])
    expected = grid_sample(input, grid, mode, padding, normalized=False, fill=2)
    assert_close(result[:, :, rows], expected, input.dtype)
    assert (expected[:, :, [0, -1]] != 2).any((1, 3)).all()


@pytest.mark.parametrize("place", ["host", "device"])
@pytest.mark.parametrize("padding", PADDINGS)
def test_a_singular_or_nan_matrix_gives_nan(backend, place, padding):
    put = backend.put if place == "device" else np.asarray
    input = backend.put(noise(1, 3, 15, 24))
    spoiled = [np.where(np.arange(9).reshape(3, 3) == at, NAN, TILT) for at in range(9)]
    for matrix in (np.zeros((2, 3)), np.array([[1.0, 2, 3], [2, 4, 5]]), TILT[[0, 0, 2]], *spoiled):
        assert np.isnan(backend.get(warp(input, put(matrix), (3, 17), padding_mode=padding))).all()
    for matrix in (np.zeros((3, 3)), *spoiled):
        result = warp(input, put(matrix), (3, 17), padding_mode=padding, inverse=True)
        assert np.isnan(backend.get(result)).all()
    for value in (INF, -INF, 1e30, 1e300):
        result = backend.get(
            warp(input, put(TURN * [value, 1, 1]), 17, inverse=True, padding_mode=padding)
        )
        assert not (np.abs(result) > 1).any()
    point = warp(input, put(np.float32([[0, 0, 3], [0, 0, 2]])), 2, inverse=True)
    assert (point == input[:, :, 2:3, 3:4]).all()


def test_uint8_frames_stay_uint8(backend):
    input = frames(1, 3, 15, 44)
    expected = in_layout(reference.warp(input, TILT, (19, 49), fill=[9, 99, 300]), "NHWC")
    options = {"fill": [9, 99, 300], "layout": "NHWC"}
    result = backend.call(warp, in_layout(input, "NHWC"), TILT, (19, 49), **options)
    assert_rounded(result, expected, slack=255 * 8 * 64 * np.finfo(np.float32).eps)
    assert not backend.call(warp, in_layout(input, "NHWC"), TILT * NAN, 20, **options).any()


def test_one_call_makes_a_detectors_input_from_a_bgr_frame(backend):
    bgr, mean, deviation = frames(2, 72, 128, 3), np.array([124, 116, 104]), np.array([58, 57, 56])
    batch = backend.put(np.zeros((3, 3, 64, 64), np.float16))
    warp(
        backend.put(bgr)[..., ::-1], letterbox_matrix((72, 128), 64), 64,
        fill=114, scale=1 / deviation, offset=-mean / deviation,
        layout="NHWC", out_layout="NCHW", out=batch[1:],
    )  # fmt: skip
    expected = np.full((2, 64, 64, 3), 114.0)
    expected[:, 14:50] = bgr[..., ::-1].reshape(2, 36, 2, 64, 2, 3).mean((2, 4))
    expected = ((expected - mean) / deviation).transpose(0, 3, 1, 2)
    assert_close(backend.get(batch[1:]), expected, np.float16, positions=1)
    assert not backend.get(batch[0]).any()


@pytest.mark.parametrize(
    ("size", "side", "options", "corners"),
    [
        ((2160, 3840), 640, {}, [0, 140, 640, 500]),
        ((500, 333), (384, 640), {}, [192, 0, 448, 384]),
        ((427, 640), 640, {}, [0, 106, 640, 533]),
        ((4, 4000), 640, {}, [0, 319, 640, 320]),
        ((1, 4000), 640, {"center": False}, [0, 0, 640, 1]),
        (7, (1, 10), {}, [4, 0, 5, 1]),
        ((100, 201), 640, {}, [0, 161, 640, 479]),
        ((100, 201), 640, {"upscale": False}, [219, 270, 420, 370]),
    ],
    ids=str,
)
def test_letterbox_matrix_puts_the_image_on_whole_pixels(size, side, options, corners):
    matrix = letterbox_matrix(size, side, **options)
    assert (type(matrix), matrix.shape, matrix.dtype) == (np.ndarray, (2, 3), np.float64)
    assert matrix[0, 1] == matrix[1, 0] == 0
    whole = np.array([[0, 0, *np.broadcast_to(size, 2)[::-1]]])
    np.testing.assert_allclose(transform_boxes(whole, matrix), [corners], atol=1e-12)


def test_a_letterbox_neither_blurs_an_image_that_fits_nor_loses_a_thin_one(backend):
    stripes = np.zeros((1, 1, 43, 64), np.uint8)
    stripes[:, :, ::2] = 255
    result = backend.call(warp, stripes, letterbox_matrix((43, 64), 64), 64, fill=114)
    margins = (0, 0), (0, 0), (10, 11), (0, 0)
    np.testing.assert_array_equal(result, np.pad(stripes, margins, constant_values=114))
    thin = np.full((1, 1, 4, 4000), 200, np.uint8)
    result = backend.call(warp, thin, letterbox_matrix((4, 4000), 64), 64)
    assert result[0, 0].sum(axis=1).tolist() == [0] * 31 + [200 * 64] + [0] * 32


def test_integers_that_are_scaled_or_offset_give_float32_unless_told_otherwise(backend):
    input, same = frames(1, 3, 5, 7), np.eye(2, 3)
    for options, expected in [
        ({"scale": 1 / 256}, input / np.float32(256)),
        ({"offset": [-128] * 3}, input - np.float32(128)),
        ({"scale": 1}, np.float32(input)),
        ({"scale": 1, "dtype": "uint8"}, input),
        ({"fill": 3, "scale": None, "offset": None}, input),
    ]:
        result = backend.call(warp, input, same, (5, 7), **options)
        np.testing.assert_array_equal(result, expected, strict=True)
    out = warp(backend.put(input), same, (5, 7), offset=0, out=backend.put(input * 0))
    np.testing.assert_array_equal(backend.get(out), input, strict=True)
    assert backend.call(warp, np.float16(input), same, 4, scale=2).dtype == np.float16


def test_letterbox_matrix_refuses_a_shape_with_channels():
    with pytest.raises(
        ValueError, match=r"^letterbox_matrix: input_size must be .*\(height, width\)"
    ):
        letterbox_matrix((480, 640, 3), 640)


def test_empty_arrays(backend):
    assert backend.call(warp, noise(0, 3, 5, 5), TURN, 4).shape == (0, 3, 4, 4)
    assert backend.call(warp, noise(1, 3, 5, 5), noise(0, 2, 3), 4).shape == (0, 3, 4, 4)
    assert backend.call(warp, noise(2, 0, 5, 5), TURN, 4).shape == (2, 0, 4, 4)
    result = backend.call(warp, noise(1, 3, 0, 5), TURN, 4, fill=3, scale=2)
    assert_close(result, np.full((1, 3, 4, 4), 6), np.float32)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"input": noise(2, 3, 5, 5, 5)}, ValueError, r"input must be \[N, C, H, W\], .* got"),
        ({"indices": [0.0, 1.0]}, TypeError, "indices must hold integers, got float64"),
        ({"indices": [[0]]}, ValueError, r"indices must be \[K\]"),
        (
            {"indices": [0, 2]},
            ValueError,
            "indices must be below the batch size of 2, or -1.*got 2",
        ),
        ({"indices": [-2]}, ValueError, "indices must be below .* got -2"),
        (
            {"indices": [0], "matrix": noise(3, 2, 3)},
            ValueError,
            "indices .* each of the 3 matrices",
        ),
        (
            {"input": noise(2, 3, 0, 5), "padding_mode": "border"},
            ValueError,
            "input must have pixels",
        ),
        ({"matrix": noise(2, 2)}, ValueError, r"matrix must be \[2, 3\] or \[3, 3\].*got \(2, 2\)"),
        ({"matrix": noise(3, 2)}, ValueError, "matrix must be .*swapaxes"),
        (
            {"matrix": noise(3, 2, 3)},
            ValueError,
            "matrix must be .* each of the 2 images in input, got 3",
        ),
        ({"matrix": None}, TypeError, "matrix must be an array"),
        ({"output_size": (4, 0)}, ValueError, r"output_size\[1\] must be at least 1"),
        ({"inverse": "yes"}, TypeError, "inverse must be True or False"),
        (
            {"scale": [1, 2]},
            ValueError,
            "scale must be a number, or one for each of the 3 channels",
        ),
        ({"offset": "0"}, TypeError, "offset must be a number"),
        ({"mode": "area"}, ValueError, "mode must be one of"),
    ],
)
def test_bad_input(backend, change, error, message):
    arguments = {"input": noise(2, 3, 5, 5), "matrix": TURN, "output_size": 4}
    assert_refused(backend, warp, arguments | change, error, message)
