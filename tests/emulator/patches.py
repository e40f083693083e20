"""The few changes to CuPy that running on the stand-in runtime takes."""

import ctypes
import itertools
import os

import cupy
import numpy as np

from . import compiler, control

CUPYS_PRODUCTS = cupy.matmul, cupy.dot
_queued, _tickets = {}, itertools.count()


def apply():
    cupy.cuda.compiler._compile_module_with_cache = compiler.compile_module
    if os.environ.get("EMULATOR_DEFERS"):
        control.settings().defers = True
    else:
        # With no pool, each array is its own allocation: poisoned when new, and with exact bounds.
        cupy.cuda.set_allocator(None)
    # Thrust and BLAS are precompiled device code.
    cupy.cuda.thrust.sort = _sort
    cupy.cuda.thrust.argsort = _argsort
    cupy.matmul, cupy.dot = _matmul, _dot
    # CuPy captures graphs only on CUDA.
    cupy.cuda.Stream.begin_capture = _begin_capture
    cupy.cuda.Stream.end_capture = lambda stream: _Graph(stream)


def _handle(stream=None):
    return ctypes.c_void_p((stream or cupy.cuda.get_current_stream()).ptr)


def _check(status):
    if status:
        raise cupy.cuda.runtime.CUDARuntimeError(status)


def _begin_capture(stream):
    control.runtime().emulator_begin_capture(_handle(stream))


class _Graph:
    def __init__(self, stream):
        end = control.runtime().emulator_end_capture
        end.restype = ctypes.c_void_p
        self._graph = ctypes.c_void_p(end(_handle(stream)))

    def launch(self, stream=None):
        _check(control.runtime().emulator_launch_graph(self._graph, _handle(stream)))


@ctypes.CFUNCTYPE(None, ctypes.c_long)
def _run_queued(ticket):
    with np.errstate(all="ignore"):
        _queued.pop(ticket)()


def _on_the_stream(work):
    """`work` holds addresses and no arrays, so that it keeps no memory from being reused."""
    if control.settings().defers or cupy.cuda.get_current_stream().is_capturing():
        _queued[ticket := next(_tickets)] = work
        _check(control.runtime().emulator_issue(_handle(), _run_queued, ctypes.c_long(ticket)))
    else:
        with np.errstate(all="ignore"):
            work()


def _memory(pointer, dtype, shape, strides=None):
    """Device memory as NumPy sees it, with no copy or sync for the counters to notice."""
    interface = dict(data=(pointer, False), typestr=np.dtype(dtype).str, version=3)
    interface.update(shape=tuple(shape), strides=strides)
    return np.asarray(type("DeviceMemory", (), {"__array_interface__": interface})())


def _sort(dtype, data, _keys, shape):
    control.running_totals().sorts += 1
    _on_the_stream(lambda: _memory(data, dtype, shape).sort(kind="stable"))


def _argsort(dtype, indices, data, _keys, shape):
    control.running_totals().sorts += 1
    order, values = _memory(indices, np.int64, shape), _memory(data, dtype, shape)
    _on_the_stream(lambda: np.copyto(order, values.argsort(kind="stable")))


def _matmul(first, second, out=None):
    """As cuBLAS and hipBLAS under CuPy: float16 is summed in float32, and rounded once."""
    control.running_totals().matmuls += 1
    assert first.dtype == second.dtype in (np.float16, np.float32, np.float64)
    assert first.device == second.device == cupy.cuda.Device()
    if first.dtype == np.float16:
        assert first.ndim == second.ndim == 2, "CuPy would widen copies of the stacks"
        assert len(first) * second.shape[1] > 1, "CuPy would multiply in float16"
    assert first.shape[-1] == second.shape[-2]
    stack = np.broadcast_shapes(first.shape[:-2], second.shape[:-2])
    shape = *stack, first.shape[-2], second.shape[-1]
    out = cupy.empty(shape, first.dtype) if out is None else out
    assert (out.shape, out.dtype) == (shape, first.dtype)
    a, b, product = (_memory(x.data.ptr, x.dtype, x.shape, x.strides) for x in (first, second, out))
    summed_in = np.promote_types(first.dtype, np.float32)
    _on_the_stream(lambda: np.copyto(product, np.matmul(a, b, dtype=summed_in)))
    return out


def _dot(first, second, out=None):
    assert first.ndim == second.ndim == 2
    assert out is None or out.flags.c_contiguous, "CuPy would refuse this `out`"
    return _matmul(first, second, out)
