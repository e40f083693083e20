"""Sums over all but the channels, in float64, and the dense form that they and `batch_norm` read.

That form is [outer, rows, run]. Planes have a channel to a row. Channels-last memory has one row,
whose run holds the channels of one pixel, or of a few if they are not many.
"""

import functools
import math
from typing import NamedTuple, TypeAlias

import numpy as np

from cuvision._core.devices import converted
from cuvision._core.dtypes import Array, DType
from cuvision._core.staging import channels_last, dense, pixels_of
from cuvision._cpu.channels import load_run, store_run
from cuvision._cpu.jit import DenseInput, DenseOutput, Static, inline, kernel
from cuvision._cpu.memory import peek, store, zero_of
from cuvision._cpu.simd import (
    Vector,
    cast,
    copies,
    fma,
    lane_numbers,
    lane_sum,
    minimum,
    splat,
    where,
)
from cuvision._cpu.threads import spread

_ALL_LANES = 32  # of the sums that a kernel keeps: half of AVX2's registers
_SHORT_RUN = 64
# Parts depend on the shape alone, so the bits do not depend on the threads.
_PART_SIZE, _MOST_PARTS, _MOST_PARTIAL_BYTES = 1 << 16, 256, 8 << 20
_PIXELS = 8  # that are summed in registers, when channels are last

Totals: TypeAlias = tuple[Vector, Vector, Vector, Vector]  # one for each row of `moments`


class Flattening(NamedTuple):
    is_channels_last: bool
    shape: tuple[int, int, int]

    def of(self, images: Array, dtype: DType) -> Array:
        """`images` in this form, copied if they must be."""
        if self.is_channels_last:
            return pixels_of(channels_last(images, dtype)).reshape(self.shape)
        return dense(images, dtype).reshape(self.shape)

    def repeated(self, table: Array) -> Array:
        """[..., C] values, with one for each place in a run when channels are last."""
        times = self.shape[2] // table.shape[-1] if self.is_channels_last else 1
        return np.tile(table, times) if times > 1 else table


def flattening_of(images: Array) -> Flattening:
    """The one that is nearest to how they lie."""
    count, channels, height, width = images.shape
    if height * width > 1 and (channels == 1 or abs(images.strides[1]) != images.itemsize):
        return Flattening(False, (count, channels, height * width))
    pixels = count * height * width
    joined = math.gcd(pixels, 16) if channels < _SHORT_RUN else 1
    return Flattening(True, (pixels // joined, 1, joined * channels))


def channel_sums(images: Array, out: Array) -> None:
    form = flattening_of(images)
    values = form.of(images, images.dtype)
    out[...] = converted(moments(form, values, np.zeros(len(out)))[0], out.dtype)


def moments(form: Flattening, values: Array, centres: Array, grads: Array | None = None) -> Array:
    """[2 or 4, C] sums: of ``values - centres``, its square, `grads`, and it times `grads`."""
    outer, rows, run = form.shape
    table, kinds = form.repeated(centres), 2 if grads is None else 4
    length = outer if form.is_channels_last else outer * run
    parts = min(values.size // rows // _PART_SIZE, _MOST_PARTS, length)
    parts = max(min(parts, _MOST_PARTIAL_BYTES // (kinds * table.nbytes)), 1)
    sums = np.zeros((parts, kinds, len(table)))
    work = functools.partial(
        _sum_pixels if form.is_channels_last else _sum_planes,
        values, values if grads is None else grads, table, sums, kinds, _ALL_LANES // kinds,
    )  # fmt: skip
    spread(work, 0, parts * rows, 0.1 * kinds * values.size)
    with np.errstate(all="ignore"):
        return sums.reshape(parts, kinds, -1, len(centres)).sum(axis=(0, 2))


@inline
def _add_terms(
    totals: Totals, values: Array, grads: Array, at: tuple[int, int, int], remaining: int,
    centre: Vector, kinds: int, lanes: int,
) -> Totals:  # fmt: skip
    """One vector's, in float64, with zeros past the end of the run."""
    centred = cast(load_run(values, at, remaining, lanes), centre) - centre
    if remaining < lanes:
        centred = where(lane_numbers(lanes) < remaining, centred, 0)
    total, squares, of_grads, products = totals
    if kinds == 4:
        grad = cast(load_run(grads, at, remaining, lanes), centre)
        of_grads, products = of_grads + grad, fma(grad, centred, products)
    return total + centred, fma(centred, centred, squares), of_grads, products


@kernel
def _sum_planes(
    values: DenseInput,
    grads: DenseInput,
    centres: DenseInput,
    sums: DenseOutput,
    kinds: Static,
    lanes: Static,
    start: int,
    stop: int,
) -> None:
    count, channels, run = values.shape
    zero = splat(zero_of(sums), lanes)
    for item in range(start, stop):
        part, channel = divmod(item, channels)
        at, end = count * run * part // len(sums), count * run * (part + 1) // len(sums)
        totals, centre = copies(zero, 4), zero + peek(centres, (channel,))
        while at < end:
            image, begin = divmod(at, run)
            finish = minimum(begin + end - at, run)
            whole = finish - (finish - begin) % lanes
            for pixel in range(begin, whole, lanes):
                place = image, channel, pixel
                totals = _add_terms(totals, values, grads, place, lanes, centre, kinds, lanes)
            if whole < finish:
                place, rest = (image, channel, whole), finish - whole
                totals = _add_terms(totals, values, grads, place, rest, centre, kinds, lanes)
            at += finish - begin
        for kind in range(kinds):
            store(sums, (part, kind, channel), lane_sum(totals[kind]))


@kernel
def _sum_pixels(
    values: DenseInput,
    grads: DenseInput,
    centres: DenseInput,
    sums: DenseOutput,
    kinds: Static,
    lanes: Static,
    start: int,
    stop: int,
) -> None:
    pixels, _, channels = values.shape
    zero = splat(zero_of(sums), lanes)
    for part in range(start, stop):
        end = pixels * (part + 1) // len(sums)
        for begin in range(pixels * part // len(sums), end, _PIXELS):
            for channel in range(0, channels, lanes):
                rest, totals = channels - channel, copies(zero, 4)
                centre = load_run(centres, (channel,), rest, lanes)
                for pixel in range(begin, minimum(begin + _PIXELS, end)):
                    place = pixel, 0, channel
                    totals = _add_terms(totals, values, grads, place, rest, centre, kinds, lanes)
                for kind in range(kinds):
                    at = part, kind, channel
                    store_run(sums, at, rest, load_run(sums, at, rest, lanes) + totals[kind], lanes)
