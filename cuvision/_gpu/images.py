"""The launch side of ``images.cuh``: how threads read a batch's channels and write a result."""

from typing import NamedTuple

from cuvision._core.dtypes import Array
from cuvision._gpu.loader import blocks_for, steps_of, type_name

# Kernels may add to an offset or double a length without leaving 32 bits.
NARROW_INDEX_LIMIT = 2**29
# Several waves on the largest GPUs. Channels are split over blocks only to reach this many.
ENOUGH_BLOCKS = 4096

_VECTOR_BYTES = 16
_STRIDED_PACK = 4


class Images(NamedTuple):
    batch: int
    channels: int
    height: int
    width: int
    image_step: int
    channel_step: int
    row_step: int
    column_step: int


class Planes(NamedTuple):
    image_step: int
    channel_step: int
    location_step: int


class Access(NamedTuple):
    """How a kernel is to go through the images and the result."""

    images: Images
    planes: Planes
    options: dict[str, str | int]
    pack: int  # channels that a thread takes at a time
    lanes: int  # adjacent threads that take adjacent packs of one location; a power of two


def plan_access(images: Array, locations: int, channels_last: bool, *others: Array) -> Access:
    """For a result with `locations` in each plane. `others` are the result and the other inputs."""
    record = Images(*images.shape, *steps_of(images))
    channels = record.channels
    planes = Planes(channels * locations, *((1, channels) if channels_last else (locations, 1)))
    pack = _VECTOR_BYTES // images.itemsize
    is_vectored = (
        record.channel_step == 1
        and images.data.ptr % _VECTOR_BYTES == 0
        and (channels | record.image_step | record.row_step | record.column_step) % pack == 0
    )
    pack = pack if is_vectored else _STRIDED_PACK
    # A warp along the channels serves channels-last memory, and one along the locations serves
    # planes. Four lanes, for a mix of the two, leave neither side with part-used sectors.
    reads_adjacent = abs(record.channel_step) == 1
    most_lanes = 32 if reads_adjacent and channels_last else 4 if reads_adjacent else 1
    lanes = min(most_lanes, 1 << (blocks_for(channels, pack).bit_length() - 1))
    is_narrow = all(_reach(array) < NARROW_INDEX_LIMIT for array in (images, *others))
    options: dict[str, str | int] = {
        "DATA": type_name(images.dtype),
        "INDEX": "int" if is_narrow else "int64",
        "VECTORED": int(is_vectored),
    }
    return Access(record, planes, options, pack, lanes)


def _reach(array: Array) -> int:
    """The larger of an array's size and the span of its memory, in elements."""
    if array.flags.c_contiguous:
        return int(array.size)
    span = sum((n - 1) * abs(step) for n, step in zip(array.shape, steps_of(array), strict=True))
    return int(max(span, array.size))
