"""Sums over all but the channels, in float64, and the dense form that they and `batch_norm` read.

That form is [outer, rows, run]. Planes have a channel to a row. Channels-last memory has one row,
whose run holds the channels of one pixel, or of a few if they are not many.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from cuvision._core.devices import converted
from cuvision._core.dtypes import Array, DType
from cuvision._core.staging import channels_last, dense, pixels_of
from cuvision._cpu.channels import load_run, store_run
from cuvision._cpu.jit import DenseInput, DenseOutput, inline, kernel
from cuvision._cpu.memory import peek, store, zero_of
from cuvision._cpu.simd import Vector, cast, fma, lane_numbers, lane_sum, minimum, splat, where
from cuvision._cpu.threads import spread

_LANES = 16
_SHORT_RUN = 64
# Parts depend on the shape alone, so the bits do not depend on the threads.
_PART_SIZE, _MOST_PARTS, _MOST_PARTIAL_BYTES = 1 << 16, 256, 8 << 20
_PIXELS = 8  # that are summed in registers, when channels are last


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
    out[...] = converted(moments(form, values, values, np.zeros((2, len(out))))[0], out.dtype)


def moments(form: Flattening, first: Array, second: Array, centres: Array) -> Array:
    """[2, C]: the sums of ``first - centres[0]``, and of that times ``second - centres[1]``."""
    outer, rows, run = form.shape
    table = form.repeated(centres)
    length = outer if form.is_channels_last else outer * run
    parts = min(first.size // rows // _PART_SIZE, _MOST_PARTS, length)
    parts = max(min(parts, _MOST_PARTIAL_BYTES // table.nbytes), 1)
    sums = np.zeros((parts, *table.shape))
    summed = _sum_pixels if form.is_channels_last else _sum_planes
    spread(functools.partial(summed, first, second, table, sums), 0, parts * rows, 0.2 * first.size)
    with np.errstate(all="ignore"):
        return sums.reshape(parts, 2, -1, centres.shape[1]).sum(axis=(0, 2))


@inline
def _centred(values: Array, at: tuple[int, int, int], remaining: int, centre: Vector) -> Vector:
    """In float64, with zeros past the end of the run."""
    centred = cast(load_run(values, at, remaining, _LANES), centre) - centre
    return centred if remaining >= _LANES else where(lane_numbers(_LANES) < remaining, centred, 0)


@kernel
def _sum_planes(
    first: DenseInput,
    second: DenseInput,
    centres: DenseInput,
    sums: DenseOutput,
    start: int,
    stop: int,
) -> None:
    count, channels, run = first.shape
    zero = splat(zero_of(sums), _LANES)
    for item in range(start, stop):
        part, channel = divmod(item, channels)
        at, end = count * run * part // len(sums), count * run * (part + 1) // len(sums)
        total = products = zero
        while at < end:
            image, begin = divmod(at, run)
            finish = minimum(begin + end - at, run)
            for pixel in range(begin, finish, _LANES):
                place, remaining = (image, channel, pixel), finish - pixel
                a = _centred(first, place, remaining, zero + peek(centres, (0, channel)))
                b = _centred(second, place, remaining, zero + peek(centres, (1, channel)))
                total, products = total + a, fma(a, b, products)
            at += finish - begin
        store(sums, (part, 0, channel), lane_sum(total))
        store(sums, (part, 1, channel), lane_sum(products))


@kernel
def _sum_pixels(
    first: DenseInput,
    second: DenseInput,
    centres: DenseInput,
    sums: DenseOutput,
    start: int,
    stop: int,
) -> None:
    pixels, _, channels = first.shape
    for part in range(start, stop):
        end = pixels * (part + 1) // len(sums)
        for begin in range(pixels * part // len(sums), end, _PIXELS):
            for channel in range(0, channels, _LANES):
                remaining = channels - channel
                total = load_run(sums, (part, 0, channel), remaining, _LANES)
                products = load_run(sums, (part, 1, channel), remaining, _LANES)
                first_centre = load_run(centres, (0, channel), remaining, _LANES)
                second_centre = load_run(centres, (1, channel), remaining, _LANES)
                for pixel in range(begin, minimum(begin + _PIXELS, end)):
                    a = _centred(first, (pixel, 0, channel), remaining, first_centre)
                    b = _centred(second, (pixel, 0, channel), remaining, second_centre)
                    total, products = total + a, fma(a, b, products)
                store_run(sums, (part, 0, channel), remaining, total, _LANES)
                store_run(sums, (part, 1, channel), remaining, products, _LANES)
