"""Launches ``warp_frames.cu``."""

from typing import NamedTuple

from cuvision._core.devices import sent
from cuvision._core.dtypes import Array, compute_dtype_for
from cuvision._core.matrices import MatrixTransform
from cuvision._gpu.images import STRIDED_PACK, describe_result
from cuvision._gpu.loader import element_strides, load_kernel
from cuvision._gpu.matrices import describe_matrices
from cuvision._ops.frames.gpu.frame_table import frame_options, frame_tables
from cuvision._ops.frames.inputs import Frames
from cuvision._ops.sampling.gpu.grids import ResultLayout, launches, locations_of
from cuvision._ops.sampling.gpu.resampling import describe_transform
from cuvision._ops.sampling.modes import Sampling
from cuvision._ops.sampling.pixel_transform import IDENTITY, PixelTransform


class Selection(NamedTuple):
    index_step: int
    first_result: int
    padding: int
    has_transform: bool


def warp_frames(
    frames: Frames,
    mapping: MatrixTransform,
    indices: Array | None,
    sampling: Sampling,
    transform: PixelTransform,
    out: Array,
) -> None:
    first, (count, _, rows, columns) = frames.batches[0], out.shape
    indices = None if indices is None else sent(indices, out)
    index_step = 0 if indices is None else element_strides(indices)[0]
    matrices = describe_matrices(mapping, compute_dtype_for(first.dtype), out)
    terms = describe_transform(transform, first)
    layout = ResultLayout(describe_result(out, STRIDED_PACK), locations_of(rows, columns))
    launch = load_kernel("frames/warp_frames", **frame_options(frames, out), TAPS=sampling.taps)
    for table in frame_tables(frames):
        results = table.results(count, is_paired=indices is None and frames.image_count > 1)
        for grid, block, skipped in launches(len(results), rows * columns, 1):
            selection = Selection(
                index_step, results.start + skipped, sampling.padding, transform is not IDENTITY
            )
            launch(
                grid, block, table.addresses, table.layouts, indices, selection, *terms, out,
                layout, *matrices, also_reads=table.arrays,
            )  # fmt: skip
