"""Crops from images: uint8, `dtype` and `out_layout`."""

import numpy as np
import pytest

import cuvision
from cuvision import roi_align
from tests.ops.regions.helpers import BOXES, OPS
from tests.support.helpers import FLOATS, assert_close, assert_refused, noise

each_op = pytest.mark.parametrize("op", [OPS["roi_align"], OPS["roi_align_rotated"]], ids=str)
SIZE = (9, 10)


def frame(channels=3):
    return noise(2, channels, 13, 17, low=0, high=256).astype(np.uint8)


@each_op
@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
@pytest.mark.parametrize("channels", [1, 3, 4, 16])
def test_uint8_is_rounded_to_the_nearest(backend, op, layout, channels):
    result = op.forward(backend, frame(channels), op.boxes(), SIZE, layout=layout)
    assert result.dtype == np.uint8
    assert np.abs(result - op.reference(frame(channels), op.boxes(), SIZE)).max() <= 0.5 + 2e-3


@pytest.mark.parametrize("data", [np.float32, np.float64])
def test_uint8_rounds_half_to_even_and_saturates(backend, data):
    values = np.array([0.5, 1.5, 2.5, 254.5, 255.5, -0.6, -1e30, 1e30, np.nan], data)
    boxes = np.float32([[0, 0, 0, 1, 1], [0, np.nan, 0, 1, 1]])
    result = backend.call(roi_align, values.reshape(1, -1, 1, 1), boxes, 1, dtype="uint8")
    assert result.reshape(2, -1).tolist() == [[0, 2, 2, 254, 255, 0, 0, 255, 0], [0] * 9]


@pytest.mark.parametrize(
    ("data", "dtype"),
    [*((np.dtype(np.uint8), dtype) for dtype in FLOATS), *zip(FLOATS, FLOATS[::-1], strict=True)],
    ids=str,
)
def test_one_dtype_from_another_in_either_layout(backend, data, dtype):
    input = (frame(8) % 2 if data == np.uint8 else noise(2, 8, 13, 17)).astype(data)
    op, pixels = OPS["roi_align"], input.transpose(0, 2, 3, 1).copy()
    expected = op.reference(input, BOXES, SIZE)
    for out_layout, axes in [("NCHW", (0, 1, 2, 3)), ("NHWC", (0, 2, 3, 1))]:
        options = {"layout": "NHWC", "out_layout": out_layout, "dtype": dtype, **op.settings}
        result = backend.call(roi_align, pixels, BOXES, SIZE, **options)
        assert result.dtype == dtype
        # The sums are float32 unless the data is float64.
        result = result.astype(np.float32) if dtype == np.float64 != data else result
        assert_close(result, expected.transpose(axes), result.dtype)


@each_op
def test_planes_in_and_channels_last_out(backend, op):
    result = op.forward(backend, op.images(37), op.boxes(), SIZE, out_layout="NHWC")
    assert_close(result.transpose(0, 3, 1, 2), op.reference(op.images(37), op.boxes(), SIZE), "f4")


@each_op
def test_out_sets_the_dtype(backend, op):
    out = backend.put(np.zeros((len(BOXES), 3, *SIZE), np.float16))
    getattr(cuvision, op.name)(*backend.put([frame(), op.boxes()]), SIZE, out=out, **op.settings)
    expected = op.forward(backend, frame(), op.boxes(), SIZE, dtype=np.float16)
    np.testing.assert_array_equal(backend.get(out), expected)


def test_a_classifiers_crops_from_a_bgr_frame_and_detections(backend):
    rgb = frame()
    bgr = backend.put(rgb[:, ::-1].transpose(0, 2, 3, 1).copy())
    head = backend.put([BOXES[:8, 1:].reshape(2, 4, 4), noise(2, 4, 2)])
    found = cuvision.multiclass_nms(*head, 0.5, score_threshold=0, max_detections=5)
    options = {"layout": "NHWC", "out_layout": "NCHW", "dtype": "float16", "aligned": True}
    crops = backend.get(roi_align(bgr[..., ::-1], found.boxes, SIZE, **options))
    expected = roi_align(rgb.astype(np.float32), backend.get(found.boxes), SIZE, aligned=True)
    assert (crops.dtype, crops.shape) == (np.float16, (10, 3, *SIZE))
    np.testing.assert_allclose(crops, expected, rtol=2**-11, atol=1e-3)


def test_out_may_not_overlap_the_input_or_the_boxes(backend):
    memory = backend.put(noise(1, 4, 4, 4))
    with pytest.raises(ValueError, match=r"^roi_align: out must not overlap input"):
        roi_align(memory, [[0, 0, 0, 3, 3]], 2, out=memory[..., :2, :2])
    with pytest.raises(ValueError, match=r"^roi_align: out must not overlap boxes"):
        roi_align(backend.put(noise(1, 4, 4, 4)), [memory[0, 0, :1]], 4, out=memory)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"dtype": np.int32}, TypeError, "dtype must be float16, .* or uint16, got"),
        ({"dtype": "floaty"}, TypeError, "dtype must be float16, .* got 'floaty'"),
        ({"dtype": np.dtype(">f4")}, TypeError, "dtype must be float16"),
        ({"dtype": "f2", "out": noise(9, 3, 2, 2)}, TypeError, "out must have .* dtype, float16"),
        ({"out_layout": "HWC"}, ValueError, "out_layout must be one of 'NCHW', 'NHWC'"),
    ],
)
def test_bad_input(backend, change, error, message):
    arguments = {"input": frame(), "boxes": BOXES, "output_size": 2} | change
    assert_refused(backend, roi_align, arguments, error, message)
