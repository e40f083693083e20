"""The few changes to CuPy that running on the stand-in runtime takes."""

import ctypes

import cupy
import numpy as np

from . import compiler, control


def apply():
    cupy.cuda.compiler._compile_module_with_cache = compiler.compile_module
    # With no pool, each array is its own allocation: poisoned when new, and with exact bounds.
    cupy.cuda.set_allocator(None)
    # Thrust and BLAS are precompiled device code.
    cupy.cuda.thrust.sort = _sort
    cupy.cuda.thrust.argsort = _argsort
    cupy.matmul = _matmul
    # CuPy captures graphs only on CUDA.
    cupy.cuda.Stream.begin_capture = lambda _stream: control.runtime().emulator_begin_capture()
    cupy.cuda.Stream.end_capture = lambda _stream: _Graph()


class _Graph:
    def __init__(self):
        end = control.runtime().emulator_end_capture
        end.restype = ctypes.c_void_p
        self._handle = ctypes.c_void_p(end())

    def launch(self, stream=None):
        if status := control.runtime().emulator_launch_graph(self._handle):
            raise cupy.cuda.runtime.CUDARuntimeError(status)


def _memory(pointer, dtype, shape, strides=None):
    """Device memory as NumPy sees it, with no copy or sync for the counters to notice."""
    interface = dict(data=(pointer, False), typestr=np.dtype(dtype).str, version=3)
    interface.update(shape=tuple(shape), strides=strides)
    return np.asarray(type("DeviceMemory", (), {"__array_interface__": interface})())


def _sort(dtype, data, _keys, shape):
    control.running_totals().sorts += 1
    _memory(data, dtype, shape).sort(kind="stable")


def _argsort(dtype, indices, data, _keys, shape):
    control.running_totals().sorts += 1
    _memory(indices, np.int64, shape)[...] = _memory(data, dtype, shape).argsort(kind="stable")


def _matmul(first, second, out=None):
    """As cuBLAS and hipBLAS under CuPy: float16 is summed in float32, and rounded once."""
    control.running_totals().matmuls += 1
    assert first.dtype == second.dtype in (np.float16, np.float32, np.float64)
    assert first.device == second.device == cupy.cuda.Device()
    if first.dtype == np.float16:
        assert first.ndim == second.ndim == 2, "CuPy would widen copies of the stacks"
        assert len(first) * second.shape[1] > 1, "CuPy would multiply in float16"
    operands = (_memory(a.data.ptr, a.dtype, a.shape, a.strides) for a in (first, second))
    product = np.matmul(*operands, dtype=np.promote_types(first.dtype, np.float32))
    out = cupy.empty(product.shape, first.dtype) if out is None else out
    assert (out.shape, out.dtype) == (product.shape, first.dtype)
    _memory(out.data.ptr, out.dtype, out.shape, out.strides)[...] = product
    return out
