import itertools
import math
from functools import partial

import numpy as np
import pytest

from cuvision import grid_sample, grid_sample_backward
from tests.ops.sampling.helpers import MODES, PADDINGS, assert_slopes_close, smooth_grid
from tests.ops.sampling.reference import grid_sample as reference
from tests.support.helpers import (
    FLOATS,
    INF,
    NAN,
    VIEWS,
    assert_close,
    assert_refused,
    frames,
    in_layout,
    noise,
)
from tests.support.variants import pairwise


def normalised(pixels, size, align_corners):
    size = np.array(size[::-1])
    return ((2 * pixels + 1 - size) / np.maximum(size - align_corners, 1)).astype(pixels.dtype)


def check(backend, input, grid, *arguments, layout="NCHW", view=None, fill=0, **options):
    """Both gradients against the reference, with sums that stay near 1."""
    grads = noise(*input.shape[:2], *grid.shape[1:-1]) / np.float32(4)
    grads, is_exact = grads.astype(input.dtype), options.pop("deterministic", False)
    given = [in_layout(grads, layout), in_layout(input, layout), grid]
    given = list(map(view, given)) if view else given
    result = backend.call(
        grid_sample_backward,
        *given,
        *arguments,
        layout=layout,
        fill=fill,
        deterministic=is_exact,
        **options,
    )
    of_input = reference.input_gradient(grads, input, grid, *arguments, **options)
    assert_close(result.input, in_layout(of_input, layout), input.dtype)
    of_grid = reference.grid_gradient(grads, input, grid, *arguments, fill=fill, **options)
    span = max(input.shape[2:]) / 2 if options.get("normalized", True) else 1
    assert_slopes_close(result.grid, of_grid, grid.dtype, span)
    return result


SIZES = {2: ((11, 14), (4, 17)), 3: ((7, 8, 9), (2, 1, 16))}


@pairwise(mode=MODES, dims=SIZES, layout=["NCHW", "NHWC"])
def test_matches_the_reference(backend, mode, dims, layout):
    (size, shape), channels = SIZES[dims], 3 if layout == "NCHW" else 32
    input, pixels = noise(2, channels, *size), smooth_grid(2, size, shape)
    for padding, align_corners in itertools.product(PADDINGS, [False, True]):
        grid = normalised(pixels, size, align_corners)
        check(backend, input, grid, mode, padding, align_corners, layout=layout)
    options = {"normalized": False, "fill": noise(channels), "deterministic": True}
    check(backend, input, pixels, mode, layout=layout, **options)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("dims", SIZES)
def test_finite_differences_of_the_forward_in_float64(backend, mode, dims):
    size, shape = SIZES[dims]
    input, grads = noise(2, 2, *size, dtype="f8"), noise(2, 2, *shape, dtype="f8")
    forward, change = partial(backend.call, grid_sample), noise(*input.shape, dtype="f8", seed=1)
    for padding, align_corners in itertools.product(PADDINGS, [False, True]):
        grid = normalised(smooth_grid(2, size, shape, "f8"), size, align_corners)
        sampling = mode, padding, align_corners
        result = backend.call(grid_sample_backward, grads, input, grid, *sampling, fill=0.5)
        slopes = reference.grid_gradient(grads, input, grid, *sampling, fill=0.5, forward=forward)
        assert_slopes_close(result.grid, slopes, grid.dtype, max(size) / 2)
        ahead, back = (
            forward(input + sign * change, grid, *sampling, fill=0.5) for sign in (1, -1)
        )
        expected = ((ahead - back) / 2 * grads).sum()
        assert (result.input * change).sum() == pytest.approx(expected, rel=0, abs=1e-12)


@pytest.mark.parametrize(
    ("dtype", "coordinates", "layout", "channels"),
    [
        (FLOATS[0], FLOATS[0], "NCHW", 3),
        (FLOATS[1], FLOATS[2], "NHWC", 32),
        (FLOATS[2], FLOATS[3], "NCHW", 3),
    ],
    ids=str,
)
def test_each_gradient_has_its_arguments_dtype(backend, dtype, coordinates, layout, channels):
    input, grid = noise(2, channels, 11, 14, dtype=dtype), smooth_grid(2, *SIZES[2], coordinates)
    grads = noise(2, channels, 4, 17, dtype=dtype)
    for deterministic in (False, True):
        result = backend.call(
            grid_sample_backward, in_layout(grads, layout), in_layout(input, layout), grid,
            normalized=False, layout=layout, deterministic=deterministic,
        )  # fmt: skip
        of_input = reference.input_gradient(grads, input, grid, normalized=False)
        assert_close(result.input, in_layout(of_input, layout), dtype)
        of_grid = reference.grid_gradient(grads, input, grid, normalized=False)
        assert result.grid.dtype == coordinates
        narrowest = coordinates if coordinates.itemsize < 4 else FLOATS[2]
        assert_close(result.grid.astype(narrowest), of_grid, narrowest)


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
@pytest.mark.parametrize("channels", [1, 7, 33, 150])
def test_channel_counts(backend, layout, channels):
    grid = smooth_grid(2, *SIZES[2])
    check(
        backend,
        noise(2, channels, 11, 14),
        grid,
        layout=layout,
        normalized=False,
        fill=noise(channels),
    )


@pytest.mark.parametrize("view", VIEWS)
def test_views(backend, view):
    check(
        backend, noise(2, 3, 11, 14), smooth_grid(2, *SIZES[2]), view=VIEWS[view], normalized=False
    )


@pytest.mark.parametrize("shape", [(1, 1), (2, 140), (20, 3)], ids=str)
def test_grid_sizes(backend, shape):
    check(backend, noise(2, 3, 11, 14), smooth_grid(2, (11, 14), shape), normalized=False)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("size", [(1, 1), (1, 6), (2, 1)], ids=str)
def test_axes_of_length_one(backend, mode, size):
    for padding, align_corners in itertools.product(PADDINGS, [False, True]):
        grid = normalised(smooth_grid(1, size, (2, 5)), size, align_corners)
        check(backend, noise(1, 3, *size), grid, mode, padding, align_corners)


@pytest.mark.parametrize(("layout", "channels"), [("NCHW", 3), ("NHWC", 32)])
def test_a_shared_grid_gets_the_sum(backend, layout, channels):
    grid = smooth_grid(1, *SIZES[2])
    result = check(backend, noise(3, channels, 11, 14), grid, layout=layout, normalized=False)
    assert result.grid.shape == grid.shape


def test_an_image_larger_than_a_slab(backend):
    grid = smooth_grid(1, (300, 250), (6, 17))
    grid[0, :2, :, 1] = 140.25  # whole tiles in one band
    grid[0, 2] += 1000
    check(backend, noise(1, 3, 300, 250), grid, normalized=False)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("padding", PADDINGS)
@pytest.mark.parametrize(("layout", "channels"), [("NCHW", 3), ("NHWC", 32)])
def test_coordinates_that_are_far_or_not_finite(backend, mode, padding, layout, channels):
    far = [] if padding == "reflection" else [1e30, -1e30]
    grid = np.float32([[list(itertools.product([NAN, INF, -INF, *far, 0.25], repeat=2))]])
    input, grads = noise(1, channels, 5, 7), noise(1, channels, *grid.shape[1:3]) / 8
    arguments = in_layout(grads, layout), in_layout(input, layout), grid, mode, padding
    result = backend.call(grid_sample_backward, *arguments, layout=layout)
    expected = reference.input_gradient(grads, input, grid, mode, padding)
    assert_close(result.input, in_layout(expected, layout), input.dtype)

    is_nan = np.isnan(reference.grid_sample(input, grid, mode, padding)[:, 0]) & (mode != "nearest")
    assert np.isnan(result.grid[is_nan]).all()
    assert np.isfinite(result.grid[~is_nan]).all()
    assert not result.grid[~is_nan][np.abs(grid[~is_nan]) > 1].any()


@pytest.mark.parametrize("mode", MODES)
def test_far_coordinates_reflect_to_some_pixel(backend, mode):
    grid, ones = np.float32([[[[1e30, -1e30], [0.25, 1e9]]]]), np.ones((1, 3, 1, 2), np.float32)
    result = backend.call(grid_sample_backward, ones, noise(1, 3, 5, 7), grid, mode, "reflection")
    assert result.input.sum() == pytest.approx(6)
    assert np.isfinite(result.grid).all()


@pytest.mark.parametrize(("layout", "channels"), [("NCHW", 3), ("NHWC", 32), ("NHWC", 7)])
def test_a_nan_pixel_spoils_only_the_slopes_whose_taps_include_it(backend, layout, channels):
    input, grid = noise(1, channels, 11, 14), smooth_grid(1, (11, 14), (12, 17))
    input[0, :, 0, 0] = input[0, 0, 10, 13] = input[0, 2, 5, 6] = NAN
    result = check(backend, input, grid, layout=layout, normalized=False)
    assert 0 < np.isnan(result.grid).mean() < 0.3


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
@pytest.mark.parametrize(("layout", "channels"), [("NCHW", 3), ("NHWC", 32)])
def test_slopes_that_are_zero_by_geometry_stay_zero_beside_nan(backend, mode, layout, channels):
    input, grid = noise(1, channels, 11, 14), np.full((1, 1, 32, 2), (-2.5, 4.25), np.float32)
    grid[0, 0, -1] = 5.25, 4.25
    grads, input = in_layout(noise(1, channels, 1, 32), layout), in_layout(input, layout)
    call = partial(backend.call, grid_sample_backward, normalized=False, layout=layout)
    slopes = call(grads, input, grid, mode, fill=NAN).grid
    assert (slopes != 0).sum() == np.isfinite(slopes[0, 0, -1]).sum() == 2
    assert not call(grads, input * NAN, grid - 50, mode, "border").grid.any()


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_deterministic_sums_keep_every_scale_and_every_special_value(backend, dtype):
    terms = [
        [1e30, -3e29, 1], [1e-30, 3e-31, 0], [1, 2**-20, -0.3], [0, 0, 0],
        [INF, 1, INF], [-INF, 1, 2], [INF, -INF, 1], [NAN, 1, INF],
    ]  # fmt: skip
    grads = np.array(terms, dtype)[None, None]
    grid = np.moveaxis(np.indices((8, 3)) * [[[1]], [[0]]], 0, -1)[None]
    result = backend.call(
        grid_sample_backward, grads, np.zeros((1, 1, 1, 8), dtype), grid, "nearest",
        normalized=False, wrt="input", deterministic=True,
    )  # fmt: skip
    expected = [*map(math.fsum, grads[0, 0, :6].tolist()), NAN, NAN]
    np.testing.assert_allclose(result.input.ravel(), expected, np.finfo(dtype).eps)


def test_deterministic_sums_of_many_terms_on_one_pixel(backend):
    grads, grid = (
        np.full((1, 1, 64, 64), 1.9375, np.float32),
        np.full((1, 64, 64, 2), 9, np.float32),
    )
    arguments = grads, noise(1, 1, 1, 1), grid, "bicubic", "border"
    result = backend.call(grid_sample_backward, *arguments, wrt="input", deterministic=True)
    assert result.input.item() == 1.9375 * 64**2


def test_wrt(backend):
    arguments = noise(2, 3, 4, 17), noise(2, 3, 11, 14), noise(2, 4, 17, 2)
    call = partial(backend.call, grid_sample_backward, *arguments, deterministic=True)
    both, of_input, of_grid = call(), call(wrt=["input"]), call(wrt="grid")
    assert (of_input.grid, of_grid.input) == (None, None)
    np.testing.assert_array_equal(of_input.input, both.input)
    np.testing.assert_array_equal(of_grid.grid, both.grid)


def test_uint8_images_and_a_grid_of_integers_give_floats(backend):
    input, grads = frames(1, 3, 11, 14), frames(1, 3, 4, 17) // 128
    grid = smooth_grid(1, *SIZES[2]).astype(np.int16)
    result = backend.call(grid_sample_backward, grads, input, grid, normalized=False, wrt="grid")
    here = reference.grid_sample(input, grid, normalized=False)
    steps = [reference.grid_sample(input, grid + step, normalized=False) for step in np.eye(2)]
    expected = np.stack([((there - here) * grads).sum(1) for there in steps], -1)
    np.testing.assert_array_equal(result.grid, expected.astype(np.float32), strict=True)


@pytest.mark.parametrize(
    ("shape", "size"),
    [
        ((0, 3, 5, 5), (4, 4)),
        ((2, 0, 5, 5), (4, 4)),
        ((2, 3, 5, 5), (0, 4)),
        ((2, 3, 0, 5, 5), (1, 4, 4)),
    ],
    ids=str,
)
def test_empty_arrays(backend, shape, size):
    input, grid = noise(*shape), noise(1, *size, len(size))
    result = backend.call(grid_sample_backward, noise(*shape[:2], *size), input, grid)
    np.testing.assert_array_equal(result.input, np.zeros_like(input), strict=True)
    np.testing.assert_array_equal(result.grid, np.zeros_like(grid), strict=True)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (
            {"grad_output": noise(2, 4, 4, 3)},
            ValueError,
            r"grad_output must .* \(2, 3, 4, 4\), got",
        ),
        ({"grid": noise(2, 4, 4, 3)}, ValueError, r"grid must be \[2 or 1, height, width, 2\]"),
        ({"input": frames(2, 3, 5, 5)}, TypeError, "input must be of floats .* pass wrt='grid'"),
        ({"wrt": ("input", "boxes")}, ValueError, "wrt must name one or more of 'input', 'grid'"),
        ({"wrt": ()}, ValueError, "wrt must name"),
        ({"wrt": (0, 1)}, TypeError, "wrt must name"),
        ({"deterministic": "yes"}, TypeError, "deterministic must be True or False"),
    ],
)
def test_bad_input(backend, change, error, message):
    arguments = {
        "grad_output": noise(2, 3, 4, 4),
        "input": noise(2, 3, 5, 5),
        "grid": noise(2, 4, 4, 2),
    }
    assert_refused(backend, grid_sample_backward, arguments | change, error, message)
