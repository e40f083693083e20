"""Staging: dense or channels-last copies of [N, C, H, W] views, made only where needed."""

import contextlib
from collections.abc import Iterator

from cuvision._core.devices import backend_for, new_array
from cuvision._core.dtypes import Array, DType
from cuvision._core.images import as_nchw


def copy_images(source: Array, target: Array, bias: Array | None = None) -> None:
    """``target = source + bias``, for any strides and float types. The two may be one array.

    `bias` is dense, and in the compute type.
    """
    backend_for(source, "copy_images").copy_images(source, target, bias)


def as_nhwc(images: Array) -> Array:
    """The [N, H, W, C] view."""
    return images.transpose(0, 2, 3, 1)


def clear(images: Array) -> None:
    """Zero images in memory order: CuPy would fill channels-last memory plane by plane."""
    (images if images.flags.c_contiguous else as_nhwc(images)).fill(0)


def new_channels_last(like: Array, shape: tuple[int, ...], dtype: DType) -> Array:
    """An [N, C, H, W] view of new channels-last memory."""
    count, channels, height, width = shape
    return as_nchw(new_array(like, (count, height, width, channels), dtype), True)


def is_channels_last(images: Array, dtype: DType) -> bool:
    return bool(images.dtype == dtype and as_nhwc(images).flags.c_contiguous)


def channels_last(images: Array, dtype: DType) -> Array:
    if is_channels_last(images, dtype):
        return images
    copy = new_channels_last(images, images.shape, dtype)
    copy_images(images, copy)
    return copy


def dense(images: Array, dtype: DType) -> Array:
    if images.dtype == dtype and images.flags.c_contiguous:
        return images
    copy = new_array(images, images.shape, dtype)
    copy_images(images, copy)
    return copy


@contextlib.contextmanager
def staged_output(out: Array, dtype: DType, bias: Array | None = None) -> Iterator[Array]:
    """Yield a channels-last buffer for `out`. On exit it is copied to `out`, with `bias` added."""
    buffer = out if is_channels_last(out, dtype) else new_channels_last(out, out.shape, dtype)
    yield buffer
    if buffer is not out or bias is not None:
        copy_images(buffer, out, bias)
