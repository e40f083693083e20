"""`cuvision.jax` gives the plain ops' results and gradients, under JAX's transformations."""

import dataclasses
import doctest
import tracemalloc
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

pytest.importorskip("jax", reason="JAX needs Python 3.11")

import jax
import jax.numpy as jnp

import cuvision
import cuvision.jax
from cuvision._jax import callback
from tests.emulator import control
from tests.ops.regions.helpers import BOXES, OPS
from tests.ops.sampling.helpers import attention_scene
from tests.ops.suppression.helpers import head
from tests.support.helpers import ROOT, frames, noise, run_python
from tests.support.scenes import scene


@dataclasses.dataclass
class Case:
    name: str
    arrays: dict
    options: dict
    wrt: tuple = ()

    def traced(self, arrays):
        return getattr(cuvision.jax, self.name)(**arrays, **self.options)

    def plain(self, arrays):
        return getattr(cuvision, self.name)(**arrays, **self.options)

    def traced_gradients(self, arrays, grads):
        varied = {name: arrays[name] for name in self.wrt}
        return jax.vjp(lambda varied: self.traced(arrays | varied), varied)[1](grads)[0]

    def plain_gradients(self, arrays, grads):
        given = getattr(cuvision, f"{self.name}_backward")(grads, **arrays, **self.options)
        is_record = dataclasses.is_dataclass(given)
        return {name: getattr(given, name) if is_record else given for name in self.wrt}


def region_case(op, boxes=None):
    boxes = op.boxes() if boxes is None else boxes
    images, boxes, size, scale = op.arguments(op.images(), boxes, (3, 4))
    first, scales = ("features", "spatial_scales") if op.is_pyramid else ("input", "spatial_scale")
    options = {"output_size": size, scales: scale, **op.settings}
    return Case(op.name, {first: images, "boxes": boxes}, options, (first,))


IMAGES, GRID = noise(2, 3, 5, 7), noise(2, 4, 4, 2)
PER_IMAGE = BOXES[:8, 1:].reshape(2, 4, 4)
_, VALUE, SHAPES, LOCATIONS, WEIGHTS = attention_scene()
ATTENDED = {"value": VALUE, "sampling_locations": LOCATIONS, "attention_weights": WEIGHTS}
DEFORMED = {
    "input": noise(2, 8, 6, 6),
    "offset": noise(2, 18, 4, 4),
    "weight": noise(8, 8, 3, 3),
    "bias": noise(8),
    "mask": noise(2, 9, 4, 4),
}
ONE_DEFORMED = DEFORMED | {name: DEFORMED[name][0] for name in ("input", "offset", "mask")}
BOTH = "input", "grid"

DIFFERENTIABLE = {
    **{name: region_case(op) for name, op in OPS.items()},
    "roi_align-batched": region_case(OPS["roi_align"], PER_IMAGE),
    "roi_align-list": region_case(OPS["roi_align"], [PER_IMAGE[0], PER_IMAGE[1, :0]]),
    "multiscale_roi_align-batched": region_case(OPS["multiscale_roi_align"], PER_IMAGE),
    "grid_sample": Case("grid_sample", {"input": IMAGES, "grid": GRID, "fill": noise(3)}, {}, BOTH),
    "grid_sample-one-grid": Case("grid_sample", {"input": IMAGES, "grid": GRID[:1]}, {}, BOTH),
    "grid_sample-one-image": Case("grid_sample", {"input": IMAGES[:1], "grid": GRID[:1]}, {}, BOTH),
    "affine_grid": Case(
        "affine_grid", {"theta": noise(2, 2, 3)}, {"size": [2, 1, 4, 5]}, ("theta",)
    ),
    "ms_deform_attn": Case(
        "ms_deform_attn", ATTENDED, {"spatial_shapes": np.array(SHAPES)}, tuple(ATTENDED)
    ),
    "ms_deform_attn-weights": Case(
        "ms_deform_attn", ATTENDED, {"spatial_shapes": SHAPES}, ("attention_weights",)
    ),
    "deform_conv2d": Case("deform_conv2d", DEFORMED, {}, tuple(DEFORMED)),
    "deform_conv2d-offset": Case("deform_conv2d", DEFORMED, {}, ("offset",)),
    "deform_conv2d-one-image": Case("deform_conv2d", ONE_DEFORMED, {}, ("input", "weight")),
    "box_iou-gradient": Case(
        "box_iou",
        {"boxes1": scene(4), "boxes2": scene(8).reshape(2, 4, 4)},
        {},
        ("boxes1", "boxes2"),
    ),
    "sigmoid_focal_loss": Case(
        "sigmoid_focal_loss",
        {"inputs": IMAGES, "targets": IMAGES**2},
        {"reduction": "sum"},
        ("inputs",),
    ),
}
CASES = DIFFERENTIABLE | {
    "letterbox": Case("letterbox", {"input": IMAGES}, {"size": 14, "fill": 0, "layout": "NCHW"}),
    "box_iou": Case("box_iou", {"boxes1": scene(6), "boxes2": scene(6)[::-1]}, {}),
    "box_iou-ranks": Case("box_iou", {"boxes1": scene(6), "boxes2": PER_IMAGE}, {"metric": "ios"}),
    "box_iou-paired": Case("box_iou", {"boxes1": PER_IMAGE, "boxes2": scene(4)}, {"paired": True}),
    "multiclass_nms": Case(
        "multiclass_nms",
        dict(zip(["boxes", "scores"], head(2, 30, 3), strict=True)),
        {"iou_threshold": 0.5, "score_threshold": np.float32(0.5), "max_detections": 40},
    ),
    "multiclass_nms-yolov5": Case(
        "multiclass_nms",
        dict(zip(["boxes", "scores"], head(2, 30, 3), strict=True))
        | {"objectness": noise(2, 30, low=0), "score_threshold": np.float32([0.1, 0.5, 0.3])},
        {"iou_threshold": None, "max_detections": 40},
    ),
}


def assert_same(result, expected, atol=0):
    assert jax.tree.structure(result) == jax.tree.structure(expected)
    for ours, theirs in zip(jax.tree.leaves(result), jax.tree.leaves(expected), strict=True):
        assert isinstance(ours, jax.Array)
        assert (ours.shape, ours.dtype) == (
            theirs.shape,
            jax.dtypes.canonicalize_dtype(theirs.dtype),
        )
        np.testing.assert_allclose(np.float64(ours), np.float64(theirs), 0, atol)


def stacked(trees):
    return jax.tree.map(lambda *arrays: np.stack(arrays), *trees)


def altered(arrays, names, step):
    """The arrays, with those in `names` changed. Image indices stay whole."""

    def alter(array):
        result = array * np.float32(1 - step / 8)
        if array.ndim == 2 and len(array) == len(BOXES):
            result[:, 0] = array[:, 0]
        return result

    return arrays | {name: jax.tree.map(alter, arrays[name]) for name in names}


def spy_on_calls(monkeypatch):
    calls, run = [], callback._run
    monkeypatch.setattr(callback, "_run", lambda *given: calls.append(given) or run(*given))
    return calls


@pytest.mark.parametrize("name", CASES)
def test_results_eagerly_and_under_jit(name):
    case = CASES[name]
    expected = case.plain(case.arrays)
    assert_same(case.traced(case.arrays), expected)
    assert_same(jax.jit(case.traced)(case.arrays), expected)


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_gradients(name):
    case = CASES[name]
    grads = noise(*case.plain(case.arrays).shape)
    expected = case.plain_gradients(case.arrays, grads)
    assert_same(jax.jit(case.traced_gradients)(case.arrays, grads), expected)


@pytest.mark.parametrize("name", CASES)
def test_vmap_over_each_array_and_over_all(name):
    case = CASES[name]
    grads = [noise(*case.plain(case.arrays).shape, seed=n) for n in range(3) if case.wrt] or [
        None
    ] * 3
    choices = [list(case.arrays), *([name] for name in list(case.arrays)[:3])]

    def both(arrays, grads, forward=case.traced, backward=case.traced_gradients):
        return forward(arrays), backward(arrays, grads) if case.wrt else None

    def mapped(names):
        steps = [altered(case.arrays, names, step) for step in range(3)]
        chosen = stacked([{name: arrays[name] for name in names} for arrays in steps])
        return jax.vmap(lambda own, grads: both(case.arrays | own, grads))(chosen, stacked(grads))

    plain = partial(both, forward=case.plain, backward=case.plain_gradients)
    expected = [
        stacked([plain(altered(case.arrays, names, step), grads[step]) for step in range(3)])
        for names in choices
    ]
    # BLAS may sum a larger batch in another order.
    atol = 1e-5 if case.name == "deform_conv2d" else 0
    assert_same(jax.jit(lambda: list(map(mapped, choices)))(), expected, atol)


@pytest.mark.parametrize(
    ("name", "mapped", "calls"),
    [
        ("roi_align-batched", ["input", "boxes"], 1),
        ("multiscale_roi_align-batched", ["features", "boxes"], 1),
        ("roi_align", ["input"], 3),
        ("grid_sample", ["input", "grid"], 1),
        ("grid_sample", ["grid"], 3),
        ("grid_sample-one-image", ["grid"], 1),
        ("affine_grid", ["theta"], 1),
        ("ms_deform_attn", list(ATTENDED), 1),
        ("deform_conv2d", ["input", "offset", "mask"], 1),
        ("deform_conv2d", ["weight"], 3),
        ("box_iou", ["boxes2"], 1),
        ("multiclass_nms", ["boxes", "scores"], 1),
    ],
)
def test_vmap_takes_one_call_where_views_allow_it(monkeypatch, name, mapped, calls):
    case, seen = CASES[name], spy_on_calls(monkeypatch)
    arrays = stacked([{name: case.arrays[name] for name in mapped}] * 3)
    jax.block_until_ready(jax.vmap(lambda own: case.traced(case.arrays | own))(arrays))
    assert len(seen) == calls


def test_nested_vmaps_on_inner_axes():
    images, grids = noise(1, 3, 2, 5, 7), noise(3, 1, 4, 4, 2)
    over_grids = jax.vmap(cuvision.jax.grid_sample, (None, 0))
    expected = [[cuvision.grid_sample(images[:, :, n], grid) for grid in grids] for n in range(2)]
    assert_same(jax.vmap(over_grids, (2, None))(images, grids), np.array(expected))
    assert over_grids(images[:, :, 0], grids[:0]).shape == (0, 1, 3, 4, 4)
    boxes = scene(6)
    pairs = jax.vmap(jax.vmap(cuvision.jax.box_iou, (None, 0)), (0, None))
    assert_same(
        pairs(boxes[:, None], boxes[:4, None])[..., 0, 0], cuvision.box_iou(boxes, boxes[:4])
    )


def test_grad_outside_vmap_scan_and_checkpoint():
    thetas = noise(3, 2, 2, 3)

    def loss(images, theta):
        grid = cuvision.jax.affine_grid(theta, (2, 3, 4, 4))
        return (cuvision.jax.grid_sample(images, grid) ** 2).sum()

    def mapped(images, thetas):
        return jax.vmap(loss, (None, 0))(images, thetas).sum()

    def scanned(images, thetas):
        return jax.lax.map(jax.checkpoint(partial(loss, images)), thetas).sum()

    of_images, of_thetas = 0, []
    for theta in thetas:
        grid = cuvision.affine_grid(theta, (2, 3, 4, 4))
        record = cuvision.grid_sample_backward(2 * cuvision.grid_sample(IMAGES, grid), IMAGES, grid)
        of_images += record.input
        of_thetas.append(cuvision.affine_grid_backward(record.grid, theta, (2, 3, 4, 4)))
    for total in (mapped, scanned):
        assert_same(jax.grad(total, (0, 1))(IMAGES, thetas), (of_images, np.array(of_thetas)), 1e-5)


def test_only_the_gradients_asked_for_are_computed(monkeypatch):
    seen = spy_on_calls(monkeypatch)
    jax.grad(lambda grid: cuvision.jax.grid_sample(IMAGES, grid).sum())(GRID).block_until_ready()
    assert (seen[-1][1].options["wrt"], seen[-1][1].options["deterministic"]) == (("grid",), False)
    monkeypatch.setenv("XLA_FLAGS", "--xla_gpu_deterministic_ops=true")
    jax.grad(lambda input: cuvision.jax.grid_sample(input, GRID).sum())(IMAGES).block_until_ready()
    assert (seen[-1][1].options["wrt"], seen[-1][1].options["deterministic"]) == (("input",), True)


def test_one_op_differentiated_in_one_argument_after_another():
    expected = cuvision.grid_sample_backward(np.ones((2, 3, 4, 4)), IMAGES, GRID)
    # Each lambda is traced anew, but the op inside it is traced once.
    for places in [(0, 1), (1,), (0, 1), (0,), (1,)]:
        step = jax.jit(jax.grad(lambda *given: cuvision.jax.grid_sample(*given).sum(), places))
        assert_same(step(IMAGES, GRID), tuple(getattr(expected, BOTH[place]) for place in places))


@pytest.mark.parametrize(("layout", "other"), [("NCHW", "NHWC"), ("NHWC", "NCHW")])
def test_the_gradient_of_a_result_in_another_layout_and_dtype(layout, other):
    images = IMAGES.astype(jnp.bfloat16)
    sample = partial(cuvision.jax.grid_sample, layout=layout, out_layout=other, dtype=jnp.float32)
    result, pull = jax.vjp(sample, images, GRID)
    grads = noise(*result.shape)
    moved = np.moveaxis(grads, *((-1, 1) if other == "NHWC" else (1, -1)))
    expected = cuvision.grid_sample_backward(moved, images, GRID, layout=layout)
    assert_same(pull(grads), (expected.input, expected.grid))


def test_uint8_images_give_the_grid_a_gradient():
    images = frames(2, 3, 5, 7)
    total = lambda grid: cuvision.jax.grid_sample(images, grid, dtype="float32").sum()
    expected = cuvision.grid_sample_backward(np.ones((2, 3, 4, 4)), images, GRID, wrt="grid")
    assert_same(jax.grad(total)(GRID), expected.grid)


def test_results_that_were_lent_each_others_memory_are_put_right():
    def crossed():
        second, first = (cuvision.affine_grid(np.full((1, 2, 3), n), (1, 1, 1, 1)) for n in (2, 1))
        return first, second

    results = [np.empty((1, 1, 1, 2), np.float32) for _ in range(2)]
    callback._run(crossed, callback.Call(0, {}, {}, results))
    assert np.ravel(results).tolist() == [1, 1, 2, 2]


@pytest.mark.parametrize("name", ["roi_align", "grid_sample", "ms_deform_attn", "affine_grid"])
def test_kernels_read_and_write_xlas_own_buffers(name):
    arrays, options = {
        "roi_align": (
            {"input": noise(40, 3, 100, 100), "boxes": np.tile(BOXES[:1], (90, 1))},
            {"output_size": 64},
        ),
        "grid_sample": ({"input": noise(40, 3, 100, 100), "grid": noise(40, 100, 100, 2)}, {}),
        "ms_deform_attn": (
            {
                "value": noise(40, 1024, 1, 32),
                "sampling_locations": noise(40, 1024, 1, 1, 16, 2),
                "attention_weights": noise(40, 1024, 1, 1, 16),
            },
            {"spatial_shapes": [(32, 32)]},
        ),
        "affine_grid": ({"theta": noise(40, 2, 3)}, {"size": (40, 1, 128, 128)}),
    }[name]
    case = Case(name, jax.device_put(arrays), options, CASES[name].wrt)

    @jax.jit
    def step(arrays):
        return case.traced_gradients(arrays, case.traced(arrays))

    jax.block_until_ready(step(case.arrays))
    tracemalloc.start()  # which sees NumPy's memory, and not XLA's
    jax.block_until_ready(step(case.arrays))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    # Each large array is 2.6 MB or more. The rest is the threads' slabs.
    assert peak < 2e5 + 2e5 * cuvision.get_num_threads()


@pytest.mark.parametrize(
    ("name", "argument"),
    [
        *((name, "boxes") for name in [*OPS, "roi_align-list", "multiclass_nms"]),
        ("multiclass_nms", "scores"),
        ("grid_sample", "fill"),
    ],
)
def test_differentiating_through_boxes_raises(name, argument):
    case = CASES[name]

    def total(value, before=lambda x: x, after=lambda x: x):
        result = case.traced(case.arrays | {argument: before(value)})
        return after(jax.tree.leaves(result)[0]).sum() + jax.tree.leaves(value)[0].sum()

    message = rf"^{case.name}: {argument} gets no gradient.*stop_gradient\({argument}\) cuts"
    with pytest.raises(ValueError, match=message):
        jax.make_jaxpr(jax.grad(jax.jit(total)))(case.arrays[argument])
    for place in ("before", "after"):
        stopped = jax.jit(jax.grad(partial(total, **{place: jax.lax.stop_gradient})))
        assert (jax.tree.leaves(stopped(case.arrays[argument]))[0] == 1).all()


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("roi_align", {"boxes": BOXES[:, 1:]}),
        ("roi_align", {"input": np.ones((2, 3, 4, 4), np.int32)}),
        ("roi_align", {"input": None}),
        ("roi_pool", {"output_size": 0}),
        ("multiscale_roi_align", {"features": IMAGES}),
        ("multiscale_roi_align", {"features": {"0": IMAGES}}),
        ("grid_sample", {"grid": GRID[0]}),
        ("grid_sample", {"mode": {}}),
        ("grid_sample", {"fill": noise(2)}),
        ("affine_grid", {"size": (3, 1, 4, 5)}),
        ("ms_deform_attn", {"spatial_shapes": [(1, 1)]}),
        ("deform_conv2d", {"bias": noise(8, dtype=np.float16)}),
        ("box_iou", {"boxes1": np.ones((2, 4), bool)}),
        ("multiclass_nms", {"iou_threshold": 2}),
    ],
)
def test_bad_input_raises_the_plain_ops_error_while_tracing(name, changes):
    case = CASES[name]
    arguments = case.arrays | case.options | changes
    with pytest.raises((TypeError, ValueError)) as expected:
        getattr(cuvision, case.name)(**arguments)
    with pytest.raises(expected.type) as raised:
        jax.eval_shape(lambda: getattr(cuvision.jax, case.name)(**arguments))
    assert str(raised.value) == str(expected.value)


def test_a_bad_image_index_is_reported_when_the_program_runs():
    pool = jax.jit(lambda index: cuvision.jax.roi_align(IMAGES, [[index, 0, 0, 1, 1]], 2))
    for _ in range(2):  # JAX raises another type once it has a fast path for the function
        with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match=r"image index .* got 5"):
            pool(5.0).block_until_ready()
        pool(1.0).block_until_ready()


def test_a_traced_option_and_a_traced_array_in_a_plain_op_say_what_to_do():
    with pytest.raises(TypeError, match=r"^roi_align: spatial_scale must be known .*static_arg"):
        jax.jit(lambda scale: cuvision.jax.roi_align(IMAGES, BOXES, 2, scale))(0.5)
    with pytest.raises(TypeError, match=r"^grid_sample: grid is being traced.*cuvision\.jax"):
        jax.jit(lambda grid: cuvision.grid_sample(IMAGES, grid))(GRID)


def test_lists_and_empty_arrays():
    rows = BOXES[:2].tolist()
    expected = cuvision.roi_align(IMAGES, rows, 2)
    assert_same(cuvision.jax.roi_align(IMAGES.tolist(), rows, 2), expected, 1e-6)
    with_tracer = jax.jit(lambda x: cuvision.jax.roi_align(IMAGES, [[0, x, *rows[0][2:]]], 2))
    assert_same(with_tracer(rows[0][1]), expected[:1])
    assert_same(cuvision.jax.roi_align(IMAGES, [BOXES[:1, 1:], []], 2), expected[:1])
    ragged = [[jnp.ones(4), jnp.ones(4)], [jnp.ones(4)]]
    assert cuvision.jax.roi_align(IMAGES, ragged, 2).shape == (3, 3, 2, 2)
    assert cuvision.jax.roi_align(IMAGES, [jnp.zeros(0)] * 2, 2).shape == (0, 3, 2, 2)
    doubled = DEFORMED | {"input": DEFORMED["input"].astype(np.float64)}
    assert_same(cuvision.jax.deform_conv2d(**doubled), cuvision.deform_conv2d(**DEFORMED))
    nothing = jax.value_and_grad(lambda x: cuvision.jax.roi_align(x, BOXES[:0], 2).sum())
    assert_same(nothing(IMAGES), (np.float32(0), 0 * IMAGES))
    empty = {"boxes": noise(2, 0, 4), "scores": noise(2, 0, 3)}
    assert_same(CASES["multiclass_nms"].traced(empty), CASES["multiclass_nms"].plain(empty))


def test_autocast_does_not_apply():
    case = CASES["deform_conv2d"]
    expected = case.plain(case.arrays)
    with cuvision.autocast():
        assert_same(jax.block_until_ready(case.traced(case.arrays)), expected)


def test_indices_and_floats_follow_jaxs_64_bit_mode():
    case = CASES["multiclass_nms"]
    assert case.traced(case.arrays).labels.dtype == np.int32
    assert cuvision.jax.grid_sample(IMAGES, GRID, dtype="float64").dtype == np.float32
    with jax.enable_x64():
        found, images = jax.jit(case.traced)(case.arrays), IMAGES.astype(np.float64)
        assert found.labels.dtype == np.int64
        assert_same(cuvision.jax.grid_sample(images, GRID), cuvision.grid_sample(images, GRID))
        assert_same(found.unpad(), case.plain(case.arrays).unpad())


def test_calls_outside_jit_compile_once(caplog):
    case = CASES["ms_deform_attn"]
    grads = noise(*case.plain(case.arrays).shape)
    logged = []
    jax.clear_caches()
    for _ in range(2):
        caplog.clear()
        with jax.log_compiles():
            case.traced_gradients(case.arrays, grads)
            cuvision.jax.roi_align(IMAGES, [[0, 0, 0, 2 + len(logged), 3]], 2)
            cuvision.jax.grid_sample(IMAGES, GRID, fill=float("nan"))
        logged.append(caplog.text.count("Finished XLA compilation"))
    assert logged[0] > logged[1] == 0


def test_a_batch_spread_over_devices():
    code = """
        import jax, numpy as np, cuvision.jax
        from jax.sharding import AxisType, NamedSharding, PartitionSpec as P
        from tests.support.helpers import noise
        images, grid, sample = noise(2, 3, 5, 7), noise(1, 4, 4, 2), cuvision.jax.grid_sample
        wanted = cuvision.grid_sample_backward(2 * sample(images, grid), images, grid)
        for kind in (AxisType.Auto, AxisType.Explicit):
            mesh = jax.make_mesh((2,), ("n",), (kind,))
            spread = jax.device_put(images, NamedSharding(mesh, P("n")))
            each = jax.shard_map(sample, mesh=mesh, in_specs=(P("n"), P()), out_specs=P("n"))
            for op in (sample, each):
                with jax.set_mesh(mesh):
                    step = jax.jit(jax.grad(lambda *given: (op(*given) ** 2).sum(), (0, 1)))
                    for pair in zip(step(spread, grid), (wanted.input, wanted.grid)):
                        print(np.allclose(*pair, atol=1e-5))
    """
    assert run_python(code, JAX_NUM_CPU_DEVICES="2", JAX_PLATFORMS="cpu").split() == ["True"] * 8


@pytest.mark.parametrize("name", CASES)
def test_gpu_buffers_are_filled_on_their_own_device_and_on_xlas_stream(gpu, monkeypatch, name):
    """The callbacks of a forward and a backward under `vmap`, run again on CuPy's memory."""
    case, cuda, seen, call = CASES[name], gpu.xp.cuda, [], callback.Callback.__call__

    def record(self, context, results, arrays):
        call(self, context, results, arrays)
        seen.append(
            (self, *jax.tree.map(lambda buffer: np.asarray(buffer).copy(), (results, arrays)))
        )

    def both(arrays):
        result = case.traced(arrays)
        return result, case.traced_gradients(arrays, jnp.ones_like(result)) if case.wrt else None

    monkeypatch.setattr(callback.Callback, "__call__", record)
    with jax.default_device(jax.devices("cpu")[0]):
        jax.block_until_ready(jax.jit(jax.vmap(both))(stacked([case.arrays] * 2)))
    assert len(seen) == 1 + bool(case.wrt)
    for self, expected, arrays in seen:
        with cuda.Device(cuda.runtime.getDeviceCount() - 1):
            stream, arrays = cuda.Stream(), jax.tree.map(gpu.put, arrays)
            results = [gpu.put(np.full_like(array, 7)) for array in expected]
            callers = cuda.Stream().use()
        call(self, SimpleNamespace(stream=stream.ptr), results, arrays)
        with cuda.Device(callers.device_id):
            assert cuda.get_current_stream() == callers
            cuda.Stream.null.use()
        if control.IS_ACTIVE:
            assert control.running_totals().last_stream == stream.ptr
        stream.synchronize()
        for result, wanted in zip(results, expected, strict=True):
            np.testing.assert_allclose(result.get(), wanted, 1e-5, 1e-5)


@pytest.fixture
def on_xlas_gpu(cupy):
    """Moves a tree there. The emulator has no such runtime, so it rehearses on the CPU."""
    try:
        (device, *_) = jax.devices("cpu" if control.IS_ACTIVE else "gpu")
    except RuntimeError:
        pytest.skip("this JAX has no GPU runtime")
    with jax.default_device(device):
        yield partial(jax.device_put, device=device)


@pytest.mark.parametrize("name", CASES)
def test_results_and_gradients_on_xlas_gpu(on_xlas_gpu, name):
    """Between XLA's own kernels, which must be ordered with ours."""
    case = CASES[name]

    def step(arrays):
        arrays = jax.tree.map(lambda array: array * jnp.max(array * 0 + 1, initial=1), arrays)
        result = case.traced(arrays)
        gradients = case.traced_gradients(arrays, result) if case.wrt else {}
        return jax.tree.map(jnp.negative, (result, gradients))

    result = case.plain(case.arrays)
    expected = result, case.plain_gradients(case.arrays, result) if case.wrt else {}
    expected = jax.tree.map(np.negative, expected)
    atol = 1e-5 * max(np.abs(leaf).max(initial=1) for leaf in jax.tree.leaves(expected))
    assert_same(jax.jit(step)(on_xlas_gpu(case.arrays)), expected, atol)
    mapped = jax.jit(jax.vmap(step))(on_xlas_gpu(stacked([case.arrays] * 2)))
    assert_same(mapped, stacked([expected] * 2), atol)


def test_a_plain_op_on_xlas_gpu_leaves_its_input_free_to_be_donated(on_xlas_gpu):
    clear = jax.jit(lambda array: array * 0, donate_argnums=0)
    images, grid = noise(4, 32, 64, 64), noise(4, 64, 64, 2)
    expected, totals = cuvision.grid_sample(images, grid), []
    for _ in range(10):
        moved = on_xlas_gpu(images) + 0
        totals.append(jnp.abs(cuvision.grid_sample(moved, on_xlas_gpu(grid)) - expected).max())
        clear(moved)
    assert max(map(float, totals)) < 1e-5


def test_the_pools_threads_do_not_keep_xlas_flushing_of_denormals():
    images, grid = noise(2, 3, 100, 100) * np.float32(1e-39), noise(2, 600, 600, 2)
    before = cuvision.get_num_threads()
    try:
        cuvision.set_num_threads(1)
        expected = cuvision.grid_sample(images, grid)
        cuvision.set_num_threads(4)  # a new pool, whose threads are started by XLA's
        assert not np.asarray(cuvision.jax.grid_sample(images, grid)).any()
        np.testing.assert_array_equal(cuvision.grid_sample(images, grid), expected)
    finally:
        cuvision.set_num_threads(before)
    assert expected.any()


def test_the_examples_in_the_guide_and_the_docstrings():
    for results in (
        doctest.testfile(str(ROOT / "docs/jax.md"), False),
        doctest.testmod(cuvision.jax),
    ):
        assert results.attempted > results.failed == 0
