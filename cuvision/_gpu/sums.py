"""The launch side of ``sums.cuh`` and ``finish_sums.cu``."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from cuvision._core.devices import converted, full_beside, new_result, zeroed_result
from cuvision._core.dtypes import INDEX, UINT32, Array, DType, compute_dtype
from cuvision._gpu.loader import blocks_for, capped_grid, load_kernel, type_name
from cuvision._gpu.sources import constant

_THREADS = constant("finish_sums", "THREADS")


class Summing(NamedTuple):
    bits: int
    is_measuring: bool


# add(like, totals, peaks, summing) launches a kernel that adds into contiguous sums. `like` has
# their shape and steps, and is not to be read.
Adder: TypeAlias = Callable[[Array, Array, Array | None, Summing], None]


def summed(
    add: Adder, beside: Array, shape: tuple[int, ...], dtype: DType, terms: int, is_exact: bool
) -> Array:
    """A fresh gradient, no element of which gets more than `terms` adds."""
    real = compute_dtype(dtype)
    if not is_exact:
        totals = zeroed_result(beside, shape, real)
        add(totals, totals, None, Summing(0, False))
        return converted(totals, dtype)
    bits = 62 - terms.bit_length()
    peaks = full_beside(beside, shape, UINT32)
    totals = full_beside(beside, (*shape, real.itemsize // 4), INDEX)
    for is_measuring in (True, False):
        add(peaks, totals, peaks, Summing(bits, is_measuring))
    gradient = new_result(beside, shape, dtype)
    load_kernel("finish_sums", "finish_sums", DATA=type_name(dtype))(
        capped_grid(blocks_for(peaks.size, _THREADS)), (_THREADS,),
        totals, peaks, bits, peaks.size, gradient,
    )  # fmt: skip
    return gradient
