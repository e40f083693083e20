import numpy as np
import pytest

from cuvision import decode_boxes, encode_boxes
from tests.ops.boxes.reference import box_coder as reference
from tests.support.helpers import FLOATS, INF, NAN, VIEWS, assert_close, assert_refused, noise
from tests.support.scenes import scene

WEIGHTS = 10, 8, 5, 4


def check(backend, op, data, anchors, *weights, dtype=np.float32, **options):
    result = backend.call(op, data, anchors, *weights, **options)
    with np.errstate(all="ignore"):
        expected = getattr(reference, op.__name__)(data, anchors, *weights, **options)
    size = np.abs(expected[np.isfinite(expected)]).max(initial=1)
    assert_close(result, expected, dtype, positions=size)
    return result


@pytest.mark.parametrize("dtype", [*FLOATS, np.int16, np.int64], ids=str)
def test_dtypes(backend, dtype):
    wide = np.float64 if dtype == np.float64 else np.float32
    check(backend, encode_boxes, scene(37, dtype), scene(37, seed=2), WEIGHTS, dtype=wide)
    check(backend, decode_boxes, (noise(37, 4) * 9).astype(dtype), scene(37), WEIGHTS, dtype=wide)
    check(backend, decode_boxes, noise(37, 4), scene(37, dtype), dtype=wide)


def test_decoding_undoes_encoding(backend):
    boxes, anchors = scene(50, "f8"), scene(50, "f8", seed=2)
    deltas = backend.call(encode_boxes, boxes, anchors, WEIGHTS)
    np.testing.assert_allclose(
        backend.call(decode_boxes, deltas, anchors, WEIGHTS), boxes, 0, 1e-12
    )


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_logarithms_and_exponentials_over_the_whole_range(backend, dtype):
    limit, eps = np.log(np.finfo(dtype).max) - 2, np.finfo(dtype).eps
    exponents = np.hstack([np.linspace(-limit, limit, 999), noise(999) / 2]).astype(dtype)
    deltas, unit = np.outer(exponents, [0, 0, 1, 1]).astype(dtype), np.array([-1, -1, 1, 1], dtype)
    boxes = backend.call(decode_boxes, deltas, unit, max_log_scale=INF)
    np.testing.assert_allclose(boxes[:, 2], np.exp(exponents.astype("g")), 2 * eps)
    logarithms = backend.call(encode_boxes, boxes, unit)[:, 2]
    np.testing.assert_allclose(logarithms, np.log(boxes[:, 2].astype("g")), 3 * eps)


def test_a_side_is_limited_and_nan_stays(backend):
    deltas = np.float32([[0, 0, 99, INF], [0, 0, -INF, NAN], [NAN, 0, 0, 0]])
    boxes = check(backend, decode_boxes, deltas, np.float32([-8, -8, 8, 8]))
    np.testing.assert_allclose(boxes[0], [-500, -500, 500, 500], 1e-6)


def test_improper_boxes_have_deltas_that_are_not_finite(backend):
    boxes = np.float32([[0, 0, 0, 4], [4, 0, 0, 4], [0, 0, INF, 4], [0, 0, 4, 4]])
    assert not np.isfinite(check(backend, encode_boxes, boxes, boxes[3])[:3, 2]).any()
    assert not np.isfinite(check(backend, encode_boxes, boxes[3], boxes[:2])[:, 2]).any()


@pytest.mark.parametrize(
    ("axes", "anchor_axes"),
    [((), ()), ((0,), (0,)), ((2, 9), (9,)), ((9, 3), (9, 1)), ((2, 1, 3), (4, 1)), ((), (5,))],
)
def test_leading_axes_broadcast(backend, axes, anchor_axes):
    anchors = scene(int(np.prod(anchor_axes))).reshape(*anchor_axes, 4)
    check(backend, decode_boxes, noise(*axes, 4), anchors)


@pytest.mark.parametrize("view", VIEWS)
def test_views(backend, view):
    check(backend, decode_boxes, VIEWS[view](noise(2, 19, 4)), VIEWS[view](scene(19)))


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"deltas": noise(5, 12)}, ValueError, r"deltas must be \[..., 4\].* deltas.reshape"),
        ({"deltas": noise(5, 3, 4)}, ValueError, r"the leading axes .* pass anchors\[:, None\]"),
        ({"anchors": noise(5, 5)}, ValueError, r"anchors must be \[..., 4\]"),
        ({"weights": (1, 1)}, ValueError, "weights must be four numbers"),
        ({"weights": 1}, TypeError, "weights must be four numbers"),
        ({"weights": (1, 1, 0, 1)}, ValueError, "weights must be finite and above 0"),
        ({"max_log_scale": NAN}, ValueError, "max_log_scale must be a number"),
    ],
)
def test_bad_input(backend, changes, error, message):
    arguments = {"deltas": noise(5, 4), "anchors": scene(5)}
    assert_refused(backend, decode_boxes, arguments | changes, error, message)
