"""Cutting a batch of images into pieces that fit a buffer."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

ALL = slice(None)


class Block(NamedTuple):
    """An index into [N, C, H, W] arrays. All but the channels have their starts and stops."""

    images: slice
    channels: slice
    rows: slice
    columns: slice

    @property
    def lengths(self) -> list[int]:
        """How many images, rows and columns."""
        return [cut.stop - cut.start for cut in (self.images, self.rows, self.columns)]


def blocks_of(count: int, size: tuple[int, ...], most: int) -> Iterator[Block]:
    """Even blocks of at most `most` pixels: whole images, or else whole rows, or else parts of one.

    No block is smaller than one pixel.
    """
    rows, columns = size
    cuts = (
        even_slices(count, most // (rows * columns)),
        [ALL],
        even_slices(rows, most // columns),
        even_slices(columns, most),
    )
    return itertools.starmap(Block, itertools.product(*cuts))


def even_slices(length: int, most: int) -> list[slice]:
    parts = -(-length // max(most, 1))
    return [slice(length * part // parts, length * (part + 1) // parts) for part in range(parts)]
