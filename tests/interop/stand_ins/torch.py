"""As much of torch's CUDA side as cuvision and its tests use, under torch's own names.

Like torch, it has its own current stream, an allocator that reuses a block at once on the stream
that it was allocated on, and a private pool for each graph.
"""

import contextlib
import threading
from types import SimpleNamespace

import cupy
import ml_dtypes
import numpy as np

from cuvision._gpu.streams import on_stream


class dtype:
    def __init__(self, kind):
        self.numpy = np.dtype(kind)

    def __str__(self):
        return f"torch.{self.numpy.name}"


_KINDS = "?", "u1", "i4", "i8", "f2", "f4", "f8", ml_dtypes.bfloat16
_DTYPES = {np.dtype(kind).name: dtype(kind) for kind in _KINDS}
_state, _pool = threading.local(), cupy.cuda.MemoryPool()


def __getattr__(name):
    if name not in _DTYPES:
        raise AttributeError(name)
    return _DTYPES[name]


class Stream:
    def __init__(self, *, null=False):
        self.own = cupy.cuda.Stream(null=null, non_blocking=True)
        self.cuda_stream, self.synchronize = self.own.ptr, self.own.synchronize

    def query(self):
        return self.own.done


def _current_stream(_device=None):
    return getattr(_state, "stream", None) or Stream(null=True)


@contextlib.contextmanager
def _setting(name, value):
    before = getattr(_state, name, None)
    setattr(_state, name, value)
    try:
        yield
    finally:
        setattr(_state, name, before)


@contextlib.contextmanager
def _working(device):
    pool = getattr(_state, "pool", None) or _pool
    with on_stream(device, _current_stream().cuda_stream), cupy.cuda.using_allocator(pool.malloc):
        yield


class CUDAGraph:
    def replay(self):
        self.captured.launch(_current_stream().own)


@contextlib.contextmanager
def _graph(graph, stream=None):
    stream, graph.pool = stream or Stream(), cupy.cuda.MemoryPool()
    cupy.cuda.runtime.deviceSynchronize()
    with _setting("stream", stream), _setting("pool", graph.pool):
        stream.own.begin_capture()
        try:
            yield
        finally:
            graph.captured = stream.own.end_capture()


cuda = SimpleNamespace(
    CUDAGraph=CUDAGraph,
    Stream=Stream,
    current_stream=_current_stream,
    graph=_graph,
    stream=lambda stream: _setting("stream", stream),
    synchronize=lambda: cupy.cuda.runtime.deviceSynchronize(),
)


def no_grad():
    return _setting("is_grad_enabled", False)


def is_grad_enabled():
    return getattr(_state, "is_grad_enabled", None) is not False


class Tensor:
    is_cuda, is_cpu, requires_grad = True, False, False

    def __init__(self, array, is_view=False):
        self._is_view = lambda: is_view
        self._array, self.shape, self.dtype = array, array.shape, _DTYPES[array.dtype.name]

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()

    def __dlpack__(self, **options):
        with _working(self.get_device()):
            return self._array.__dlpack__(**options)

    def get_device(self):
        return self._array.device.id

    def data_ptr(self):
        return self._array.data.ptr

    def stride(self):
        return tuple(stride // self._array.itemsize for stride in self._array.strides)

    def is_neg(self):
        return False

    def detach(self):
        return Tensor(self._array)

    def resolve_neg(self):
        return self

    def view(self, dtype):
        return Tensor(self._array.view(dtype.numpy))

    def as_strided(self, shape, steps, offset):
        array, size = self._array, self._array.itemsize
        strides = [step * size for step in steps]
        return Tensor(cupy.ndarray(shape, array.dtype, array.data + offset * size, strides), True)

    def copy_(self, source):
        with _working(self.get_device()):
            self._array[...] = source._array
        return self

    def zero_(self):
        with _working(self.get_device()):
            self._array.fill(0)
        return self

    def cpu(self):
        with _working(self.get_device()):
            array = self._array.get()
        return SimpleNamespace(numpy=lambda: array)


def _number_of(device):
    return cupy.cuda.runtime.getDevice() if device == "cuda" else device


def empty(shape, *, dtype, device):
    with _working(_number_of(device)):
        return Tensor(cupy.empty(shape, dtype.numpy))


def empty_like(tensor):
    return empty(tensor.shape, dtype=tensor.dtype, device=tensor.get_device())


def tensor(array, *, device):
    with _working(_number_of(device)):
        return Tensor(cupy.asarray(array, blocking=True))


def from_dlpack(producer):
    with _working(producer.__dlpack_device__()[1]):
        return Tensor(cupy.from_dlpack(producer))
