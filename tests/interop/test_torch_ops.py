"""`cuvision.torch` gives the plain ops' results and gradients. `make parity` installs torch."""

import doctest
import sys
import types
import weakref
from functools import partial, wraps

import numpy as np
import pytest

torch = pytest.importorskip("torch")

from torch.utils.flop_counter import FlopCounterMode

import cuvision
import cuvision.torch as ops
from cuvision._core.dispatch.adapters import backward_arguments
from cuvision._core.dispatch.entries import ENTRIES
from cuvision._core.dispatch.results import arrays_of
from cuvision._torch.calls import encoded, take_apart
from tests.interop.sampled_calls import CALLS, FIRST_CALLS, FORWARDS, assert_signatures
from tests.ops.suppression.helpers import head
from tests.support.helpers import ROOT, frames, noise, run_python
from tests.support.scenes import scene

pytestmark = pytest.mark.filterwarnings("ignore")  # torch's own
FIXED = {name: call for name, call in CALLS.items() if call.op.has_fixed_shape}
FIRST_FIXED = {name: call for name, call in FIRST_CALLS.items() if call.op.has_fixed_shape}
BOXES, REGIONS = torch.tensor(scene(6)), torch.tensor([[0.0, 1, 1, 5, 4], [1, 0, 2, 3, 5]])


@pytest.fixture(autouse=True)
def forget_compiled_code():
    torch.compiler.reset()


def leaf(*shape, dtype=torch.float32):
    return torch.tensor(noise(*shape)).to(dtype).requires_grad_()


def tensors_of(call, device="cpu"):
    """The call's arrays, and the flat list of those that require a gradient."""
    arrays = call.converted(partial(torch.tensor, device=device))
    listed = [
        arrays[name] if isinstance(arrays[name], list) else [arrays[name]] for name in call.wrt
    ]
    return arrays, [tensor.requires_grad_() for own in listed for tensor in own]


def assert_same(result, expected):
    assert type(result) is (torch.Tensor if isinstance(expected, np.ndarray) else type(expected))
    for ours, theirs in zip(arrays_of(result), arrays_of(expected), strict=True):
        torch.testing.assert_close(ours, torch.tensor(theirs), rtol=0, atol=0)


def assert_as_plain(call, function):
    arrays, leaves = tensors_of(call)
    result, updated = function(arrays), call.converted(np.copy)
    assert_same(result, call.plain(updated))
    for name in arrays.keys() & call.op.updates(call.options):
        assert_same(arrays[name], updated[name])
    if leaves:
        gradients = torch.autograd.grad(arrays_of(result)[0], leaves, torch.tensor(call.grads()))
        expected = call.plain_gradients(call.grads()).values()
        assert_same(list(gradients), [array for own in expected for array in arrays_of(own)])


def test_it_has_every_op_that_gives_arrays_with_its_signature():
    assert_signatures(ops, FORWARDS)


def test_only_the_adapter_loads_torch():
    code = "import sys, cuvision; cuvision.box_area([0, 0, 1, 1]); print('torch' in sys.modules)"
    assert run_python(code) == "False"


@pytest.mark.parametrize("name", CALLS)
def test_results_and_gradients(name):
    assert_as_plain(CALLS[name], partial(CALLS[name].run, ops))


@pytest.mark.parametrize(
    ("name", "dynamic"),
    [*((name, False) for name in FIXED), *((f"{name}-0", True) for name in FIRST_FIXED)],
)
def test_one_compiled_graph(name, dynamic):
    function = partial(FIXED[name].run, ops)
    compiled = torch.compile(function, fullgraph=True, dynamic=dynamic, backend="aot_eager")
    assert_as_plain(FIXED[name], compiled)


@pytest.mark.parametrize("name", FIRST_CALLS)
def test_opcheck(name):
    call = FIRST_CALLS[name]
    parts, tensors = take_apart(call.op, tensors_of(call)[0] | call.options)
    torch.library.opcheck(getattr(torch.ops.cuvision, name).default, (tensors, *encoded(parts)))
    if call.wrt:
        given = {"grad_output": torch.tensor(call.grads())} | call.converted(torch.tensor)
        given = backward_arguments(call.op.backward, given | call.options, tuple(call.wrt))
        parts, tensors = take_apart(call.op.backward, given)
        backward = getattr(torch.ops.cuvision, f"{name}_backward").default
        torch.library.opcheck(backward, (tensors, *encoded(parts)))


@pytest.mark.parametrize("name", FIRST_FIXED)
def test_func_grad_and_vmap(name):
    call, first = FIRST_FIXED[name], FIRST_FIXED[name].op.arrays[0]
    arrays, grads = call.converted(torch.tensor), torch.tensor(call.grads())

    def step(own):
        result = arrays_of(call.run(ops, arrays | {first: own}))[0]
        return (result * grads).sum(), result

    expected = [arrays_of(call.plain())[0]]
    if first in call.wrt:
        step = torch.func.grad(step, has_aux=True)
        expected += arrays_of(call.plain_gradients(call.grads())[first])
    twice = torch.utils._pytree.tree_map(lambda x: torch.stack([x * 0, x]), arrays[first])
    gradients, result = torch.vmap(step)(twice)
    results = [result, *arrays_of(gradients)][: len(expected)]
    assert_same([each[1] for each in results], expected)


def test_a_training_step_under_inductor_and_export():
    class Head(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(leaf(4, 3, 3, 3))
            self.register_buffer("mean", torch.zeros(4))
            self.register_buffer("var", torch.ones(4))

        def forward(self, images):
            features = ops.nn.conv2d(images, self.weight, padding="same").relu()
            features = ops.nn.batch_norm(features, self.mean, self.var, training=True)
            deltas = ops.roi_align(features.permute(0, 1, 3, 2) * 2, REGIONS, 1).flatten(1)
            boxes = ops.decode_boxes(deltas, BOXES[:2])
            focal = ops.sigmoid_focal_loss(deltas, BOXES[:2] > 30, reduction="mean")
            return focal + ops.complete_box_iou_loss(boxes, BOXES[2:4], "sum")

    images, outcomes = leaf(2, 3, 6, 7).detach(), []
    exported = lambda model: torch.export.export(model, (images,)).module()
    for prepare in (lambda model: model, partial(torch.compile, fullgraph=True), exported):
        model = prepare(Head())
        loss = model(images)
        loss.backward()
        outcomes.append((loss, model.weight.grad, model.mean, model.var))
    assert outcomes[0][1].any()
    assert outcomes[0][2].any()
    torch.testing.assert_close(outcomes[1:], [outcomes[0]] * 2)


def test_the_number_of_boxes_and_the_images_size_may_change_without_a_recompile():
    def step(images, regions, targets):
        deltas = ops.roi_align(images, regions, 1, 0.5).flatten(1)
        grid = ops.affine_grid(deltas[:2, :3, None].expand(2, 3, 2).mT, images.shape)
        boxes = ops.box_convert(ops.decode_boxes(deltas, regions[:, 1:]), "xyxy", "cxcywh")
        loss = (
            ops.generalized_box_iou_loss(boxes, targets, "mean") + ops.box_iou(boxes, targets).sum()
        )
        loss = loss + ops.sigmoid_focal_loss(deltas, targets > 50, reduction="mean")
        return loss + ops.grid_sample(images, grid).sum()

    compiled = torch.compile(step, fullgraph=True, dynamic=True, backend="aot_eager")
    for count, side in [(3, 7), (5, 9), (6, 11)]:
        images, regions = leaf(2, 4, side, side + 3), REGIONS.repeat(3, 1)[:count].clone()
        with torch._dynamo.config.patch(error_on_recompile=True):
            losses = [each(images, regions, BOXES[:count].clone()) for each in (compiled, step)]
        torch.testing.assert_close(*[(loss, *torch.autograd.grad(loss, images)) for loss in losses])


@pytest.mark.parametrize("fullgraph", [False, True])
def test_nms_compiles(fullgraph):
    function = lambda boxes, scores: boxes[ops.nms(boxes * 2, scores, 0.1)] + 1
    compiled = torch.compile(function, fullgraph=fullgraph, backend="aot_eager")
    torch.testing.assert_close(compiled(BOXES, BOXES[:, 0]), function(BOXES, BOXES[:, 0]))


def test_the_whole_pipeline_is_one_graph():
    def pipeline(module, surfaces, boxes, scores, coefficients, prototypes):
        pictures = [cuvision.NV12(surface, standard="bt709") for surface in surfaces]
        batch = module.letterbox(
            pictures, 32, scale=1 / 255, offset=(0, 0.5, 1), dtype=torch.float16
        )
        found = module.multiclass_nms(boxes, scores, 0.5, score_threshold=0.5, max_detections=9)
        moved = module.transform_boxes(found.boxes, batch.matrices, inverse=True, clip=batch.sizes)
        rows = found.gather(coefficients)
        masks = module.prototype_masks(prototypes, rows, moved, 9, matrix=batch.matrices)
        return batch.images, batch.matrices, batch.sizes, moved, masks

    boxes, scores = head(2, 30, 3)
    arrays = [frames(12, 8), frames(9, 10)], boxes / 8, scores, noise(2, 30, 4), noise(2, 4, 8, 8)
    tensors = torch.utils._pytree.tree_map(torch.tensor, arrays)
    compiled = torch.compile(partial(pipeline, ops), fullgraph=True, backend="aot_eager")
    for function in (partial(pipeline, ops), compiled):
        assert_same(function(*tensors), pipeline(cuvision, *arrays))


@pytest.mark.parametrize("compiles", [False, True])
def test_gather_differentiates(compiles):
    boxes, scores = (torch.tensor(array, requires_grad=True) for array in head(2, 30, 3))

    def step(boxes):
        found = ops.multiclass_nms(boxes, scores, 0.5, score_threshold=0.5, max_detections=70)
        return found.gather(boxes), found

    rows, found = (torch.compile(step, fullgraph=True, backend="aot_eager") if compiles else step)(
        boxes
    )
    torch.testing.assert_close(rows, found.boxes, rtol=0, atol=0)
    counts = torch.stack([own[own >= 0].bincount(minlength=30) for own in found.indices])
    assert (counts.max(), found.indices.min()) > (1, -2)
    assert (torch.autograd.grad(rows.sum(), boxes)[0] == counts[..., None]).all()
    assert [len(own.boxes) for own in found.unpad()] == found.counts.tolist()
    assert (found.to_numpy().boxes == rows.detach().numpy()).all()
    with pytest.raises(ValueError, match=r"^Detections.gather: array must have a row for each"):
        found.gather(boxes[:, :2])


@pytest.mark.parametrize("compiles", [False, True])
@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: ops.box_area(x), r"box_area: boxes gets no gradient.* boxes\.detach\(\) cuts"),
        (lambda x: ops.roi_align(x[None, None], [x], 2), "roi_align: boxes gets no gradient"),
        (lambda x: ops.sigmoid_focal_loss(x, x), "sigmoid_focal_loss: targets gets no gradient"),
        (lambda x: ops.mask_iou(x[None], x[None]), "mask_iou: masks1 gets no gradient"),
        (lambda x: ops.letterbox(x, 4, fill=0).images, "letterbox: input gets no gradient"),
        (lambda x: ops.box_iou(x.view(3, 8), x.view(3, 8), "xyxyxyxy"), "box_iou: fmt='xyxyxyxy'"),
        (lambda x: ops.box_convert(x.view(3, 8), "xyxyxyxy", "xywhr"), "box_convert: only axis"),
    ],
)
def test_a_gradient_that_does_not_exist_raises_only_when_asked_for(function, message, compiles):
    both = lambda x: (function(x), x * 2)
    both = torch.compile(both, fullgraph=True, backend="aot_eager") if compiles else both
    boxes = BOXES.clone().requires_grad_()
    assert (torch.autograd.grad(both(boxes)[1].sum(), boxes)[0] == 2).all()
    with pytest.raises(ValueError, match=f"^{message}"):
        both(boxes)[0].sum().backward()


def test_second_and_forward_derivatives_raise():
    logits, loss = leaf(3), partial(ops.sigmoid_focal_loss, targets=torch.ones(3), reduction="sum")
    (gradient,) = torch.autograd.grad(loss(logits), logits, create_graph=True)
    with pytest.raises(ValueError, match=r"^sigmoid_focal_loss: there is no second derivative"):
        (gradient + logits).sum().backward()
    with pytest.raises(NotImplementedError, match="jvp"):
        torch.func.jvp(loss, (logits.detach(),), (torch.ones(3),))
    with torch.autograd.forward_ad.dual_level(), pytest.raises(NotImplementedError, match="jvp"):
        loss(torch.autograd.forward_ad.make_dual(logits.detach(), torch.ones(3)))


@pytest.mark.parametrize("compiles", [False, True])
@pytest.mark.parametrize("half", [torch.float16, torch.bfloat16])
def test_autocast(half, compiles):
    def step(images, weight):
        features = ops.nn.conv2d(images, weight)
        boxes = ops.box_convert(ops.roi_align(features, REGIONS, 1).flatten(1), "xywh", "xyxy")
        return features, boxes, ops.sigmoid_focal_loss(features, features > 0, reduction="sum")

    images, weight = leaf(2, 3, 6, 6, dtype=half), leaf(4, 3, 3, 3)
    function = torch.compile(step, fullgraph=True, backend="aot_eager") if compiles else step
    with torch.autocast("cpu", half):
        results = function(images, weight)
    assert [result.dtype for result in results] == [half, torch.float32, torch.float32]
    gradients = torch.autograd.grad(results[2], (images, weight))  # outside, as torch advises
    expected = torch.autograd.grad(step(images, weight.to(half))[2], (images, weight))
    torch.testing.assert_close(
        (gradients[0], gradients[1].to(half)), (expected[0], expected[1].to(half))
    )
    with cuvision.autocast(), pytest.raises(TypeError, match="the operands must share a dtype"):
        step(images, weight)


@pytest.mark.parametrize("compiles", [False, True])
def test_the_backward_follows_use_deterministic_algorithms(monkeypatch, compiles):
    backward, seen = ENTRIES["grid_sample_backward"], []
    body = backward.body
    spy = wraps(body)(lambda **given: seen.append(given) or body(**given))
    monkeypatch.setattr(backward, "body", spy)
    function = lambda images, grid: ops.grid_sample(images, grid).sum()
    function = (
        torch.compile(function, fullgraph=True, backend="aot_eager") if compiles else function
    )
    try:
        for mode in (True, False):
            torch.use_deterministic_algorithms(mode)
            function(leaf(1, 2, 3, 3), leaf(1, 2, 2, 2).detach()).backward()
    finally:
        torch.use_deterministic_algorithms(False)
    assert [(given["deterministic"], given["wrt"]) for given in seen] == [
        (True, ("input",)),
        (False, ("input",)),
    ]


@pytest.mark.parametrize("layout", [None, "NHWC"])
def test_the_gradient_of_a_result_in_another_layout_and_dtype(layout):
    images, grid, other = leaf(2, 3, 5, 7), leaf(2, 4, 4, 2), "NCHW" if layout else "NHWC"
    result = ops.grid_sample(images, grid, layout=layout, out_layout=other, dtype=torch.float64)
    same = ops.grid_sample(images, grid, layout=layout).movedim(*((-1, 1) if layout else (1, -1)))
    gradients = [torch.autograd.grad((each**2).sum(), (images, grid)) for each in (result, same)]
    torch.testing.assert_close(*gradients)


def test_a_list_of_maps_of_which_only_some_require_a_gradient():
    maps = [leaf(2, 3, 8, 8).detach(), leaf(2, 3, 4, 4)]
    pool = lambda maps: ops.multiscale_roi_align(maps, REGIONS, 2, [1, 0.5], canonical_scale=1)
    pool(maps).sum().backward()
    assert maps[1].grad.sum() == pytest.approx(2 * 3 * 4)


def test_an_input_that_the_backward_does_not_read_is_not_kept():
    source = leaf(2, 3, 6, 6)
    features = source + 1
    crops, alive = ops.roi_align(features, REGIONS, 2), weakref.ref(features)
    features.zero_()
    del features
    assert alive() is None
    crops.relu_().sum().backward()
    assert source.grad.any()


def test_tensors_as_users_have_them():
    class Subclass(torch.Tensor):
        pass

    expected, negated = ops.box_area(BOXES), torch.complex(BOXES, -BOXES).conj().imag
    for boxes in (
        BOXES.T.contiguous().T,
        torch.nn.Parameter(BOXES),
        BOXES.as_subclass(Subclass),
        negated,
    ):
        assert (ops.box_area(boxes) == expected).all()
    with torch.inference_mode():
        assert (ops.box_area(BOXES + 0) == expected).all()
    assert ops.box_area(BOXES[:0]).shape == (0,)
    assert (ops.box_area(BOXES.to("meta")).shape, ops.box_area(BOXES.short()).dtype) == (
        (6,),
        torch.int64,
    )
    boxes = BOXES.clone()
    ops.box_area(boxes)
    boxes.resize_(100, 4)
    shapes, arrays = torch.tensor([[2, 2]]), (leaf(1, 1, 1, 1, 1, 2), leaf(1, 1, 1, 1, 1))
    assert ops.ms_deform_attn(leaf(1, 4, 1, 8), shapes, *arrays).shape == (1, 1, 8)
    assert ops.resize(BOXES, np.array([2, 3]), scale=np.float32(2), dtype=np.float16).shape == (
        2,
        3,
    )


@pytest.mark.parametrize(
    ("boxes", "error", "message"),
    [
        (scene(3), TypeError, "must be a tensor in cuvision.torch, got ndarray"),
        ([[0, 0, 1, 1]], TypeError, "must be a tensor in cuvision.torch, got int"),
        ([BOXES[0]], TypeError, r"must be one tensor, got a list; pass torch\.stack"),
        (None, TypeError, "must be a tensor"),
        (BOXES.to_sparse(), TypeError, "must be a dense array"),
        (BOXES[:, :3], ValueError, r"must be \[\.\.\., 4\]"),
    ],
)
def test_bad_input(boxes, error, message):
    with pytest.raises(error, match=f"^box_area: boxes {message}"):
        ops.box_area(boxes)


def test_tangents_are_never_dropped():
    forward_ad, convert = torch.autograd.forward_ad, lambda x: ops.box_convert(x, "xyxy", "xywh")
    with pytest.raises(Exception, match="jvp"):
        torch.compile(torch.func.jacfwd(convert), backend="aot_eager")(BOXES)
    found = ops.multiclass_nms(BOXES[None], BOXES[None], 0.5, score_threshold=0, max_detections=3)
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(BOXES, torch.ones_like(BOXES))
        assert forward_ad.unpack_dual(found.gather(dual[None])).tangent.all()
        with FlopCounterMode(display=False), pytest.raises(NotImplementedError, match="jvp"):
            convert(dual)


def test_an_option_gets_no_gradient_and_says_so():
    loss = lambda gamma: ops.sigmoid_focal_loss(BOXES, BOXES > 9, gamma=gamma).sum()
    with pytest.raises(ValueError, match=r"^sigmoid_focal_loss: gamma gets no gradient"):
        loss(torch.nn.Parameter(torch.tensor(2.0)))
    with pytest.raises(ValueError, match=r"^sigmoid_focal_loss: gamma gets no gradient"):
        torch.func.grad(loss)(torch.tensor(2.0))
    with pytest.raises(TypeError, match=r"^sigmoid_focal_loss: gamma must be known"):
        torch.vmap(loss)(torch.ones(2))


def test_vmap_compiles_gives_records_and_takes_an_empty_axis():
    def detect(boxes):
        return ops.multiclass_nms(boxes, ops.box_iou(boxes, boxes + 9), 0.5, score_threshold=0.1)

    batch = torch.stack([BOXES, BOXES * 2])[:, None]
    found = torch.compile(torch.vmap(detect), fullgraph=True, backend="aot_eager")(batch)
    torch.testing.assert_close(found.scores[:, 0], detect(batch[:, 0]).scores)
    assert torch.vmap(detect)(batch[:0]).boxes.shape == (0, 1, 100, 4)


def test_func_grad_inside_compile_breaks_the_graph():
    gradient = torch.func.grad(lambda x: ops.generalized_box_iou_loss(x, BOXES + 2, "sum"))
    torch.testing.assert_close(torch.compile(gradient, backend="aot_eager")(BOXES), gradient(BOXES))


def test_the_loss_of_masked_rows_is_one_graph():
    def loss(predicted, is_positive):
        pair = predicted[is_positive], (BOXES + 3)[is_positive]
        total = ops.complete_box_iou_loss(*pair, "mean") + ops.box_iou(*pair, paired=True).sum()
        return total + ops.sigmoid_focal_loss(pair[0] / 100, pair[1] > 50, reduction="mean")

    compiled = torch.compile(loss, fullgraph=True, backend="aot_eager")
    for count in (4, 1, 0):
        boxes, mask = BOXES.clone().requires_grad_(), torch.arange(6) < count
        losses = [each(boxes, mask) for each in (compiled, loss)]
        torch.testing.assert_close(*[(each, *torch.autograd.grad(each, boxes)) for each in losses])


def test_gradients_that_are_sparse_or_have_no_memory():
    boxes, first = BOXES.clone().requires_grad_(), torch.zeros(1, 1, dtype=torch.int64)
    gradient = lambda then: torch.autograd.grad(then(ops.box_iou(boxes, BOXES + 2)).sum(), boxes)[0]
    assert not gradient(torch.sgn).any()
    sparse = gradient(lambda overlaps: overlaps.gather(0, first, sparse_grad=True))
    torch.testing.assert_close(sparse, gradient(lambda overlaps: overlaps[0, 0]))


def test_one_tensor_cannot_be_both_running_statistics():
    with pytest.raises(ValueError, match=r"^batch_norm: running_mean must not be another argument"):
        ops.nn.batch_norm(BOXES, *[torch.ones(4)] * 2, training=True)


def test_compiling_leaves_lazy_modules_alone(monkeypatch):
    """TensorFlow's and transformers' import others as soon as they are looked at."""

    class Lazy(types.ModuleType):
        def __getattribute__(self, name):
            monkeypatch.setitem(sys.modules, f"imported_{len(sys.modules)}", types)
            return super().__getattribute__(name)

    def step(boxes):
        found = ops.multiclass_nms(boxes, boxes, 0.5, score_threshold=0)
        return cuvision.box_area(found.gather(boxes)) + 1

    expected = torch.compile(step, backend="eager")(BOXES[None])
    torch.compiler.reset()
    monkeypatch.setitem(sys.modules, "lazy", Lazy("lazy"))
    torch.testing.assert_close(torch.compile(step, backend="eager")(BOXES[None]), expected)


def test_the_plain_functions_point_here():
    with pytest.raises(ValueError, match=r"^box_iou: boxes1 requires a gradient.* cuvision\.torch"):
        cuvision.box_iou(leaf(2, 4), BOXES)


def test_a_number_for_the_gradient_of_a_plain_loss_gives_a_tensor():
    gradient = cuvision.sigmoid_focal_loss_backward(1.0, BOXES, BOXES > 30, reduction="sum")
    assert type(gradient) is torch.Tensor


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="torch has no GPU")
@pytest.mark.parametrize("name", CALLS)
def test_cuda_tensors_give_the_cpus_results_and_gradients(name):
    def outcome(call, device):
        arrays, leaves = tensors_of(call, device)
        results = arrays_of(call.run(ops, arrays))
        assert results[0].device.type == device
        if leaves:
            grads = torch.tensor(call.grads(), device=device)
            results += torch.autograd.grad(results[0], leaves, grads)
        return [result.detach().cpu() for result in results]

    for ours, theirs in zip(
        *[outcome(CALLS[name], device) for device in ("cuda", "cpu")], strict=True
    ):
        size = float(theirs.double().abs().max())
        torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-4 * size)


def test_the_examples_in_the_guide_and_the_docstring():
    for results in (doctest.testfile(str(ROOT / "docs/torch.md"), False), doctest.testmod(ops)):
        assert results.attempted > results.failed == 0
