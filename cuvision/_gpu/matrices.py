"""The launch side of ``matrices.cuh``, and of ``prepare_matrices.cu``."""

import math
from typing import NamedTuple

from cuvision._core.checks import rounded
from cuvision._core.devices import converted, new_array, uploaded
from cuvision._core.dtypes import Array, DType, exact_float_dtype
from cuvision._core.matrices import Mapping, prepared, prepared_on_host
from cuvision._core.placeholders import Placeholder, derived
from cuvision._gpu.loader import blocks_for, load_kernel, steps_of, type_name
from cuvision._gpu.sources import constant

_THREADS = constant("prepare_matrices", "THREADS")


class Matrices(NamedTuple):
    entry: tuple[float, ...]
    step: int


class Preparation(NamedTuple):
    matrix_step: int
    row_step: int
    column_step: int
    shift: float
    matrices: int
    rows: int
    inverts: bool


def describe_matrices(
    mapping: Mapping, real: DType, beside: Array
) -> tuple[Array | None, Matrices]:
    """One matrix on the host goes by value, with no copy to the GPU. Any others are a table."""
    given, inverts, shift = mapping
    in_table = Matrices((0,) * 9, 9 if len(given) > 1 else 0)
    if type(given) is not Placeholder:
        if len(given) == 1:
            return None, derived(_by_value, given, inverts, shift, real)
        table = derived(prepared_on_host, derived(Mapping, *mapping), real)
        return uploaded(table, beside), in_table
    given = converted(given, exact_float_dtype(given.dtype))
    table = new_array(given, (len(given), 9), real)
    job = Preparation._make((*steps_of(given), shift, *given.shape[:2], inverts))
    launch = load_kernel(
        "prepare_matrices", "prepare_matrices", MATRIX=type_name(given.dtype), REAL=type_name(real)
    )
    launch((blocks_for(len(given), _THREADS),), (_THREADS,), given, job, table)
    return table, in_table


def _by_value(matrix: Array, inverts: bool, shift: float, real: DType) -> Matrices:
    entries = prepared(matrix.ravel().tolist(), inverts, shift)
    if not math.hypot(*entries) < 1e38:  # a float32 may not hold them
        entries = tuple(rounded(entry, real) for entry in entries)
    return Matrices(entries, 0)
