"""Filters in the order that the kernels read them: a panel for each vector of output channels."""

from typing import NamedTuple

import numpy as np

from cuvision._core.allocation import aligned_empty
from cuvision._core.dtypes import Array, DType
from cuvision._core.staging import dense
from cuvision._cpu.channel_vectors import read_tile
from cuvision._cpu.jit import DenseInput, Output, Static, kernel
from cuvision._cpu.simd.memory import clear, load, local_array, store, zero_of
from cuvision._cpu.simd.target import register_bytes
from cuvision._cpu.simd.vectors import all_lanes, minimum, splat
from cuvision._cpu.threads import parallel_for

_COST = 0.3  # nanoseconds per weight
_TILE = 128  # weights of each filter that are transposed at a time


class TileShape(NamedTuple):
    """The sums that a kernel keeps in registers."""

    vectors: int
    lanes: int  # output channels in a vector


class Filters(NamedTuple):
    panels: DenseInput  # [groups, vectors of outputs, taps, inputs of a group, lanes]
    bias: DenseInput  # [groups, vectors of outputs, lanes]
    pixels: Static  # in a tile
    lanes: Static

    def for_channels(self, channels: slice, outputs: int) -> "Filters":
        """`channels` are whole groups of `outputs`, or whole vectors of one group."""
        group, first = divmod(channels.start, outputs)
        count = channels.stop - channels.start
        vectors = slice(first // self.lanes, -(-(first + count) // self.lanes))
        part = slice(group, -(-channels.stop // outputs)), vectors
        return Filters(self.panels[part], self.bias[part], self.pixels, self.lanes)


def arrange_filters(
    weight: Array, bias: Array | None, outputs: int, dtype: DType
) -> tuple[Filters, bool]:
    """The filters of whole groups of `outputs`, or of part of one, and whether all are finite."""
    groups, (pixels, lanes) = max(len(weight) // outputs, 1), tile_shape(outputs, dtype)
    panels, is_finite = panels_of(weight, groups, lanes, dtype, is_tap_major=True)
    biases = np.zeros((groups, panels.shape[1] * lanes), dtype)
    if bias is not None:
        biases[:, : len(bias) // groups] = bias.reshape(groups, -1)
    return Filters(panels, biases.reshape(groups, -1, lanes), pixels, lanes), is_finite


def tile_shape(outputs: int, dtype: DType) -> TileShape:
    """The tile for a group of `outputs`.

    Six of the longest vectors fill three quarters of the registers, and leave the rest for the
    operands. A vector is halved if that saves lanes, and over a fifth of all would be idle.
    """
    shortest = 32 // dtype.itemsize
    lanes = longest = shortest * (8 if register_bytes() == 64 else 2)
    while lanes > shortest and (idle := -outputs % lanes) >= lanes // 2 and idle > outputs // 4:
        lanes //= 2
    return TileShape(6 if lanes == longest else 8, lanes)


def panels_of(
    weight: Array, groups: int, lanes: int, dtype: DType, is_tap_major: bool
) -> tuple[Array, bool]:
    """The filters as [groups, vectors of outputs, inputs, taps, lanes], and whether all are finite.

    They are padded with zeros. With `is_tap_major`, the axes of the inputs and taps change places.
    """
    outputs, inputs, taps = len(weight) // groups, weight.shape[1], weight[0, 0].size
    terms = (taps, inputs) if is_tap_major else (inputs, taps)
    panels = aligned_empty((groups, -(-outputs // lanes), *terms, lanes), dtype)
    source = dense(weight, dtype).reshape(groups, outputs, -1)
    target, are_finite = panels.swapaxes(2, 3) if is_tap_major else panels, []

    def fill(start: int, stop: int) -> None:
        are_finite.append(_fill_panels(source, target, lanes, start, stop))

    parallel_for(fill, 0, groups * panels.shape[1], _COST * panels.size)
    return panels, all(are_finite)


@kernel
def _fill_panels(weight: DenseInput, panels: Output, lanes: Static, start: int, stop: int) -> bool:
    """Fill panels [start, stop). Return whether their weights are finite."""
    _, outputs, terms = weight.shape
    tile, zeros = local_array(zero_of(weight), (_TILE, lanes)), splat(zero_of(weight), lanes)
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
                weights = load(tile, (term, 0), lanes)
                store(panels, (group, vector, input, tap, 0), weights)
                zeros += weights * 0  # NaN for a weight that is not finite
                input, tap = (input, tap + 1) if tap + 1 < panels.shape[3] else (input + 1, 0)
    return bool(all_lanes(zeros == 0))
