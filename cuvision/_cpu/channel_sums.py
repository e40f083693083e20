"""Per-channel sums in float64, and the dense 3-D form in which they and `batch_norm` read images.

That form is [outer, rows, run], where a run is contiguous. Planar images are [N, C, H * W].
Channels-last images are [pixels / k, 1, k * C]: a run holds the channels of k pixels, and k is
above 1 only if there are few channels.
"""

import functools
import math
from typing import NamedTuple, TypeAlias

import numpy as np

from cuvision._core.devices import converted
from cuvision._core.dtypes import Array, DType
from cuvision._core.staging import as_nhwc, channels_last, dense
from cuvision._cpu.channel_vectors import load_partial, store_partial
from cuvision._cpu.jit import DenseInput, DenseOutput, Static, inline, kernel
from cuvision._cpu.simd.memory import load_scalar, prefetch, store, zero_of
from cuvision._cpu.simd.vectors import (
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
from cuvision._cpu.threads import parallel_for

ACCUMULATOR_LANES = 32  # the total over a kernel's running sums: half of AVX2's registers
_SHORT_RUN = 64
# The split into partial sums depends only on the shape, so any thread count gives the same bits.
_PART_SIZE, _MAX_PARTS, _MAX_PARTIAL_BYTES = 1 << 16, 256, 8 << 20
_PIXELS = 8  # channels-last pixels that are summed in registers before the sums are stored
_PREFETCH_AHEAD = 512  # elements

Totals: TypeAlias = tuple[Vector, Vector, Vector, Vector]  # one for each row of `moments`


class Flattening(NamedTuple):
    """The [outer, rows, run] form of a batch of images."""

    is_channels_last: bool
    shape: tuple[int, int, int]

    def of(self, images: Array, dtype: DType) -> Array:
        """`images` in this form and in `dtype`, copied only if necessary."""
        if self.is_channels_last:
            return as_nhwc(channels_last(images, dtype)).reshape(self.shape)
        return dense(images, dtype).reshape(self.shape)

    @property
    def has_small_planar_channels(self) -> bool:
        """Whether `moments` sums a planar channel in one part. Such a channel fits the cache."""
        return not self.is_channels_last and self.shape[0] * self.shape[2] < 2 * _PART_SIZE

    def repeated(self, table: Array) -> Array:
        """Tile a [..., C] table to the length of a run, if channels are last."""
        times = self.shape[2] // table.shape[-1] if self.is_channels_last else 1
        return np.tile(table, times) if times > 1 else table


def flattening_of(images: Array) -> Flattening:
    """The form that is closest to the images' layout in memory."""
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
    """[2 or 4, C] sums of d, d * d and, with `grads`, g and g * d. d is ``values - centres``."""
    outer, rows, run = form.shape
    table, num_sums = form.repeated(centres), 2 if grads is None else 4
    length = outer if form.is_channels_last else outer * run
    parts = min(values.size // rows // _PART_SIZE, _MAX_PARTS, length)
    parts = max(min(parts, _MAX_PARTIAL_BYTES // (num_sums * table.nbytes)), 1)
    sums = np.zeros((parts, num_sums, len(table)))
    work = functools.partial(
        _sum_pixels if form.is_channels_last else _sum_planes,
        values, values if grads is None else grads, table, sums,
        num_sums, ACCUMULATOR_LANES // num_sums,
    )  # fmt: skip
    parallel_for(work, 0, parts * rows, 0.1 * num_sums * values.size)
    with np.errstate(all="ignore"):
        return sums.reshape(parts, num_sums, -1, len(centres)).sum(axis=(0, 2))


@inline
def _add_terms(
    totals: Totals, values: Array, grads: Array, at: tuple[int, int, int], remaining: int,
    centre: Vector, num_sums: int, lanes: int,
) -> Totals:  # fmt: skip
    """Add one vector's terms to `totals`, in float64. Lanes past the end of the run add zero."""
    centred = cast(load_partial(values, at, remaining, lanes), centre) - centre
    if remaining < lanes:
        centred = where(lane_numbers(lanes) < remaining, centred, 0)
    total, squares, grad_total, products = totals
    if num_sums == 4:
        grad = cast(load_partial(grads, at, remaining, lanes), centre)
        grad_total, products = grad_total + grad, fma(grad, centred, products)
    return total + centred, fma(centred, centred, squares), grad_total, products


@inline
def _prefetch(values: Array, grads: Array, at: tuple[int, int, int], num_sums: int) -> None:
    prefetch(values, at)
    if num_sums == 4:
        prefetch(grads, at)


@kernel
def _sum_planes(
    values: DenseInput,
    grads: DenseInput,
    centres: DenseInput,
    sums: DenseOutput,
    num_sums: Static,
    lanes: Static,
    start: int,
    stop: int,
) -> None:
    for item in range(start, stop):
        part, channel = divmod(item, values.shape[1])
        sum_channel(values, grads, centres, sums[part], (channel, part, len(sums)), num_sums, lanes)


@inline
def sum_channel(
    values: Array, grads: Array, centres: Array, sums: Array, share: tuple[int, int, int],
    num_sums: int, lanes: int,
) -> None:  # fmt: skip
    """Write a channel's column of [2 or 4, C] `sums`. `share` is (channel, part, parts)."""
    (count, _, run), (channel, part, parts) = values.shape, share
    zero = splat(zero_of(sums), lanes)
    at, end = count * run * part // parts, count * run * (part + 1) // parts
    totals, centre = copies(zero, 4), zero + load_scalar(centres, (channel,))
    while at < end:
        image, begin = divmod(at, run)
        finish = minimum(begin + end - at, run)
        whole = finish - (finish - begin) % lanes
        for pixel in range(begin, whole, lanes):
            index = image, channel, pixel
            _prefetch(values, grads, (image, channel, pixel + _PREFETCH_AHEAD), num_sums)
            totals = _add_terms(totals, values, grads, index, lanes, centre, num_sums, lanes)
        if whole < finish:
            index, rest = (image, channel, whole), finish - whole
            totals = _add_terms(totals, values, grads, index, rest, centre, num_sums, lanes)
        at += finish - begin
    for moment in range(num_sums):
        store(sums, (moment, channel), lane_sum(totals[moment]))


@kernel
def _sum_pixels(
    values: DenseInput,
    grads: DenseInput,
    centres: DenseInput,
    sums: DenseOutput,
    num_sums: Static,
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
                centre = load_partial(centres, (channel,), rest, lanes)
                for pixel in range(begin, minimum(begin + _PIXELS, end)):
                    # The next pixels are fetched in memory order, which the hardware then follows.
                    ahead = channel * _PIXELS + (pixel - begin) * lanes
                    _prefetch(values, grads, (begin + _PIXELS, 0, ahead), num_sums)
                    index = pixel, 0, channel
                    totals = _add_terms(totals, values, grads, index, rest, centre, num_sums, lanes)
                for moment in range(num_sums):
                    at = part, moment, channel
                    store_partial(
                        sums, at, rest, load_partial(sums, at, rest, lanes) + totals[moment], lanes
                    )
