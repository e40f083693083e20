"""A GPU call is planned once for a geometry, and the plan serves no call that it does not fit."""

import gc
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import hypothesis
import hypothesis.extra.numpy as arrays
import numpy as np
import pytest
from hypothesis import strategies

import cuvision
from cuvision import nn
from cuvision._core.dispatch import strides
from cuvision._core.dispatch.entries import Entry
from cuvision._core.dispatch.operation import dispatcher
from cuvision._core.dtypes import FLOAT32
from cuvision._diagnostics.check import arrays_in
from cuvision._diagnostics.samples import Sample, samples
from tests.emulator import control
from tests.support.helpers import noise
from tests.support.races import assert_same_arrays
from tests.support.scenes import scene

IMAGES, GRID, BOXES, SCORES = noise(2, 3, 5, 7), noise(2, 4, 4, 2), scene(40), noise(40)
SAMPLES = samples(FLOAT32, "NCHW")


@pytest.fixture
def plans(cupy):
    from cuvision._gpu.calls import plans

    plans.clear()
    return plans


def assert_as_on_the_cpu(cupy, op, *arguments, **options):
    """`options` stay on the host."""
    moved = Sample(op, arguments, {}).converted(cupy.asarray).arguments
    results, expected = arrays_in(op(*moved, **options)), arrays_in(op(*arguments, **options))
    for result, wanted in zip(results, expected, strict=True):
        np.testing.assert_allclose(result, wanted, 1e-5, 1e-5, strict=True)


@pytest.mark.parametrize("name", SAMPLES)
def test_a_plan_serves_other_arrays_and_keeps_none(cupy, plans, name):
    for sample in SAMPLES[name][:3]:
        plans.clear()
        blank = sample.converted(lambda array: cupy.zeros_like(cupy.asarray(array)))
        first = blank.run()
        call = sample.converted(cupy.asarray)  # at other addresses, since the first are in use
        replayed = list(arrays_in(call.run()))
        assert len(plans) == 1
        plans.clear()
        assert_same_arrays(replayed, arrays_in(call.run()))
        del first


@pytest.mark.emulator
@pytest.mark.parametrize("name", SAMPLES)
def test_a_plan_holds_no_memory_on_the_device(cupy, plans, name):
    gc.collect()
    gc.disable()  # nor does it wait for a collection to free any
    try:
        with control.counting() as counts:
            SAMPLES[name][0].converted(cupy.asarray).run()
    finally:
        gc.enable()
    assert (counts.held_bytes, len(plans)) == (0, 1)


def turn(number):
    return np.array([[0.9, 0.1 * number, 1], [-0.1 * number, 0.9, 0.5]])


WARP = partial(cuvision.warp, output_size=4)
# For each: the op and its arrays, and a function from a number to the values that change.
VARYING = {
    "matrix": (WARP, [IMAGES], lambda n: {"matrix": turn(n)}),
    "listed matrix": (WARP, [IMAGES], lambda n: {"matrix": turn(n).tolist()}),
    "matrices": (WARP, [IMAGES], lambda n: {"matrix": np.stack([turn(n), turn(-n)])}),
    "singular matrix": (WARP, [IMAGES], lambda n: {"matrix": turn(n) * (n % 2)}),
    "scale": (WARP, [IMAGES], lambda n: {"matrix": turn(0), "scale": n / 2, "offset": [n, 1, 2]}),
    "long offset": (
        WARP,
        [noise(1, 6, 4, 4)],
        lambda n: {"matrix": turn(0), "offset": noise(6) + n},
    ),
    "fill": (cuvision.grid_sample, [IMAGES, 2 * GRID], lambda n: {"fill": [0.5, np.nan, -2.0][n]}),
    "box matrix": (cuvision.transform_boxes, [BOXES / 99], lambda n: {"matrix": turn(n)}),
    "nms": (cuvision.nms, [BOXES, SCORES], lambda n: {"iou_threshold": n / 3}),
    "soft_nms": (cuvision.soft_nms, [BOXES, SCORES], lambda n: {"score_threshold": n / 4}),
    "min_size": (cuvision.remove_small_boxes, [BOXES], lambda n: {"min_size": 15.0 * n}),
    "multiclass_nms": (
        cuvision.multiclass_nms,
        [BOXES[None], noise(1, 40, 3)],
        lambda n: {"iou_threshold": n / 3, "score_threshold": n / 4},
    ),
}


@pytest.mark.parametrize("name", VARYING)
def test_new_values_need_no_new_plan(cupy, plans, name):
    op, given, values = VARYING[name]
    for number in (0, 1, 1, 2, 0):
        assert_as_on_the_cpu(cupy, op, *given, **values(number))
    assert len(plans) == 1


def test_a_matrix_that_is_changed_in_place_is_read_again(cupy, plans):
    matrix = turn(0)
    for _ in range(3):
        assert_as_on_the_cpu(cupy, WARP, IMAGES, matrix=matrix)
        matrix[0, 2] += 1


def test_a_new_momentum_needs_no_new_plan(cupy, plans):
    for dtype in ("f4", "f2"):
        for momentum in (0.25, 0.5):
            mean, variance = cupy.zeros(3, dtype), cupy.ones(3, dtype)
            nn.batch_norm(cupy.asarray(IMAGES), mean, variance, training=True, momentum=momentum)
            np.testing.assert_allclose(mean.get(), momentum * IMAGES.mean((0, 2, 3)), 1e-3)
    assert len(plans) == 2


def test_levels_and_box_lists_that_have_moved_need_no_new_plan(cupy, plans):
    levels, boxes = [noise(2, 4, 16, 16), noise(2, 4, 8, 8)], [BOXES[:9] / 4, BOXES[9:] / 4]
    op = partial(cuvision.multiscale_roi_align, output_size=2, spatial_scales=(1, 0.5))
    expected, held = op(levels, boxes, canonical_scale=100), []
    for _ in range(3):
        held.append([[cupy.asarray(array) for array in own] for own in (levels, boxes)])
        np.testing.assert_allclose(op(*held[-1], canonical_scale=100).get(), expected, atol=1e-5)
    assert len(plans) == 1


@pytest.mark.emulator
def test_a_bad_value_is_refused_before_any_launch_and_spoils_nothing(cupy, plans):
    boxes, scores = cupy.asarray(BOXES), cupy.asarray(SCORES)
    kept = cuvision.nms(boxes, scores, 0.3).tolist()
    for _ in range(2):
        with control.counting() as counts, pytest.raises(ValueError, match="between 0 and 1"):
            cuvision.nms(boxes, scores, 1.5)
        assert counts.launches == 0
    assert cuvision.nms(boxes, scores, 0.3).tolist() == kept


def test_overlap_is_checked_at_each_call(cupy, plans):
    memory, grid = cupy.zeros(400, "f4"), cupy.asarray(GRID)
    images = memory[:210].reshape(IMAGES.shape)
    for start, overlaps in [(212, False), (208, True), (304, False), (0, True)]:
        call = partial(cuvision.grid_sample, out=memory[start : start + 96].reshape(2, 3, 4, 4))
        if overlaps:
            with pytest.raises(ValueError, match="out must not overlap input"):
                call(images, grid)
        else:
            call(images, grid)
    assert len(plans) == 1


def test_options_that_are_equal_but_of_other_types_are_told_apart(cupy, plans):
    images = cupy.asarray(IMAGES)
    for good, bad in [(1, True), (2, 2.0), ((1, 2), (1, 2.0)), (np.int64(2), np.float64(2))]:
        nn.max_pool2d(images, good)
        with pytest.raises(TypeError, match="kernel_size must be an integer"):
            nn.max_pool2d(images, bad)


def test_options_that_are_changed_in_place_are_read_again(cupy, plans):
    for size in ([1, 2], np.array([1, 2])):
        for _ in range(2):
            assert_as_on_the_cpu(cupy, nn.max_pool2d, IMAGES, kernel_size=size)
            size[0] += 1

    class Threshold:
        def __float__(self):
            return value

    threshold = Threshold()
    for value in (0.1, 0.9):  # noqa: B007
        assert_as_on_the_cpu(cupy, cuvision.nms, BOXES, SCORES, iou_threshold=threshold)


def test_a_threshold_on_the_gpu_is_read_at_each_call(cupy, plans):
    boxes, scores, threshold = map(cupy.asarray, (BOXES, SCORES, 0.1))
    for value in (0.1, 0.9):
        threshold.fill(value)
        kept = cuvision.nms(boxes, scores, threshold)
        assert kept.tolist() == cuvision.nms(BOXES, SCORES, value).tolist()


def test_lists_of_numbers_are_neither_stale_nor_kept(cupy, plans):
    for scores in (SCORES.tolist(), (-SCORES).tolist(), list(SCORES), list(-SCORES)):
        assert_as_on_the_cpu(cupy, cuvision.nms, BOXES, scores, 0.3)
    assert_as_on_the_cpu(cupy, partial(cuvision.nms, list(BOXES)), SCORES, 0.3)
    assert not plans


def test_alignment_strides_and_autocast_are_part_of_the_geometry(cupy, plans):
    values, grid = noise(2 * 5 * 7 * 4 + 1), cupy.asarray(GRID)
    memory = cupy.asarray(values)
    for view in (lambda x: x[:-1], lambda x: x[1:], lambda x: x[:0:-1]):
        images, moved = (view(array).reshape(2, 5, 7, 4) for array in (values, memory))
        result = cuvision.grid_sample(moved, grid, layout="NHWC").get()
        np.testing.assert_allclose(
            result, cuvision.grid_sample(images, GRID, layout="NHWC"), 0, 1e-6
        )
    halves = cupy.asarray(BOXES.astype("f2"))
    for enabled, dtype in [(False, "f2"), (True, "f4"), (False, "f2")]:
        with cuvision.autocast(enabled=enabled):
            assert cuvision.box_convert(halves, "xyxy", "xywh").dtype == dtype


def test_threads_share_a_plan_but_not_their_values(cupy, plans):
    def work(number):
        all_started.wait(60)
        for _ in range(30):
            assert_as_on_the_cpu(cupy, WARP, IMAGES, matrix=turn(number), scale=number / 2)

    assert_as_on_the_cpu(cupy, WARP, IMAGES, matrix=turn(0), scale=1.0)
    all_started = threading.Barrier(4)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert len(plans) == 1


def test_the_plans_that_are_kept_are_bounded(cupy, plans, monkeypatch):
    monkeypatch.setattr("cuvision._gpu.calls._MAX_STEPS", 30)
    boxes = cupy.asarray(BOXES)
    cuvision.box_area(boxes)
    first = weakref.ref(next(iter(plans.values())))
    for count in range(1, 40):
        cuvision.box_area(boxes[:count])
        assert len(plans) <= 10
    assert first() is None


@pytest.mark.parametrize(
    "body",
    [
        lambda cupy, boxes, factor: cupy.sqrt(boxes),
        lambda cupy, boxes, factor: cupy.asarray(boxes),
        lambda cupy, boxes, factor: boxes * 2,
        lambda cupy, boxes, factor: boxes if factor else None,
        lambda cupy, boxes, factor: boxes if factor == 2 else None,
        lambda cupy, boxes, factor: float(factor),
    ],
)
def test_work_that_a_plan_would_miss_fails_at_once(cupy, plans, body):
    def careless(boxes, factor):
        return body(cupy, boxes, factor)

    careless = dispatcher(Entry(careless, ("boxes",), ("factor",)))

    with pytest.raises(TypeError):
        careless(cupy.asarray(BOXES), 2.0)


@hypothesis.given(strategies.data())
def test_views_are_numpys(data):
    shape = data.draw(arrays.array_shapes(min_dims=1, max_dims=4, min_side=0, max_side=4))
    array = np.zeros(shape, "f4").transpose(data.draw(strategies.permutations(range(len(shape)))))
    index = data.draw(arrays.basic_indices(array.shape, min_dims=1, allow_newaxis=True))
    view = array[index]
    shape, steps, offset = strides.indexed(array.shape, array.strides, index)
    assert shape == view.shape
    assert strides.is_c_contiguous(shape, steps, 4) == view.flags.c_contiguous
    if not view.size:
        return
    significant = lambda shape, steps: [s for n, s in zip(shape, steps, strict=True) if n > 1]
    assert significant(shape, steps) == significant(shape, view.strides)
    assert offset == view.ctypes.data - array.ctypes.data
    bounds = np.subtract(np.lib.array_utils.byte_bounds(view), view.ctypes.data)
    assert strides.byte_range(shape, steps, 4) == tuple(bounds)

    divisors = [n for n in range(1, view.size + 1) if view.size % n == 0]
    first = data.draw(strategies.sampled_from(divisors))
    second = data.draw(
        strategies.sampled_from([n for n in divisors if view.size // first % n == 0])
    )
    new_shape = strides.with_unknown_length((first, -1, second), view.size)
    reshaped, new_steps = view.reshape(new_shape), strides.reshaped(shape, steps, new_shape, 4)
    assert (new_steps is not None) == np.shares_memory(reshaped, view)
    if new_steps:
        assert significant(new_shape, new_steps) == significant(new_shape, reshaped.strides)


def test_the_sign_of_a_zero_does_not_linger_in_a_plan(cupy, plans):
    zeros = cupy.zeros((1, 1, 2, 2), np.float32)
    warp = partial(cuvision.warp, zeros, np.eye(2, 3), 1, scale=-1.25)
    warp(offset=-0.0)
    assert not np.signbit(warp(offset=0.0).item())
