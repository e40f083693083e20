"""The taps of one location, applied to a vector of channels: for sampling and its gradients."""

from typing import TypeAlias

from cuvision._core.dtypes import Array
from cuvision._cpu.channel_vectors import load_channels
from cuvision._cpu.jit import inline
from cuvision._cpu.simd.memory import load, load_scalar, store, zero_of
from cuvision._cpu.simd.vectors import Vector, fma, lane_numbers, lane_sum, splat, where
from cuvision._ops.sampling.cpu.taps import TapTables

# The images, the byte that tap offsets count from, and the (count, step) of the channels.
Channels: TypeAlias = tuple[Array, int, tuple[int, int]]


@inline
def sum_taps(
    source: Channels, tables: TapTables, location: int, dims: int, taps: int, lanes: int, form: int
) -> Vector:
    """The sample at one location: the sum over its taps of weight times pixel.

    A tap outside the image is never loaded, and counts as a zero pixel. Zeroing its weight instead
    would not work, because 0 * NaN is NaN.
    """
    images, start, run = source
    offsets, weights = tables
    total = zero = splat(zero_of(weights), lanes)
    for z in range(taps if dims == 3 else 1):
        layer = load_scalar(offsets, (2, z, location)) if dims == 3 else zero_of(offsets)
        plane = zero
        for x in range(taps):
            column, column_sum = load_scalar(offsets, (0, x, location)), zero
            for y in range(taps):
                row, pixel = load_scalar(offsets, (1, y, location)), zero
                if (layer | row | column) >= 0:
                    pixel = load_channels(images, start + layer + row + column, run, lanes, form)
                column_sum = fma(pixel, load_scalar(weights, (1, y, location)), column_sum)
            plane = fma(column_sum, load_scalar(weights, (0, x, location)), plane)
        total = fma(plane, load_scalar(weights, (2, z, location)), total) if dims == 3 else plane
    return total


@inline
def dot_taps(
    source: Channels,
    grad_and_fill: tuple[Vector, Vector],
    offsets: Array,
    location: int,
    dots: Array,
    dims: int,
    taps: int,
    lanes: int,
    form: int,
) -> None:
    """Add to `dots`, [z, y, x, location], the sum over channels of gradient times pixel."""
    images, start, run = source
    grad, fill = grad_and_fill
    exists = lane_numbers(lanes) < run[0]
    for z in range(taps if dims == 3 else 1):
        layer = load_scalar(offsets, (2, z, location)) if dims == 3 else zero_of(offsets)
        for y in range(taps):
            row = load_scalar(offsets, (1, y, location))
            for x in range(taps):
                column, pixel = load_scalar(offsets, (0, x, location)), fill
                if (layer | row | column) >= 0:
                    pixel = load_channels(images, start + layer + row + column, run, lanes, form)
                products = pixel * grad
                if run[0] < lanes:
                    products = where(exists, products, 0)
                at = z, y, x, location
                store(dots, at, load_scalar(dots, at) + lane_sum(products))


@inline
def add_taps(
    grad: Vector,
    tables: TapTables,
    location: int,
    slab: Array,
    pixels: tuple[int, int],
    dims: int,
    taps: int,
    lanes: int,
) -> None:
    """Add `grad` times each tap's weight to that tap's pixel in the [pixel, lane] `slab`.

    Here offsets count pixels, not bytes. `slab` holds the range `pixels`; other taps are skipped.
    """
    offsets, weights = tables
    first, stop = pixels
    for z in range(taps if dims == 3 else 1):
        layer = load_scalar(offsets, (2, z, location)) if dims == 3 else zero_of(offsets)
        plane = grad * load_scalar(weights, (2, z, location)) if dims == 3 else grad
        for y in range(taps):
            row = load_scalar(offsets, (1, y, location))
            line = plane * load_scalar(weights, (1, y, location))
            for x in range(taps):
                column = load_scalar(offsets, (0, x, location))
                pixel = layer + row + column
                if (layer | row | column) >= 0 and first <= pixel < stop:
                    at = (pixel - first) * lanes * slab.itemsize
                    weight = load_scalar(weights, (0, x, location))
                    store(slab, at, fma(line, weight, load(slab, at, lanes)))
