"""A library with its own stream and pool, whose arrays speak one protocol each."""

import contextlib
from types import SimpleNamespace

import cupy

from cuvision._gpu.streams import on_stream


class Library:
    def __init__(self, stream=None):
        self.stream = stream or cupy.cuda.Stream(non_blocking=True)
        self._pool = cupy.cuda.MemoryPool()

    @contextlib.contextmanager
    def working(self):
        with on_stream(self.stream.device_id, self.stream.ptr):  # noqa: SIM117
            with cupy.cuda.using_allocator(self._pool.malloc):
                yield

    def upload(self, values):
        with self.working():
            return cupy.asarray(values)

    def download(self, array):
        with self.working():
            return array.get()


class Owned:
    def __init__(self, library, array):
        self.library, self.array = library, array


class ByDLPack(Owned):
    """As an OrtValue: an export makes the consumer wait, and does not name the owner's stream."""

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def __dlpack__(self, **options):
        with self.library.working():
            return self.array.__dlpack__(**options)


class ByInterface(Owned):
    """As numba's arrays, which name their stream."""

    @property
    def __cuda_array_interface__(self):
        array = self.array
        interface = {"version": 3, "shape": array.shape, "typestr": array.dtype.str}
        return interface | {"data": (array.data.ptr, False), "stream": self.library.stream.ptr}


class ByOldInterface(ByInterface):
    """Version 2 has no stream, so the owner finishes its work first."""

    @property
    def __cuda_array_interface__(self):
        self.library.stream.synchronize()
        return super().__cuda_array_interface__ | {"version": 2, "stream": None}


def jax_module(library):
    class Array(ByDLPack):
        def is_deleted(self):
            return False

    def from_dlpack(producer):
        with library.working():
            return Array(library, cupy.from_dlpack(producer))

    return SimpleNamespace(Array=Array, dlpack=SimpleNamespace(from_dlpack=from_dlpack))
