"""Resizing whole images."""

from collections.abc import Iterator, Sequence
from typing import Any

from cuvision._core.checks import check_size, is_sequence
from cuvision._core.dispatch.entries import by_rank, samples_of, shape_function
from cuvision._core.dispatch.samples import SIDE, Arguments, SampleData, arguments
from cuvision._core.dispatch.specs import ArraySpec
from cuvision._ops.frames.filters import NEAREST, Filter, check_filter
from cuvision._ops.frames.inputs import check_has_pixels, take_frames
from cuvision._ops.frames.shared import (
    FrameCall,
    describe_call,
    frame_op,
    new_or_out,
    resize_into,
    sample_frames,
)
from cuvision._ops.sampling.shared import check_storing
from cuvision.typing import Array, ArrayLike, DTypeLike, Layout, ResizeMode


@frame_op("scale", "offset", batching=by_rank("input", 4))
def resize(
    input: ArrayLike,
    size: Sequence[int],
    *,
    mode: ResizeMode = "bilinear",
    antialias: bool = True,
    scale: float | ArrayLike | None = None,
    offset: float | ArrayLike | None = None,
    layout: Layout | None = None,
    out_layout: Layout | None = None,
    dtype: DTypeLike | None = None,
    out: ArrayLike | None = None,
) -> Array:
    """Resize images as Pillow and torchvision do, and store ``pixel * scale + offset``.

    Parameters
    ----------
    input : [N, C, H, W], [C, H, W] or [H, W] array, Pillow image, NV12, or list of single images
        Of float16, bfloat16, float32, float64, uint8 or uint16, with any strides. Under "nearest",
        a label map of bool or of any integers is copied exactly. The images of a list may differ
        in size, and become a batch. Alpha is a channel like any other.
    size : (height, width)
    mode : {"bilinear", "bicubic", "lanczos", "area", "nearest"}
        "area" is the mean of what a pixel covers. "nearest" is torch's "nearest-exact".
    antialias : bool
        True is Pillow's resize: the filter widens as an image shrinks, and the cubic has
        A = -0.5. False is OpenCV's, with A = -0.75. "area" and "nearest" ignore it, and "lanczos"
        needs it.
    scale, offset : number, or one for each channel, optional
        They may be on the host when `input` is on a GPU.
    layout : {"NCHW", "NHWC"}, optional
        The axes of `input`, and of the result unless `out_layout` is given. None means "NCHW", but
        raises for an array that looks channels-last. Pillow images and NV12 are "NHWC".
    out_layout : {"NCHW", "NHWC"}, optional
    dtype : optional
        The result's dtype: a float type, uint8 or uint16. By default it is that of `input`, or
        float32 for integers with a `scale` or an `offset`.
    out : array, optional
        Where to write the result, with its shape and any strides. It is returned. It sets `dtype`,
        except that a label map keeps its own.

    Returns
    -------
    [N, C, height, width] array
        With no batch axis for one image, and [height, width] for one plane.

    Notes
    -----
    Nothing is rounded between the two passes, so a uint8 result can differ from Pillow's by 1, or
    by more where Pillow's first pass clips. For integer input, the filtered value is clipped to
    that type's range before `scale` and `offset`. On a GPU the call never syncs with the host, and
    a list takes one launch for each 32 images.

    Examples
    --------
    >>> import numpy as np, cuvision
    >>> cuvision.resize(np.float32([[0, 10, 20, 30]]), (1, 2), mode="area")
    array([[ 5., 25.]], dtype=float32)
    >>> photos = [np.zeros((3000, 4000, 3), np.uint8), np.zeros((480, 640, 3), np.uint8)]
    >>> options = dict(scale=1 / 255, layout="NHWC", out_layout="NCHW")
    >>> batch = cuvision.resize(photos, (800, 1067), **options)
    >>> batch.shape, batch.dtype
    ((2, 3, 800, 1067), dtype('float32'))
    """
    op = "resize"
    _, call, filter = _check(
        op, input, size, mode, antialias, scale, offset, layout, out_layout, dtype
    )
    result = new_or_out(op, call, out)
    resize_into(result, call, filter)
    return result


@shape_function(resize)
def _check(
    op: str, input: Any, size: Any, mode: Any, antialias: Any, scale: Any, offset: Any,
    layout: Any, out_layout: Any, dtype: Any,
) -> tuple[ArraySpec, FrameCall, Filter]:  # fmt: skip
    filter = check_filter(op, mode, antialias)
    if not is_sequence(size) or len(size) != 2:
        raise (ValueError if is_sequence(size) else TypeError)(
            f"{op}: size must be (height, width), got {size!r}; one integer means the shorter side "
            "in torchvision and a square elsewhere in cuvision, so give both sides"
        )
    size, is_nearest = check_size(op, "size", size), filter.shape == NEAREST
    frames = take_frames(op, input, layout, is_nearest)
    check_has_pixels(op, frames)
    storing = check_storing(op, frames.batches[0], is_nearest, dtype, 0, scale, offset)
    call = describe_call(op, frames, storing, out_layout, (frames.image_count, *size), frames.rank)
    return call.result, call, filter


@samples_of(resize)
def _samples(data: SampleData) -> Iterator[Arguments]:
    for frames, options in sample_frames(data):
        yield arguments(frames, (SIDE // 3, SIDE + 3), **options)
