import numpy as np
import pytest

from cuvision import autocast, box_convert, letterbox_matrix, masks_to_boxes, transform_boxes, warp
from tests.ops.boxes.reference import transform_boxes as reference
from tests.ops.sampling.reference.warp import square
from tests.support.helpers import FLOATS, INF, NAN, VIEWS, assert_close, assert_refused, noise
from tests.support.scenes import TURN, any_scene

GENTLE_TILT = np.vstack([TURN, [3e-4, -2e-4, 1.03]])
MIRROR = np.array([[-2, 0, 90], [0, 0.5, 3]])
KINDS = {
    "xyxy": "xyxy",
    "xywh": "xyxy",
    "cxcywh": "xyxy",
    "cxcywhr": "cxcywhr",
    "xywhr": "cxcywhr",
    "xyxyxyxy": "xyxyxyxy",
}


def assert_boxes_close(result, expected, dtype):
    assert_close(result, expected, dtype, positions=1024)


@pytest.mark.parametrize("fmt", KINDS)
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_matches_the_reference(backend, fmt, dtype):
    kind = KINDS[fmt]
    boxes = box_convert(any_scene(37, kind, dtype), kind, fmt)
    plain = box_convert(boxes.astype("f8"), fmt, kind)
    for matrix in (TURN, GENTLE_TILT, -GENTLE_TILT, MIRROR):
        for inverse in (False, True):
            mapping = np.linalg.inv(square(matrix)) if inverse else matrix
            expected = box_convert(reference.transform_boxes(plain, mapping, kind), kind, fmt)
            result = backend.call(transform_boxes, boxes, matrix, inverse=inverse, fmt=fmt)
            if kind == "cxcywhr":  # a mirror turns by half a turn, one way or the other
                expected[:, 4] += np.round((result[:, 4] - expected[:, 4]) / 360) * 360
            assert_boxes_close(result, expected, dtype)


@pytest.mark.parametrize("side", [640, (540, 1000)], ids=str)
def test_a_rectangle_on_a_4k_frame_is_warped_and_lands_where_it_was(backend, side):
    frame, drawn = np.zeros((1, 2160, 3840, 1), np.uint8), [1440, 708, 3000, 1812]
    frame[0, drawn[1] : drawn[3], drawn[0] : drawn[2]] = 255
    matrix = letterbox_matrix((2160, 3840), side)
    warped = backend.call(warp, frame, matrix, side, layout="NHWC")
    found = backend.call(masks_to_boxes, warped[..., 0] > 127) + np.float32([0, 0, 1, 1])
    # Its corners are on the edges of the output's pixels, so nothing is lost to those.
    assert_boxes_close(backend.call(transform_boxes, np.float32([drawn]), matrix), found, "f4")
    back = backend.call(transform_boxes, found, matrix, inverse=True)
    np.testing.assert_allclose(back, [drawn], rtol=0, atol=1e-3)


def test_a_turned_rectangle_goes_where_its_pixels_go(backend):
    def inside(box, shape):
        y, x = np.indices(shape) + 0.5 - box[1::-1, None, None]
        cos, sin = np.cos(np.radians(box[4])), np.sin(np.radians(box[4]))
        return (abs(x * cos - y * sin) < box[2] / 2) & (abs(x * sin + y * cos) < box[3] / 2)

    box, matrix = np.float32([60, 50, 70, 20, 25]), np.array([[1.2, 0.5, -20], [-0.5, 1.2, 40]])
    warped = backend.call(warp, inside(box, (100, 120))[None, None].astype("f4"), matrix, 160)
    (moved,) = backend.call(transform_boxes, box[None], matrix, fmt="cxcywhr")
    assert (inside(moved, (160, 160)) != (warped[0, 0] > 0.5)).sum() < 0.03 * warped.sum()


@pytest.mark.parametrize("fmt", ["cxcywhr", "xywhr", "xyxyxyxy"])
def test_rotated_boxes_come_back_from_any_matrix(backend, fmt):
    boxes = box_convert(any_scene(37, "cxcywhr", "f8"), "cxcywhr", fmt)
    there = backend.call(transform_boxes, boxes, GENTLE_TILT, fmt=fmt)
    back = backend.call(transform_boxes, there, GENTLE_TILT, inverse=True, fmt=fmt)
    assert_boxes_close(back, boxes, "f8")


def test_the_identity_changes_no_corner_and_a_letterbox_no_angle(backend):
    boxes = noise(9, 4) + np.float32([0, 0, 2, 2])
    np.testing.assert_array_equal(backend.call(transform_boxes, boxes, np.eye(3)), boxes)
    turned = np.float32([[5, 5, 0, 2, angle] for angle in (-400, 0, 90, 270, 33.3)])
    result = backend.call(transform_boxes, turned, letterbox_matrix(64, 32), fmt="cxcywhr")
    np.testing.assert_array_equal(result, turned * np.float32([0.5, 0.5, 0.5, 0.5, 1]))


@pytest.mark.parametrize("place", ["host", "device"])
@pytest.mark.parametrize("shape", [(2, 9), (1, 9), (9,), (2, 3, 3)], ids=str)
def test_a_batch_of_matrices(backend, place, shape):
    boxes, matrices = (
        any_scene(np.prod(shape), "xyxy", "f4").reshape(*shape, 4),
        np.stack([TURN, MIRROR]),
    )
    result = transform_boxes(
        backend.put(boxes), backend.put(matrices) if place == "device" else matrices
    )
    each = np.broadcast_to(boxes.reshape(-1, 9, 4), (2, 9, 4))
    expected = np.stack(list(map(reference.transform_boxes, each, matrices)))
    assert_boxes_close(backend.get(result), expected.reshape(2, *(shape[1:] or shape), 4), "f4")


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("shape", [(4,), (2, 3, 4), (0, 4), (2, 0, 4)], ids=str)
def test_any_shape_and_strides(backend, view, shape):
    boxes = noise(*shape)
    expected = reference.transform_boxes(boxes.reshape(-1, 4), TURN).reshape(shape)
    assert_boxes_close(backend.call(transform_boxes, VIEWS[view](boxes), TURN), expected, "f4")


@pytest.mark.parametrize("dtype", [*FLOATS[:2], np.dtype("i4")], ids=str)
def test_dtypes(backend, dtype):
    boxes = any_scene(9, "xyxy", "f4").astype(dtype)
    expected = reference.transform_boxes(boxes, TURN)
    kept = np.float32 if dtype.kind == "i" else dtype
    assert_boxes_close(backend.call(transform_boxes, boxes, TURN), expected, kept)
    with autocast():
        assert_boxes_close(backend.call(transform_boxes, boxes, TURN), expected, np.float32)


@pytest.mark.parametrize("fmt", ["xyxy", "cxcywhr", "xyxyxyxy"])
def test_what_has_no_finite_image_gives_nan(backend, fmt):
    sized = np.float32([[5, y, 4, 4, 0] for y in (5, 9, 11, 15)])
    boxes = (
        box_convert(sized[:, :4], "cxcywh", fmt)
        if fmt == "xyxy"
        else box_convert(sized, "cxcywhr", fmt)
    )
    horizon = np.array([[1, 0, 0], [0, 1, 0], [0, -0.1, 1]])
    result = backend.call(transform_boxes, boxes, horizon, fmt=fmt)
    assert np.isnan(result).mean(1).tolist() == [0, 1, 1, 0]
    assert np.isnan(
        backend.call(transform_boxes, boxes, np.ones((2, 3)), inverse=True, fmt=fmt)
    ).all()
    for value in (NAN, INF):
        spoiled = np.where(np.eye(boxes.shape[1], dtype=bool), value, boxes[0])
        assert np.isnan(backend.call(transform_boxes, spoiled, TURN, fmt=fmt)).all()


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"boxes": noise(3, 5)}, ValueError, r"boxes must be \[..., 4\] for fmt='xyxy'"),
        ({"matrix": noise(6)}, ValueError, r"matrix must be \[2, 3\] or \[3, 3\]"),
        (
            {"matrix": noise(3, 2, 3)},
            ValueError,
            "matrix must be .* each of the 2 images in boxes, got 3",
        ),
        ({"fmt": "yxyx"}, ValueError, "fmt must be one of"),
        ({"inverse": None}, TypeError, "inverse must be True or False"),
    ],
)
def test_bad_input(backend, change, error, message):
    assert_refused(
        backend, transform_boxes, {"boxes": noise(2, 3, 4), "matrix": TURN} | change, error, message
    )


@pytest.mark.parametrize("out_fmt", KINDS)
@pytest.mark.parametrize("fmt", KINDS)
def test_any_format_gives_any_other(backend, fmt, out_fmt):
    rectangles = any_scene(11, "cxcywhr", "f8") % [999, 999, 999, 999, 80]
    if KINDS[fmt] == "xyxy":
        rectangles[:, 4] = 0
        boxes = box_convert(rectangles[:, :4], "cxcywh", fmt)
    else:
        boxes = box_convert(rectangles, "cxcywhr", fmt)
    corners = box_convert(rectangles, "cxcywhr", "xyxyxyxy")
    corners = reference.transform_boxes(corners, GENTLE_TILT, "xyxyxyxy")
    expected = {
        "xyxy": np.hstack([corners.reshape(-1, 4, 2).min(1), corners.reshape(-1, 4, 2).max(1)]),
        "cxcywhr": reference.transform_boxes(rectangles, GENTLE_TILT, "cxcywhr"),
        "xyxyxyxy": corners,
    }[KINDS[out_fmt]]
    result = backend.call(transform_boxes, boxes, GENTLE_TILT, fmt=fmt, out_fmt=out_fmt)
    assert_boxes_close(result, box_convert(expected, KINDS[out_fmt], out_fmt), np.float64)


def test_a_half_head_reaches_4k_pixels_exactly_and_its_padding_stays_0(backend):
    boxes = np.float16([[[500.25, 300.25, 1, 1], [630, 490, 40, 40], [0, 0, 0, 0], [NAN, 0, 1, 1]]])
    options = {"inverse": True, "fmt": "cxcywh", "out_fmt": "xyxy", "clip": (2160, 3840)}
    result = backend.call(transform_boxes, boxes, letterbox_matrix((2160, 3840), 640), **options)
    expected = [[2998.5, 958.5, 3004.5, 964.5], [3660, 1980, 3840, 2160], [0] * 4, [NAN] * 4]
    np.testing.assert_allclose(result, np.float32([expected]), 0, 1e-12, strict=True)


@pytest.mark.parametrize("is_on_the_host", [False, True])
@pytest.mark.parametrize("matrix", [TURN, np.stack([TURN, MIRROR])], ids=["one", "two"])
@pytest.mark.parametrize("clip", [[60, 45.5], [[60, 45]], [[60, 45], [INF, 0]]], ids=str)
def test_each_image_is_clipped_to_its_own_size(backend, matrix, clip, is_on_the_host):
    boxes, clip = any_scene(18, "xyxy").reshape(2, 9, 4), np.array(clip)
    bounds = np.tile(clip[..., ::-1], 2).reshape(-1, 1, 4)
    expected = box_convert(np.clip(transform_boxes(boxes, matrix), 0, bounds), "xyxy", "xywh")
    clip = clip if is_on_the_host else backend.put(clip)
    result = transform_boxes(backend.put(boxes), matrix, out_fmt="xywh", clip=clip)
    assert_boxes_close(backend.get(result), expected, np.float32)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"clip": (9, 9), "out_fmt": "cxcywhr"}, "clip needs an axis-aligned result; pass out_fmt"),
        ({"clip": (9, 9, 3)}, r"clip must be \(height, width\) or \[B, 2\].* image.shape\[:2\]"),
        ({"clip": (-1, 9)}, "clip must be at least 0"),
        ({"clip": (9, NAN)}, "clip must be at least 0"),
        ({"clip": noise(3, 2, low=0)}, "clip must be one size, or one for each of the 2 images"),
        ({"out_fmt": "ltrb"}, "out_fmt must be one of"),
    ],
)
def test_a_bad_clip_or_format(backend, options, message):
    arguments = {"boxes": noise(2, 5, 4), "matrix": TURN, **options}
    assert_refused(backend, transform_boxes, arguments, ValueError, message)


def test_a_list_of_boxes_follows_the_sizes_device_and_a_number_is_no_size(backend):
    result = backend.call(transform_boxes, [[0, 0, 9, 9]], np.eye(3).tolist(), clip=np.ones(2))
    assert result.tolist() == [[0, 0, 1, 1]]
    for clip in (640, 640.0):
        arguments = {"boxes": noise(5, 4), "matrix": TURN, "clip": clip}
        assert_refused(backend, transform_boxes, arguments, TypeError, r"clip must be \(height")
