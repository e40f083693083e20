"""Batches of images. Backends see every batch shaped [N, C, H, W], whatever its strides."""

from typing import Any

import numpy as np

from cuvision._core.arrays import full_beside
from cuvision._core.checks import check_choice
from cuvision._core.dtypes import UINT8, Array, DType, bfloat16, dtype_name, is_float

_CHANNELS_LAST = {"NCHW": False, "NHWC": True}
_FLOATS = "float16, bfloat16, float32 or float64"
_WITH_UINT8 = "float16, bfloat16, float32, float64 or uint8"


def check_layout(op: str, name: str, layout: Any) -> bool:
    """Whether the channels are last."""
    return check_choice(op, name, layout, _CHANNELS_LAST)


def check_images(
    op: str, input: Array, layout: str, name: str = "input", takes_uint8: bool = False
) -> tuple[Array, bool]:
    """`input` as an [N, C, H, W] view, and whether the caller has channels last."""
    channels_last = check_choice(op, "layout", layout, _CHANNELS_LAST)
    if input.ndim != 4:
        remedy = f"; for one image pass {name}[None]" if input.ndim == 3 else ""
        raise ValueError(f"{op}: {name} must be [{', '.join(layout)}], got {input.shape}{remedy}")
    if not (is_float(input.dtype) or (takes_uint8 and input.dtype == UINT8)):
        raise TypeError(
            f"{op}: {name} must be {_WITH_UINT8 if takes_uint8 else _FLOATS}, got {input.dtype}; "
            "convert it with astype"
        )
    return as_planes(input, channels_last), channels_last


def check_result_dtype(op: str, name: str, dtype: Any) -> DType:
    spelling = dtype_name(dtype)
    try:
        known: DType = (
            bfloat16(op)
            if spelling == "bfloat16"
            else np.dtype(dtype if isinstance(dtype, np.dtype) else spelling)
        )
        if known.isnative and (is_float(known) or known == UINT8):
            return known
    except (TypeError, ValueError, SyntaxError):
        pass
    raise TypeError(f"{op}: {name} must be {_WITH_UINT8}, got {dtype!r}")


def as_planes(images: Array, channels_last: bool) -> Array:
    return images.transpose(0, 3, 1, 2) if channels_last else images


def with_pixels(images: Array) -> Array:
    """`images`, or if they have no pixels, a single zero each, which samples as the outside does.

    Kernels may therefore always read pixel (0, 0).
    """
    batch, channels, height, width = images.shape
    if height and width:
        return images
    return full_beside(images, (batch, channels, 1, 1), images.dtype)


def result_shape(
    count: int, channels: int, height: int, width: int, channels_last: bool
) -> tuple[int, int, int, int]:
    return (count, height, width, channels) if channels_last else (count, channels, height, width)


def shape_of(images: Array, channels_last: bool) -> tuple[int, int, int, int]:
    """The shape that [N, C, H, W] images have in the caller's layout."""
    count, channels, height, width = images.shape
    return result_shape(count, channels, height, width, channels_last)


def flat_planes(result: Array, channels_last: bool) -> Array:
    """A fresh result as an [N, C, H * W] view, which is how kernels write it."""
    count, first, second, third = result.shape
    if channels_last:
        return result.reshape(count, first * second, third).transpose(0, 2, 1)
    return result.reshape(count, first, second * third)
