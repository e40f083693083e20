"""Fitting frames into a detector's input, with their proportions kept."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cuvision._core.checks import check_flag, check_integer, check_size
from cuvision._core.detections import Letterboxed
from cuvision._core.dispatch.entries import samples_of, shape_function
from cuvision._core.dispatch.samples import SIDE, Arguments, SampleData, arguments
from cuvision._core.dispatch.specs import ArraySpec
from cuvision._core.dtypes import FLOAT64, INDEX, UINT8, is_float
from cuvision._core.interop.export import untraced
from cuvision._ops.frames.filters import NEAREST, Filter, Placement, check_filter
from cuvision._ops.frames.inputs import Frames, check_has_pixels, take_frames
from cuvision._ops.frames.shared import (
    FrameCall,
    describe_call,
    frame_op,
    new_or_out,
    resize_into,
    sample_frames,
)
from cuvision._ops.sampling.labels import is_label_dtype
from cuvision._ops.sampling.shared import check_storing
from cuvision.typing import ArrayLike, DTypeLike, Layout, ResizeMode

_GREY = 114  # what YOLO models were trained with


@frame_op(
    "fill",
    "scale",
    "offset",
    batching=lambda arguments: "batch" if getattr(arguments["input"], "ndim", 0) == 4 else "loop",
)
def letterbox(
    input: ArrayLike,
    size: int | Sequence[int],
    *,
    fill: float | ArrayLike | None = None,
    center: bool = True,
    upscale: bool = True,
    stride: int | None = None,
    mode: ResizeMode = "bilinear",
    antialias: bool = False,
    scale: float | ArrayLike | None = None,
    offset: float | ArrayLike | None = None,
    layout: Layout | None = None,
    out_layout: Layout | None = "NCHW",
    dtype: DTypeLike | None = None,
    out: ArrayLike | None = None,
) -> Letterboxed:
    """Resize frames to fit `size` and pad them, into the batch that a YOLO model was trained on.

    With r the smaller ratio of `size` to a frame's sides, each side becomes
    ``max(round(side * r), 1)``.

    Parameters
    ----------
    input : [N, H, W, C], [H, W, C] or [H, W] array, Pillow image, NV12, or list of single images
        As in `resize`. For BGR frames, pass ``frames[..., ::-1]``, which copies nothing.
    size : int or (height, width)
    fill : number, or one for each channel, optional
        The padding, which is scaled like any pixel. None is 114, and serves only uint8 and NV12.
    center : bool
        True places a frame at ``margin // 2``, and False at the top left corner.
    upscale : bool
        False leaves a frame that already fits at its own size.
    stride : int, optional
        Removes padding in multiples of `stride`. Along each axis the result has the length
        ``side + (size - side) % stride``, where `side` is the longest among the resized frames.
    mode, antialias, scale, offset
        As in `resize`. The defaults are OpenCV's ``INTER_LINEAR``.
    layout : {"NCHW", "NHWC"}, optional
        The axes of `input`. None means "NHWC", but raises for an array that looks channels-first.
    out_layout : {"NCHW", "NHWC"}, optional
        The axes of the result. None follows `input`.
    dtype
        As in `resize`.
    out : array, optional
        Where to write the images. It sets `dtype`, and is the result's `images`.

    Returns
    -------
    Letterboxed
        `images`, which always have a batch axis, and each frame's `matrices` and `sizes`.

    Examples
    --------
    >>> import numpy as np, cuvision
    >>> frames = [np.zeros((1080, 1920, 3), np.uint8), np.zeros((640, 480, 3), np.uint8)]
    >>> batch = cuvision.letterbox(frames, 640, scale=1 / 255, dtype="float16")
    >>> batch.images.shape, batch.images[0, 0, [139, 140], 0]
    ((2, 3, 640, 640), array([0.447, 0.   ], dtype=float16))
    >>> cuvision.transform_boxes([[10, 150, 320, 320]], batch.matrices[0], inverse=True)
    array([[ 30.,  30., 960., 540.]], dtype=float32)
    """
    op = "letterbox"
    _, call, filter, placements = _check(
        op, input, size, fill, center, upscale, stride, mode, antialias, scale, offset, layout,
        out_layout, dtype,
    )  # fmt: skip
    images = new_or_out(op, call, out)
    resize_into(images, call, filter, placements=placements)
    batches = call.frames.batches
    sizes, counts = [batch.shape[2:] for batch in batches], list(map(len, batches))
    matrices = np.array(list(map(_matrix, sizes, placements))).repeat(counts, 0)
    tables = matrices, np.array(sizes, INDEX).repeat(counts, 0)
    if type(images) is not np.ndarray:  # every call that shares the plan gets its own copies
        tables = tuple(images.plan.call(np.ndarray.copy, table) for table in tables)
    return Letterboxed(images, *tables)


@shape_function(letterbox)
def _check(
    op: str, input: Any, size: Any, fill: Any, center: Any, upscale: Any, stride: Any, mode: Any,
    antialias: Any, scale: Any, offset: Any, layout: Any, out_layout: Any, dtype: Any,
) -> tuple[Letterboxed, FrameCall, Filter, list[Placement]]:  # fmt: skip
    filter = check_filter(op, mode, antialias)
    fitting = _check_fitting(op, check_size(op, "size", size), center, upscale, stride)
    is_nearest = filter.shape == NEAREST
    frames = take_frames(op, input, layout, is_nearest, assumes_last=True)
    check_has_pixels(op, frames)
    first, count = frames.batches[0], frames.image_count
    fill = _default_fill(op, frames) if fill is None else fill
    storing = check_storing(op, first, is_nearest, dtype, fill, scale, offset)
    size, placements = fitting.place([batch.shape[2:] for batch in frames.batches])
    call = describe_call(op, frames, storing, out_layout, (count, *size))
    specs: list[Any] = [ArraySpec((count, 2, 3), FLOAT64), ArraySpec((count, 2), INDEX)]
    return Letterboxed(call.result, *specs), call, filter, placements


def _default_fill(op: str, frames: Frames) -> int:
    dtype = frames.batches[0].dtype
    if frames.has_palette or is_label_dtype(dtype):
        raise ValueError(
            f"{op}: fill must be given for a label map, where {_GREY} would be a class; "
            "pass the label that training ignores"
        )
    if dtype != UINT8:
        remedy = f"; for values from 0 to 1, pass fill={_GREY} / 255" if is_float(dtype) else ""
        raise ValueError(
            f"{op}: fill must be given for input of {dtype}, since {_GREY} suits only uint8{remedy}"
        )
    return _GREY


@samples_of(letterbox)
def _samples(data: SampleData) -> Iterator[Arguments]:
    for frames, options in sample_frames(data):
        yield arguments(frames, (SIDE + 3, SIDE // 2), fill=1, **options)


@untraced
def letterbox_matrix(
    input_size: int | Sequence[int],
    output_size: int | Sequence[int],
    *,
    center: bool = True,
    upscale: bool = True,
) -> NDArray[np.float64]:
    """The matrix by which `letterbox` moves an image, for `warp` and `transform_boxes`.

    Parameters
    ----------
    input_size, output_size : int or (height, width)
    center, upscale
        As in `letterbox`.

    Returns
    -------
    [2, 3] float64 NumPy array
        From input to output, with pixel centres on integers. Each axis has its own scale.

    Examples
    --------
    >>> import cuvision
    >>> cuvision.letterbox_matrix((720, 1280), 640).tolist()
    [[0.5, 0.0, -0.25], [0.0, 0.5, 139.75]]
    """
    op = "letterbox_matrix"
    size = check_size(op, "input_size", input_size)
    fitting = _check_fitting(op, check_size(op, "output_size", output_size), center, upscale)
    _, (placement,) = fitting.place([size])
    return np.array(_matrix(size, placement))


class _Fitting(NamedTuple):
    size: tuple[int, int]
    is_centred: bool
    may_enlarge: bool
    stride: int | None

    def place(self, sizes: list[tuple[int, int]]) -> tuple[tuple[int, int], list[Placement]]:
        """The result's size, and where images of these sizes go in it."""
        resized = [self._resized(*size) for size in sizes]
        height, width = self.size
        if self.stride:
            tallest, widest = map(max, zip(*resized, strict=True))
            height = tallest + (height - tallest) % self.stride
            width = widest + (width - widest) % self.stride
        return (height, width), [
            Placement(self._margin(height - rows), self._margin(width - columns), rows, columns)
            for rows, columns in resized
        ]

    def _resized(self, height: int, width: int) -> tuple[int, int]:
        ratio = min(self.size[0] / height, self.size[1] / width)
        ratio = ratio if self.may_enlarge else min(ratio, 1)
        return max(round(height * ratio), 1), max(round(width * ratio), 1)

    def _margin(self, spare: int) -> int:
        return spare // 2 if self.is_centred else 0


def _check_fitting(
    op: str, size: tuple[int, int], center: Any, upscale: Any, stride: Any = None
) -> _Fitting:
    stride = None if stride is None else check_integer(op, "stride", stride, 1)
    flags = check_flag(op, "center", center), check_flag(op, "upscale", upscale)
    return _Fitting(size, *flags, stride)


def _matrix(size: tuple[int, int], placement: Placement) -> list[list[float]]:
    top, left, rows, columns = placement
    gain_x, gain_y = columns / size[1], rows / size[0]
    return [[gain_x, 0, left + (gain_x - 1) / 2], [0, gain_y, top + (gain_y - 1) / 2]]
