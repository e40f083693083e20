"""Array intake and return."""

import gc
import sys
import weakref
from types import SimpleNamespace

import numpy as np
import pytest

import cuvision
from tests.emulator import control
from tests.support.helpers import FLOATS, DLPackOnly, noise, run_python

IMAGES, GRID = noise(2, 3, 5, 7), noise(2, 4, 4, 2)


class OldDLPackOnly(DLPackOnly):
    def __dlpack__(self, stream=None):
        return self.producer.__dlpack__(stream=stream)


class CudaInterfaceOnly:
    def __init__(self, array, **changes):
        self.owner = array
        self.__cuda_array_interface__ = {
            "version": 3,
            "shape": array.shape,
            "typestr": array.dtype.str,
            "strides": None if array.flags.c_contiguous else array.strides,
            "data": (array.data.ptr, True),
        } | changes


def address(array):
    return array.ctypes.data if isinstance(array, np.ndarray) else array.data.ptr


@pytest.mark.parametrize("producer", [DLPackOnly, OldDLPackOnly])
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_dlpack_is_viewed_without_a_copy(backend, producer, dtype):
    array, grid = backend.put(IMAGES.astype(dtype))[:, 1:, ::2], backend.put(GRID)
    view = cuvision.from_dlpack(producer(array))
    assert (type(view), view.dtype, view.strides) == (type(array), dtype, array.strides)
    assert address(view) == address(array)
    result = cuvision.grid_sample(producer(array), producer(grid))
    assert type(result) is type(array)
    np.testing.assert_array_equal(
        backend.get(result), backend.get(cuvision.grid_sample(array, grid))
    )


@pytest.mark.parametrize("is_writable", [True, False])
def test_a_view_is_as_writable_as_its_producer(is_writable):
    array = IMAGES.copy()
    array.flags.writeable = is_writable
    view = cuvision.from_dlpack(DLPackOnly(array))
    assert (address(view), view.flags.writeable) == (address(array), is_writable)


def test_a_view_keeps_the_producers_memory_alive_and_no_longer():
    array = noise(100)
    alive = weakref.ref(array)
    view = cuvision.from_dlpack(DLPackOnly(array))
    del array
    gc.collect()
    assert alive() is not None
    del view
    assert alive() is None


def test_the_cuda_array_interface_is_viewed_without_a_copy(gpu):
    array = gpu.put(IMAGES)[:, ::-1, 1:]
    view = cuvision.from_dlpack(CudaInterfaceOnly(array))
    assert (address(view), view.strides) == (address(array), array.strides)
    result = cuvision.grid_sample(CudaInterfaceOnly(array), CudaInterfaceOnly(gpu.put(GRID)))
    np.testing.assert_allclose(
        result.get(), cuvision.grid_sample(IMAGES[:, ::-1, 1:], GRID), atol=1e-6
    )


@pytest.mark.emulator
@pytest.mark.parametrize("producer", [DLPackOnly, CudaInterfaceOnly])
def test_a_producer_on_another_gpu_stays_there(gpu, producer):
    with gpu.xp.cuda.Device(1):
        images, grid = gpu.put([IMAGES, GRID])
    assert cuvision.grid_sample(producer(images), producer(grid)).device.id == 1


@pytest.mark.emulator
def test_the_producers_stream_is_awaited_on_the_device(gpu):
    array, stream = gpu.put(IMAGES), gpu.xp.cuda.Stream()
    with control.counting() as counts:
        cuvision.from_dlpack(CudaInterfaceOnly(array, stream=stream.ptr))
    assert (counts.stream_waits, counts.syncs) == (1, 0)


@pytest.mark.parametrize("producer", [DLPackOnly, CudaInterfaceOnly])
def test_an_empty_producer_goes_with_the_other_arrays(gpu, producer):
    with gpu.xp.cuda.Device(gpu.xp.cuda.runtime.getDeviceCount() - 1):
        images, boxes = gpu.put([IMAGES, noise(0, 5)])
    assert cuvision.roi_align(images, producer(boxes), 2).shape == (0, 3, 2, 2)


def test_a_masked_cuda_interface_is_refused(gpu):
    with pytest.raises(TypeError, match="have no mask"):
        cuvision.from_dlpack(CudaInterfaceOnly(gpu.put(IMAGES), mask=object()))


def test_big_endian_unaligned_and_subclassed_arrays():
    class Subclass(np.ndarray):
        pass

    unaligned = np.frombuffer(b"\0" + IMAGES.tobytes(), np.float32, offset=1).reshape(IMAGES.shape)
    records = np.zeros(IMAGES.shape, [("value", "f4"), ("flag", "u1")])
    records["value"] = IMAGES
    expected = cuvision.grid_sample(IMAGES, GRID)
    for images in (IMAGES.astype(">f4"), unaligned, records["value"], IMAGES.view(Subclass)):
        result = cuvision.grid_sample(images, GRID.astype(">f4"))
        assert type(result) is np.ndarray
        np.testing.assert_array_equal(result, expected, strict=True)


def test_the_fields_of_packed_records(backend):
    records = np.zeros(40, [("flag", "u1"), ("box", "f4", 4), ("score", "f4"), ("label", "u2")])
    records["box"], records["score"] = noise(40, 4) + np.float32([0, 0, 2, 2]), noise(40)
    memory = backend.put(records.view(np.uint8))
    boxes, scores = records["box"], records["score"]
    expected = cuvision.nms(boxes.copy(), scores.copy(), 0.3).tolist()
    if backend.is_gpu:
        boxes = backend.xp.ndarray(boxes.shape, np.float32, memory.data + 1, boxes.strides)
        scores = backend.xp.ndarray(scores.shape, np.float32, memory.data + 17, scores.strides)
    assert cuvision.nms(boxes, scores, 0.3).tolist() == expected


@pytest.mark.emulator
def test_an_export_waits_for_the_stream_of_the_arrays_own_gpu(gpu, monkeypatch):
    cuda = gpu.xp.cuda
    with cuda.Device(1):
        array, ours, theirs = gpu.put(IMAGES), cuda.Stream(non_blocking=True), cuda.Stream()
    torch = SimpleNamespace(Tensor=str, from_dlpack=lambda x: x.__dlpack__(stream=theirs.ptr))
    monkeypatch.setitem(sys.modules, "torch", torch)
    with cuda.Device(1), ours, cuda.Device(0), control.counting() as counts:
        cuvision.to_framework(array, like="a tensor")
    assert counts.stream_waits == 1


def test_a_masked_array_is_refused():
    with pytest.raises(TypeError, match=r"^nms: scores .*mask.*filled"):
        cuvision.nms(noise(2, 4), np.ma.array([1, 2], mask=[0, 1]), 0.5)


def test_a_tensor_that_requires_a_gradient_is_refused():
    tensor = DLPackOnly(IMAGES)
    tensor.requires_grad = True
    with pytest.raises(ValueError, match=r"^grid_sample: input requires .* input\.detach\(\)"):
        cuvision.grid_sample(tensor, GRID)


def test_an_array_that_cannot_be_exported_is_named():
    with pytest.raises(TypeError, match=r"^grid_sample: grid must be a dense array .* DLPack says"):
        cuvision.grid_sample(IMAGES, DLPackOnly(GRID.astype("datetime64[s]")))


def test_an_unsupported_device_is_named():
    tensor = DLPackOnly(IMAGES)
    tensor.__dlpack_device__ = lambda: (8, 0)
    with pytest.raises(ValueError, match=r"^grid_sample: input must be on the CPU .* got Metal"):
        cuvision.grid_sample(tensor, GRID)


def test_to_framework_takes_only_our_arrays():
    assert cuvision.to_framework(IMAGES, like=[1.0]) is IMAGES
    with pytest.raises(TypeError, match=r"^to_framework: array must be a NumPy or CuPy array"):
        cuvision.to_framework([1.0], like=IMAGES)


def test_gpu_data_without_cupy_says_what_to_install():
    code = """
        import sys, cuvision
        sys.modules["cupy"] = None
        try:
            cuvision.from_dlpack(type("OnGpu", (), {"__cuda_array_interface__": {}})())
        except ImportError as error:
            print(error)
    """
    assert "needs CuPy; install cuvision with its cuda12, cuda13 or rocm extra" in run_python(code)
