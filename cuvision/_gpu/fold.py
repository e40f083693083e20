"""Launches ``fold.cu``."""

from cuvision._core.dtypes import Array
from cuvision._core.windows import Window
from cuvision._gpu.images import plan_access
from cuvision._gpu.items import describe_columns, describe_grouped, items_of, shape_for
from cuvision._gpu.loader import blocks_for, load_kernel


def fold(columns: Array, window: Window, sums: Array) -> None:
    """Add [groups, N, rows, columns, taps * channels of a group] into channels-last `sums`."""
    shape = describe_columns(columns, window.taps)
    options, pack, _ = plan_access([sums], True, columns, run=shape.channels)
    packs = len(columns) * blocks_for(shape.channels, pack)
    items = items_of(len(sums), packs, sums.shape[2:], True)
    result = describe_grouped(sums, pack, shape.channels)
    launch = load_kernel("fold", "fold", **options)
    launch(*shape_for(items), columns, shape, window, items, sums, result)
