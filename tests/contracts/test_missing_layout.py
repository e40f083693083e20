"""With no `layout`, images have their channels second, unless they are plainly frames."""

import inspect

import numpy as np
import pytest

import cuvision
from tests.support.helpers import frames, noise

CALLS = {
    "warp": (np.eye(2, 3), 2),
    "grid_sample": (noise(1, 2, 2, 2),),
    "roi_align": (np.float32([[0, 0, 0, 2, 2]]), 2),
    "roi_align_rotated": (np.float32([[0, 1, 1, 2, 2, 0]]), 2),
}


@pytest.mark.parametrize("name", CALLS)
def test_frames_need_a_layout(backend, name):
    def launch_shape(images, **options):
        return backend.call(getattr(cuvision, name), images, *CALLS[name], **options).shape

    for channels in (1, 3, 4):
        with pytest.raises(ValueError, match=f'^{name}: input .* pass layout="NHWC"'):
            launch_shape(frames(1, 17, 17, channels))
    assert launch_shape(frames(1, 17, 17, 3), layout="NHWC") == (1, 2, 2, 3)
    assert launch_shape(frames(1, 17, 17, 3), layout="NCHW") == (1, 17, 2, 2)
    for shape in [(17, 17, 5), (16, 17, 3), (17, 16, 3)]:
        assert launch_shape(frames(1, *shape)) == (1, shape[0], 2, 2)
    if name == "warp":
        with pytest.raises(ValueError, match='pass layout="NHWC"'):
            launch_shape(noise(1, 17, 17, 3))
    else:  # a narrow feature map
        assert launch_shape(noise(1, 17, 17, 3)) == (1, 17, 2, 2)


def test_so_do_volumes_and_a_grids_gradient(backend):
    with pytest.raises(ValueError, match='pass layout="NHWC"'):
        backend.call(cuvision.grid_sample, frames(1, 2, 17, 17, 3), noise(1, 1, 1, 1, 3))
    arrays = noise(1, 17, 2, 2), frames(1, 17, 17, 3), noise(1, 2, 2, 2)
    with pytest.raises(ValueError, match='pass layout="NHWC"'):
        backend.call(cuvision.grid_sample_backward, *arrays, wrt="grid")


def test_it_is_every_ops_default():
    public = [
        getattr(module, name) for module in (cuvision, cuvision.nn) for name in module.__all__
    ]
    signatures = [inspect.signature(op).parameters for op in public if inspect.isfunction(op)]
    assert {own["layout"].default for own in signatures if "layout" in own} == {None}
