"""Launches ``focal_loss.cu``."""

from typing import NamedTuple

from cuvision._core.dtypes import Array, compute_dtype_for, storage_of
from cuvision._gpu.images import index_type
from cuvision._gpu.loader import (
    capped_grid,
    ceil_div,
    division_magic,
    element_strides,
    load_kernel,
    type_name,
)
from cuvision._gpu.sources import Options, constant
from cuvision._ops.losses.gpu.sums import THREADS, launch_tiles
from cuvision._ops.losses.params import Focal

_SOURCE = "losses/focal_loss"
_TILE = THREADS * constant(_SOURCE, "AT_ONCE")


class Elements(NamedTuple):
    total: int
    rows: int
    columns: int
    by_rows: tuple[int, int]
    by_columns: tuple[int, int]


class Steps(NamedTuple):
    image_step: int
    row_step: int
    column_step: int
    storage: int


def focal_loss(inputs: Array, targets: Array, focal: Focal, out: Array) -> None:
    """From two arrays of three axes, fill the flat `out` with the losses, or with their sum."""
    kernel = load_kernel(_SOURCE, **_options(inputs, targets))

    def launch(blocks: int, target: Array, is_summed: bool) -> None:
        kernel((blocks,), (THREADS,), *_described(inputs, targets), focal, target, is_summed)

    launch_tiles(launch, ceil_div(inputs.size, _TILE), out)


def focal_loss_backward(
    grads: Array, inputs: Array, targets: Array, focal: Focal, out: Array
) -> None:
    load_kernel(_SOURCE, "focal_loss_backward", **_options(inputs, targets, grads))(
        capped_grid(ceil_div(out.size, _TILE)), (THREADS,),
        *_described(grads, inputs, targets), focal, out, storage_of(out),
    )  # fmt: skip


def _described(*arrays: Array) -> list[object]:
    """Each array and its steps, and then the shape that they share."""
    _, rows, columns = arrays[0].shape
    shape = Elements(arrays[0].size, rows, columns, _magic(rows), _magic(columns))
    steps = [Steps._make((*element_strides(array), storage_of(array))) for array in arrays]
    return [*(part for pair in zip(arrays, steps, strict=True) for part in pair), shape]


def _magic(divisor: int) -> tuple[int, int]:
    return division_magic(divisor) if divisor < 2**31 else (0, 0)  # 64-bit indices need none


def _options(inputs: Array, *others: Array) -> Options:
    real = type_name(compute_dtype_for(inputs.dtype))
    return {"REAL": real, "INDEX": index_type(inputs, *others)}
