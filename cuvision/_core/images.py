"""Batches of images or volumes. Backends see every batch with its channels second."""

from typing import Any, NamedTuple

import numpy as np

from cuvision._core.checks import check_choice
from cuvision._core.devices import full_beside
from cuvision._core.dtypes import UINT8, Array, DType, bfloat16, dtype_name, is_float

_IMAGE_LAYOUTS = {"NCHW": False, "NHWC": True}
_VOLUME_LAYOUTS = _IMAGE_LAYOUTS | {"NCDHW": False, "NDHWC": True}
_FLOATS = "float16, bfloat16, float32 or float64"
_WITH_UINT8 = "float16, bfloat16, float32, float64 or uint8"
_MOST_FRAME_CHANNELS, _MOST_DOUBTFUL_SIDE = 4, 16


def check_layout(op: str, name: str, layout: Any, ndim: int = 4) -> bool:
    """Whether the channels are last. None means that they are not."""
    if layout is None:
        return False
    return check_choice(op, name, layout, _VOLUME_LAYOUTS if ndim == 5 else _IMAGE_LAYOUTS)


def check_images(
    op: str,
    input: Array,
    layout: str | None,
    name: str = "input",
    takes_uint8: bool = False,
    takes_volumes: bool = False,
) -> tuple[Array, bool]:
    """`input` as an [N, C, ...] view, and whether the caller has channels last."""
    channels_last = check_layout(op, "layout", layout, 5 if takes_volumes else 4)
    if input.ndim != len(layout or "NCHW") and not (takes_volumes and input.ndim == 5):
        layout = layout or "NCHW"
        forms = [layout]
        if takes_volumes and len(layout) == 4:
            forms.append(layout.replace("H", "DH"))
        shapes = " or ".join(f"[{', '.join(form)}]" for form in forms)
        remedy = f"; for one image pass {name}[None]" if input.ndim == len(layout) - 1 else ""
        raise ValueError(f"{op}: {name} must be {shapes}, got {input.shape}{remedy}")
    check_data(op, name, input, takes_uint8)
    if layout is None and not is_float(input.dtype):
        refuse_frames(op, name, input)
    return as_planes(input, channels_last), channels_last


def refuse_frames(op: str, name: str, input: Array) -> None:
    """For a call with no `layout`, which would read a frame's rows as its channels."""
    *_, height, width, channels = input.shape
    if channels <= _MOST_FRAME_CHANNELS and min(height, width) > _MOST_DOUBTFUL_SIDE:
        raise ValueError(
            f"{op}: {name} of shape {input.shape} seems to have its channels last; "
            'pass layout="NHWC" if it has, or layout="NCHW" if it has not'
        )


class Form(NamedTuple):
    """How the caller of a convolution or a pooling lays out images."""

    channels_last: bool
    is_batched: bool

    def planes(self, array: Array) -> Array:
        """An array in this form as an [N, C, H, W] view."""
        return as_planes(array if self.is_batched else array[None], self.channels_last)

    def shape(self, count: int, channels: int, size: tuple[int, ...]) -> tuple[int, ...]:
        return result_shape(count, channels, size, self.channels_last)[not self.is_batched :]

    def shape_of(self, images: Array) -> tuple[int, ...]:
        return self.shape(len(images), images.shape[1], images.shape[2:])


def check_form(op: str, input: Array, layout: str | None) -> tuple[Array, Form]:
    """As `check_images`, for an op that also takes one image with no batch axis."""
    form = Form(check_layout(op, "layout", layout), input.ndim == 4)
    if input.ndim not in (3, 4):
        axes = ", ".join((layout or "NCHW")[1:])
        raise ValueError(f"{op}: input must be [N, {axes}] or [{axes}], got {input.shape}")
    check_data(op, "input", input)
    return form.planes(input), form


def check_data(op: str, name: str, data: Array, takes_uint8: bool = False) -> None:
    if not (is_float(data.dtype) or (takes_uint8 and data.dtype == UINT8)):
        raise TypeError(
            f"{op}: {name} must be {_WITH_UINT8 if takes_uint8 else _FLOATS}, got {data.dtype}; "
            "convert it with astype"
        )


def check_result_dtype(op: str, name: str, dtype: Any) -> DType:
    try:
        known: DType = dtype if isinstance(dtype, np.dtype) else _named_dtype(op, dtype_name(dtype))
        if known.isnative and (is_float(known) or known == UINT8):
            return known
    except (TypeError, ValueError, SyntaxError):
        pass
    raise TypeError(f"{op}: {name} must be {_WITH_UINT8}, got {dtype!r}")


def _named_dtype(op: str, name: str) -> DType:
    return bfloat16(op) if name == "bfloat16" else np.dtype(name)


def as_planes(images: Array, channels_last: bool) -> Array:
    return images.transpose(0, -1, *range(1, images.ndim - 1)) if channels_last else images


def with_pixels(images: Array) -> Array:
    """`images`, or if they have no pixels, a single zero each, which samples as the outside does.

    Kernels may therefore always read pixel (0, 0).
    """
    batch, channels, height, width = images.shape
    if height and width:
        return images
    return full_beside(images, (batch, channels, 1, 1), images.dtype)


def result_shape(
    count: int, channels: int, size: tuple[int, ...], channels_last: bool
) -> tuple[int, ...]:
    return (count, *size, channels) if channels_last else (count, channels, *size)


def shape_of(images: Array, channels_last: bool) -> tuple[int, ...]:
    """The shape that [N, C, ...] images have in the caller's layout."""
    return result_shape(len(images), images.shape[1], images.shape[2:], channels_last)


def flat_planes(result: Array, channels_last: bool) -> Array:
    """A fresh result that is not empty as an [N, C, pixels] view, which is how kernels write it."""
    if channels_last:
        return result.reshape(len(result), -1, result.shape[-1]).transpose(0, 2, 1)
    return result.reshape(*result.shape[:2], -1)
