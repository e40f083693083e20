"""The multiply-add of each element, with its channel's coefficients."""

import functools
from typing import TypeAlias

from cuvision._core.dtypes import Array
from cuvision._cpu.channel_sums import Flattening
from cuvision._cpu.channel_vectors import load_partial, store_partial
from cuvision._cpu.jit import DenseInput, DenseOutput, Static, inline, kernel
from cuvision._cpu.simd.memory import load_scalar, prefetch
from cuvision._cpu.simd.vectors import Vector, fma, minimum, splat
from cuvision._cpu.threads import parallel_for
from cuvision._ops.normalization.params import CENTRE, GRAD_SCALE, SCALE, SHIFT

_LANES = 16
_PREFETCH_BYTES = 2048  # how far ahead; the hardware prefetcher starts afresh on each page

Terms: TypeAlias = tuple[Vector, Vector, Vector, Vector]


def apply(form: Flattening, values: Array, grads: Array, table: Array, out: Array) -> None:
    """Write ``(values - CENTRE) * SCALE + SHIFT``, plus any ``grads * GRAD_SCALE``."""
    options = form.is_channels_last, len(table) > GRAD_SCALE
    work = functools.partial(_apply, values, grads, form.repeated(table), *options, out)
    parallel_for(work, 0, out.size, 0.2 * out.size)


@inline
def _coefficients(table: Array, channel: int, count: int, is_channels_last: int) -> Terms:
    """A vector from each row of `table`: of `count` channels, or of one channel in every lane.

    A table with no `GRAD_SCALE` gives its last row for that.
    """
    last = len(table) - 1
    if is_channels_last:
        return (
            load_partial(table, (CENTRE, channel), count, _LANES),
            load_partial(table, (SCALE, channel), count, _LANES),
            load_partial(table, (SHIFT, channel), count, _LANES),
            load_partial(table, (last, channel), count, _LANES),
        )
    return (
        splat(load_scalar(table, (CENTRE, channel)), _LANES),
        splat(load_scalar(table, (SCALE, channel)), _LANES),
        splat(load_scalar(table, (SHIFT, channel)), _LANES),
        splat(load_scalar(table, (last, channel)), _LANES),
    )


@inline
def _apply_to_vector(
    arrays: tuple[Array, Array, Array], position: int, count: int, terms: Terms, has_grads: int
) -> None:
    values, grads, out = arrays
    at = position * values.itemsize
    prefetch(values, at + _PREFETCH_BYTES)
    centred = load_partial(values, at, count, _LANES) - terms[CENTRE]
    result = fma(centred, terms[SCALE], terms[SHIFT])
    if has_grads:
        prefetch(grads, position * grads.itemsize + _PREFETCH_BYTES)
        grad = load_partial(grads, position * grads.itemsize, count, _LANES)
        result = fma(grad, terms[GRAD_SCALE], result)
    prefetch(out, position * out.itemsize + _PREFETCH_BYTES)
    store_partial(out, position * out.itemsize, count, result, _LANES)


@kernel
def _apply(
    values: DenseInput,
    grads: DenseInput,
    table: DenseInput,
    is_channels_last: Static,
    has_grads: Static,
    out: DenseOutput,
    start: int,
    stop: int,
) -> None:
    apply_to_elements((values, grads, out), table, is_channels_last, has_grads, start, stop)


@inline
def apply_to_elements(
    arrays: tuple[Array, Array, Array], table: Array, is_channels_last: int, has_grads: int,
    start: int, stop: int,
) -> None:  # fmt: skip
    """Fill elements [start, stop) of the result, in memory order. `arrays` end with it."""
    _, rows, run = arrays[2].shape
    line = start // run
    first, row = line * run, line % rows
    while start < stop:
        end = minimum(first + run, stop)
        whole = end - ((end - start) & (_LANES - 1))
        terms = _coefficients(table, row, 0, is_channels_last)
        for position in range(start, whole, _LANES):
            if is_channels_last:
                terms = _coefficients(table, position - first, _LANES, is_channels_last)
            _apply_to_vector(arrays, position, _LANES, terms, has_grads)
        if whole < end:
            if is_channels_last:
                terms = _coefficients(table, whole - first, end - whole, is_channels_last)
            _apply_to_vector(arrays, whole, end - whole, terms, has_grads)
        start, first, row = end, first + run, row + 1 if row + 1 < rows else 0
