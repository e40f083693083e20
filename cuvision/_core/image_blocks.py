"""Cutting a batch of images into pieces that fit a buffer."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

ALL = slice(None)


class Block(NamedTuple):
    """An index into [N, C, H, W] arrays. All slices but `channels` have a start and a stop."""

    images: slice
    channels: slice
    rows: slice
    columns: slice

    @property
    def lengths(self) -> list[int]:
        """How many images, rows and columns."""
        return [cut.stop - cut.start for cut in (self.images, self.rows, self.columns)]


def blocks_of(count: int, size: tuple[int, ...], most: int) -> Iterator[Block]:
    """Cut `count` images of `size` into near-equal blocks of at most `most` pixels.

    A block is whole images if one fits, or else whole rows, or else part of a row. It always has
    at least one pixel.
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
    """Cut ``range(length)`` into the fewest near-equal slices of at most `most`, or of 1."""
    parts = -(-length // max(most, 1))
    return [slice(length * part // parts, length * (part + 1) // parts) for part in range(parts)]
