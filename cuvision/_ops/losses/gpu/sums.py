"""The launch side of ``sums.cuh``."""

from collections.abc import Callable

from cuvision._core.devices import new_array
from cuvision._core.dtypes import Array
from cuvision._gpu.loader import load_kernel, type_name
from cuvision._gpu.sources import constant

THREADS = constant("losses/add_parts", "THREADS")
_MAX_PARTS = 4096  # enough blocks to fill a GPU, and few enough sums for one block to add up


def launch_tiles(launch: Callable[[int, Array, bool], None], tiles: int, out: Array) -> None:
    """Fill `out` with all the losses, or with their sum if it has one element.

    ``launch(blocks, target, is_summed)`` writes the losses, or a sum for each block.
    """
    blocks = min(tiles, _MAX_PARTS)
    if len(out) > 1 or blocks == 1:
        launch(blocks, out, len(out) == 1)
        return
    parts = new_array(out, (blocks,), out.dtype)
    launch(blocks, parts, True)
    load_kernel("losses/add_parts", REAL=type_name(out.dtype))((1,), (THREADS,), parts, blocks, out)
