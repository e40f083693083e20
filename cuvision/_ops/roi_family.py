"""The one path that every region op takes, forward and backward, once its bins are checked."""

from typing import Any

from cuvision._core.backward import check_grad_output
from cuvision._core.checks import check_flag
from cuvision._core.devices import backend_for, converted, full_beside, new_result
from cuvision._core.dtypes import FLOAT64, Array
from cuvision._core.images import (
    as_planes,
    check_layout,
    check_result_dtype,
    result_shape,
    shape_of,
    with_pixels,
)
from cuvision._core.outputs import take_output
from cuvision._core.regions import Bins, Level, Regions, count_regions, take_regions

SAME_DTYPE = object()  # in place of `dtype`, for an op that has no such argument
_FLOAT32_INTEGERS = 2**24  # up to which it holds them all


def forward(
    op: str,
    inputs: dict[str, Level],
    boxes: Any,
    bins: Bins,
    layout: str | None,
    out: Any,
    dtype: Any = SAME_DTYPE,
    out_layout: str | None = None,
) -> Array:
    """`inputs` are by their arguments' names, and still hold the caller's own arrays."""
    has_dtype = dtype is not SAME_DTYPE
    levels, regions, _ = take_regions(op, inputs, boxes, bins, layout, has_dtype)
    images = levels[0].images
    channels_last = check_layout(op, "out_layout", layout if out_layout is None else out_layout)
    shape = _pooled_shape(images, regions, bins, channels_last)
    if dtype is not None:
        dtype = check_result_dtype(op, "dtype", dtype) if has_dtype else images.dtype

    if out is None:
        result = new_result(images, shape, images.dtype if dtype is None else dtype)
    else:
        read = {name: level.images for name, level in zip(inputs, levels, strict=True)}
        if isinstance(regions, list):
            read |= {f"boxes[{image}]": entry for image, entry in enumerate(regions)}
        else:
            read["boxes"] = regions
        result = take_output(op, out, shape, dtype, **read)
    if result.size:
        if not images.size or len(levels) > 1:
            levels = [level._replace(images=with_pixels(level.images)) for level in levels]
        planes = as_planes(result, channels_last)
        if _needs_float64(levels, regions):
            levels = [level._replace(images=converted(level.images, FLOAT64)) for level in levels]
        backend_for(images, "roi_forward")(levels, regions, bins, planes)
    return result


def backward(
    op: str,
    grad_output: Any,
    inputs: dict[str, Level],
    boxes: Any,
    bins: Bins,
    layout: str | None,
    deterministic: Any,
) -> list[Array]:
    """The gradient of each of `inputs`."""
    levels, regions, (grads,) = take_regions(
        op, inputs, boxes, bins, layout, False, grad_output=grad_output
    )
    channels_last = check_layout(op, "layout", layout)
    deterministic = check_flag(op, "deterministic", deterministic)
    shape = _pooled_shape(levels[0].images, regions, bins, channels_last)
    dtype = levels[0].images.dtype
    grads = check_grad_output(op, grads, shape, dtype)

    summed = dtype
    if _needs_float64(levels, regions):
        levels = [level._replace(images=converted(level.images, FLOAT64)) for level in levels]
        grads, summed = converted(grads, FLOAT64), FLOAT64
    gradients = []
    for level in levels:
        if grads.size and level.images.size:
            run = backend_for(grads, "roi_backward")
            planes = as_planes(grads, channels_last)
            gradient = run(planes, level, regions, bins, channels_last, summed, deterministic)
        else:
            gradient = full_beside(grads, shape_of(level.images, channels_last), dtype)
        gradients.append(converted(gradient, dtype))
    return gradients


def _needs_float64(levels: list[Level], regions: Regions) -> bool:
    """Whether integer boxes that lie in the images could be too large for float32 to hold."""
    for boxes in regions if isinstance(regions, list) else [regions]:
        if boxes.dtype.kind in "iu" and boxes.itemsize >= 4:
            return any(max(own.images.shape[2:]) > _FLOAT32_INTEGERS * own.scale for own in levels)
    return False


def _pooled_shape(
    images: Array, regions: Regions, bins: Bins, channels_last: bool
) -> tuple[int, ...]:
    channels = images.shape[1] // bins.group
    return result_shape(count_regions(regions), channels, (bins.rows, bins.columns), channels_last)
