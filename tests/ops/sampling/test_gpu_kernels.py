"""The sampling kernels' rarer paths."""

import numpy as np
import pytest

import cuvision
from tests.emulator import control
from tests.ops.sampling.helpers import smooth_grid
from tests.ops.sampling.reference.grid_sample import grid_gradient
from tests.support.helpers import assert_close, noise


@pytest.mark.parametrize("threads", [1, 100])
def test_a_shared_grids_images_are_summed_whole_or_in_parts(gpu, monkeypatch, threads):
    monkeypatch.setattr("cuvision._ops.sampling.gpu.grid_sample._ENOUGH_THREADS", threads)
    arguments = noise(5, 3, 4, 9) / 8, noise(5, 3, 11, 14), smooth_grid(1, (11, 14), (4, 9))
    result = gpu.call(cuvision.grid_sample_backward, *arguments, normalized=False, wrt="grid")
    assert_close(result.grid, grid_gradient(*arguments, normalized=False), np.float32)


@pytest.mark.parametrize("padding_mode", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("align_corners", [True, False])
def test_a_warp_inside_the_image_gets_the_bits_that_any_other_does(
    gpu, padding_mode, align_corners
):
    images, inside = noise(2, 3, 13, 17), noise(2, 16, 32, 2, low=-0.9, high=0.9)
    images[0, 0, 6, 8], inside[0, 0, 0] = np.inf, (0, 0)
    astray = inside.copy()
    astray[:, :, -1] = 1, -1.5  # in every warp
    options = {"padding_mode": padding_mode, "align_corners": align_corners, "fill": 2.0}
    quick, general = (
        gpu.call(cuvision.grid_sample, images, g, **options) for g in (inside, astray)
    )
    np.testing.assert_array_equal(quick[..., :-1], general[..., :-1])
    np.testing.assert_allclose(quick, cuvision.grid_sample(images, inside, **options), atol=1e-6)


@pytest.mark.emulator
@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_strided_and_channels_last_arrays_are_read_in_place(gpu, dtype):
    images = gpu.put(noise(2, 13, 17, 8, dtype=dtype)).transpose(0, 3, 1, 2)
    grid = gpu.put(noise(2, 2, 9, 9, dtype=dtype)).transpose(0, 2, 3, 1)
    for view in (images, images[:, ::-1, ::2]):
        with control.counting() as counts:
            result = cuvision.grid_sample(view, grid)
        assert (counts.launches, counts.peak_bytes) == (1, result.nbytes)
