"""Affine and perspective warps."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from cuvision._core.arrays import take_parameter
from cuvision._core.checks import check_flag, check_size
from cuvision._core.devices import backend_for, converted
from cuvision._core.dispatch.entries import Batching, samples_of, shape_function
from cuvision._core.dispatch.placeholders import Variable, derived
from cuvision._core.dispatch.samples import SIDE, Arguments, SampleData, arguments
from cuvision._core.dispatch.specs import ArraySpec
from cuvision._core.dtypes import INDEX
from cuvision._core.matrices import MatrixTransform, as_batch, joint_batch, take_matrix
from cuvision._ops.frames.inputs import Frames, check_has_pixels, take_frames
from cuvision._ops.frames.shared import (
    FrameCall,
    describe_call,
    frame_op,
    new_or_out,
    passes,
    sample_frames,
)
from cuvision._ops.regions.params import PADDING_IMAGE
from cuvision._ops.sampling.modes import NEAREST, Sampling, check_sampling
from cuvision._ops.sampling.shared import check_pixels, check_storing, resample
from cuvision.typing import Array, ArrayLike, DTypeLike, Interpolation, Layout, PaddingMode


def _batching(arguments: dict[str, Any]) -> Batching:
    images, matrices = arguments["input"], arguments["matrix"]
    if arguments["indices"] is not None or getattr(images, "ndim", 0) != matrices.ndim + 1:
        return "loop"
    return (
        "new_batch" if matrices.ndim == 2 else "batch" if len(images) == len(matrices) else "loop"
    )


@frame_op("matrix", "indices", "fill", "scale", "offset", batching=_batching)
def warp(
    input: ArrayLike,
    matrix: ArrayLike,
    output_size: int | Sequence[int],
    *,
    indices: ArrayLike | None = None,
    inverse: bool = False,
    mode: Interpolation = "bilinear",
    padding_mode: PaddingMode = "zeros",
    fill: float | ArrayLike = 0,
    scale: float | ArrayLike | None = None,
    offset: float | ArrayLike | None = None,
    layout: Layout | None = None,
    out_layout: Layout | None = None,
    dtype: DTypeLike | None = None,
    out: ArrayLike | None = None,
) -> Array:
    """Move images by an affine or perspective matrix, and store ``sample * scale + offset``.

    It is `grid_sample` in pixel coordinates, with no grid in memory.

    Parameters
    ----------
    input
        As in `resize`.
    matrix : [2, 3] or [3, 3] array, or a batch of either
        Takes (x, y, 1) of the input to the output, with pixel centres on integers, as OpenCV's
        do. One matrix may serve every image, and one image every matrix.
    output_size : int or (height, width)
    indices : [K] integer array, optional
        The image that each of K matrices reads. -1 gives an image of `fill`.
    inverse : bool
        True says that `matrix` takes the output to the input.
    mode, padding_mode
        As in `grid_sample`.
    fill, scale, offset : number, or one for each channel
        `fill` is the value outside the image under "zeros". It is in the input's units, and is
        scaled like any pixel. These, `matrix` and `indices` may be on the host when `input` is on
        a GPU.
    layout, out_layout, dtype, out
        As in `resize`.

    Returns
    -------
    [N, C, height, width] array
        One image or plane, with one matrix that has no batch axis, keeps its rank.

    Notes
    -----
    The matrix is inverted in float64. One that holds NaN, or has no inverse when one is needed,
    gives NaN (0 in integers). So does an index out of range that is on a GPU; on the host, it
    raises. As in OpenCV, both sides of a perspective's horizon are sampled, and nothing is smoothed
    before an image is shrunk. On a GPU the call never syncs with the host.

    Examples
    --------
    Two crops of the second frame, one of them turned by a quarter:

    >>> import numpy as np, cuvision
    >>> frames = [np.zeros((2, 2), np.uint8), np.arange(9, dtype=np.uint8).reshape(3, 3)]
    >>> matrices = [[[1, 0, -1], [0, 1, 0]], [[0, 1, 0], [-1, 0, 1]]]
    >>> cuvision.warp(frames, matrices, 2, indices=[1, 1])[:, 0].tolist()
    [[[1, 2], [4, 5]], [[1, 4], [0, 3]]]
    """
    op = "warp"
    _, call, mapping, indices, sampling = _check(
        op, input, matrix, output_size, indices, inverse, mode, padding_mode, fill, scale, offset,
        layout, out_layout, dtype,
    )  # fmt: skip
    result = new_or_out(op, call, out, matrix=mapping.matrices, indices=indices)
    for frames, transform, planes in passes(call, result):
        if _is_plain_batch(frames, indices):
            resample(op, frames.batches[0], mapping, sampling, transform, planes)
        else:
            launch = backend_for(planes, "frames.warp").warp_frames
            launch(frames, mapping, indices, sampling, transform, planes)
    return result


def _is_plain_batch(frames: Frames, indices: Any) -> bool:
    return indices is None and len(frames.batches) == 1 and not frames.chroma


@shape_function(warp)
def _check(
    op: str, input: Any, matrix: Any, output_size: Any, indices: Any, inverse: Any, mode: Any,
    padding_mode: Any, fill: Any, scale: Any, offset: Any, layout: Any, out_layout: Any, dtype: Any,
) -> tuple[ArraySpec, FrameCall, MatrixTransform, Any, Sampling]:  # fmt: skip
    sampling = check_sampling(op, mode, padding_mode)
    size, is_nearest = check_size(op, "output_size", output_size), sampling.taps == NEAREST
    inverts = not check_flag(op, "inverse", inverse)
    frames = take_frames(op, input, layout, is_nearest, beside=matrix)
    first = frames.batches[0]
    matrix = take_matrix(op, matrix, "input", first)
    matrices = as_batch(matrix)
    if indices is None:
        count = joint_batch(op, "input", frames.image_count, len(matrices))
    else:
        indices = _take_indices(op, indices, frames, len(matrices))
        count = len(indices)
    if _is_plain_batch(frames, indices):
        check_pixels(op, first, sampling, (count, *size))
    else:
        check_has_pixels(op, frames)
    storing = check_storing(op, first, is_nearest, dtype, fill, scale, offset)
    rank = frames.rank if matrix.ndim == 2 and indices is None else 4
    call = describe_call(op, frames, storing, out_layout, (count, *size), rank)
    return call.result, call, MatrixTransform(matrices, inverts, 0), indices, sampling


def _take_indices(op: str, indices: Any, frames: Frames, matrices: int) -> Array:
    """The indices as [K] int64. Those on the host are checked against the number of images."""
    indices = take_parameter(op, "indices", indices, "input", frames.batches[0])
    if indices.dtype.kind not in "iu" and indices.size:
        raise TypeError(
            f"{op}: indices must hold integers, got {indices.dtype}; convert it with astype"
        )
    if indices.ndim != 1 or matrices not in (1, len(indices)):
        raise ValueError(
            f"{op}: indices must be [K], with one for each of the {matrices} matrices, "
            f"got {indices.shape}"
        )
    if type(indices) in (np.ndarray, Variable):
        indices = derived(_check_range, op, indices, frames.image_count)
    return converted(indices, INDEX)


def _check_range(op: str, indices: Array, count: int) -> Array:
    wrong = indices[(indices < PADDING_IMAGE) | (indices >= count)]
    if wrong.size:
        raise ValueError(
            f"{op}: indices must be below the batch size of {count}, or -1 for the fill, "
            f"got {wrong[0]}"
        )
    return indices


@samples_of(warp)
def _samples(data: SampleData) -> Iterator[Arguments]:
    turn, shrink = ((0.75, 0.125, 1), (-0.125, 0.75, 2)), ((0.75, 0, 1), (0, 0.75, 2))
    for frames, options in sample_frames(data):
        yield arguments(frames, turn, SIDE, fill=1, **options)
        yield arguments(frames, shrink, SIDE, **options)
        yield arguments(frames, turn, SIDE, indices=np.array([1, -1, 0]), **options)
