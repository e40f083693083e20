"""The emulator's settings and counters, for tests."""

import contextlib
import ctypes
import functools
import gc
import itertools
import os
from types import SimpleNamespace

IS_ACTIVE = "CUVISION_EMULATOR" in os.environ
ORDERS = ("forward", "reversed", "shuffled")
WARP_SIZES = (32, 64)
_SCHEDULE = ("warp_size", "order", "detects_races", "counts_sectors", "runs_kernels")


class _Settings(ctypes.Structure):
    _fields_ = tuple((name, ctypes.c_int) for name in (*_SCHEDULE, "defers"))


# NumPy stands in for sorts and matmuls. Each hides launches, so they are counted apart.
_TOTALS = ("launches", "syncs", "stream_waits", "uploads", "sorts", "matmuls")
_TOTALS += ("cooperations",)  # barriers, warp operations and atomics, once for each thread
_GAUGES = ("bytes_in_use", "peak_bytes", "last_device", "last_stream")
# Only under `counts_sectors`. The bytes are those that differ within each launch.
_TRAFFIC = ("sectors_read", "sectors_written", "bytes_read", "bytes_written")


class _Counters(ctypes.Structure):
    _fields_ = tuple((name, ctypes.c_int64) for name in _TOTALS + _GAUGES + _TRAFFIC)


@functools.cache
def runtime():
    return ctypes.CDLL(f"{os.environ['CUVISION_EMULATOR']}/lib/libamdhip64.so.7")


def _variable(kind, name):
    return kind.in_dll(runtime(), name)


def settings():
    return _variable(_Settings, "emulator_settings")


@contextlib.contextmanager
def schedule(
    warp_size=64, order="shuffled", detects_races=True, counts_sectors=False, runs_kernels=True
):
    """Run launches with this warp size, and with threads and blocks in this order."""
    before = [getattr(settings(), name) for name in _SCHEDULE]
    settings().__init__(warp_size, ORDERS.index(order), detects_races, counts_sectors, runs_kernels)
    try:
        yield
    finally:
        settings().__init__(*before)


@contextlib.contextmanager
def deferred_streams():
    """Work runs only once something waits for it. CuPy gets its pool, since freeing would wait."""
    import cupy

    gc.collect()  # of arrays that have no pool, while there is nothing to wait for
    pool, before = cupy.cuda.MemoryPool(), (cupy.cuda.get_allocator(), settings().defers)
    cupy.cuda.set_allocator(pool.malloc)
    settings().defers = True
    try:
        yield pool
    finally:
        status = runtime().emulator_finish_all()
        cupy.cuda.set_allocator(before[0])
        settings().defers = before[1]
    if status:
        raise cupy.cuda.runtime.CUDARuntimeError(status)


@contextlib.contextmanager
def host_side_only():
    """The host's part of a real call: launches return at once, unchecked, and CuPy has its pool."""
    import cupy
    from emulator.compiler import CheckedFunction
    from emulator.patches import CUPYS_PRODUCTS

    checked_call, stand_ins = CheckedFunction.__call__, (cupy.matmul, cupy.dot)
    del CheckedFunction.__call__
    cupy.matmul, cupy.dot = CUPYS_PRODUCTS
    try:
        with schedule(runs_kernels=False), cupy.cuda.using_allocator(cupy.cuda.MemoryPool().malloc):
            yield
    finally:
        CheckedFunction.__call__ = checked_call
        cupy.matmul, cupy.dot = stand_ins


def running_totals():
    return _variable(_Counters, "emulator_counters")


@contextlib.contextmanager
def counting():
    """Gives a record that holds, once the block ends, what the block did."""
    counters = running_totals()
    counters.peak_bytes = counters.bytes_in_use
    before = _Counters.from_buffer_copy(counters)
    counts = SimpleNamespace()
    yield counts
    for name in _TOTALS + _TRAFFIC:
        setattr(counts, name, getattr(counters, name) - getattr(before, name))
    counts.peak_bytes = counters.peak_bytes - before.bytes_in_use
    counts.held_bytes = counters.bytes_in_use - before.bytes_in_use
    counts.device, counts.stream = counters.last_device, counters.last_stream


def schedules():
    """Contexts for each warp size and order of threads. On a card, there is only the card's own.

    If what runs under the first has no barrier, warp operation or atomic, its threads cannot see
    each other, so the others are left out.
    """
    if not IS_ACTIVE:
        yield contextlib.nullcontext()
        return
    before = running_totals().cooperations
    for warp_size, order in itertools.product(WARP_SIZES, reversed(ORDERS)):
        yield schedule(warp_size, order)
        if running_totals().cooperations == before:
            return
