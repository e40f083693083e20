"""This family's rows in the shared tests. ``tests/support/cases.py`` describes the tables."""

import numpy as np

import cuvision
from tests.ops.masks.helpers import specks
from tests.ops.masks.reference import masks_to_boxes as reference
from tests.support.cases import GpuCall, Kernel, gives
from tests.support.draws import Call
from tests.support.helpers import noise
from tests.support.variants import combinations


def _boxes_case(options):
    masks = specks(70, 64 if options["VECTORED"] else 63, options["PIXEL"])
    return gives(reference.masks_to_boxes(masks), cuvision.masks_to_boxes, masks)


KERNELS = {
    "masks/masks_to_boxes": Kernel(
        combinations(PIXEL=("uint8", "uint16", "uint32", "uint64"), VECTORED=(0, 1)), _boxes_case
    ),
}

GPU_CALLS = {
    "masks_to_boxes": GpuCall(cuvision.masks_to_boxes, noise(3, 9, 9) > 0.9, counts=(2, 0, 3 * 16)),
}

THREADED = {"masks_to_boxes": lambda: cuvision.masks_to_boxes(specks(1080, 1920))}


def _draw_masks_to_boxes(draw):
    shape = draw.randint(0, 3), *draw.lengths(2, 70)
    values = draw.numbers(*shape, low=1, high=5, step=1)
    masks = np.where(draw.arrays.random(shape) < 0.01, values, 0).astype(values.dtype)
    masks = masks != 0 if draw.flag() else masks
    return Call(
        cuvision.masks_to_boxes, {"masks": masks}, lambda: [reference.masks_to_boxes(masks)]
    )


PROPERTIES = {"masks_to_boxes": _draw_masks_to_boxes}
