"""Affine and perspective warps."""

from collections.abc import Sequence
from typing import Any

from cuvision._core.checks import check_flag, check_size
from cuvision._core.dtypes import FLOAT32, Array, is_float
from cuvision._core.images import check_images, refuse_frames
from cuvision._core.matrices import Mapping, as_batch, joint_batch, take_mapped, take_matrix
from cuvision._core.operation import operation
from cuvision._core.sampling import check_sampling
from cuvision._core.tones import take_tones
from cuvision._ops.resampling import check_pixels, resample, take_result


@operation(
    "input",
    "matrix",
    "fill",
    "scale",
    "offset",
    "out",
    values=("matrix", "fill", "scale", "offset"),
)
def warp(
    input: Array,
    matrix: Array,
    output_size: int | Sequence[int],
    *,
    inverse: bool = False,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    fill: float | Array = 0,
    scale: float | Array | None = None,
    offset: float | Array | None = None,
    layout: str | None = None,
    out_layout: str | None = None,
    dtype: Any = None,
    out: Array | None = None,
) -> Array:
    """Move images by an affine or perspective matrix, and store ``sample * scale + offset``.

    It is `grid_sample` in pixel coordinates, with no grid in memory.

    Parameters
    ----------
    input : [N, C, H, W] array
        float16, bfloat16, float32, float64 or uint8, with any strides.
    matrix : [2, 3] or [3, 3] array, or a batch of either
        Takes (x, y, 1) of the input to the output, with pixel centres on integers, as OpenCV's
        do. One matrix may serve every image, and one image every matrix.
    output_size : int or (height, width)
    inverse : bool
        True says that `matrix` takes the output to the input.
    mode, padding_mode
        As in `grid_sample`.
    fill, scale, offset : number, or one for each channel
        `fill` is the outside under "zeros", in the input's units: it is scaled like any pixel.
        These and `matrix` may be on the host beside GPU data.
    layout : {"NCHW", "NHWC"}, optional
        None means "NCHW", but raises for `input` of any dtype that is shaped like frames.
    out_layout, dtype, out
        As in `grid_sample`.

    Returns
    -------
    [N, C, height, width] array
        By default of `input`'s dtype, or float32 for integers with a `scale` or an `offset`.

    Notes
    -----
    The matrix is inverted in float64. One that holds NaN, or has no inverse when one is needed,
    gives NaN (0 in uint8). As in OpenCV, both sides of a perspective's horizon are sampled, and
    nothing is smoothed before an image is shrunk. On a GPU the call never syncs with the host.

    Examples
    --------
    A BGR frame becomes a detector's letterboxed RGB input:

    >>> import numpy as np, cuvision
    >>> frames = np.zeros((1, 1080, 1920, 3), np.uint8)
    >>> matrix = cuvision.letterbox_matrix((1080, 1920), 640)
    >>> batch = cuvision.warp(
    ...     frames[..., ::-1], matrix, 640, fill=114, scale=1 / 255,
    ...     layout="NHWC", out_layout="NCHW", dtype=np.float16,
    ... )
    >>> batch.shape, batch[0, 0, [139, 140], 0]
    ((1, 3, 640, 640), array([0.447, 0.   ], dtype=float16))
    """
    op = "warp"
    sampling = check_sampling(op, mode, padding_mode)
    size = check_size(op, "output_size", output_size)
    inverts = not check_flag(op, "inverse", inverse)
    images = take_mapped(op, "input", input, matrix)
    images, _ = check_images(op, images, layout, takes_uint8=True)
    if layout is None:
        refuse_frames(op, "input", images)
    matrix = take_matrix(op, matrix, "input", images)
    matrices = as_batch(matrix)
    shape = joint_batch(op, "input", len(images), len(matrices)), *size
    check_pixels(op, images, sampling, shape)
    tones = take_tones(op, images, sampling, fill, scale, offset)
    is_rescaled = scale is not None or offset is not None
    if is_rescaled and dtype is None and out is None and not is_float(images.dtype):
        dtype = FLOAT32
    result, planes = take_result(
        op, images, shape, layout, out_layout, dtype, out, tones, matrix=matrix
    )
    resample(op, images, Mapping(matrices, inverts, 0), sampling, tones, planes)
    return result
