"""Launches the filter, input and output transforms of ``winograd.cu``."""

from cuvision._core.devices import new_array
from cuvision._core.dtypes import Array, compute_dtype_for
from cuvision._gpu.images import describe_images, describe_result, image_options
from cuvision._gpu.loader import ceil_div, load_kernel
from cuvision._gpu.thread_index import launch_shape, thread_layout
from cuvision._ops.convolution.winograd_tables import POINTS, TILE


def transform_filters(weight: Array) -> Array:
    """Transform [O, I, 3, 3] filters into [36, I, O] of the compute type."""
    outputs, inputs = weight.shape[:2]
    transformed = new_array(weight, (POINTS**2, inputs, outputs), compute_dtype_for(weight.dtype))
    items = thread_layout(inputs, outputs, (1, 1), True)
    options = image_options(transformed, False, weight)
    load_kernel("convolution/winograd", "transform_filters", **options)(
        *launch_shape(items), weight, describe_result(weight, 1), items, transformed
    )
    return transformed


def transform_input(images: Array, top: int, left: int, transformed: Array, side: int) -> None:
    """Transform the tiles of `images` into [36, N, tile rows, tile columns, C] `transformed`.

    The first tile starts at (-top, -left). `side` is POINTS for the input's 6×6 tiles, or TILE for
    the 4×4 tiles of the result's gradient.
    """
    items = thread_layout(len(images), images.shape[1], transformed.shape[2:4], True)
    name = "transform_input" if side == POINTS else "transform_gradient"
    load_kernel("convolution/winograd", name, **image_options(images, False, transformed))(
        *launch_shape(items), images, describe_images(images), top, left, items, transformed
    )


def transform_output(transformed: Array, out: Array) -> None:
    """Apply the output transform to [36, tiles, C] `transformed`, into channels-last `out`."""
    count, channels, rows, columns = out.shape
    items = thread_layout(count, channels, (ceil_div(rows, TILE), ceil_div(columns, TILE)), True)
    options = image_options(out, False, transformed)
    load_kernel("convolution/winograd", "transform_output", **options)(
        *launch_shape(items), transformed, items, out, describe_images(out)
    )
