"""The launch side of ``frames.cuh``."""

import functools
import itertools
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from cuvision._core.dispatch.placeholders import Variable
from cuvision._core.dtypes import Array
from cuvision._gpu.images import image_options
from cuvision._gpu.loader import element_strides
from cuvision._gpu.sources import constant
from cuvision._ops.frames.inputs import Frames
from cuvision._ops.frames.nv12 import COLORS

_MAX_FRAMES = constant("frames/resize", "MAX_FRAMES")
_COLOR_TERMS = tuple(itertools.chain(*COLORS))


class FrameAddresses(NamedTuple):
    pixels: tuple[int, ...]
    chroma: tuple[int, ...]


class FrameLayouts(NamedTuple):
    channel_step: tuple[int, ...]
    row_step: tuple[int, ...]
    column_step: tuple[int, ...]
    chroma_channel_step: tuple[int, ...]
    chroma_row_step: tuple[int, ...]
    chroma_column_step: tuple[int, ...]
    height: tuple[int, ...]
    width: tuple[int, ...]
    colors: tuple[int, ...]
    image_step: int
    chroma_image_step: int
    color_terms: tuple[float, ...]
    channels: int
    is_list: bool
    first: int
    count: int  # type: ignore[assignment]
    total: int


class FrameTable(NamedTuple):
    """The frames that one launch reads."""

    batches: slice  # this launch's part of `Frames.batches`
    addresses: Variable
    layouts: FrameLayouts
    arrays: list[Array]

    def results(self, count: int, is_paired: bool) -> range:
        """The results that this launch covers. If `is_paired`, result i reads frame i."""
        first = self.layouts.first
        return range(first, first + self.layouts.count) if is_paired else range(count)


def frame_options(frames: Frames, out: Array) -> dict[str, str | int]:
    first, *others = frames.batches + [chroma.planes for chroma in frames.chroma]
    return image_options(first, False, *others, out) | {"IS_NV12": int(bool(frames.chroma))}


def frame_tables(frames: Frames) -> Iterator[FrameTable]:
    for first in range(0, len(frames.batches), _MAX_FRAMES):
        chosen = slice(first, first + _MAX_FRAMES)
        batches, chroma = frames.batches[chosen], frames.chroma[chosen]
        steps = [element_strides(images) for images in batches]
        chroma_steps = [element_strides(own.planes) for own in chroma] or [[0] * 4]
        layouts = FrameLayouts._make(
            (
                *as_columns(row[1:] for row in steps),
                *as_columns(row[1:] for row in chroma_steps),
                *as_columns(images.shape[2:] for images in batches),
                _padded(own.colors for own in chroma),
                steps[0][0],
                chroma_steps[0][0],
                _COLOR_TERMS,
                batches[0].shape[1],
                len(frames.batches) > 1,
                first,
                sum(map(len, batches)),
                frames.image_count,
            )
        )
        arrays = [*batches, *(own.planes for own in chroma)]
        describe = functools.partial(_describe_addresses, len(batches))
        yield FrameTable(chosen, batches[0].plan.on_addresses(describe, *arrays), layouts, arrays)


def as_columns(rows: Iterable[Iterable[int]]) -> list[tuple[int, ...]]:
    """Transpose one row per frame into one tuple per field, padded to `_MAX_FRAMES`."""
    return list(map(_padded, zip(*rows, strict=True)))


def _describe_addresses(count: int, *addresses: int) -> FrameAddresses:
    return FrameAddresses(_padded(addresses[:count]), _padded(addresses[count:]))


def _padded(column: Iterable[Any]) -> tuple[int, ...]:
    column = tuple(column)
    return column + (0,) * (_MAX_FRAMES - len(column))
