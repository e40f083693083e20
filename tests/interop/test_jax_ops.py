"""Every op of `cuvision.jax`, under each transformation. ``test_jax.py`` tests the adapter."""

import dataclasses
from functools import partial

import numpy as np
import pytest
from PIL import Image

pytest.importorskip("jax", reason="JAX needs Python 3.11")

import jax
import jax.numpy as jnp

import cuvision
import cuvision.jax as ops
from cuvision._jax import callback
from tests.interop.sampled_calls import (
    CALLS,
    DATA_DEPENDENT,
    FORWARDS,
    SampledCall,
    assert_signatures,
)
from tests.ops.suppression.helpers import head
from tests.support.helpers import frames, noise
from tests.support.scenes import SHIFTS, scene


def without_updates(call):
    arrays = {name: None for name in call.op.updates(call.options)}
    kept = {name: array for name, array in call.arrays.items() if name not in arrays}
    return SampledCall(call.op, kept, call.options | arrays)


def call_of(function, options, **arrays):
    return SampledCall(CALLS[f"{function.__name__}-0"].op, arrays, options)


IMAGE, PICTURES, BOXES = noise(3, 6, 6), [frames(9, 7, 3), frames(5, 8, 3)], scene(6)
SURFACE = cuvision.NV12(frames(4, 6), frames(2, 3, 2), standard="bt601")
# Forms that the samples lack. vmap gives those of one image a batch axis.
ONE_IMAGE = {
    "conv2d": call_of(
        cuvision.nn.conv2d, {"algo": "direct"}, input=IMAGE, weight=noise(2, 3, 3, 3)
    ),
    "max_pool2d": call_of(
        cuvision.nn.max_pool2d, {"kernel_size": 2, "return_indices": True}, input=IMAGE
    ),
    "resize": call_of(cuvision.resize, {"size": (4, 5), "scale": 0.5}, input=IMAGE),
    "warp": call_of(cuvision.warp, {"output_size": 4}, input=IMAGE, matrix=np.float32(SHIFTS[0])),
    "transform_boxes": call_of(
        cuvision.transform_boxes, {"clip": (50, 60)}, boxes=BOXES, matrix=np.float32(SHIFTS[0])
    ),
    "box_iou": call_of(cuvision.box_iou, {"paired": True}, boxes1=BOXES[None], boxes2=BOXES + 1),
    "decode_boxes": call_of(cuvision.decode_boxes, {}, deltas=noise(4), anchors=BOXES),
    "iou_loss": call_of(cuvision.complete_box_iou_loss, {}, boxes1=BOXES, boxes2=BOXES[0] + 1),
    "focal_loss": call_of(cuvision.sigmoid_focal_loss, {}, inputs=IMAGE, targets=IMAGE > 0),
}
CASES = {name: without_updates(call) for name, call in CALLS.items() if call.op.has_fixed_shape}
CASES |= ONE_IMAGE | {
    "letterbox-list": call_of(cuvision.letterbox, {"size": 8, "fill": (1, 2, 3)}, input=PICTURES),
    "resize-nv12": call_of(cuvision.resize, {"size": (3, 3)}, input=[SURFACE, SURFACE]),
}


def traced(call, arrays, grads):
    """The result, and the gradients if there are any."""
    varied = {name: arrays[name] for name in call.wrt}
    forward = lambda own: call.run(ops, arrays | own)
    first = lambda own: jax.tree.leaves(forward(own))[0]
    return forward(varied), jax.vjp(first, varied)[1](grads)[0] if varied else {}


def plain(call, arrays, grads):
    return call.plain(arrays), call.plain_gradients(grads, arrays) if call.wrt else {}


def assert_same(result, expected, tolerance=0):
    assert jax.tree.structure(result) == jax.tree.structure(expected)
    for ours, theirs in zip(jax.tree.leaves(result), jax.tree.leaves(expected), strict=True):
        assert isinstance(ours, jax.Array)
        wanted = theirs.astype(jax.dtypes.canonicalize_dtype(theirs.dtype))
        assert (ours.shape, ours.dtype) == (wanted.shape, wanted.dtype)
        size = np.abs(np.float64(wanted)).max(initial=1)
        np.testing.assert_allclose(np.float64(ours), np.float64(wanted), 0, tolerance * size)


def as_float32(call):
    return call.converted(lambda x: np.float32(x) if x.dtype == np.float64 else x)


def test_it_has_every_op_of_a_fixed_shape_with_its_signature():
    assert_signatures(ops, FORWARDS - DATA_DEPENDENT)


@pytest.mark.parametrize("name", CASES)
def test_jit_grad_and_vmap(name):
    call = CASES[name]
    arrays, grads, mapped = as_float32(call), call.grads(), call.op.arrays[0]
    steps = [arrays[mapped], jax.tree.map(lambda x: np.roll(x, 1, -1), arrays[mapped])]
    if name.startswith(("roi", "ps_roi", "multiclass", "transform_boxes")) or "box" in mapped:
        steps[1] = jax.tree.map(lambda x: x * np.float32(0.5), arrays[mapped])
    expected = [plain(call, arrays | {mapped: step}, grads) for step in steps]
    stack = partial(jax.tree.map, lambda *each: np.stack(each))

    @jax.jit
    def program(arrays, stacked):
        each = lambda own: traced(call, arrays | {mapped: own}, grads)
        return traced(call, arrays, grads), jax.vmap(each)(stacked)

    single, batch = program(arrays, stack(*steps))
    assert_same(single, expected[0])
    # A convolution may sum a larger batch in another order.
    assert_same(batch, stack(*expected), 1e-6 * ("conv2d" in name))


@pytest.mark.parametrize("name", ONE_IMAGE)
def test_vmap_over_single_images_takes_one_call(monkeypatch, name):
    call, seen, run = ONE_IMAGE[name], [], callback._run
    monkeypatch.setattr(callback, "_run", lambda *given: seen.append(given) or run(*given))
    first = call.op.arrays[0]
    each = jax.vmap(jax.vmap(lambda own: call.run(ops, call.arrays | {first: own})))
    stacked = np.broadcast_to(call.arrays[first], (1, 3, *call.arrays[first].shape))
    assert_same(jax.tree.map(lambda x: x[0, 2], each(stacked)), call.plain())
    assert len(seen) == 1


@pytest.mark.parametrize("dtype", [jnp.float16, jnp.bfloat16])
def test_half_logits_get_a_half_gradient(dtype):
    logits, targets = (IMAGE * 1e4).astype(dtype), IMAGE[::-1] > 0
    step = jax.value_and_grad(partial(ops.sigmoid_focal_loss, gamma=0.5, reduction="mean"))
    loss = cuvision.sigmoid_focal_loss(logits, targets, 0.25, 0.5, "mean")
    gradient = cuvision.sigmoid_focal_loss_backward(1, logits, targets, 0.25, 0.5, "mean")
    assert_same(step(logits, targets), (loss, gradient))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (ops.box_area, "box_area: boxes gets no gradient"),
        (partial(ops.generalized_box_iou, BOXES), "generalized_box_iou: boxes2 gets no gradient"),
        (partial(ops.decode_boxes, BOXES), "decode_boxes: anchors gets no gradient"),
        (partial(ops.sigmoid_focal_loss, BOXES), "sigmoid_focal_loss: targets gets no gradient"),
        (lambda x: ops.resize(x, (2, 2)), "resize: input gets no gradient"),
        (
            lambda x: ops.box_iou(*[x.reshape(3, 8)] * 2, "xyxyxyxy"),
            "box_iou: fmt='xyxyxyxy' has no",
        ),
        (lambda x: ops.box_convert(x.reshape(3, 8), "xyxyxyxy", "xywhr"), "box_convert: only axis"),
    ],
)
def test_a_gradient_that_does_not_exist_raises_while_tracing(function, message):
    with pytest.raises(ValueError, match=f"^{message}"):
        jax.make_jaxpr(jax.grad(lambda x: function(x).sum()))(BOXES)


def test_batch_norm_in_training_takes_none_for_its_statistics():
    images, ones = noise(2, 3, 4, 4), jnp.ones(3)
    with pytest.raises(ValueError, match=r"^batch_norm: running_mean would be .* pass None"):
        ops.nn.batch_norm(images, ones, ones, training=True)


def test_a_pillow_image_is_refused():
    with pytest.raises(TypeError, match=r"^resize: input must be an array, got Image"):
        ops.resize(Image.new("RGB", (4, 4)), (2, 2))


def test_options_that_are_equal_but_of_another_type_are_checked_again():
    ops.resize(IMAGE, (2, 2))
    with pytest.raises(TypeError, match=r"^resize: size\[0\] must be an integer"):
        ops.resize(IMAGE, (2.0, 2))


def test_arguments_are_bound_as_pythons_are():
    for args, kwargs in [
        ((), {}),
        ((BOXES,) * 3, {}),
        ((BOXES,), {"boxes": BOXES}),
        ((BOXES,), {"out": 1}),
    ]:
        with pytest.raises(TypeError, match=r"^box_area: .*argument"):
            ops.box_area(*args, **kwargs)


def test_the_whole_pipeline_is_one_program():
    boxes, scores = head(2, 30, 3)
    coefficients, prototypes = noise(2, 30, 4), noise(2, 4, 8, 8)

    def pipeline(module, pictures, boxes):
        batch = module.letterbox(pictures, 32)
        found = module.multiclass_nms(boxes, scores, 0.5, score_threshold=0.5, max_detections=9)
        moved = module.transform_boxes(found.boxes, batch.matrices, inverse=True, clip=batch.sizes)
        rows = found.gather(coefficients)
        return (
            batch,
            moved,
            module.prototype_masks(prototypes, rows, moved, 9, matrix=batch.matrices),
        )

    expected = pipeline(cuvision, PICTURES, boxes / 8)
    assert expected[2].any()
    assert_same(jax.jit(partial(pipeline, ops))(PICTURES, boxes / 8), expected, 1e-6)


def test_gather_differentiates_and_maps():
    boxes, scores = head(2, 30, 3)
    detect = partial(ops.multiclass_nms, iou_threshold=0.5, score_threshold=0.5, max_detections=70)
    found = detect(boxes, scores)
    counts = np.array([np.bincount(own[own >= 0], minlength=30) for own in np.array(found.indices)])
    assert (counts.max(), found.indices.min()) > (1, -2)
    total = lambda boxes: detect(boxes, scores).gather(boxes).sum()
    np.testing.assert_array_equal(jax.jit(jax.grad(total))(boxes), counts[..., None].repeat(4, -1))
    assert_same(jax.vmap(cuvision.Detections.gather)(found, boxes), np.array(found.boxes))
    padding = dataclasses.replace(found, indices=found.indices * 0 - 1)
    for array in (boxes[:, :0], boxes + np.nan, scores > 0):
        assert_same(jax.jit(padding.gather)(array), np.zeros((2, 70, array.shape[2]), array.dtype))
    with pytest.raises(ValueError, match=r"^Detections.gather: array must be \[2, N, \.\.\.\]"):
        jax.jit(found.gather)(boxes[0])
