"""Matrix products, by cuBLAS or hipBLAS."""

import functools

import cupy

from cuvision._core.dtypes import Array


def matmul(first: Array, second: Array, out: Array) -> None:
    layouts = [(array.shape, array.dtype, array.strides) for array in (first, second, out)]
    product = cupy.dot if out.ndim == 2 and out.flags.c_contiguous else cupy.matmul
    device = out.device.id

    # Making three views takes microseconds, and the memory pool reuses the same few addresses.
    @functools.lru_cache(maxsize=2)
    def views_at(*addresses: int) -> list[Array]:
        views = []
        for address, (shape, dtype, strides) in zip(addresses, layouts, strict=True):
            start = cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(address, 0, None, device), 0)
            views.append(cupy.ndarray(shape, dtype, start, strides))
        return views

    def run(*addresses: int) -> None:
        left, right, result = views_at(*addresses)
        product(left, right, out=result)

    out.plan.on_addresses(run, first, second, out)
