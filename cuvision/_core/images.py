"""Batches of images. Backends see every batch shaped [N, C, H, W], whatever its strides."""

from cuvision._core.arrays import full_beside
from cuvision._core.checks import check_choice
from cuvision._core.dtypes import Array, is_float

_CHANNELS_LAST = {"NCHW": False, "NHWC": True}


def check_images(op: str, input: Array, layout: str) -> tuple[Array, bool]:
    """`input` as an [N, C, H, W] view, and whether the caller has channels last."""
    channels_last = check_choice(op, "layout", layout, _CHANNELS_LAST)
    if input.ndim != 4:
        remedy = "; for one image pass input[None]" if input.ndim == 3 else ""
        raise ValueError(f"{op}: input must be [{', '.join(layout)}], got {input.shape}{remedy}")
    if not is_float(input.dtype):
        raise TypeError(
            f"{op}: input must be float16, bfloat16, float32 or float64, got {input.dtype}; "
            "convert it with astype"
        )
    return input.transpose(0, 3, 1, 2) if channels_last else input, channels_last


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


def flat_planes(result: Array, channels_last: bool) -> Array:
    """A fresh result as an [N, C, H * W] view, which is how kernels write it."""
    count, first, second, third = result.shape
    if channels_last:
        return result.reshape(count, first * second, third).transpose(0, 2, 1)
    return result.reshape(count, first, second * third)
