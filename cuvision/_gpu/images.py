"""The launch side of ``images.cuh``: how threads read a batch's channels and write a result."""

import math
from typing import NamedTuple

from cuvision._core.dtypes import Array, DType, compute_dtype_for, is_float, storage_of
from cuvision._gpu.loader import ceil_div, element_strides, type_name

# Below this, kernels can add to an offset or double a length without overflowing 32 bits.
NARROW_INDEX_LIMIT = 2**29
# Several waves on the largest GPUs. Channels are split over blocks only to reach this many.
ENOUGH_BLOCKS = 4096

_VECTOR_BYTES = 16
STRIDED_PACK = 4


class Images(NamedTuple):
    batch: int
    channels: int
    height: int
    width: int
    image_step: int
    channel_step: int
    row_step: int
    column_step: int


class ArrayLayout(NamedTuple):
    image_step: int
    channel_step: int
    row_step: int
    column_step: int
    storage: int
    has_packs: bool


class ChannelAccess(NamedTuple):
    """How a kernel is to go through the channels."""

    options: dict[str, str | int]
    pack: int  # channels that a thread takes at a time
    lanes: int  # adjacent threads that take adjacent packs of one location; a power of two


def describe_images(images: Array) -> Images:
    return Images(*images.shape, *element_strides(images))


def describe_result(out: Array, pack: int) -> ArrayLayout:
    """The `ArrayLayout` struct of ``results.cuh``, for an [N, C, H, W] view."""
    return ArrayLayout._make((*element_strides(out), storage_of(out), _has_packs(out, pack)))


def plan_access(
    inputs: list[Array], channels_last: bool, *others: Array, run: int = 0
) -> ChannelAccess:
    """Choose how a kernel reads [N, C, ...] `inputs`, which all have the same channels.

    `channels_last` is the result's layout. `others` are the kernel's other arrays, which affect
    only the index type. With a `run`, no vector load crosses a multiple of `run` channels.
    """
    images = inputs[0]
    pack = _VECTOR_BYTES // images.itemsize
    # No vector loads for integer images: they have few channels, and a pack of sixteen would take
    # too many registers as floats.
    is_vectored = is_float(images.dtype) and all(_has_packs(array, pack) for array in inputs)
    is_vectored &= run % pack == 0
    pack = pack if is_vectored else STRIDED_PACK
    # Channels-last accesses coalesce if a warp spans channels, and planar ones if it spans
    # locations. With channels-last reads and planar writes, four lanes use whole sectors for both.
    reads_adjacent = has_adjacent_channels(images)
    most_lanes = 32 if reads_adjacent and channels_last else 4 if reads_adjacent else 1
    lanes = threads_for_items(ceil_div(images.shape[1], pack), most_lanes)
    return ChannelAccess(image_options(images, is_vectored, *inputs[1:], *others), pack, lanes)


def has_adjacent_channels(images: Array) -> bool:
    """Whether each pixel's channels are adjacent, in either order."""
    return bool(abs(images.strides[1]) == images.itemsize)


def threads_for_items(items: int, most: int = 32) -> int:
    """The largest power of two that is at most `items` and `most`, so that no lane is idle."""
    return 1 << (min(items, most).bit_length() - 1)


def image_options(data: Array, is_vectored: bool, *others: Array) -> dict[str, str | int]:
    """The ``-D`` options of ``images.cuh``. INDEX is wide enough for all the arrays."""
    return {
        "DATA": type_name(data.dtype),
        "INDEX": index_type(data, *others),
        "VECTORED": int(is_vectored),
    }


def compute_type_options(like: Array, dtype: DType, *others: Array) -> dict[str, str | int]:
    """`image_options`, but with DATA as the compute type of `dtype`, and no vector loads."""
    data_option: dict[str, str | int] = {"DATA": type_name(compute_dtype_for(dtype))}
    return image_options(like, False, *others) | data_option


def _has_packs(images: Array, pack: int) -> bool:
    """Whether the channels lie in whole packs, each aligned to its size or to 16 bytes."""
    image_step, channel_step, *steps = element_strides(images)
    return bool(
        channel_step == 1
        and images.is_aligned(min(pack * images.itemsize, _VECTOR_BYTES))
        and math.gcd(images.shape[1], image_step, *steps) % pack == 0
    )


def index_type(*arrays: Array) -> str:
    """The C type that holds every offset into these arrays."""
    return "int" if max(map(_extent, arrays)) < NARROW_INDEX_LIMIT else "int64"


def _extent(array: Array) -> int:
    """The larger of an array's size and the span of its memory, in elements."""
    if array.flags.c_contiguous:
        return int(array.size)
    span = sum(
        (n - 1) * abs(step) for n, step in zip(array.shape, element_strides(array), strict=True)
    )
    return int(max(span, array.size))
