import math

import numpy as np
import pytest

from cuvision import affine_grid, affine_grid_backward, grid_sample
from tests.ops.sampling.reference import affine_grid as reference
from tests.support.helpers import FLOATS, VIEWS, assert_close, assert_refused, noise

SIZES = [(5, 7), (1, 1), (1, 300), (290, 1), (33, 48), (3, 4, 37), (1, 1, 1), (9, 1, 130)]


def check(backend, theta, size, align_corners=None, view=np.asarray):
    real = np.float64 if theta.dtype == np.float64 else np.float32
    grid = backend.call(affine_grid, view(theta), size, align_corners)
    assert_close(grid, reference.affine_grid(theta, size, align_corners), real, positions=1)
    grads = noise(*grid.shape, dtype=real, low=0) / math.prod(size[2:])
    gradient = backend.call(affine_grid_backward, view(grads), theta, size, align_corners)
    expected = reference.affine_grid_backward(grads, size, align_corners)
    assert_close(gradient, expected, real if theta.dtype.kind == "i" else theta.dtype, positions=1)


@pytest.mark.parametrize("size", SIZES, ids=str)
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_matches_the_reference(backend, size, dtype):
    for align_corners in (None, False, True):
        check(
            backend, noise(2, len(size), len(size) + 1, dtype=dtype), (2, 3, *size), align_corners
        )


@pytest.mark.parametrize("dtype", [*FLOATS[:2], np.dtype("i1")], ids=str)
def test_other_dtypes_give_float32_grids(backend, dtype):
    check(backend, (noise(2, 2, 3) * 1.9).astype(dtype), [*np.array([2, 3, 5, 7])])


@pytest.mark.parametrize("view", VIEWS)
def test_views(backend, view):
    check(backend, noise(2, 2, 3), (2, 1, 5, 37), view=VIEWS[view])
    check(backend, noise(2, 3, 4), (2, 1, 2, 5, 37), view=VIEWS[view])


@pytest.mark.parametrize("align_corners", [False, True])
def test_the_identity_samples_the_image_itself(backend, align_corners):
    input = noise(1, 3, 11, 14)
    grid = backend.call(affine_grid, np.eye(2, 3, dtype="f4")[None], input.shape, align_corners)
    np.testing.assert_array_equal(grid, -grid[:, ::-1, ::-1])
    assert (grid.max() == 1) == align_corners
    assert_close(backend.call(grid_sample, input, grid, align_corners=align_corners), input, "f4")


def test_finite_differences(backend):
    size, theta, change = (2, 1, 3, 4, 5), noise(2, 3, 4, dtype="f8"), noise(2, 3, 4, seed=1)
    ahead, back = (backend.call(affine_grid, theta + sign * change, size) for sign in (1, -1))
    grads = noise(*ahead.shape, dtype="f8")
    gradient = backend.call(affine_grid_backward, grads, theta, size, deterministic=True)
    assert (gradient * change).sum() == pytest.approx(((ahead - back) / 2 * grads).sum(), 1e-12)


def test_a_million_locations_sum_without_drift(backend):
    grads = np.broadcast_to(np.float32(0.1), (1, 1000, 1000, 2))
    gradient = backend.call(affine_grid_backward, grads, noise(1, 2, 3), (1, 1, 1000, 1000))
    assert_close(gradient / 10**5, np.float64([[[0, 0, 1]] * 2]), "f4", positions=1)


@pytest.mark.parametrize("size", [(0, 1, 4, 4), (2, 1, 0, 4)], ids=str)
def test_empty_grids(backend, size):
    theta = noise(size[0], 2, 3)
    grid = backend.call(affine_grid, theta, size)
    assert grid.shape == (size[0], *size[2:], 2)
    gradient = backend.call(affine_grid_backward, grid, theta, size)
    np.testing.assert_array_equal(gradient, np.zeros_like(theta), strict=True)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (
            {"theta": noise(2, 3)},
            ValueError,
            r"theta must be \[N, 2, 3\] or \[N, 3, 4\].*theta\[None\]",
        ),
        ({"theta": noise(2, 3, 3)}, ValueError, "theta must be .*drop the last row"),
        ({"theta": noise(2, 3, 4)}, ValueError, r"size must be \(2, C, D, H, W\)"),
        ({"size": (4, 4)}, ValueError, r"size must be \(2, C, H, W\) .*got \(4, 4\)"),
        ({"size": (3, 1, 4, 4)}, ValueError, r"size must be \(2, C, H, W\)"),
        ({"size": 4}, TypeError, "size must be"),
        ({"size": (2, 1, -4, 4)}, ValueError, r"size\[2\] must be at least 0"),
        ({"size": (2, 1, 4, 4.0)}, TypeError, r"size\[3\] must be an integer"),
        ({"align_corners": "no"}, TypeError, "align_corners must be True or False"),
    ],
)
def test_bad_input(backend, change, error, message):
    arguments = {"theta": noise(2, 2, 3), "size": (2, 1, 4, 4)} | change
    assert_refused(backend, affine_grid, arguments, error, message)
    arguments["grad_output"] = noise(2, 4, 4, 2)
    assert_refused(backend, affine_grid_backward, arguments, error, message)


def test_a_gradient_of_another_shape_is_refused(backend):
    arguments = {"grad_output": noise(2, 2, 4, 4), "theta": noise(2, 2, 3), "size": (2, 1, 4, 4)}
    assert_refused(backend, affine_grid_backward, arguments, ValueError, "grad_output must have")
