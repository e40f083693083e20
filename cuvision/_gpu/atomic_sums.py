"""The launch side of ``atomic_sums.cuh`` and ``finish_sums.cu``."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from cuvision._core.devices import converted, new_full, new_result, zeroed_result
from cuvision._core.dtypes import INDEX, UINT32, Array, DType, compute_dtype_for
from cuvision._gpu.loader import capped_grid, ceil_div, load_kernel, type_name
from cuvision._gpu.sources import constant

_THREADS = constant("common/finish_sums", "THREADS")


class FixedPointPass(NamedTuple):
    bits: int
    is_measuring: bool


# add(like, totals, peaks, summing) launches a kernel that adds into contiguous sums. `like` only
# gives the sums' shape and steps, and must not be read.
Adder: TypeAlias = Callable[[Array, Array, Array | None, FixedPointPass], None]


def accumulate_gradient(
    add: Adder, like: Array, shape: tuple[int, ...], dtype: DType, terms: int, is_exact: bool
) -> Array:
    """Accumulate a new gradient with `add`. No element may get more than `terms` additions.

    With `is_exact`, the sums are in fixed point, so their bits do not depend on the order.
    """
    compute_dtype = compute_dtype_for(dtype)
    if not is_exact:
        totals = zeroed_result(like, shape, compute_dtype)
        add(totals, totals, None, FixedPointPass(0, False))
        return converted(totals, dtype)
    bits = 62 - terms.bit_length()
    peaks = new_full(like, shape, UINT32)
    totals = new_full(like, (*shape, compute_dtype.itemsize // 4), INDEX)
    for is_measuring in (True, False):
        add(peaks, totals, peaks, FixedPointPass(bits, is_measuring))
    gradient = new_result(like, shape, dtype)
    load_kernel("common/finish_sums", DATA=type_name(dtype))(
        capped_grid(ceil_div(peaks.size, _THREADS)), (_THREADS,),
        totals, peaks, bits, peaks.size, gradient,
    )  # fmt: skip
    return gradient
