"""Launches the kernels of ``winograd.cu`` that make spectra."""

from cuvision._core.dtypes import Array
from cuvision._core.winograd import POINTS
from cuvision._gpu.images import describe_images, image_options
from cuvision._gpu.items import items_of, shape_for
from cuvision._gpu.loader import load_kernel


def winograd_spectra(images: Array, top: int, left: int, spectra: Array, side: int) -> None:
    """Fill [36, N, tile rows, tile columns, C]. The first tile starts at (-top, -left)."""
    items = items_of(len(images), images.shape[1], spectra.shape[2:4], True)
    name = "input_spectra" if side == POINTS else "gradient_spectra"
    load_kernel("winograd", name, **image_options(images, False, spectra))(
        *shape_for(items), images, describe_images(images), top, left, items, spectra
    )
