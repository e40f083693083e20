import json

import numpy as np
import pytest

from cuvision import rle_encode
from tests.emulator import control
from tests.ops.masks.helpers import blobs, specks
from tests.ops.masks.reference import rle_encode as reference
from tests.support.helpers import FLOATS, VIEWS, assert_refused, noise


def check(backend, masks):
    result = backend.call(rle_encode, masks)
    assert json.loads(json.dumps(result)) == result == reference.rle_encode(masks)


def by_column(masks):
    return masks.swapaxes(1, 2).copy().swapaxes(1, 2)


@pytest.mark.parametrize("layout", [np.asarray, by_column])
@pytest.mark.parametrize("size", [(1, 1), (1, 130), (130, 1), (32, 64), (64, 32), (65, 129)])
def test_sizes(backend, size, layout):
    checkerboard = np.indices(size).sum(0) % 2 == np.arange(2)[:, None, None]
    check(backend, layout(np.vstack([specks(*size), blobs(3, *size), checkerboard])))


def test_all_clear_and_all_set(backend):
    masks = np.stack([np.zeros((4, 5), bool), np.ones((4, 5), bool)])
    assert [mask["counts"] for mask in backend.call(rle_encode, masks)] == ["d0", "0d0"]
    check(backend, masks[:1])


@pytest.mark.parametrize("dtype", [*FLOATS, np.uint8, np.int16, np.int64], ids=str)
def test_any_value_but_zero_is_set(backend, dtype):
    check(backend, np.where(blobs(3, 9, 80), noise(3, 9, 80, low=1, high=99), -0.0).astype(dtype))


@pytest.mark.parametrize("view", VIEWS)
def test_views(backend, view):
    check(backend, VIEWS[view](blobs(3, 70, 66)))


@pytest.mark.parametrize("shape", [(0, 3, 3), (2, 0, 3), (2, 3, 0)])
def test_no_pixels(backend, shape):
    check(backend, np.zeros(shape, bool))


def test_many_groups_of_masks_keep_their_order(monkeypatch):
    monkeypatch.setattr("cuvision._ops.masks.cpu.find_changes._PIXELS_PER_TASK", 200)
    masks = blobs(201, 8, 9)
    assert rle_encode(masks) == reference.rle_encode(masks)


@pytest.mark.emulator
def test_a_gpu_syncs_twice_and_a_plan_serves_any_number_of_runs(gpu):
    for masks in (specks(40, 50), blobs(10, 40, 50)):
        moved = gpu.put(masks)
        with control.counting() as counts:
            result = rle_encode(moved)
        assert (result, counts.syncs, counts.uploads) == (reference.rle_encode(masks), 2, 0)


def test_bad_input(backend):
    message = r"masks must be \[N, H, W\].*pass masks\[None\]"
    assert_refused(backend, rle_encode, {"masks": noise(4, 4)}, ValueError, message)
