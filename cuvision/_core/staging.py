"""Dense, channels-last copies of [N, C, H, W] views, where they are not so already."""

import contextlib
from collections.abc import Iterator

from cuvision._core.devices import backend_for, new_array
from cuvision._core.dtypes import Array, DType
from cuvision._core.images import as_planes


def copy_images(source: Array, target: Array, bias: Array | None = None) -> None:
    """Between any strides and float types, or in place. `bias` is dense, in the compute type."""
    backend_for(source, "copy_images")(source, target, bias)


def pixels_of(images: Array) -> Array:
    """The [N, H, W, C] view."""
    return images.transpose(0, 2, 3, 1)


def clear(images: Array) -> None:
    """CuPy would go through channels-last memory a plane at a time."""
    (images if images.flags.c_contiguous else pixels_of(images)).fill(0)


def new_channels_last(beside: Array, shape: tuple[int, ...], dtype: DType) -> Array:
    """An [N, C, H, W] view of fresh memory."""
    count, channels, height, width = shape
    return as_planes(new_array(beside, (count, height, width, channels), dtype), True)


def is_channels_last(images: Array, dtype: DType) -> bool:
    return bool(images.dtype == dtype and pixels_of(images).flags.c_contiguous)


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
def filling(out: Array, dtype: DType, bias: Array | None = None) -> Iterator[Array]:
    """Channels-last room for `out`'s values, which reach it, with the bias, as the block ends."""
    room = out if is_channels_last(out, dtype) else new_channels_last(out, out.shape, dtype)
    yield room
    if room is not out or bias is not None:
        copy_images(room, out, bias)
