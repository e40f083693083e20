"""`Detections.gather` and `Detections.to_numpy`."""

import numpy as np
import pytest

from cuvision import multiclass_nms
from tests.emulator import control
from tests.ops.suppression.helpers import assert_same, head
from tests.support.helpers import FLOATS, VIEWS, noise


def detect(backend, batch=2, count=30, limit=25, dtypes=("f4", "f4")):
    arrays = backend.put(list(head(batch, count, 3, dtypes=dtypes)))
    return multiclass_nms(*arrays, 0.5, score_threshold=0.8, max_detections=limit)


def check_gather(backend, found, array):
    indices = backend.get(found.indices)
    expected = np.zeros((*indices.shape, *array.shape[2:]), array.dtype)
    for image, place in np.argwhere(indices >= 0):
        expected[image, place] = array[image, indices[image, place]]
    np.testing.assert_array_equal(backend.call(found.gather, array), expected, strict=True)


@pytest.mark.parametrize("dtype", [*FLOATS, bool, np.uint8, np.int64], ids=str)
@pytest.mark.parametrize("row", [(), (32,), (17, 3), (0,)], ids=str)
def test_gather_pads_with_zeros(backend, dtype, row):
    found = detect(backend)
    assert 0 < int(found.counts.min()) <= int(found.counts.max()) < 25
    check_gather(backend, found, noise(2, 30, *row, low=1, high=99).astype(dtype))


@pytest.mark.parametrize("view", VIEWS)
def test_gather_from_views(backend, view):
    check_gather(backend, detect(backend), VIEWS[view](noise(2, 30, 5, 3)))


@pytest.mark.parametrize("shape", [(0, 9, 5), (2, 0, 5), (2, 9, 0)])
def test_gather_with_no_images_boxes_or_detections(backend, shape):
    check_gather(backend, detect(backend, *shape), noise(*shape[:2], 4))


def test_one_images_record_gathers_from_that_images_rows(backend):
    rows, (_, own) = noise(30, 4), detect(backend).unpad()
    np.testing.assert_array_equal(backend.call(own.gather, rows), rows[backend.get(own.indices)])


def test_gather_refuses_rows_that_do_not_fit(backend):
    found = detect(backend, batch=1)
    with pytest.raises(ValueError, match=r"^Detections.gather: array must be \[1, N, ...\].*None"):
        found.gather(backend.put(noise(30, 4)))
    if backend.is_gpu:
        assert not found.gather(backend.put(noise(1, 0, 4))).get().any()
        with pytest.raises(ValueError, match="on one device, got array on the CPU, indices on GPU"):
            found.gather(noise(1, 30, 4))
    else:
        with pytest.raises(ValueError, match=r"^Detections.gather: array must have a row for each"):
            found.gather(noise(1, 4, 30))


@pytest.mark.parametrize("limit", [0, 25])
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_to_numpy(backend, dtype, limit):
    options = {"score_threshold": 0.8, "max_detections": limit}
    expected = multiclass_nms(*head(2, 30, 3, dtypes=(dtype, dtype)), 0.5, **options)
    found = detect(backend, limit=limit, dtypes=(dtype, dtype))
    pairs = (found, expected), (found.unpad()[1], expected.unpad()[1])
    for record, wanted in pairs:
        assert {type(field) for field in vars(record.to_numpy()).values()} == {np.ndarray}
        assert_same(record.to_numpy(), wanted)


@pytest.mark.emulator
def test_gather_is_one_launch_and_to_numpy_one_sync(gpu):
    found, rows = detect(gpu), gpu.put(noise(2, 56, 30)).transpose(0, 2, 1)
    with control.counting() as counts:
        found.gather(rows[..., 5:].reshape(2, 30, 17, 3))
    assert (counts.launches, counts.syncs, counts.uploads) == (1, 0, 0)
    with control.counting() as counts:
        found.to_numpy()
    assert (counts.launches, counts.syncs) == (0, 1)
