"""Arrays past the limits of 32-bit offsets and of a launch's grid."""

from functools import partial

import numpy as np
import pytest

import cuvision
from cuvision import nn
from tests.emulator import control
from tests.ops.convolution.helpers import ALGORITHMS
from tests.ops.masks.reference.rle_encode import spelled
from tests.ops.regions.helpers import OPS
from tests.support.helpers import noise


def _call(op, backend, suffix, *arrays, **options):
    *grads, image, box, size = arrays
    inputs = (
        ([image], backend.put(box), size, [1]) if op.is_pyramid else (image, backend.put(box), size)
    )
    result = getattr(cuvision, op.name + suffix)(*grads, *inputs, **options)
    return result[0] if isinstance(result, list) else result


def _check_vast_input(backend, op, image):
    height, width = image.shape[2:]
    box = op.boxes(np.float32([[0, width - 8, height - 8, width - 5, height - 5]]))
    assert backend.get(_call(op, backend, "", image, box, 1)).item() == 3
    if backend.is_gpu and control.IS_ACTIVE:
        return  # rounding the gradient would take the emulator 2**31 threads
    gradient = _call(op, backend, "_backward", backend.put(np.ones((1,) * 4, "f2")), image, box, 1)
    assert backend.get(gradient[0, 0, -12:, -12:]).sum() == pytest.approx(1, abs=2e-3)


def _check_vast_result(backend, op, far_apart):
    image = backend.put(op.images(1, 2, np.float16))
    boxes = op.boxes(np.float32([[0, 1, 2, 9, 8], [1, 3, 1, 8, 9]]))
    near = _call(op, backend, "", image, boxes, 2)
    assert _call(op, backend, "", image, boxes, 2, out=far_apart).tolist() == near.tolist()
    gradients = [
        _call(op, backend, "_backward", grads, image, boxes, 2) for grads in (far_apart, near)
    ]
    np.testing.assert_allclose(*map(backend.get, gradients), atol=2e-3)


def _check_vast_layers(backend, image):
    """On a view of two corners, which lie more than 2**31 elements apart."""
    far = image[:, :, :: 2**16 - 1, -9:]
    far[...] = backend.put(noise(1, 1, 2, 9, dtype="f2"))
    weight, offset = backend.put([noise(2, 1, 3, 3, dtype="f2"), noise(1, 18, 2, 9)])
    for layer in [
        *(partial(nn.conv2d, weight=weight, padding=1, algo=algo) for algo in ALGORITHMS),
        partial(cuvision.deform_conv2d, offset=offset, weight=weight, padding=1),
        partial(nn.max_pool2d, kernel_size=2, stride=1),
        partial(nn.batch_norm, running_mean=None, running_var=None, training=True),
    ]:
        assert layer(far).tolist() == layer(far.copy()).tolist()


@pytest.mark.slow
def test_arrays_of_more_than_2_31_elements(backend):
    """One test, because the emulator takes seconds to poison so much memory."""
    image = backend.xp.empty((1, 1, 2**16, 2**15 + 8), np.float16)  # only corners are touched
    image[0, 0, -12:, -12:] = backend.put(np.full((12, 12), 3, np.float16))
    corner = backend.put(np.ones((1, 1, 1, 2), np.float32))
    assert cuvision.grid_sample(image, corner, align_corners=True).item() == 3
    assert cuvision.grid_sample(image[..., ::-1, ::-1], -corner, "nearest", "border").item() == 3
    corner, ones = corner * (1 - 2**-13), backend.put(np.ones((1,) * 4, np.float16))
    slopes = cuvision.grid_sample_backward(ones, image, corner, wrt="grid")
    assert slopes.grid.tolist() == [[[[0, 0]]]]  # the poison around the corner is not flat
    assert cuvision.warp(image, [[1, 0, 2**15], [0, 1, 2**16 - 4]], 1, inverse=True).item() == 3
    # Its rows as pixels, of one head of four channels.
    value, middle = image[0, :, :, None, -4:], np.full((1,) * 5 + (2,), (0.5, 1 - 2**-14))
    attended = cuvision.ms_deform_attn(value, [(2**16, 1)], middle.tolist(), ones[None])
    assert attended.tolist() == [[[3] * 4]]
    _check_vast_layers(backend, image)
    for op in OPS.values():
        _check_vast_input(backend, op, image)
        # Two regions' results, more than 2**31 elements apart.
        _check_vast_result(backend, op, image[0, 0, :: 2**16 - 1, :4].reshape(2, 1, 2, 2))


@pytest.mark.slow
def test_crops_of_more_than_2_31_elements():
    image = np.broadcast_to(np.arange(64, dtype=np.uint8), (1, 2, 2, 64)).copy()
    boxes = np.tile(np.float32([0, 0, 0, 1, 1]), (2**11 + 1, 1))
    boxes[:-1, 0] = -1
    crops = cuvision.roi_align(image, boxes, 128, layout="NHWC")
    assert crops.size > 2**31
    assert (crops[-1] == np.arange(64)).all()
    assert not crops[-2].any()


def test_a_batch_of_more_than_65535_images(backend):
    images = noise(65_540, 1, 1, 1)
    grid = np.zeros((len(images), 1, 1, 2), np.float32)
    np.testing.assert_array_equal(backend.call(cuvision.grid_sample, images, grid), images)


def test_an_axis_of_2_31_is_refused(backend):
    boxes = backend.put(np.broadcast_to(np.float32(0), (2**31, 4)))
    with pytest.raises(ValueError, match=r"^nms: each axis of boxes must be shorter than 2\*\*31"):
        cuvision.nms(boxes, boxes[:, 0], 0.5)


def test_more_images_than_a_float32_can_index_are_refused(backend):
    images = backend.put(np.broadcast_to(np.float32(0), (2**24 + 1, 1, 1, 1)))
    with pytest.raises(ValueError, match=r"^roi_align: input must have at most 2\*\*24 images"):
        cuvision.roi_align(images, [[2**24, 0, 0, 1, 1]], 1)


def test_2_31_regions_are_refused(backend):
    boxes = backend.put(np.broadcast_to(np.float32(0), (2, 2**30, 4)))
    with pytest.raises(ValueError, match=r"^roi_align: boxes must number fewer than 2\*\*31"):
        cuvision.roi_align(backend.put(noise(2, 1, 4, 4)), boxes, 1)


@pytest.mark.slow
def test_masks_of_more_than_2_31_pixels(backend):
    height, width = size = 2**15, 2**15 + 64
    box = np.float32([width - 40, height - 3, width, height])
    boxes, ones = backend.put([np.stack([box * 0, box]), np.ones((2, 1, 1), "f4")])
    for masks in (
        lambda: cuvision.paste_masks(ones, boxes, size, threshold=0),
        lambda: cuvision.prototype_masks(ones[:1], ones[:, 0], boxes, size),
    ):
        masks = masks()
        assert masks.size > 2**31
        corners = backend.get(masks[:, -5:, -50:])
        assert corners.sum() == corners[1, -3:, -40:].sum() == 120
    if backend.is_gpu and control.IS_ACTIVE:
        return  # reading them all would take the emulator 2**27 threads
    tall = masks.reshape(1, 2 * height, width)
    runs = [2 * height * (width - 39) - 3, 3, *[2 * height - 3, 3] * 39]
    assert cuvision.rle_encode(tall) == [{"size": [2 * height, width], "counts": spelled(runs)}]
    everything = backend.xp.broadcast_to(backend.xp.ones(width, bool), tall.shape)
    assert cuvision.mask_iou(tall, everything).item() == pytest.approx(120 / tall.size)
