"""Batches of images or volumes. Backends see every batch with its channels second."""

from typing import Any, NamedTuple

import numpy as np

from cuvision._core.checks import check_choice
from cuvision._core.devices import new_full
from cuvision._core.dtypes import PIXEL_INTEGERS, Array, DType, bfloat16, dtype_name, is_float

_IMAGE_LAYOUTS = {"NCHW": False, "NHWC": True}
_VOLUME_LAYOUTS = _IMAGE_LAYOUTS | {"NCDHW": False, "NDHWC": True}
_FLOATS = "float16, bfloat16, float32 or float64"
_WITH_INTEGERS = "float16, bfloat16, float32, float64, uint8 or uint16"
_MAX_FRAME_CHANNELS, _MAX_AMBIGUOUS_SIDE = 4, 16


def layout_name(layout: str | None) -> str:
    return layout or "NCHW"


def check_layout(op: str, name: str, layout: Any, ndim: int = 4) -> bool:
    """Whether `layout` has the channels last. None means channels first."""
    if layout is None:
        return False
    return check_choice(op, name, layout, _VOLUME_LAYOUTS if ndim == 5 else _IMAGE_LAYOUTS)


def check_images(
    op: str,
    input: Array,
    layout: str | None,
    name: str = "input",
    takes_integers: bool = False,
) -> tuple[Array, bool]:
    """`input` as an [N, C, ...] view, and whether the caller has channels last."""
    check_data(op, name, input, takes_integers)
    return check_batch(op, input, layout, name)


def check_batch(
    op: str, input: Array, layout: str | None, name: str = "input", takes_volumes: bool = False
) -> tuple[Array, bool]:
    """As `check_images`, for any dtype."""
    channels_last = check_layout(op, "layout", layout, 5 if takes_volumes else 4)
    if input.ndim != len(layout_name(layout)) and not (takes_volumes and input.ndim == 5):
        layout = layout_name(layout)
        forms = [layout]
        if takes_volumes and len(layout) == 4:
            forms.append(layout.replace("H", "DH"))
        shapes = " or ".join(f"[{', '.join(form)}]" for form in forms)
        remedy = f"; for one image pass {name}[None]" if input.ndim == len(layout) - 1 else ""
        raise ValueError(f"{op}: {name} must be {shapes}, got {input.shape}{remedy}")
    if layout is None and not is_float(input.dtype):
        check_not_nhwc(op, name, input)
    return as_nchw(input, channels_last), channels_last


def check_not_nhwc(op: str, name: str, input: Array) -> None:
    """With no `layout`, refuse what looks like NHWC frames: rows would be read as channels."""
    height, width, channels = input.shape[-3:]
    if looks_like_frames(channels, height, width):
        raise ValueError(
            f"{op}: {name} of shape {input.shape} seems to have its channels last; "
            'pass layout="NHWC" if it has, or layout="NCHW" if it has not'
        )


def looks_like_frames(channels: int, height: int, width: int) -> bool:
    return channels <= _MAX_FRAME_CHANNELS and min(height, width) > _MAX_AMBIGUOUS_SIDE


class ImageForm(NamedTuple):
    """How the caller of a convolution or a pooling lays out images."""

    channels_last: bool
    is_batched: bool

    def planes(self, array: Array) -> Array:
        """An array in this form as an [N, C, H, W] view."""
        return as_nchw(array if self.is_batched else array[None], self.channels_last)

    def shape(self, count: int, channels: int, size: tuple[int, ...]) -> tuple[int, ...]:
        return result_shape(count, channels, size, self.channels_last)[not self.is_batched :]

    def shape_of(self, images: Array) -> tuple[int, ...]:
        return self.shape(len(images), images.shape[1], images.shape[2:])


def check_image_form(op: str, input: Array, layout: str | None) -> tuple[Array, ImageForm]:
    """As `check_images`, for an op that also takes one image with no batch axis."""
    form = ImageForm(check_layout(op, "layout", layout), input.ndim == 4)
    if input.ndim not in (3, 4):
        axes = ", ".join(layout_name(layout)[1:])
        raise ValueError(f"{op}: input must be [N, {axes}] or [{axes}], got {input.shape}")
    check_data(op, "input", input)
    return form.planes(input), form


def check_data(op: str, name: str, data: Array, takes_integers: bool = False) -> None:
    if not (is_float(data.dtype) or (takes_integers and data.dtype in PIXEL_INTEGERS)):
        raise TypeError(
            f"{op}: {name} must be {_WITH_INTEGERS if takes_integers else _FLOATS}, "
            f"got {data.dtype}; convert it with astype"
        )


def check_result_dtype(op: str, name: str, dtype: Any) -> DType:
    known = named_dtype(op, dtype)
    if known is None or not (known.isnative and (is_float(known) or known in PIXEL_INTEGERS)):
        raise TypeError(f"{op}: {name} must be {_WITH_INTEGERS}, got {dtype!r}")
    return known


def named_dtype(op: str, dtype: Any) -> DType | None:
    """The NumPy dtype for any framework's dtype or its name, or None if there is none."""
    if isinstance(dtype, np.dtype):
        return dtype
    name = dtype_name(dtype)
    try:
        return bfloat16(op) if name == "bfloat16" else np.dtype(name)
    except (TypeError, ValueError, SyntaxError):
        return None


def as_nchw(images: Array, channels_last: bool) -> Array:
    return images.transpose(0, -1, *range(1, images.ndim - 1)) if channels_last else images


def nonempty_images(images: Array) -> Array:
    """Replace images that have no pixels with 1×1 zeros, which give the same samples as padding.

    Kernels may therefore always read pixel (0, 0).
    """
    batch, channels, height, width = images.shape
    if height and width:
        return images
    return new_full(images, (batch, channels, 1, 1), images.dtype)


def result_shape(
    count: int, channels: int, size: tuple[int, ...], channels_last: bool
) -> tuple[int, ...]:
    return (count, *size, channels) if channels_last else (count, channels, *size)


def shape_of(images: Array, channels_last: bool) -> tuple[int, ...]:
    """The shape that [N, C, ...] images have in the caller's layout."""
    return result_shape(len(images), images.shape[1], images.shape[2:], channels_last)


def flat_nchw(result: Array, channels_last: bool) -> Array:
    """View a new, non-empty result as [N, C, pixels], the form that kernels write."""
    if channels_last:
        return result.reshape(len(result), -1, result.shape[-1]).transpose(0, 2, 1)
    return result.reshape(*result.shape[:2], -1)
