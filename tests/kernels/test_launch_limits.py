"""Work that is too large, or too small, for the usual grid of blocks."""

import importlib
import pkgutil
from functools import partial

import numpy as np
import pytest

import cuvision
from tests.emulator import control
from tests.ops.convolution.helpers import ALGORITHMS, check_conv2d, conv2d_operands
from tests.ops.masks.helpers import specks
from tests.ops.normalization.helpers import batch_norm_operands, check_batch_norm
from tests.ops.regions.helpers import BOXES
from tests.ops.regions.reference.roi_align import roi_align
from tests.ops.sampling.helpers import attention_scene, make_grid
from tests.ops.sampling.reference.grid_sample import grid_sample
from tests.ops.suppression.helpers import assert_same, head
from tests.support.helpers import assert_close, noise
from tests.support.scenes import scene


def lower_limits(monkeypatch):
    """Allow two blocks along each axis of a grid, wherever launch code has imported the limits."""
    for found in pkgutil.walk_packages(cuvision.__path__, "cuvision."):
        if "gpu." in found.name:
            module = importlib.import_module(found.name)
            for name in vars(module).keys() & {"MAX_BLOCKS_X", "MAX_BLOCKS_YZ"}:
                monkeypatch.setattr(module, name, 2)


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
def test_blocks_that_take_all_the_channels(gpu, monkeypatch, layout):
    # As when there are regions or locations enough to fill a GPU.
    monkeypatch.setattr("cuvision._ops.regions.gpu.roi_forward.ENOUGH_BLOCKS", 1)
    monkeypatch.setattr("cuvision._ops.sampling.gpu.grids.ENOUGH_BLOCKS", 1)
    images = noise(2, 300, 13, 17)
    axes = (0, 2, 3, 1) if layout == "NHWC" else (0, 1, 2, 3)
    for op, reference, arguments in [
        (cuvision.roi_align, roi_align, (BOXES, 7, 1, 2)),
        (cuvision.grid_sample, grid_sample, (make_grid(2, 5, 5),)),
    ]:
        result = gpu.call(op, images.transpose(axes).copy(), *arguments, layout=layout)
        assert_close(result, reference(images, *arguments).transpose(axes), images.dtype)


def test_more_blocks_than_one_launch_takes(gpu, monkeypatch):
    lower_limits(monkeypatch)
    boxes = scene(900).reshape(3, 300, 4)
    for op, arguments in [
        (cuvision.box_area, (boxes,)),
        (cuvision.box_iou, (boxes, boxes[:, :40])),
        (partial(cuvision.box_iou, paired=True), (boxes, boxes[::-1].copy())),
        (cuvision.masks_to_boxes, (specks(70, 63),)),
    ]:
        np.testing.assert_array_equal(gpu.call(op, *arguments), op(*arguments))
    images, grid, theta = noise(3, 2, 5, 5), noise(3, 4, 4, 2), noise(3, 2, 3)
    grads, *attention = attention_scene(batch=3)
    for op, arguments in [
        (cuvision.transform_boxes, (boxes / 500, theta)),
        (cuvision.warp, (images, theta + np.eye(2, 3) * 3, 4)),
        (cuvision.affine_grid, (theta, images.shape)),
        (cuvision.affine_grid_backward, (grid, theta, (3, 1, 4, 4))),
        (cuvision.ms_deform_attn, attention),
    ]:
        assert_close(gpu.call(op, *arguments), op(*arguments), np.float32)
    for op, arguments in [
        (cuvision.grid_sample_backward, (noise(3, 2, 4, 4), images, grid)),
        (cuvision.ms_deform_attn_backward, (grads, *attention)),
    ]:
        expected = vars(op(*arguments))
        for name, gradient in vars(gpu.call(op, *arguments)).items():
            assert_close(gradient, expected[name], np.float32)
    arguments = *head(3, 300, 9), 0.5
    for multi_label in (True, False):
        op = partial(cuvision.multiclass_nms, score_threshold=0.9, multi_label=multi_label)
        for schedule in control.schedules():
            with schedule:
                assert_same(gpu.call(op, *arguments), op(*arguments))


def test_layers_with_more_blocks_than_one_launch_takes(gpu, monkeypatch):
    lower_limits(monkeypatch)
    monkeypatch.setattr("cuvision._gpu.reductions._PIXELS_PER_THREAD", 1)
    arguments = conv2d_operands(10, 10, size=(19, 20))
    for algo in ALGORITHMS:
        check_conv2d(gpu, arguments, algo)
    check_batch_norm(gpu, batch_norm_operands((2, 10, 19, 20)), True)


@pytest.mark.usefixtures("cupy")
def test_division_by_magic_is_exact():
    from cuvision._gpu.loader import division_magic

    powers = [2**bits + step for bits in range(1, 31) for step in (-1, 0, 1)]
    for divisor in [*powers, 2**31 - 1, *np.random.default_rng(0).integers(1, 2**31, 999).tolist()]:
        multiplier, shift = division_magic(divisor)
        last = (2**31 - 1) // divisor * divisor
        assert multiplier < 2**32
        for number in (0, divisor - 1, divisor, last - 1, last, 2**31 - 1):
            assert number * multiplier >> 31 >> shift == number // divisor
