"""The taps of one location, applied to a vector of channels: read, differentiated or added to."""

from typing import TypeAlias

from cuvision._core.dtypes import Array
from cuvision._cpu.channels import load_channels
from cuvision._cpu.jit import inline
from cuvision._cpu.memory import load, peek, store, zero_of
from cuvision._cpu.simd import Vector, fma, lane_numbers, lane_sum, splat, where
from cuvision._cpu.taps import Tables

# An array, the byte that offsets count from, and the count and step of the channels.
Channels: TypeAlias = tuple[Array, int, tuple[int, int]]


@inline
def sum_taps(
    source: Channels, tables: Tables, location: int, dims: int, taps: int, lanes: int, form: int
) -> Vector:
    """The sample. An outside tap is a zero, not a pixel at weight zero: that pixel might be NaN."""
    images, start, run = source
    offsets, weights = tables
    total = zero = splat(zero_of(weights), lanes)
    for z in range(taps if dims == 3 else 1):
        layer = peek(offsets, (2, z, location)) if dims == 3 else zero_of(offsets)
        plane = zero
        for x in range(taps):
            column, down = peek(offsets, (0, x, location)), zero
            for y in range(taps):
                row, pixel = peek(offsets, (1, y, location)), zero
                if (layer | row | column) >= 0:
                    pixel = load_channels(images, start + layer + row + column, run, lanes, form)
                down = fma(pixel, peek(weights, (1, y, location)), down)
            plane = fma(down, peek(weights, (0, x, location)), plane)
        total = fma(plane, peek(weights, (2, z, location)), total) if dims == 3 else plane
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
        layer = peek(offsets, (2, z, location)) if dims == 3 else zero_of(offsets)
        for y in range(taps):
            row = peek(offsets, (1, y, location))
            for x in range(taps):
                column, pixel = peek(offsets, (0, x, location)), fill
                if (layer | row | column) >= 0:
                    pixel = load_channels(images, start + layer + row + column, run, lanes, form)
                products = pixel * grad
                if run[0] < lanes:
                    products = where(exists, products, 0)
                at = z, y, x, location
                store(dots, at, peek(dots, at) + lane_sum(products))


@inline
def add_taps(
    grad: Vector,
    tables: Tables,
    location: int,
    slab: Array,
    pixels: tuple[int, int],
    dims: int,
    taps: int,
    lanes: int,
) -> None:
    """Share `grad` among the taps. Offsets number the pixels, of which `slab` has a range."""
    offsets, weights = tables
    first, stop = pixels
    for z in range(taps if dims == 3 else 1):
        layer = peek(offsets, (2, z, location)) if dims == 3 else zero_of(offsets)
        plane = grad * peek(weights, (2, z, location)) if dims == 3 else grad
        for y in range(taps):
            row, line = peek(offsets, (1, y, location)), plane * peek(weights, (1, y, location))
            for x in range(taps):
                column = peek(offsets, (0, x, location))
                pixel = layer + row + column
                if (layer | row | column) >= 0 and first <= pixel < stop:
                    at = (pixel - first) * lanes * slab.itemsize
                    weight = peek(weights, (0, x, location))
                    store(slab, at, fma(line, weight, load(slab, at, lanes)))
