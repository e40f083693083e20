"""Every form that `input` may take, as views with four axes."""

from collections.abc import Sequence
from numbers import Number
from typing import Any, NamedTuple

import numpy as np

from cuvision._core.arrays import take_named_arrays
from cuvision._core.dispatch.placeholders import Placeholder
from cuvision._core.dtypes import UINT8, Array
from cuvision._core.images import (
    as_nchw,
    check_layout,
    check_not_nhwc,
    layout_name,
    looks_like_frames,
)
from cuvision._core.interop.export import is_instance
from cuvision._ops.frames.nv12 import NV12, Chroma, check_nv12

_ARRAY, _PILLOW, _NV12 = "an array", "a Pillow image", "an NV12"
_PALETTES = "P", "PA"  # Pillow's modes


class Frames(NamedTuple):
    """Either one batch of images, or a batch of one for each image of a list."""

    batches: list[Array]  # [N, C, H, W]. NV12 has its luma in all three channels
    chroma: list[Chroma]  # for each batch of NV12, and otherwise empty
    channels_last: bool  # in the caller's arrays
    rank: int  # 2 for a plane, 3 for one image, and 4 for a batch or a list
    has_palette: bool = False  # some Pillow image holds indices, which are labels

    @property
    def image_count(self) -> int:
        return sum(map(len, self.batches))

    def by_name(self) -> dict[str, Array]:
        """The arrays that kernels read, keyed by their names in error messages."""
        names = [f"input[{at}]" for at in range(len(self.batches))]
        names = names if len(names) > 1 else ["input"]
        chroma = {f"{name}.uv": own.planes for name, own in zip(names, self.chroma, strict=False)}
        return dict(zip(names, self.batches, strict=True)) | chroma


def is_frame_list(input: Any) -> bool:
    """Whether a list holds images, and not the rows of one array."""
    if not input:
        return True
    first = input[0]
    return isinstance(first, str | bytes) or not isinstance(first, Sequence | Number | np.generic)


def take_frames(
    op: str,
    input: Any,
    layout: Any,
    is_nearest: bool,
    beside: Any = None,
    assumes_last: bool = False,
) -> Frames:
    """Check the images' shapes and devices.

    If `input` is a nested list of numbers, it goes to the device of `beside`. With `assumes_last`,
    a missing `layout` means channels last.
    """
    is_last = check_layout(op, "layout", layout) or (assumes_last and layout is None)
    is_sequence = isinstance(input, (list, tuple))
    is_list = is_sequence and is_frame_list(input)
    if not is_list and _kind_of(input) == _ARRAY:
        named = {"input": input}
        if is_sequence and type(beside) is Placeholder:
            named["beside"] = beside
        array = take_named_arrays(op, named, may_be_bool=("input",))[0]
        return Frames([_as_batch(op, "input", array, layout, is_last)], [], is_last, array.ndim)

    named = {f"input[{at}]": each for at, each in enumerate(input)} if is_list else {"input": input}
    kind = _one_kind(op, named)
    if kind != _ARRAY:
        if layout is not None and not is_last:
            raise ValueError(
                f"{op}: {kind} has its channels last, got layout={layout!r}; "
                "to choose the result's layout, pass out_layout"
            )
        layout, is_last = "NHWC", True
    chroma: list[Chroma] = []
    has_palette = kind == _PILLOW and any(each.mode in _PALETTES for each in named.values())
    if kind == _NV12:
        batches, chroma, ranks = map(list, zip(*_take_nv12(op, named), strict=True))
    else:
        if kind == _PILLOW:
            named = {name: _from_pillow(op, name, each, is_nearest) for name, each in named.items()}
        arrays = dict(zip(named, take_named_arrays(op, named, may_be_bool=named), strict=True))
        batches = [_as_batch(op, name, array, layout, is_last) for name, array in arrays.items()]
        ranks = [array.ndim for array in arrays.values()]
    if is_list:
        _check_alike(op, batches, ranks)
    return Frames(batches, chroma, is_last, 4 if is_list else ranks[0], has_palette)


def check_has_pixels(op: str, frames: Frames) -> None:
    for at, images in enumerate(frames.batches):
        if 0 in images.shape[2:]:
            name, (height, width) = list(frames.by_name())[at], images.shape[2:]
            raise ValueError(f"{op}: {name} must have pixels, got a size of {height} × {width}")


def _kind_of(image: Any) -> str:
    if type(image) is np.ndarray:
        return _ARRAY
    if isinstance(image, NV12):
        return _NV12
    return _PILLOW if is_instance(image, "PIL.Image", "Image") else _ARRAY


def _one_kind(op: str, named: dict[str, Any]) -> str:
    if not named:
        raise ValueError(f"{op}: input must hold at least one image, got an empty list")
    first, *_ = kinds = list(map(_kind_of, named.values()))
    for name, kind in zip(named, kinds, strict=True):
        if kind != first:
            raise TypeError(
                f"{op}: {name} must be {first}, as input[0] is, got {kind}; "
                "make a call for each kind of image"
            )
    return first


def _take_nv12(op: str, named: dict[str, NV12]) -> list[tuple[Array, Chroma, int]]:
    planes = {
        f"{name}.{field}": array
        for name, frame in named.items()
        for field, array in frame.arrays().items()
    }
    taken = iter(take_named_arrays(op, planes))
    return [
        check_nv12(op, name, frame, *[next(taken) for _ in frame.arrays()])
        for name, frame in named.items()
    ]


def _from_pillow(op: str, name: str, image: Any, is_nearest: bool) -> Array:
    if image.mode == "CMYK":
        raise ValueError(f'{op}: {name} is a CMYK image; convert it with {name}.convert("RGB")')
    if image.mode in _PALETTES and not is_nearest:
        raise ValueError(
            f'{op}: {name} holds indices into a palette; convert it with {name}.convert("RGB"), '
            'or if those are labels, pass mode="nearest"'
        )
    array = np.asarray(image)
    return array.view(UINT8) != 0 if image.mode == "1" else array  # Pillow's True is the byte 255


def _check_not_nchw(op: str, name: str, input: Array) -> None:
    if looks_like_frames(*input.shape[-3:]):
        raise ValueError(
            f"{op}: {name} of shape {input.shape} seems to have its channels first; "
            'pass layout="NCHW" if it has, or layout="NHWC" if it has not'
        )


def _as_batch(op: str, name: str, array: Array, layout: Any, channels_last: bool) -> Array:
    if array.ndim == 2:
        return array[None, None]
    if array.ndim not in (3, 4):
        axes = ", ".join(layout_name("NHWC" if channels_last else None)[1:])
        raise ValueError(f"{op}: {name} must be [N, {axes}], [{axes}] or [H, W], got {array.shape}")
    if layout is None:
        (_check_not_nchw if channels_last else check_not_nhwc)(op, name, array)
    return as_nchw(array if array.ndim == 4 else array[None], channels_last)


def _check_alike(op: str, batches: list[Array], ranks: list[int]) -> None:
    first = batches[0]
    for at, (images, rank) in enumerate(zip(batches, ranks, strict=True)):
        if rank == 4:
            raise ValueError(
                f"{op}: input[{at}] must be one image, got a batch of {len(images)}; "
                "put each of its images in the list"
            )
        if images.dtype != first.dtype:
            raise TypeError(
                f"{op}: input[{at}] must have the dtype of input[0], {first.dtype}, "
                f"got {images.dtype}; convert it with astype"
            )
        if images.shape[1] != first.shape[1]:
            raise ValueError(
                f"{op}: input[{at}] must have as many channels as input[0], {first.shape[1]}, "
                f"got {images.shape[1]}; convert all to one kind, such as RGB"
            )
