"""Launches ``unfold.cu``."""

from cuvision._core.dtypes import Array
from cuvision._core.windows import Window
from cuvision._gpu.images import describe_images, plan_access
from cuvision._gpu.items import describe_columns, items_of, shape_for
from cuvision._gpu.loader import blocks_for, load_kernel
from cuvision._gpu.sources import constant

_PIXELS = constant("unfold", "PIXELS")


def unfold(images: Array, window: Window, columns: Array) -> None:
    """From channels-last `images`, fill [groups, N, rows, columns, taps * channels of a group]."""
    shape = describe_columns(columns, window.taps)
    options, pack, _ = plan_access([images], True, columns, run=shape.channels)
    units = shape.channels // pack if options["VECTORED"] else shape.channels
    items = items_of(len(columns), units, (blocks_for(shape.pixels, _PIXELS), window.taps), True)
    load_kernel("unfold", "unfold", **options)(
        *shape_for(items), images, describe_images(images), window, items, shape, columns
    )
