"""Real frameworks' arrays and results. Each test runs where its framework is installed."""

import itertools

import numpy as np
import pytest

import cuvision
from cuvision import nn
from tests import test_deform_conv2d
from tests.support import FLOATS, noise
from tests.test_grid_sample import MODES, PADDINGS, make_grid

pytestmark = pytest.mark.filterwarnings("ignore")  # the frameworks' own, on import


def torch_array(array):
    torch = pytest.importorskip("torch")
    return torch.tensor(array.astype(np.float64)).to(getattr(torch, array.dtype.name))


def jax_array(array):
    return pytest.importorskip("jax.numpy").asarray(array)


def tensorflow_array(array):
    return pytest.importorskip("tensorflow").constant(array)


@pytest.mark.parametrize("convert", [torch_array, jax_array, tensorflow_array])
def test_the_first_argument_gets_its_own_kind_back(convert):
    grid = noise(2, 4, 4, 2)
    for dtype in FLOATS[:3]:
        images = noise(2, 3, 5, 7, dtype=dtype)
        foreign = convert(images)
        result = cuvision.grid_sample(foreign, convert(grid))
        assert (type(result), result.dtype) == (type(foreign), foreign.dtype)
        expected = cuvision.grid_sample(images, convert(grid))
        assert type(expected) is np.ndarray
        np.testing.assert_array_equal(cuvision.from_dlpack(result), expected, strict=True)
        flipped = cuvision.to_framework(images[::-1], like=foreign)
        np.testing.assert_array_equal(cuvision.from_dlpack(flipped), images[::-1])
        large = cuvision.grid_sample(images, noise(2, 64, 64, 2))
        assert np.shares_memory(cuvision.from_dlpack(cuvision.to_framework(large, foreign)), large)
    boxes = convert(np.float32([[0, 0, 4, 4], [0, 0, 4, 5]]))
    assert cuvision.from_dlpack(cuvision.nms(boxes, [1, 2], 0.5)).tolist() == [1]
    assert cuvision.nms(boxes[:0], [], 0.5).shape == (0,)
    assert cuvision.roi_align(foreign, [boxes, boxes], 2).shape == (4, 3, 2, 2)


def test_a_lazily_negated_torch_tensor_keeps_its_sign():
    torch = pytest.importorskip("torch")
    scores = torch.tensor([1j, 2j]).conj().imag
    assert cuvision.nms(torch.zeros(2, 4), scores, 0.5).tolist() == [0, 1]


@pytest.mark.parametrize("size", [(11, 14), (5, 6, 7)], ids=str)
@pytest.mark.parametrize("mode", MODES)
def test_sampling_and_its_gradients_equal_torchs(backend, size, mode):
    torch = pytest.importorskip("torch")
    if (len(size), mode) == (3, "bicubic"):
        pytest.skip("torch has no tricubic")
    dims, functional = len(size), torch.nn.functional
    input, grads = noise(2, 3, *size, dtype="f8"), noise(2, 3, *size, dtype="f8", seed=1)
    theta = noise(2, dims, dims + 1, dtype="f8") * 2
    for padding, aligns in itertools.product(PADDINGS, [False, True]):
        leaves = [torch.tensor(array, requires_grad=True) for array in (input, theta)]
        their_grid = functional.affine_grid(leaves[1], input.shape, aligns)
        theirs = functional.grid_sample(leaves[0], their_grid, mode, padding, aligns)
        expected = torch.autograd.grad(theirs, [*leaves, their_grid], torch.tensor(grads))

        grid = backend.call(cuvision.affine_grid, theta, input.shape, aligns)
        result = backend.call(cuvision.grid_sample, input, grid, mode, padding, aligns)
        ours = backend.call(
            cuvision.grid_sample_backward, grads, input, grid, mode, padding, aligns
        )
        of_theta = backend.call(
            cuvision.affine_grid_backward, ours.grid, theta, input.shape, aligns
        )
        pairs = zip((result, ours.input, of_theta, ours.grid), (theirs, *expected), strict=True)
        for array, tensor in pairs:
            np.testing.assert_allclose(array, tensor.detach().numpy(), 1e-10, 1e-10)


def test_the_grids_gradient_at_kinks_equals_torchs(backend):
    torch = pytest.importorskip("torch")
    input, grid = noise(1, 3, 9, 17, dtype="f8"), make_grid(1, 20, 20, dtype="f8")
    for padding, aligns in itertools.product(PADDINGS, [False, True]):
        leaf = torch.tensor(grid, requires_grad=True)
        theirs = torch.nn.functional.grid_sample(
            torch.tensor(input), leaf, "bilinear", padding, aligns
        )
        theirs.sum().backward()
        arguments = np.ones(theirs.shape), input, grid, "bilinear", padding, aligns
        ours = backend.call(cuvision.grid_sample_backward, *arguments)
        np.testing.assert_allclose(ours.grid, leaf.grad.numpy(), 1e-10, 1e-10)


def assert_equals_torchs(backend, forward, backward, theirs, arrays, **options):
    """The result and every gradient. `arrays` are the differentiable arguments."""
    torch = pytest.importorskip("torch")
    leaves = {name: torch.tensor(array, requires_grad=True) for name, array in arrays.items()}
    result = theirs(**leaves, **options)
    grads = noise(*result.shape, dtype="f8")
    expected = result, *torch.autograd.grad(result, list(leaves.values()), torch.tensor(grads))
    gradients = backend.call(backward, grads, **arrays, **options)
    gradients = [gradients] if len(arrays) == 1 else [getattr(gradients, name) for name in arrays]
    ours = backend.call(forward, **arrays, **options), *gradients
    for array, tensor in zip(ours, expected, strict=True):
        np.testing.assert_allclose(array, tensor.detach().numpy(), 1e-10, 1e-10, strict=True)


@pytest.mark.parametrize("stride", [1, (2, 3)])
def test_convolutions_and_their_gradients_equal_torchs(backend, stride):
    torch, torchvision = map(pytest.importorskip, ("torch", "torchvision"))
    window = {"stride": stride, "padding": (1, 2), "dilation": (1, 2)}
    deformed = test_deform_conv2d.operands(12, 2, 3, dtype="f8", **window)
    arrays = {name: array for name, array in deformed.items() if name not in window}
    ops = cuvision.deform_conv2d, cuvision.deform_conv2d_backward, torchvision.ops.deform_conv2d
    assert_equals_torchs(backend, *ops, arrays, **window)
    del arrays["offset"], arrays["mask"]
    ops = nn.conv2d, nn.conv2d_backward, torch.nn.functional.conv2d
    assert_equals_torchs(backend, *ops, arrays, **window, groups=2)
    arrays["weight"] = noise(4, 12, 2, 4, dtype="f8")
    assert_equals_torchs(backend, *ops, arrays, padding="same")


@pytest.mark.parametrize("flag", [False, True])
def test_pooling_and_batch_norm_and_their_gradients_equal_torchs(backend, flag):
    functional = pytest.importorskip("torch").nn.functional
    input = noise(2, 3, 8, 21, dtype="f8")
    window = {"kernel_size": (3, 2), "stride": 2, "padding": 1, "ceil_mode": flag}
    ops = nn.max_pool2d, nn.max_pool2d_backward, functional.max_pool2d
    tied = np.where(input > 0.8, np.nan, np.round(input))
    assert_equals_torchs(backend, *ops, {"input": tied}, **window, dilation=(1, 2))
    for counts in (False, True):
        ops = nn.avg_pool2d, nn.avg_pool2d_backward, functional.avg_pool2d
        assert_equals_torchs(backend, *ops, {"input": input}, **window, count_include_pad=counts)
    arrays = {"input": input, "weight": noise(3, dtype="f8"), "bias": noise(3, dtype="f8")}
    ops = nn.batch_norm, nn.batch_norm_backward, functional.batch_norm
    assert_equals_torchs(backend, *ops, arrays, running_mean=None, running_var=None, training=True)
