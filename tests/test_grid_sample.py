import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cuvision import grid_sample
from tests.reference import grid_sample as reference
from tests.reference import onnx_runtime
from tests.support import FLOATS, VIEWS, assert_close, noise

NAN, INF = np.nan, np.inf
MODES = ["bilinear", "nearest", "bicubic"]
PADDINGS = ["zeros", "border", "reflection"]


def make_grid(batch, height, width, dtype=np.float32):
    """Upper rows well inside the image and lower ones far around it, on multiples of 1/32.

    Those give exact positions, so "nearest" meets its ties and has one right answer to each.
    """
    grid = noise(batch, height, width, 2)
    grid[:, : height // 2] *= 0.6
    grid[:, height // 2 :] *= 3.9
    return (np.round(grid * 32) / 32).astype(dtype)


def check(backend, input, grid, *arguments, layout="NCHW"):
    expected = reference.grid_sample(input, grid, *arguments)
    if layout == "NHWC":
        input, expected = input.transpose(0, 2, 3, 1).copy(), expected.transpose(0, 2, 3, 1)
    result = backend.call(grid_sample, input, grid, *arguments, layout=layout)
    assert_close(result, expected, input.dtype)
    return result


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize(("layout", "channels"), [("NCHW", 3), ("NHWC", 32)])
def test_matches_the_reference(backend, mode, dtype, layout, channels):
    input, grid = noise(2, channels, 11, 14, dtype=dtype), make_grid(2, 9, 17, dtype)
    for padding, align_corners in itertools.product(PADDINGS, [False, True]):
        check(backend, input, grid, mode, padding, align_corners, layout=layout)


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
@pytest.mark.parametrize("channels", [1, 2, 4, 7, 9, 16, 33, 200])
@pytest.mark.parametrize("size", [(1, 3), (9, 17)], ids=str)
def test_channel_counts(backend, layout, channels, size):
    check(backend, noise(2, channels, 11, 14), make_grid(2, *size), layout=layout)


@pytest.mark.parametrize("size", [(1, 1), (1, 300), (300, 1), (16, 16), (3, 129)], ids=str)
def test_grid_sizes(backend, size):
    check(backend, noise(2, 3, 11, 14), noise(2, *size, 2, low=-1.2, high=1.2))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("shape", [(1, 1), (1, 6), (2, 1), (2, 3)], ids=str)
def test_images_smaller_than_the_taps(backend, mode, shape):
    for padding, align_corners in itertools.product(PADDINGS, [False, True]):
        check(backend, noise(1, 3, *shape), make_grid(1, 6, 11), mode, padding, align_corners)


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("channels", [3, 32])
def test_views(backend, view, channels):
    check(backend, VIEWS[view](noise(2, channels, 11, 14)), VIEWS[view](make_grid(2, 9, 17)))


@pytest.mark.parametrize("mode", MODES)
def test_an_axis_of_length_one_may_have_any_stride(backend, mode):
    row = np.lib.stride_tricks.as_strided(noise(20), (1, 1, 1, 20), (3, 7, 1, 4))
    check(backend, row, make_grid(1, 2, 16) * np.float32([1, 0]), mode)


def test_channels_reversed_in_place(backend):
    frame, grid = noise(1, 11, 14, 3)[..., ::-1], make_grid(1, 9, 17)
    expected = reference.grid_sample(frame.transpose(0, 3, 1, 2), grid).transpose(0, 2, 3, 1)
    assert_close(backend.call(grid_sample, frame, grid, layout="NHWC"), expected, frame.dtype)


def test_a_broadcast_grid_and_a_cropped_one(backend):
    input = noise(3, 3, 11, 14)
    check(backend, input, np.broadcast_to(make_grid(1, 9, 17), (3, 9, 17, 2)))
    check(backend, input, np.broadcast_to(make_grid(3, 9, 1, np.float64), (3, 9, 17, 2)))
    check(backend, input, make_grid(3, 12, 20)[:, 1:-1, 2:-1])


@pytest.mark.parametrize("data", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("coordinates", [*FLOATS, np.int8], ids=str)
def test_grids_of_any_dtype(backend, data, coordinates):
    check(backend, noise(2, 3, 11, 14, dtype=data), make_grid(2, 9, 17, coordinates))


def test_align_corners_defaults_to_false(backend):
    input, grid = noise(1, 3, 11, 14), make_grid(1, 4, 4)
    np.testing.assert_array_equal(
        check(backend, input, grid), check(backend, input, grid, "bilinear", "zeros", False)
    )


def test_nearest_rounds_half_to_even(backend):
    grid = np.float32([[[[x, 0] for x in (-0.75, -0.25, 0.25, 0.75)]]])
    result = backend.call(
        grid_sample, np.float32([[[[0, 1, 2, 3, 4]]]]), grid, "nearest", align_corners=True
    )
    assert result.ravel().tolist() == [0, 2, 2, 4]


def test_half_images_are_sampled_at_float32_positions(backend):
    stripes = (np.arange(4000) % 2).astype(np.float16).reshape(1, 1, 1, -1)
    grid = np.float32([[[[(2 * x + 1) / 4000 - 1, 0] for x in (3000, 3001, 3002.5)]]])
    np.testing.assert_allclose(
        backend.call(grid_sample, stripes, grid).ravel(), [0, 1, 0.5], atol=1e-3
    )


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(("layout", "channels"), [("NCHW", 3), ("NHWC", 32)])
@pytest.mark.parametrize("shape", [(5, 7), (1, 1)], ids=str)
def test_nan_and_infinite_coordinates(backend, mode, layout, channels, shape):
    grid = np.float32([[list(itertools.product([NAN, INF, -INF, 0.25, 3], repeat=2))]])
    for padding, align_corners in itertools.product(PADDINGS, [False, True]):
        check(
            backend, noise(1, channels, *shape), grid, mode, padding, align_corners, layout=layout
        )


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("far", [1e9, -1e9, 1e30, -1e30])
def test_far_coordinates(backend, mode, far):
    input, grid = noise(1, 3, 5, 7), np.float32([[[[far, 0.25], [0.25, far], [far, -far]]]])
    check(backend, input, grid, mode, "zeros")
    check(backend, input, grid, mode, "border")
    # Which pixel such a coordinate reflects to is lost in its rounding, but it is some pixel.
    result = backend.call(grid_sample, np.ones_like(input), grid, mode, "reflection")
    assert_close(result, np.ones(result.shape), input.dtype)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("padding", PADDINGS)
@pytest.mark.parametrize(("layout", "channels"), [("NCHW", 3), ("NHWC", 32)])
def test_a_nan_pixel_spoils_only_the_results_whose_taps_include_it(
    backend, mode, padding, layout, channels
):
    input = noise(1, channels, 11, 14)
    input[0, :, 0, 0] = input[0, 1, 10, 13] = input[0, 2, 5, 6] = NAN
    result = check(backend, input, make_grid(1, 20, 20), mode, padding, layout=layout)
    assert 0 < np.isnan(result).mean() < 0.3


def test_an_infinite_edge_pixel_stays_infinite(backend):
    image, grid = np.float32([[[[1, INF], [1, INF]]]]), np.float32([[[[0.75, 0]]]])
    assert backend.call(grid_sample, image, grid, "bilinear", "zeros").item() == INF
    assert backend.call(grid_sample, image, grid, "bilinear", "border").item() == INF


@pytest.mark.parametrize("mode", MODES)
def test_an_axis_longer_than_a_float32_can_count(backend, mode):
    row = np.broadcast_to(np.float32(1), (1, 1, 1, 2**31 - 1))
    grid = np.float32([[[[-0.5, 0], [0.5, 0], [1.5, 0], [INF, 0]]]])
    assert backend.call(grid_sample, row, grid, mode, "border").ravel().tolist() == [1, 1, 1, 1]
    assert backend.call(grid_sample, row, grid, mode, "zeros").ravel().tolist() == [1, 1, 0, 0]


@pytest.mark.parametrize(
    ("shape", "size"),
    [
        ((0, 3, 5, 5), (4, 4)),
        ((2, 0, 5, 5), (4, 4)),
        ((2, 3, 5, 5), (0, 4)),
        ((2, 3, 0, 5), (4, 4)),
    ],
    ids=str,
)
def test_empty_arrays(backend, shape, size):
    result = backend.call(grid_sample, np.zeros(shape, np.float32), make_grid(shape[0], *size))
    np.testing.assert_array_equal(result, np.zeros((*shape[:2], *size), np.float32), strict=True)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("padding", PADDINGS)
@pytest.mark.parametrize("align_corners", [0, 1])
def test_agrees_with_onnx_runtime(backend, mode, padding, align_corners):
    input, grid = noise(2, 3, 11, 14), noise(2, 9, 17, 2, low=-1.5, high=1.5)
    options = {"mode": mode, "padding_mode": padding, "align_corners": align_corners}
    expected = onnx_runtime.run("GridSample", input, grid, **options)
    assert_close(backend.call(grid_sample, input, grid, **options), expected, input.dtype)


@given(
    shape=st.tuples(
        st.integers(1, 3), st.sampled_from([1, 3, 32]), st.integers(1, 12), st.integers(1, 12)
    ),
    size=st.tuples(st.integers(1, 12), st.integers(1, 20)),
    mode=st.sampled_from(MODES),
    padding=st.sampled_from(PADDINGS),
    align_corners=st.booleans(),
    layout=st.sampled_from(["NCHW", "NHWC"]),
    view=st.sampled_from(sorted(VIEWS)),
)
def test_drawn_grids(backend, shape, size, mode, padding, align_corners, layout, view):
    grid = VIEWS[view](make_grid(shape[0], *size))
    check(backend, noise(*shape), grid, mode, padding, align_corners, layout=layout)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (
            {"grid": noise(3, 4, 4, 2)},
            ValueError,
            r"grid must be \[2, height, width, 2\].*got \(3, 4, 4, 2\)",
        ),
        ({"grid": noise(4, 4, 2)}, ValueError, r"grid must be .*grid\[None\]"),
        ({"grid": noise(2, 2, 4, 4)}, ValueError, r"grid must be .*transpose"),
        ({"grid": noise(2, 4, 4, 3)}, ValueError, r"grid must be .*got \(2, 4, 4, 3\)$"),
        ({"input": noise(5, 5)}, ValueError, r"input must be \[N, C, H, W\], got \(5, 5\)"),
        ({"input": noise(5, 5), "layout": "NHWC"}, ValueError, r"input must be \[N, H, W, C\]"),
        (
            {"input": np.zeros((2, 3, 5, 5), np.int64)},
            TypeError,
            "input must be float16.* got int64",
        ),
        (
            {"input": noise(2, 3, 0, 5), "padding_mode": "border"},
            ValueError,
            "input must have pixels",
        ),
        (
            {"mode": "linear"},
            ValueError,
            "mode must be one of 'bilinear', 'nearest', 'bicubic', got 'linear'",
        ),
        ({"padding_mode": "reflect"}, ValueError, "padding_mode must be one of"),
        ({"align_corners": "False"}, TypeError, "align_corners must be True or False"),
    ],
)
def test_bad_input(backend, change, error, message):
    arguments = {"input": noise(2, 3, 5, 5), "grid": noise(2, 4, 4, 2)} | change
    with pytest.raises(error, match=f"^grid_sample: {message}"):
        grid_sample(**{name: backend.put(value) for name, value in arguments.items()})
