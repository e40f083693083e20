"""What is particular to `roi_align`. The rest is in the tests of all region ops."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cuvision
from cuvision import roi_align
from tests.ops.regions.helpers import BOXES
from tests.ops.regions.reference import roi_align as reference
from tests.support import onnx_runtime
from tests.support.helpers import FLOATS, assert_close, assert_sums, noise

NAN, INF = np.nan, np.inf


def check(backend, input, boxes, *arguments, layout="NCHW", positions=32):
    expected = reference.roi_align(input, boxes, *arguments)
    if layout == "NHWC":
        input, expected = input.transpose(0, 2, 3, 1).copy(), expected.transpose(0, 2, 3, 1)
    result = backend.call(roi_align, input, boxes, *arguments, layout=layout)
    assert_close(result, expected, input.dtype, positions)
    return result


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
@pytest.mark.parametrize("aligned", [False, True])
@pytest.mark.parametrize("ratio", [-1, 1, 2, 5])
def test_matches_the_reference(backend, dtype, layout, aligned, ratio):
    check(
        backend, noise(2, 32, 13, 17, dtype=dtype), BOXES, (3, 4), 1, ratio, aligned, layout=layout
    )


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
@pytest.mark.parametrize("channels", [1, 3, 4, 7, 9, 16, 33, 200])
@pytest.mark.parametrize("count", [1, len(BOXES)])
def test_channel_counts(backend, layout, channels, count):
    check(backend, noise(2, channels, 13, 17), BOXES[:count], 3, 0.75, 2, layout=layout)


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
@pytest.mark.parametrize("size", [1, (1, 40), (17, 2), (16, 16), (19, 35)], ids=str)
def test_output_sizes(backend, size, layout):
    check(backend, noise(2, 32, 13, 17), BOXES[:3], size, 1, 1, True, layout=layout)


@pytest.mark.parametrize(
    ("shape", "size"), [((3, 1300), (1, 2)), ((1300, 3), (16, 1)), ((90, 90), 1)], ids=str
)
@pytest.mark.parametrize("ratio", [-1, 40])
def test_bins_that_span_many_pixels(backend, shape, size, ratio):
    boxes = np.float32(
        [[0, 0.25, 0.25, shape[1], shape[0]], [0, -50, -20, shape[1] / 2, shape[0] / 2]]
    )
    check(backend, noise(1, 3, *shape), boxes, size, 1, ratio, True, positions=max(shape))


@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (9, 1)], ids=str)
def test_axes_of_one_pixel(backend, shape):
    check(backend, noise(2, 3, *shape), BOXES, 3, 0.25, 2)


def test_one_image_broadcast_over_a_batch(backend):
    check(backend, np.broadcast_to(noise(1, 1, 13, 17), (2, 32, 13, 17)), BOXES, 3)


def test_a_list_of_uneven_mixed_and_strided_arrays(backend):
    counts = [0, 300, *[1, 0, 2] * 50]
    kinds = [np.float32, np.float32, np.float32, np.float16, np.int64]
    boxes = [
        np.floor(noise(4, count, low=0, high=9, seed=image)).astype(kinds[image % 5]).T
        for image, count in enumerate(counts)
    ]
    table = np.column_stack([np.repeat(np.arange(len(counts)), counts), np.vstack(boxes)])
    input = noise(len(counts), 1, 8, 8)
    assert_close(
        backend.call(roi_align, input, boxes, 2), reference.roi_align(input, table, 2), input.dtype
    )


def test_a_row_of_zero_dimensional_arrays_is_a_row():
    input = noise(2, 3, 13, 17)
    result = roi_align(input, [[np.array(value) for value in BOXES[1]]], 3)
    np.testing.assert_array_equal(result, roi_align(input, BOXES[1:2], 3))


def test_a_list_for_one_image(backend):
    input, table = noise(1, 3, 13, 17), BOXES[BOXES[:, 0] == 0]
    result = backend.call(roi_align, input, [table[:, 1:]], 3)
    np.testing.assert_array_equal(result, check(backend, input, table, 3))


def test_samples_count_up_to_one_pixel_outside(backend):
    centres = [-1.0625, -1, -0.5, 3.5, 4, 4.0625]
    boxes = np.float32([[0, x + 0.5, 1, x + 0.5, 1] for x in centres])
    image = np.tile(np.float32([1, 2, 3, 4]), (1, 1, 2, 1))
    assert backend.call(roi_align, image, boxes, 1, 1, 1, True).ravel().tolist() == [
        0,
        1,
        1,
        4,
        4,
        0,
    ]


def test_outside_samples_are_skipped_but_counted(backend):
    # 10**9 samples a pixel apart, of which 17 are in the image.
    result = backend.call(
        roi_align, np.ones((1, 1, 13, 17), np.float32), np.float32([[0, 0, 2, 1e9, 6]]), 1
    )
    np.testing.assert_allclose(result.ravel(), [17e-9], rtol=1e-5)


def test_a_region_that_starts_far_outside(backend):
    boxes = np.float32([[0, -3000.25, 2, 1000, 4], [0, 2, -999.75, 5, 11]])
    check(backend, noise(1, 3, 13, 17), boxes, 2, positions=1)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("reach", [5e8, 1e19, 1e30, 3e38])
@pytest.mark.parametrize("scale", [1, 1e30])
def test_astronomical_regions_give_nearly_zero(backend, dtype, reach, scale):
    boxes = np.array(
        [[0, -reach, -reach, reach, reach], [0, 0, 0, reach, 5], [0, -reach, 0, 0, 5]], dtype
    )
    result = backend.call(roi_align, np.ones((1, 3, 13, 17), dtype), boxes, 7, scale)
    assert (np.abs(result) < 1e-5).all()


def test_a_nan_pixel_spoils_only_the_bins_that_read_it(backend):
    input = noise(1, 32, 13, 17)
    input[0, :, 0, 0] = input[0, 5, 6, 8] = NAN
    result = check(
        backend, input, np.float32([[0, 2.1, 2.2, 15.3, 12.4], [0, -9, -9, -3, -3]]), 4, 1, 2
    )
    assert 0 < np.isnan(result).sum() <= 4


@pytest.mark.parametrize("aligned", [False, True])
@pytest.mark.parametrize("ratio", [0, 2])
def test_agrees_with_onnx_runtime(backend, aligned, ratio):
    input, boxes = noise(2, 3, 13, 17), BOXES[:5]
    expected = onnx_runtime.run(
        "RoiAlign",
        *(input, boxes[:, 1:].copy(), boxes[:, 0].astype(np.int64)),
        coordinate_transformation_mode="half_pixel" if aligned else "output_half_pixel",
        output_height=3,
        output_width=4,
        sampling_ratio=ratio,
        spatial_scale=0.9,
    )
    assert_close(
        backend.call(roi_align, input, boxes, (3, 4), 0.9, ratio, aligned), expected, input.dtype
    )


@given(
    shape=st.tuples(st.integers(1, 3), st.integers(1, 40), st.integers(1, 12), st.integers(1, 12)),
    corners=st.lists(st.tuples(*[st.integers(-4, 16)] * 4), min_size=1, max_size=6),
    size=st.tuples(st.integers(1, 5), st.integers(1, 5)),
    scale=st.sampled_from([0.25, 1, 2]),
    ratio=st.integers(-1, 3),
    aligned=st.booleans(),
    layout=st.sampled_from(["NCHW", "NHWC"]),
)
def test_drawn_regions(backend, shape, corners, size, scale, ratio, aligned, layout):
    images = np.arange(len(corners)) % (shape[0] + 1) - 1
    # The fractions keep samples off the image's edges, where rounding would decide if they count.
    boxes = np.column_stack([images[::-1], corners + np.array([0.0137, 0.0291, 0.0713, 0.0977])])
    check(
        backend, noise(*shape), boxes.astype(np.float32), size, scale, ratio, aligned, layout=layout
    )


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (
            {"boxes": noise(7, 4)},
            ValueError,
            r"boxes must be \[K, 5\].*got \(7, 4\); for one image pass \[boxes\]",
        ),
        ({"boxes": noise(5)}, ValueError, r"boxes must be \[K, 5\].*got \(5,\)"),
        ({"boxes": noise(3, 7, 4)}, ValueError, r"boxes with a batch axis must be \[2, L, 4\]"),
        (
            {"boxes": [noise(7, 4)]},
            ValueError,
            "boxes must have one .* each of the 2 images, got 1",
        ),
        (
            {"boxes": [noise(7, 4), noise(7, 5)]},
            ValueError,
            r"boxes\[1\] must be \[L, 4\], got \(7, 5\)",
        ),
        ({"boxes": [noise(7, 4), None]}, TypeError, r"boxes\[1\] must be an array"),
        (
            {"boxes": [[0, 1, 1, 2, 2], [0, 1]]},
            ValueError,
            "boxes must be an array, or nested lists",
        ),
        ({"input": noise(3, 13, 17)}, ValueError, r"input must be \[N, C, H, W\].*input\[None\]"),
        (
            {"input": np.zeros((2, 3, 4, 4), np.int32)},
            TypeError,
            "input must be float16.* got int32",
        ),
        ({"output_size": 0}, ValueError, "output_size must be at least 1, got 0"),
        ({"output_size": (7, -1)}, ValueError, r"output_size\[1\] must be at least 1"),
        (
            {"output_size": (7, 7, 7)},
            ValueError,
            r"output_size must be an integer or \(height, width\)",
        ),
        ({"output_size": 2**31}, ValueError, "output_size must be at most"),
        ({"output_size": 2**30}, ValueError, r"output_size must have at most 2\*\*36 bins"),
        ({"output_size": 7.0}, TypeError, "output_size must be an integer"),
        ({"spatial_scale": 0}, ValueError, "spatial_scale must be positive and finite"),
        ({"spatial_scale": 1e300}, ValueError, "spatial_scale must be positive and finite"),
        ({"spatial_scale": NAN}, ValueError, "spatial_scale must be positive and finite"),
        ({"sampling_ratio": 1025}, ValueError, "sampling_ratio must be at most 1024, got 1025"),
        ({"sampling_ratio": True}, TypeError, "sampling_ratio must be an integer"),
        ({"aligned": "no"}, TypeError, "aligned must be True or False"),
        ({"layout": "CHW"}, ValueError, "layout must be one of 'NCHW', 'NHWC'"),
    ],
)
def test_bad_input(backend, change, error, message):
    arguments = {"input": noise(2, 3, 13, 17), "boxes": BOXES, "output_size": 7} | change
    with pytest.raises(error, match=f"^roi_align: {message}"):
        roi_align(**{name: backend.put(value) for name, value in arguments.items()})


@pytest.mark.parametrize(
    ("size", "ratio", "length"),
    [((3, 128), 1, 256), ((3, 129), 1, 258), ((2, 254), 1, 4), ((2, 255), 1, 4), ((2, 2), -1, 290)],
    ids=["most taps", "more taps", "most bins", "more bins", "long bins"],
)
def test_the_gradient_on_either_side_of_what_a_gpu_gathers(gpu, size, ratio, length):
    boxes = np.float32([[0, 1.25, 0.5, 1.25 + length, 3], [0, 1.25 + length, 3, 1.25, 0.5]])
    arguments = noise(2, 5, *size), noise(1, 5, 4, 300), boxes, size, 1, ratio, True
    expected = cuvision.roi_align_backward(*arguments)
    assert_sums(gpu.call(cuvision.roi_align_backward, *arguments), expected, np.float32)
