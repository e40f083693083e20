"""Cutting boxes out of images, each resized to one size."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from cuvision._core.arrays import take_parameter
from cuvision._core.checks import check_size
from cuvision._core.devices import sent, sent_as_float64
from cuvision._core.dispatch.entries import samples_of, shape_function
from cuvision._core.dispatch.placeholders import Variable, derived
from cuvision._core.dispatch.samples import SIDE, Arguments, SampleData, arguments
from cuvision._core.dispatch.specs import ArraySpec
from cuvision._core.dtypes import FLOAT64
from cuvision._ops.frames.filters import NEAREST, Filter, check_filter
from cuvision._ops.frames.inputs import Frames, check_has_pixels, take_frames
from cuvision._ops.frames.shared import (
    FrameCall,
    describe_call,
    frame_op,
    new_or_out,
    resize_into,
    sample_frames,
)
from cuvision._ops.regions.params import Regions, check_regions, count_regions, is_list_per_image
from cuvision._ops.sampling.shared import check_storing
from cuvision.typing import Array, ArrayLike, DTypeLike, Layout, ResizeMode

_CORNERS = 4
_is_list_per_image = functools.partial(is_list_per_image, width=_CORNERS)


@frame_op("boxes", "fill", "scale", "offset", boxes=_is_list_per_image)
def crop_and_resize(
    input: ArrayLike,
    boxes: ArrayLike,
    size: int | Sequence[int],
    *,
    mode: ResizeMode = "bilinear",
    antialias: bool = True,
    fill: float | ArrayLike = 0,
    scale: float | ArrayLike | None = None,
    offset: float | ArrayLike | None = None,
    layout: Layout | None = None,
    out_layout: Layout | None = None,
    dtype: DTypeLike | None = None,
    out: ArrayLike | None = None,
) -> Array:
    """Cut out each box and resize it, as Pillow's ``resize(size, box=box)`` does.

    Parameters
    ----------
    input
        As in `resize`.
    boxes : [K, 5] array, [N, L, 4] array, or one [L, 4] array per image
        Corners (x1, y1, x2, y2) in pixels, of any real dtype; pixel i spans [i, i + 1]. In the
        first form each row starts with its image's index, and -1 marks padding. One image with no
        batch axis also takes [K, 4]. They may be on the host when `input` is on a GPU.
    size : int or (height, width)
    mode, antialias
        As in `resize`. The filter reads past the box, but not past the image.
    fill : number, or one for each channel
        The value of a pixel that is centred outside the image. A padding, empty, inverted or
        non-finite box gives a crop that is all `fill`. The fill is scaled like any other pixel.
    scale, offset, layout, out_layout, dtype, out
        As in `resize`.

    Returns
    -------
    [K, C, height, width] array
        With the crops in the order of their boxes.

    Notes
    -----
    An image index out of range raises if the boxes are on the host. If they are on a GPU, it gives
    NaN, or 0 in integers. The call never syncs with the host.

    Examples
    --------
    >>> import numpy as np, cuvision
    >>> plane = np.arange(16, dtype=np.float32).reshape(4, 4)
    >>> cuvision.crop_and_resize(plane, [[2, 1, 5, 3]], (2, 3), fill=-1)[0, 0]
    array([[ 6.,  7., -1.],
           [10., 11., -1.]], dtype=float32)
    """
    op = "crop_and_resize"
    _, call, filter, regions, given = _check(
        op, input, boxes, size, mode, antialias, fill, scale, offset, layout, out_layout, dtype
    )
    result = new_or_out(op, call, out, **given)
    if type(regions) is Variable:
        regions = sent(regions, result, *given.values())
    resize_into(result, call, filter, regions)
    return result


@shape_function(crop_and_resize)
def _check(
    op: str, input: Any, boxes: Any, size: Any, mode: Any, antialias: Any, fill: Any, scale: Any,
    offset: Any, layout: Any, out_layout: Any, dtype: Any,
) -> tuple[ArraySpec, FrameCall, Filter, Regions, dict[str, Array]]:  # fmt: skip
    filter = check_filter(op, mode, antialias)
    size, is_nearest = check_size(op, "size", size), filter.shape == NEAREST
    frames = take_frames(op, input, layout, is_nearest, beside=boxes)
    check_has_pixels(op, frames)
    regions, given = _take_boxes(op, boxes, frames)
    storing = check_storing(op, frames.batches[0], is_nearest, dtype, fill, scale, offset)
    call = describe_call(op, frames, storing, out_layout, (count_regions(regions), *size))
    return call.result, call, filter, regions, given


def _take_boxes(op: str, boxes: Any, frames: Frames) -> tuple[Regions, dict[str, Array]]:
    """The regions, and the caller's arrays by name. Host boxes become one [K, 5] float64 table."""
    images, per_image = frames.batches[0], _is_list_per_image(boxes)
    named = (
        {f"boxes[{at}]": each for at, each in enumerate(boxes)} if per_image else {"boxes": boxes}
    )
    given = {name: take_parameter(op, name, each, "input", images) for name, each in named.items()}
    arrays = list(given.values())
    form = op, frames.image_count, per_image, frames.rank < 4
    on_host = [type(array) in (np.ndarray, Variable) for array in arrays]
    if all(on_host):
        return derived(_host_table, *form, *arrays), given
    return _check_boxes(*form, *(sent_as_float64(array, images) for array in arrays)), given


def _check_boxes(op: str, count: int, per_image: bool, is_single: bool, *boxes: Array) -> Regions:
    if is_single and not per_image and boxes[0].shape == (_CORNERS,):
        raise ValueError(f"{op}: boxes must be [K, 4], got (4,); for one box pass [box]")
    if is_single and not per_image and boxes[0].shape[1:] == (_CORNERS,):
        return boxes[0][None]
    return check_regions(op, list(boxes), per_image, count, _CORNERS)


def _host_table(op: str, count: int, per_image: bool, is_single: bool, *boxes: Array) -> Array:
    regions = _check_boxes(op, count, per_image, is_single, *boxes)
    table = np.empty((count_regions(regions), 1 + _CORNERS), FLOAT64)
    if isinstance(regions, list):
        table[:, 0] = np.arange(count).repeat(list(map(len, regions)))
        table[:, 1:] = np.concatenate([each.astype(FLOAT64) for each in regions])
    elif regions.ndim == 3:
        table[:, 0] = np.arange(count).repeat(regions.shape[1])
        table[:, 1:] = regions.reshape(-1, _CORNERS)
    else:
        table[:] = regions
    return table


@samples_of(crop_and_resize)
def _samples(data: SampleData) -> Iterator[Arguments]:
    boxes = data.boxes(2, 5, span=SIDE).astype(data.compute_dtype)
    for frames, options in sample_frames(data):
        yield arguments(frames, boxes, 7, **options)
