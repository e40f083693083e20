"""The region kernels' rarer paths."""

from functools import partial

import numpy as np
import pytest

import cuvision
from tests.emulator import control
from tests.ops.regions.helpers import BOXES, OPS
from tests.ops.regions.reference.roi_align import roi_align
from tests.support.helpers import assert_close, noise


@pytest.mark.emulator
@pytest.mark.parametrize("op", OPS.values(), ids=str)
def test_only_the_deterministic_backward_is_the_same_in_every_order(gpu, op):
    boxes = op.boxes(np.tile(BOXES, (8, 1)))
    arguments = noise(len(boxes), 3, 3, 4), op.images(), boxes, (3, 4)
    for deterministic in (False, True):
        results = set()
        for schedule in control.schedules():
            with schedule:
                results.add(op.gradient(gpu, *arguments, deterministic=deterministic).tobytes())
        assert (len(results) == 1) == deterministic


def test_more_regions_than_one_launch_takes(gpu, monkeypatch):
    monkeypatch.setattr("cuvision._ops.regions.gpu.roi_forward.MAX_BLOCKS_X", 4)
    arguments = noise(2, 3, 13, 17), BOXES, (17, 2), 1, 1
    assert_close(gpu.call(cuvision.roi_align, *arguments), roi_align(*arguments), np.float32)
    monkeypatch.setattr("cuvision._ops.regions.gpu.roi_backward.MAX_BLOCKS_X", 4)
    op = partial(cuvision.roi_align_backward, sampling_ratio=1)
    arguments = noise(len(BOXES), 3, 2, 2), *arguments[:2], 2
    assert_close(gpu.call(op, *arguments), op(*arguments), np.float32)
