"""The launch side of ``matrices.cuh``, and of ``prepare_matrices.cu``."""

from typing import NamedTuple

import cupy
import numpy as np

from cuvision._core.devices import converted
from cuvision._core.dtypes import Array, DType, exact_float_dtype
from cuvision._core.matrices import Mapping, prepared_on_host
from cuvision._gpu.loader import blocks_for, load_kernel, steps_of, type_name
from cuvision._gpu.plans import as_key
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


def describe_matrices(mapping: Mapping, real: DType) -> tuple[Array | None, Matrices]:
    """One matrix on the host goes by value, with no copy to the GPU. Any others are a table."""
    given, inverts, shift = mapping
    in_table = Matrices((0,) * 9, 9 if len(given) > 1 else 0)
    if type(given) is np.ndarray:
        table = prepared_on_host(mapping, real)
        if len(table) == 1:
            return None, Matrices(as_key(table[0].tolist()), 0)
        return cupy.asarray(table), in_table
    given = converted(given, exact_float_dtype(given.dtype))
    table = cupy.empty((len(given), 9), real)
    job = Preparation._make((*steps_of(given), shift, *given.shape[:2], inverts))
    launch = load_kernel(
        "prepare_matrices", "prepare_matrices", MATRIX=type_name(given.dtype), REAL=type_name(real)
    )
    launch((blocks_for(len(given), _THREADS),), (_THREADS,), given, job, table)
    return table, in_table
