"""`warp` of a list, of NV12, or by `indices`. Consecutive results from one image share a call."""

import functools
import itertools

import numpy as np

from cuvision._core.devices import broadcast_to
from cuvision._core.dtypes import Array, compute_dtype_for
from cuvision._core.matrices import MatrixTransform, prepare_matrices_on_host
from cuvision._cpu.channel_vectors import TILE
from cuvision._cpu.jit import DenseInput, Output, Static, as_int64, kernel
from cuvision._cpu.simd.memory import load, load_scalar, local_array, store, zero_of
from cuvision._cpu.simd.vectors import copies, fma, fma_each, maximum, splat, where, where_each
from cuvision._cpu.threads import parallel_for
from cuvision._ops.frames.cpu.pixels import Source, gather_nv12, source_of
from cuvision._ops.frames.inputs import Frames
from cuvision._ops.regions.params import PADDING_IMAGE
from cuvision._ops.sampling.cpu.grids import (
    MATRICES,
    SamplingGeometry,
    place_tile,
    project,
    tile_at,
    tile_offset,
    tiles_per_image,
    write_locations,
)
from cuvision._ops.sampling.cpu.location_taps import scale_and_offset
from cuvision._ops.sampling.cpu.resampling import resample
from cuvision._ops.sampling.cpu.taps import LOCATIONS, describe_axes, inside_weight
from cuvision._ops.sampling.modes import NEAREST, ZEROS, Sampling
from cuvision._ops.sampling.pixel_transform import FILL, PixelTransform, host_table

# Matrices that take every location to (-9, -9), which is outside any image.
_TO_NOWHERE = 0, 0, -9, 0, 0, -9, 0, 0, 1


def warp_frames(
    frames: Frames,
    mapping: MatrixTransform,
    indices: Array | None,
    sampling: Sampling,
    transform: PixelTransform,
    out: Array,
) -> None:
    first, count = frames.batches[0], len(out)
    dtype, is_list = compute_dtype_for(first.dtype), len(frames.batches) > 1
    matrices = broadcast_to(prepare_matrices_on_host(mapping, dtype), (count, 9))
    if indices is None:
        indices = np.arange(count) % frames.image_count
    starts = [0, *(np.flatnonzero(indices[1:] != indices[:-1]) + 1).tolist(), count]
    stretches = list(itertools.starmap(slice, itertools.pairwise(starts)))
    sampled = transform.under(sampling.padding)

    def work(start: int, stop: int) -> None:
        for results in stretches[start:stop]:
            index, target = int(indices[results.start]), out[results]
            if index == PADDING_IMAGE:
                _write_fill(first, transform, target)
                continue
            batch, image = (index, 0) if is_list else (0, index)
            source = source_of(frames, batch)
            if frames.chroma:
                _warp_nv12(source, image, matrices[results], sampling, sampled, target)
            else:
                images = broadcast_to(
                    source.images[image, None], (len(target), *source.images.shape[1:])
                )
                resample(images, matrices[results], MATRICES, sampling, sampled, target)

    parallel_for(work, 0, len(stretches), out.size * sampling.taps**2 * 0.3)


def _write_fill(like: Array, transform: PixelTransform, out: Array) -> None:
    """Sample outside an image, so that the fill is scaled and rounded as it is everywhere else."""
    pixels = np.zeros((len(out), like.shape[1], 1, 1), like.dtype)
    matrices = np.tile(np.array(_TO_NOWHERE, compute_dtype_for(like.dtype)), (len(out), 1))
    resample(pixels, matrices, MATRICES, Sampling(NEAREST, ZEROS, False, False), transform, out)


def _warp_nv12(
    source: Source, image: int, matrices: Array, sampling: Sampling, transform: PixelTransform,
    out: Array,
) -> None:  # fmt: skip
    # With steps of 1, the taps' offsets are their rows and columns.
    axes = describe_axes(source.images.shape[2:], (1, 1)).astype(np.int64)
    geometry, table = (
        SamplingGeometry(matrices, axes, sampling),
        host_table(transform, 3, matrices.dtype),
    )
    work = functools.partial(_sample_nv12, source, image, geometry, table, out, sampling.taps)
    parallel_for(work, 0, len(out) * tiles_per_image(out), out.size * sampling.taps**2 * 0.6)


@kernel
def _sample_nv12(
    source: Source,
    image: int,
    geometry: SamplingGeometry,
    transform: DenseInput,
    out: Output,
    taps: Static,
    start: int,
    stop: int,
) -> None:
    """Sample the tiles [start, stop) of `out`, all from one image."""
    matrices, axes, sampling = geometry
    zero = zero_of(matrices)
    offsets, weights = (
        local_array(zero_of(axes), (3, taps, TILE)),
        local_array(zero, (3, taps, TILE)),
    )
    points, results = local_array(zero, (3, TILE)), local_array(zero, (3, LOCATIONS))
    tables, zeros = (offsets, weights), copies(splat(zero, LOCATIONS), 3)
    for number in range(start, stop):
        tile = _, _, _, length = tile_at(number, out.shape[2], out.shape[3])
        project(matrices, tile, as_int64(1), points, 2)
        place_tile(points, length, axes, sampling, tables, 2, taps, False)
        for at in range(0, length, LOCATIONS):
            totals = zeros
            for x in range(taps):
                sums, columns = zeros, load(offsets, (0, x, at), LOCATIONS)
                for y in range(taps):
                    rows = load(offsets, (1, y, at), LOCATIONS)
                    pixels = gather_nv12((source, image, 0, maximum(columns, 0)), maximum(rows, 0))
                    pixels = where_each((rows | columns) >= 0, pixels, zeros)
                    sums = fma_each(pixels, load(weights, (1, y, at), LOCATIONS), sums)
                totals = fma_each(sums, load(weights, (0, x, at), LOCATIONS), totals)
            inside = inside_weight(tables, at, 2, taps)
            for channel in range(3):
                filled = fma(1 - inside, load_scalar(transform, (FILL, channel)), totals[channel])
                store(results, (channel, 0), where(inside == 1, totals[channel], filled))
            scale_and_offset(results, transform, 0, 3)
            write_locations(
                results, length - at, out, tile_offset(out, tile, 0) + at * out.strides[3], 3
            )
