"""Launches the kernel of ``winograd.cu`` that makes the filters' spectra."""

from cuvision._core.devices import new_array
from cuvision._core.dtypes import Array, compute_dtype
from cuvision._core.winograd import POINTS
from cuvision._gpu.images import describe_result, image_options
from cuvision._gpu.items import items_of, shape_for
from cuvision._gpu.loader import load_kernel


def winograd_filters(weight: Array) -> Array:
    """[36, I, O] in the compute type, from [O, I, 3, 3]."""
    outputs, inputs = weight.shape[:2]
    spectra = new_array(weight, (POINTS**2, inputs, outputs), compute_dtype(weight.dtype))
    items = items_of(inputs, outputs, (1, 1), True)
    load_kernel("winograd", "filter_spectra", **image_options(spectra, False, weight))(
        *shape_for(items), weight, describe_result(weight, 1), items, spectra
    )
    return spectra
