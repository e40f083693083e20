"""Launches the kernel of ``winograd.cu`` that makes results."""

from cuvision._core.dtypes import Array
from cuvision._core.winograd import TILE
from cuvision._gpu.images import describe_images, image_options
from cuvision._gpu.items import items_of, shape_for
from cuvision._gpu.loader import blocks_for, load_kernel


def winograd_results(spectra: Array, out: Array) -> None:
    """From [36, tiles, C], fill channels-last `out`."""
    count, channels, rows, columns = out.shape
    items = items_of(count, channels, (blocks_for(rows, TILE), blocks_for(columns, TILE)), True)
    load_kernel("winograd", "results", **image_options(out, False, spectra))(
        *shape_for(items), spectra, items, out, describe_images(out)
    )
