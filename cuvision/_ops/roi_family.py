"""The one path that every region op takes, forward and backward, once its bins are checked."""

from typing import Any

from cuvision._core.backward import check_grad_output
from cuvision._core.checks import check_flag
from cuvision._core.devices import backend_for, full_beside, new_result
from cuvision._core.dtypes import Array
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


def forward(
    op: str,
    inputs: dict[str, Level],
    boxes: Any,
    bins: Bins,
    layout: str,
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
        backend_for(images, "roi_forward")(levels, regions, bins, as_planes(result, channels_last))
    return result


def backward(
    op: str,
    grad_output: Any,
    inputs: dict[str, Level],
    boxes: Any,
    bins: Bins,
    layout: str,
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

    gradients = []
    for level in levels:
        if grads.size and level.images.size:
            run = backend_for(grads, "roi_backward")
            planes = as_planes(grads, channels_last)
            gradient = run(planes, level, regions, bins, channels_last, dtype, deterministic)
        else:
            gradient = full_beside(grads, shape_of(level.images, channels_last), dtype)
        gradients.append(gradient)
    return gradients


def _pooled_shape(
    images: Array, regions: Regions, bins: Bins, channels_last: bool
) -> tuple[int, ...]:
    channels = images.shape[1] // bins.group
    return result_shape(count_regions(regions), channels, (bins.rows, bins.columns), channels_last)
