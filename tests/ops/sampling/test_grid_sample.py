import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from cuvision import grid_sample
from tests.ops.sampling.helpers import MODES, PADDINGS, make_grid
from tests.ops.sampling.reference import grid_sample as reference
from tests.support import onnx_runtime
from tests.support.helpers import (
    FLOATS,
    INF,
    NAN,
    VIEWS,
    assert_close,
    assert_rounded,
    frames,
    in_layout,
    noise,
)
from tests.support.variants import pairwise


def in_pixels(grid, size):
    return (grid + 1) * np.float32(size[::-1]) / 2 - np.float32(0.5)


def check(backend, input, grid, *arguments, layout="NCHW", **options):
    expected = in_layout(reference.grid_sample(input, grid, *arguments, **options), layout)
    result = backend.call(
        grid_sample, in_layout(input, layout), grid, *arguments, layout=layout, **options
    )
    assert_close(result, expected, input.dtype)
    return result


@pairwise(mode=MODES, dtype=FLOATS, layout=["NCHW", "NHWC"])
def test_matches_the_reference(backend, mode, dtype, layout):
    channels = 3 if layout == "NCHW" else 32
    input, grid = noise(2, channels, 11, 14, dtype=dtype), make_grid(2, 9, 17, dtype=dtype)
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
    check(backend, input, np.broadcast_to(make_grid(3, 9, 1, dtype=np.float64), (3, 9, 17, 2)))
    check(backend, input, make_grid(3, 12, 20)[:, 1:-1, 2:-1])


@pytest.mark.parametrize("data", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("coordinates", [*FLOATS, np.int8], ids=str)
def test_grids_of_any_dtype(backend, data, coordinates):
    check(backend, noise(2, 3, 11, 14, dtype=data), make_grid(2, 9, 17, dtype=coordinates))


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


@pytest.mark.parametrize(
    ("mode", "dtype", "layout", "channels"),
    [
        *((mode, "f4", *form) for mode in MODES for form in [("NCDHW", 2), ("NHWC", 32)]),
        ("bilinear", "f4", "NDHWC", 3),
        ("bilinear", "f4", "NCHW", 32),
        ("bilinear", FLOATS[0], "NCHW", 2),
        ("nearest", FLOATS[1], "NDHWC", 32),
        ("bicubic", FLOATS[3], "NCHW", 2),
    ],
    ids=str,
)
def test_volumes(backend, mode, dtype, layout, channels):
    input, grid = noise(2, channels, 9, 10, 12, dtype=dtype), make_grid(2, 2, 2, 17)
    for padding, align_corners in itertools.product(PADDINGS, [False, True]):
        check(backend, input, grid, mode, padding, align_corners, layout=layout)
    pixels = in_pixels(grid, input.shape[2:])
    check(backend, input, pixels, mode, layout=layout, normalized=False, fill=noise(channels))


@pytest.mark.parametrize("mode", MODES)
def test_awkward_volumes(backend, mode):
    special = np.float32([[[list(itertools.product([NAN, INF, -INF, 0.25], repeat=3))]]])
    for padding in PADDINGS:
        check(backend, noise(1, 2, 3, 4, 5), special, mode, padding)
        for size in [(1, 1, 1), (1, 4, 1), (3, 1, 2)]:
            check(backend, noise(1, 2, *size), make_grid(1, 2, 2, 5), mode, padding, True)
    for view in VIEWS.values():
        check(backend, view(noise(2, 2, 9, 10, 12)), view(make_grid(2, 2, 2, 17)), mode)


@pytest.mark.parametrize("size", [(11, 14), (5, 6, 7)], ids=str)
@pytest.mark.parametrize(
    ("padding", "theirs"),
    [("zeros", "grid-constant"), ("border", "nearest"), ("reflection", "reflect")],
)
def test_pixel_coordinates_agree_with_scipy(backend, size, padding, theirs):
    input, points = noise(1, 1, *size), noise(1, *size, len(size), low=-9, high=20)
    indices = np.moveaxis(points[0], -1, 0)[::-1]
    expected = ndimage.map_coordinates(input[0, 0], indices, float, 1, theirs, 0.5)
    result = backend.call(
        grid_sample, input, points, "bilinear", padding, normalized=False, fill=0.5
    )
    assert_close(result[0, 0], expected, input.dtype)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("shape", [(3, 9, 4001), (32, 9, 37), (2, 5, 6, 37), (3, 1, 1)], ids=str)
def test_an_identity_grid_in_pixels_returns_the_image_exactly(backend, mode, shape):
    input = noise(2, *shape) * np.float32(1000)
    grid = np.moveaxis(np.indices(shape[1:])[::-1], 0, -1)[None]
    for padding in PADDINGS:
        result = backend.call(grid_sample, input, grid, mode, padding, normalized=False, fill=NAN)
        np.testing.assert_array_equal(result, input, strict=True)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(("layout", "channels"), [("NCHW", 3), ("NHWC", 3), ("NHWC", 32)])
def test_fill(backend, mode, layout, channels):
    input, grid = noise(2, channels, 11, 14), make_grid(2, 9, 17)
    grid[:, -2:] += 9  # whole vectors outside
    for fill in (0.75, noise(channels), noise(channels).tolist(), noise(1), NAN):
        result = check(backend, input, grid, mode, layout=layout, fill=fill)
        corner = result[0, -1, -1] if layout == "NHWC" else result[0, :, -1, -1]
        np.testing.assert_array_equal(corner, np.broadcast_to(np.float32(fill), channels))
    check(backend, input, grid, mode, "border", layout=layout, fill=NAN)
    grid[0, -1, 3, 0] = NAN
    assert np.isnan(check(backend, input, grid, mode, layout=layout, fill=1)).sum() == channels


@pytest.mark.parametrize("channels", [3, 32])
def test_a_fill_may_be_on_the_host(backend, channels):
    input, grid, fill = noise(1, channels, 11, 14), make_grid(1, 9, 17), noise(channels)
    result = backend.get(grid_sample(*backend.put([input, grid]), fill=fill))
    assert_close(result, reference.grid_sample(input, grid, fill=fill), input.dtype)


def test_images_with_no_pixels_give_the_fill(backend):
    empty = np.zeros((1, 2, 0, 4), np.float32)
    result = backend.call(grid_sample, empty, make_grid(1, 2, 2), fill=np.float32([3, 5]))
    assert result.reshape(2, 4).tolist() == [[3] * 4, [5] * 4]


@pytest.mark.parametrize(
    ("mode", "layout", "channels"),
    [
        *((mode, "NHWC", 3) for mode in MODES),
        *(("bilinear", "NHWC", channels) for channels in (1, 2, 4, 7)),
        ("bicubic", "NCHW", 3),
    ],
)
def test_uint8(backend, mode, layout, channels):
    input, grid = frames(2, channels, 11, 14), make_grid(2, 9, 33)
    # Up to the last pixel, past which a load of several must not run.
    grid[:, 0, :, 0], grid[:, 0, :, 1] = np.arange(33) // 16 / 8 + 21 / 32, 7 / 8
    for padding in PADDINGS:
        expected = in_layout(reference.grid_sample(input, grid, mode, padding, fill=300), layout)
        result = backend.call(
            grid_sample, in_layout(input, layout), grid, mode, padding, layout=layout, fill=300
        )
        assert_rounded(result, expected)


@pytest.mark.parametrize(
    "view",
    [
        np.s_[..., 2::-1],
        np.s_[..., :3],
        np.s_[:, ::-1, :, 1:],
        np.s_[:, :, ::2, :3],
        np.s_[:, :, ::-1, :3],
    ],
    ids=["bgr", "rgb", "upside-down", "halved", "mirrored"],
)
def test_views_of_rgba_frames(backend, view):
    frame, grid = frames(1, 11, 28, 4)[view], make_grid(1, 9, 17)
    expected = in_layout(reference.grid_sample(np.moveaxis(frame, -1, 1), grid), "NHWC")
    assert_rounded(backend.call(grid_sample, frame, grid, layout="NHWC"), expected)


def test_uint8_rounds_half_to_even_and_saturates(backend):
    values = np.float32(
        [-INF, -300, -0.5, 0.5, 0.50001, 1.5, 2.5, 254.5, 255.5, 1e30, INF, NAN] * 2
    )
    grid = np.float32([[[[x, 0] for x in range(24)]]])
    result = backend.call(
        grid_sample, values[None, None, None], grid, "nearest", normalized=False, dtype="uint8"
    )
    assert result.ravel().tolist() == [0, 0, 0, 0, 1, 2, 2, 254, 255, 255, 255, 0] * 2


@pytest.mark.parametrize("channels", [3, 32])
@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
@pytest.mark.parametrize("out_layout", ["NCHW", "NHWC"])
def test_out_layout_and_a_strided_out(backend, channels, layout, out_layout):
    input, grid = noise(2, channels, 11, 14), make_grid(2, 18, 17)
    expected = in_layout(reference.grid_sample(input, grid), out_layout)
    arguments, options = (
        (in_layout(input, layout), grid),
        {"layout": layout, "out_layout": out_layout},
    )
    assert_close(backend.call(grid_sample, *arguments, **options), expected, input.dtype)
    canvas = backend.put(np.full((2, *np.add(expected.shape[1:], 2)), 7, np.float32))
    for out in (canvas[:, 1:-1, 1:-1, 1:-1], canvas[::-1, -2:0:-1, -2:0:-1, -2:0:-1]):
        assert grid_sample(*backend.put(list(arguments)), **options, out=out) is out
        assert_close(backend.get(out), expected, input.dtype)
        assert (backend.get(canvas) == 7).sum() == canvas.size - out.size


@pytest.mark.parametrize(("data", "wanted"), [("u1", "f2"), ("f4", "f8"), ("f8", "f4")])
def test_dtype_and_out_set_the_results_type(backend, data, wanted):
    input, grid = noise(1, 3, 11, 14, low=0, high=1.99).astype(data), make_grid(1, 9, 17)
    result = backend.call(grid_sample, input, grid, dtype=wanted)
    assert result.dtype == wanted
    np.testing.assert_allclose(
        result, reference.grid_sample(input, grid), np.finfo(wanted).eps, 1e-6
    )
    out = backend.put(np.zeros_like(result))
    grid_sample(*backend.put([input, grid]), out=out)
    np.testing.assert_array_equal(backend.get(out), result)


def test_a_volumes_out_with_any_strides(backend):
    input, grid = noise(1, 2, 5, 6, 7), make_grid(1, 3, 4, 5)
    out = backend.put(VIEWS["gapped"](noise(1, 2, 3, 4, 5)))
    grid_sample(*backend.put([input, grid]), out=out)
    assert_close(backend.get(out), reference.grid_sample(input, grid), input.dtype)


def test_out_must_not_overlap_an_input(backend):
    input, grid = backend.put([noise(1, 4, 4, 2), noise(1, 4, 4, 2)])
    for name, out in [("input", input), ("grid", grid)]:
        with pytest.raises(ValueError, match=f"^grid_sample: out must not overlap {name}"):
            grid_sample(input, grid, layout="NHWC", out=out)


@pytest.mark.parametrize("shape", [(3, 11, 14), (32, 11, 14), (2, 5, 6, 7)], ids=str)
def test_one_grid_serves_every_image(backend, shape):
    grid = make_grid(1, *[18, 5, 3][: len(shape) - 1])
    assert len(check(backend, noise(3, *shape), grid)) == 3
    assert len(backend.call(grid_sample, noise(0, *shape), grid)) == 0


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
            r"grid must be \[2 or 1, height, width, 2\].*got \(3, 4, 4, 2\)",
        ),
        ({"grid": noise(4, 4, 2)}, ValueError, r"grid must be .*grid\[None\]"),
        ({"grid": noise(2, 2, 4, 4)}, ValueError, r"grid must be .*transpose"),
        ({"grid": noise(2, 4, 4, 3)}, ValueError, r"grid must be .*got \(2, 4, 4, 3\)$"),
        (
            {"input": noise(5, 5)},
            ValueError,
            r"input must be \[N, C, H, W\] or \[N, C, D, H, W\], got \(5, 5\)",
        ),
        ({"layout": "NDHWC"}, ValueError, r"input must be \[N, D, H, W, C\], got"),
        ({"out_layout": "NDHWC"}, ValueError, "out_layout must be one of 'NCHW', 'NHWC', got"),
        ({"grid": noise(9, 2)}, ValueError, r"grid must be .*grid.reshape\(1, 1, -1, 2\)"),
        ({"grid": noise(2, 4, 4, 4, 3)}, ValueError, r"grid must be \[2 or 1, height, width, 2\]"),
        ({"input": noise(1, 3, 5, 5)}, ValueError, r"grid must be \[1, height.*broadcast_to"),
        (
            {"input": noise(2, 3, 5, 5, 5)},
            ValueError,
            r"grid must be \[2 or 1, depth, height, width, 3\] for input of shape",
        ),
        ({"normalized": False, "align_corners": False}, ValueError, "align_corners must be None"),
        ({"normalized": "no"}, TypeError, "normalized must be True or False"),
        ({"fill": [1, 2]}, ValueError, "fill must be a number, or one for each of the 3 channels"),
        ({"fill": noise(3, 1, 1)}, ValueError, r"fill must be .*fill.ravel\(\)"),
        ({"fill": "white"}, TypeError, "fill must be a number"),
        ({"dtype": "int32"}, TypeError, "dtype must be float16"),
        ({"out": noise(2, 4, 4, 3)}, ValueError, "out must have the result's shape"),
        (
            {"out": noise(2, 3, 4, 4), "dtype": "uint8"},
            TypeError,
            "out must have the result's dtype",
        ),
        ({"out": np.zeros((2, 3, 4, 4), int)}, TypeError, "out's dtype must be"),
        ({"input": noise(5, 5), "layout": "NHWC"}, ValueError, r"input must be \[N, H, W, C\]"),
        (
            {"input": np.zeros((2, 3, 5, 5), np.int64)},
            TypeError,
            "input must be of floats.* got int64",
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
