"""Real frameworks' arrays go in and come back. Each test runs where its framework is installed."""

import numpy as np
import pytest

import cuvision
from tests.support import FLOATS, noise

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
