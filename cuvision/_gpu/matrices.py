"""The launch side of ``matrices.cuh``, and of ``prepare_matrices.cu``."""

import math
from typing import NamedTuple

from cuvision._core.checks import rounded
from cuvision._core.devices import converted, new_array, sent
from cuvision._core.dispatch.placeholders import Placeholder, derived
from cuvision._core.dtypes import Array, DType, exact_float_dtype
from cuvision._core.matrices import MatrixTransform, prepare_matrices_on_host, prepare_matrix
from cuvision._gpu.loader import ceil_div, element_strides, load_kernel, type_name
from cuvision._gpu.sources import constant

_THREADS = constant("common/prepare_matrices", "THREADS")


class Matrices(NamedTuple):
    entry: tuple[float, ...]
    step: int


class MatrixBatch(NamedTuple):
    matrix_step: int
    row_step: int
    column_step: int
    shift: float
    matrices: int
    rows: int
    inverts: bool


def describe_matrices(
    mapping: MatrixTransform, compute_dtype: DType, like: Array
) -> tuple[Array | None, Matrices]:
    """The (table, `Matrices`) arguments of a kernel that uses ``matrices.cuh``.

    A single host matrix goes by value, with no table. Otherwise the table is [B, 9].
    """
    matrices, inverts, shift = mapping
    in_table = Matrices((0,) * 9, 9 if len(matrices) > 1 else 0)
    if type(matrices) is not Placeholder:
        if len(matrices) == 1:
            return None, derived(_by_value, matrices, inverts, shift, compute_dtype)
        table = derived(prepare_matrices_on_host, derived(MatrixTransform, *mapping), compute_dtype)
        return sent(table, like, matrices), in_table
    matrices = converted(matrices, exact_float_dtype(matrices.dtype))
    table = new_array(matrices, (len(matrices), 9), compute_dtype)
    batch = MatrixBatch._make((*element_strides(matrices), shift, *matrices.shape[:2], inverts))
    launch = load_kernel(
        "common/prepare_matrices",
        MATRIX=type_name(matrices.dtype),
        REAL=type_name(compute_dtype),
    )
    launch((ceil_div(len(matrices), _THREADS),), (_THREADS,), matrices, batch, table)
    return table, in_table


def _by_value(matrix: Array, inverts: bool, shift: float, compute_dtype: DType) -> Matrices:
    entries = prepare_matrix(matrix.ravel().tolist(), inverts, shift)
    if not math.hypot(*entries) < 1e38:  # a float32 may not hold them
        entries = tuple(rounded(entry, compute_dtype) for entry in entries)
    return Matrices(entries, 0)
