"""Launches ``masks_to_boxes.cu``."""

from cuvision._core.devices import new_array, new_full
from cuvision._core.dtypes import FLOAT32, UINT32, Array
from cuvision._gpu.loader import capped_grid, ceil_div, is_transposed, load_kernel
from cuvision._ops.masks.gpu.bits import THREADS, describe_pixels

_SOURCE = "masks/masks_to_boxes"


def masks_to_boxes(masks: Array) -> Array:
    count, line_axis = len(masks), is_transposed(masks)
    pixels, layout, value_bits, options = describe_pixels(
        masks.swapaxes(1, 2) if line_axis else masks
    )
    extents, result = new_full(masks, (count, 4), UINT32), new_array(masks, (count, 4), FLOAT32)
    launch = load_kernel(_SOURCE, "find_extents", **options)
    launch(capped_grid(layout.parts), (THREADS,), pixels, layout, value_bits, extents)
    launch = load_kernel(_SOURCE, "write_boxes", **options)
    launch((ceil_div(count, THREADS),), (THREADS,), extents, count, line_axis, result)
    return result
