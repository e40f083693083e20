"""This family's rows in the shared tests. ``tests/support/cases.py`` describes the tables."""

import numpy as np

import cuvision
from cuvision._diagnostics.check import arrays_in
from tests.ops.masks.helpers import assert_thresholded, blobs, scattered_boxes, specks
from tests.ops.masks.reference import masks_to_boxes as reference
from tests.ops.masks.reference import stretch_masks
from tests.ops.masks.reference.mask_iou import mask_iou
from tests.ops.masks.reference.rle_encode import rle_encode
from tests.support.cases import GpuCall, Kernel, gives
from tests.support.draws import Call
from tests.support.helpers import noise
from tests.support.variants import FLOAT_NAMES, combinations


def _boxes_case(options):
    masks = specks(70, 64 if options["VECTORED"] else 63, options["PIXEL"])
    return gives(reference.masks_to_boxes(masks), cuvision.masks_to_boxes, masks)


def _iou_case(options):
    masks = blobs(5, 65, 80 if options.get("VECTORED") else 63, options.get("PIXEL", bool))
    return gives(mask_iou(masks, masks[:3]).astype("f4"), cuvision.mask_iou, masks, masks[:3])


def _changes_case(_):
    masks = blobs(5, 40, 63)

    def check(backend):
        assert backend.call(cuvision.rle_encode, masks) == rle_encode(masks)

    return check


def _stretch_case(options):
    boxes = np.float32([[0, 0, 150, 40], [5, 3, 9, 9]])
    arguments = noise(3, 9, 40, dtype=options["PLANE"]), noise(2, 3), boxes, (40, 150)
    values = stretch_masks.prototype_masks(*arguments)
    return lambda gpu: assert_thresholded(gpu.call(cuvision.prototype_masks, *arguments), values, 0)


_PIXELS = combinations(PIXEL=("uint8", "uint16", "uint32", "uint64"), VECTORED=(0, 1))
KERNELS = {
    "masks/find_changes": Kernel([{}], _changes_case),
    "masks/mask_iou": Kernel([{}], _iou_case),
    "masks/masks_to_boxes": Kernel(_PIXELS, _boxes_case),
    "masks/pack_bits": Kernel(_PIXELS, _iou_case),
    "masks/stretch_masks": Kernel(combinations(PLANE=FLOAT_NAMES), _stretch_case),
}

_MASKS, _BOXES, _ONE_LAUNCH = blobs(3, 8, 8), scattered_boxes(3, 20, 30), (1, 0, 0)
GPU_CALLS = {
    "masks_to_boxes": GpuCall(cuvision.masks_to_boxes, noise(3, 9, 9) > 0.9, counts=(2, 0, 3 * 16)),
    "mask_iou": GpuCall(
        cuvision.mask_iou, _MASKS, _MASKS[:2], counts=(3, 0, 5 * 8), mixes_devices=True
    ),
    "paste_masks": GpuCall(
        cuvision.paste_masks, noise(3, 5, 5), _BOXES, (20, 30), counts=_ONE_LAUNCH,
        mixes_devices=True,
    ),
    "prototype_masks": GpuCall(
        lambda *given: cuvision.prototype_masks(*given, (20, 30), matrix=np.eye(2, 3)),
        noise(4, 5, 8, dtype="f2"), noise(3, 4, dtype="f2"), _BOXES, counts=_ONE_LAUNCH,
    ),
}  # fmt: skip

_HD, _HD_BOXES = (720, 1280), scattered_boxes(20, 720, 1280)
THREADED = {
    "masks_to_boxes": lambda: cuvision.masks_to_boxes(specks(1080, 1920)),
    "mask_iou": lambda: cuvision.mask_iou(specks(*_HD), specks(*_HD)[::-1]),
    "rle_encode": lambda: cuvision.rle_encode(specks(1080, 1920)),
    "paste_masks": lambda: cuvision.paste_masks(noise(20, 28, 28), _HD_BOXES, _HD),
    "prototype_masks": lambda: cuvision.prototype_masks(
        noise(8, 90, 160), noise(20, 8), _HD_BOXES, _HD, stride=8
    ),
}


def _masks(draw, size, share):
    shape = draw.randint(0, 3), *size
    values = draw.numbers(*shape, low=1, high=5, step=1)
    masks = np.where(draw.arrays.random(shape) < share, values, 0).astype(values.dtype)
    return masks != 0 if draw.flag() else masks


def _draw_masks_to_boxes(draw):
    masks = _masks(draw, draw.lengths(2, 70), 0.01)
    return Call(
        cuvision.masks_to_boxes, {"masks": masks}, lambda: [reference.masks_to_boxes(masks)]
    )


def _draw_mask_iou(draw):
    size, metric = draw.lengths(2, 70), draw.choice(["iou", "ios", "ioa"])
    given = {"masks1": _masks(draw, size, 0.3), "masks2": _masks(draw, size, 0.6), "metric": metric}
    return Call(cuvision.mask_iou, given, lambda: [mask_iou(**given)])


def _draw_rle_encode(draw):
    masks = _masks(draw, draw.lengths(2, 70), draw.choice([0.01, 0.5, 0.99]))
    return Call(cuvision.rle_encode, {"masks": masks}, lambda: list(arrays_in(rle_encode(masks))))


def _stretch_call(draw, name, arguments, *axes):
    boxes = draw.numbers(*axes, 4, low=-5, high=30)
    boxes[..., 2:] += draw.choice([0, 20])
    arguments |= {"boxes": boxes, "size": draw.lengths(2, 50)}
    threshold = draw.choice([-0.3, 0.1])  # no value is within rounding of these, but by chance

    def check(masks):
        assert_thresholded(masks, getattr(stretch_masks, name)(**arguments), threshold)

    return Call(getattr(cuvision, name), {**arguments, "threshold": threshold}, lambda: [check])


def _draw_paste_masks(draw):
    axes = draw.lengths(draw.randint(0, 2), 3)
    masks = draw.data(*axes, *draw.lengths(2, 9), may_be_special=False)
    return _stretch_call(draw, "paste_masks", {"masks": masks}, *axes)


def _draw_prototype_masks(draw):
    count, planes = draw.randint(0, 4), draw.lengths(3, 12)
    arguments = {
        "prototypes": draw.data(*planes, may_be_special=False),
        "coefficients": draw.numbers(count, planes[0], low=-2, high=2, special=0),
        "stride": draw.choice([1, 4, 2.5]),
        "matrix": draw.choice([None, np.array([[0.75, 0, -2], [0, -1.5, 30]])]),
    }
    return _stretch_call(draw, "prototype_masks", arguments, count)


PROPERTIES = {
    "masks_to_boxes": _draw_masks_to_boxes,
    "mask_iou": _draw_mask_iou,
    "rle_encode": _draw_rle_encode,
    "paste_masks": _draw_paste_masks,
    "prototype_masks": _draw_prototype_masks,
}
