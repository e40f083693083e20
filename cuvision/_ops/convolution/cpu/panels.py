"""Filters in the order that the kernels read them: a panel for each vector of output channels."""

import functools

from cuvision._core.allocation import aligned_empty
from cuvision._core.dtypes import Array, DType
from cuvision._core.staging import dense
from cuvision._cpu.channel_vectors import read_tile
from cuvision._cpu.jit import DenseInput, Output, Static, kernel
from cuvision._cpu.simd.memory import clear, load, local_array, store, zero_of
from cuvision._cpu.simd.vectors import minimum
from cuvision._cpu.threads import parallel_for

_COST = 0.4  # nanoseconds per weight
_TILE = 128  # weights of each filter that are transposed at a time


def tile_shape(outputs: int, dtype: DType) -> tuple[int, int]:
    """The (rows, lanes) of the sums that a kernel keeps in registers, for a group of `outputs`.

    Six rows of two AVX2 registers leave four for the operands. Few outputs take one register.
    """
    narrow = 32 // dtype.itemsize
    return (8, narrow) if outputs <= narrow else (6, 2 * narrow)


def panels_of(weight: Array, groups: int, lanes: int, dtype: DType, is_tap_major: bool) -> Array:
    """The filters as [groups, vectors of outputs, inputs, taps, lanes], padded with zeros.

    With `is_tap_major`, the axes of the inputs and the taps change places.
    """
    outputs, inputs, taps = len(weight) // groups, weight.shape[1], weight[0, 0].size
    terms = (taps, inputs) if is_tap_major else (inputs, taps)
    panels = aligned_empty((groups, -(-outputs // lanes), *terms, lanes), dtype)
    source = dense(weight, dtype).reshape(groups, outputs, -1)
    target = panels.swapaxes(2, 3) if is_tap_major else panels
    work = functools.partial(_fill_panels, source, target, lanes)
    parallel_for(work, 0, groups * panels.shape[1], _COST * panels.size)
    return panels


@kernel
def _fill_panels(weight: DenseInput, panels: Output, lanes: Static, start: int, stop: int) -> None:
    _, outputs, terms = weight.shape
    tile = local_array(zero_of(weight), (_TILE, lanes))
    for panel in range(start, stop):
        group, vector = divmod(panel, panels.shape[1])
        filters, input, tap = minimum(outputs - vector * lanes, lanes), 0, 0
        if filters < lanes:
            clear(tile)
        for first in range(0, terms, _TILE):
            count = minimum(terms - first, _TILE)
            at = ((group * outputs + vector * lanes) * terms + first) * weight.itemsize
            read_tile(weight, at, (count, filters), tile, lanes)
            for term in range(count):
                store(panels, (group, vector, input, tap, 0), load(tile, (term, 0), lanes))
                input, tap = (input, tap + 1) if tap + 1 < panels.shape[3] else (input + 1, 0)
