"""COCO's own tools give the same strings and the same overlaps."""

import numpy as np
import pytest

import cuvision
from tests.ops.masks.helpers import blobs, specks
from tests.support.helpers import require

require("pycocotools")
from pycocotools import mask as coco  # noqa: E402


def encoded(masks):
    return coco.encode(np.asfortranarray(masks.transpose(1, 2, 0), np.uint8))


@pytest.mark.parametrize("size", [(1, 1), (97, 131), (427, 640)])
def test_rle_encode(backend, size):
    masks = np.vstack([specks(*size), blobs(2, *size), [np.indices(size).sum(0) % 2 == 0]])
    expected = [{**record, "counts": record["counts"].decode()} for record in encoded(masks)]
    assert backend.call(cuvision.rle_encode, masks) == expected


@pytest.mark.parametrize(("metric", "is_crowd"), [("iou", 0), ("ioa", 1)])
def test_overlaps(backend, metric, is_crowd):
    found, truth = blobs(6, 50, 70), blobs(5, 50, 70)
    expected = coco.iou(encoded(found), encoded(truth), [is_crowd] * 5)
    result = backend.call(cuvision.mask_iou, found, truth, metric=metric)
    np.testing.assert_allclose(result, expected, rtol=2**-23)
    boxes = coco.toBbox(encoded(found)), coco.toBbox(encoded(truth))
    result = backend.call(cuvision.box_iou, *boxes, "xywh", metric=metric)
    np.testing.assert_allclose(result, coco.iou(*boxes, [is_crowd] * 5), rtol=1e-15)
