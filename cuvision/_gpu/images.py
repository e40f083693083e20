"""The launch side of ``images.cuh``: how threads read a batch's channels and write a result."""

import math
from typing import NamedTuple

from cuvision._core.dtypes import Array, DType, compute_dtype
from cuvision._gpu.loader import blocks_for, steps_of, type_name

# Kernels may add to an offset or double a length without leaving 32 bits.
NARROW_INDEX_LIMIT = 2**29
# Several waves on the largest GPUs. Channels are split over blocks only to reach this many.
ENOUGH_BLOCKS = 4096

_VECTOR_BYTES = 16
STRIDED_PACK = 4
_STORAGES = ("float16", "bfloat16", "float32", "float64", "uint8")


class Images(NamedTuple):
    batch: int
    channels: int
    height: int
    width: int
    image_step: int
    channel_step: int
    row_step: int
    column_step: int


class Result(NamedTuple):
    image_step: int
    channel_step: int
    row_step: int
    column_step: int
    storage: int
    has_packs: bool


class Access(NamedTuple):
    """How a kernel is to go through the channels."""

    options: dict[str, str | int]
    pack: int  # channels that a thread takes at a time
    lanes: int  # adjacent threads that take adjacent packs of one location; a power of two


def describe_images(images: Array) -> Images:
    return Images(*images.shape, *steps_of(images))


def storage_of(array: Array) -> int:
    """For ``storage.cuh``."""
    return _STORAGES.index(type_name(array.dtype))


def describe_result(out: Array, pack: int) -> Result:
    """For ``results.cuh``, from an [N, C, H, W] view."""
    return Result._make((*steps_of(out), storage_of(out), _has_packs(out, pack)))


def plan_access(inputs: list[Array], channels_last: bool, *others: Array, run: int = 0) -> Access:
    """For [N, C, ...] `inputs` that share their channels. `others` are the kernel's other arrays.

    `channels_last` is the result's. With a `run`, no vector spans two runs of that many channels.
    """
    images = inputs[0]
    pack = _VECTOR_BYTES // images.itemsize
    # Sixteen uint8 channels would take too many registers once they are floats.
    is_vectored = images.itemsize > 1 and all(_has_packs(array, pack) for array in inputs)
    is_vectored &= run % pack == 0
    pack = pack if is_vectored else STRIDED_PACK
    # A warp along the channels serves channels-last memory, and one along the locations serves
    # planes. Four lanes, for a mix of the two, leave neither side with part-used sectors.
    reads_adjacent = has_runs(images)
    most_lanes = 32 if reads_adjacent and channels_last else 4 if reads_adjacent else 1
    lanes = lanes_for(blocks_for(images.shape[1], pack), most_lanes)
    return Access(image_options(images, is_vectored, *inputs[1:], *others), pack, lanes)


def has_runs(images: Array) -> bool:
    """Whether each pixel's channels are adjacent, in either order."""
    return bool(abs(images.strides[1]) == images.itemsize)


def lanes_for(items: int, most: int = 32) -> int:
    """The largest power of two that leaves no lane without an item."""
    return 1 << (min(items, most).bit_length() - 1)


def image_options(data: Array, is_vectored: bool, *others: Array) -> dict[str, str | int]:
    is_narrow = all(_reach(array) < NARROW_INDEX_LIMIT for array in (data, *others))
    return {
        "DATA": type_name(data.dtype),
        "INDEX": "int" if is_narrow else "int64",
        "VECTORED": int(is_vectored),
    }


def real_options(like: Array, dtype: DType, *others: Array) -> dict[str, str | int]:
    """For a kernel whose DATA is the compute type of `dtype`. The arrays set its index type."""
    own: dict[str, str | int] = {"DATA": type_name(compute_dtype(dtype))}
    return image_options(like, False, *others) | own


def _has_packs(images: Array, pack: int) -> bool:
    """Whether the channels lie in whole packs, each aligned to its size or to 16 bytes."""
    image_step, channel_step, *steps = steps_of(images)
    return bool(
        channel_step == 1
        and images.is_aligned(min(pack * images.itemsize, _VECTOR_BYTES))
        and math.gcd(images.shape[1], image_step, *steps) % pack == 0
    )


def _reach(array: Array) -> int:
    """The larger of an array's size and the span of its memory, in elements."""
    if array.flags.c_contiguous:
        return int(array.size)
    span = sum((n - 1) * abs(step) for n, step in zip(array.shape, steps_of(array), strict=True))
    return int(max(span, array.size))
