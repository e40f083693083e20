"""The one path that every region op takes, forward and backward, once its bins are checked."""

from collections.abc import Callable
from typing import Any, NamedTuple

from cuvision._core.backward import check_grad_output
from cuvision._core.checks import check_flag
from cuvision._core.devices import backend_for, converted, new_full, new_result
from cuvision._core.dispatch.entries import Function
from cuvision._core.dispatch.operation import operation
from cuvision._core.dispatch.samples import SIDE, SampleData
from cuvision._core.dispatch.specs import ArraySpec
from cuvision._core.dtypes import FLOAT64, Array
from cuvision._core.images import (
    as_nchw,
    check_layout,
    check_result_dtype,
    nonempty_images,
    result_shape,
    shape_of,
)
from cuvision._core.outputs import take_output
from cuvision._ops.regions.params import (
    Bins,
    Level,
    Regions,
    count_regions,
    is_list_per_image,
    take_regions,
)

SAME_DTYPE = object()  # in place of `dtype`, for an op that has no such argument
_FLOAT32_INTEGERS = 2**24  # float32 holds every integer up to this


class RegionCall(NamedTuple):
    """The checked arguments of a region op, as its shape function returns them."""

    result: ArraySpec
    levels: dict[str, Level]  # keyed by argument name, with [N, C, H, W] images
    regions: Regions
    bins: Bins
    channels_last: bool  # in the result
    has_fixed_dtype: bool  # if not, `out` may set the result's dtype


def region_op(
    images: str = "input", width: int = 4, reads_images: bool = False, **fields: Any
) -> Callable[[Function], Function]:
    """`operation`, for an op that takes `images`, boxes of `width` numbers, and `out`.

    `reads_images` says whether its backward does.
    """
    array_lists: dict[str, Callable[[Any], bool]] = {
        "boxes": lambda boxes: is_list_per_image(boxes, width)
    }
    if images == "features":
        array_lists[images] = lambda _: True
    return operation(
        images,
        "boxes",
        "out",
        array_lists=array_lists,
        differentiable=(images,),
        shape_only=() if reads_images else (images,),
        # Only [B, L, 4] boxes have the images' batch axis.
        batching=lambda arrays: "batch" if getattr(arrays["boxes"], "ndim", 0) == 3 else "loop",
        **fields,
    )


def check_call(
    op: str,
    inputs: dict[str, Level],
    boxes: Any,
    bins: Bins,
    layout: str | None,
    dtype: Any = SAME_DTYPE,
    out_layout: str | None = None,
) -> RegionCall:
    """Check a forward call. `inputs` is keyed by argument name, and holds unchecked arrays."""
    has_dtype = dtype is not SAME_DTYPE
    levels, regions, _ = take_regions(op, inputs, boxes, bins, layout, has_dtype)
    images = levels[0].images
    channels_last = check_layout(op, "out_layout", layout if out_layout is None else out_layout)
    has_explicit_dtype = has_dtype and dtype is not None
    result = ArraySpec(
        _pooled_shape(images, regions, bins, channels_last),
        check_result_dtype(op, "dtype", dtype) if has_explicit_dtype else images.dtype,
    )
    named = dict(zip(inputs, levels, strict=True))
    return RegionCall(result, named, regions, bins, channels_last, dtype is not None)


def forward(op: str, call: RegionCall, out: Any) -> Array:
    spec, named, regions, bins, channels_last, has_fixed_dtype = call
    levels = list(named.values())
    images = levels[0].images
    if out is None:
        result = new_result(images, spec.shape, spec.dtype)
    else:
        read = {name: level.images for name, level in named.items()}
        if isinstance(regions, list):
            read |= {f"boxes[{image}]": entry for image, entry in enumerate(regions)}
        else:
            read["boxes"] = regions
        result = take_output(op, out, spec.shape, spec.dtype if has_fixed_dtype else None, **read)
    if result.size:
        if not images.size or len(levels) > 1:
            levels = [level._replace(images=nonempty_images(level.images)) for level in levels]
        launch = backend_for(images, "regions.roi_forward").roi_forward
        launch(_widened_for(regions, levels), regions, bins, as_nchw(result, channels_last))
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

    levels = _widened_for(regions, levels)
    working_dtype = levels[0].images.dtype
    grads = grads if working_dtype == dtype else converted(grads, working_dtype)
    gradients = []
    for level in levels:
        if grads.size and level.images.size:
            run = backend_for(grads, "regions.roi_backward").roi_backward
            planes = as_nchw(grads, channels_last)
            gradient = run(
                planes, level, regions, bins, channels_last, working_dtype, deterministic
            )
        else:
            gradient = new_full(grads, shape_of(level.images, channels_last), dtype)
        gradients.append(converted(gradient, dtype))
    return gradients


def _widened_for(regions: Regions, levels: list[Level]) -> list[Level]:
    """The levels, converted to float64 if float32 could round the corners of integer boxes.

    The rounding matters only if an image has a side of more than 2**24, in the boxes' units.
    """
    for boxes in regions if isinstance(regions, list) else [regions]:
        is_wide = boxes.dtype.kind in "iu" and boxes.itemsize >= 4
        if is_wide and any(
            max(level.images.shape[2:]) > _FLOAT32_INTEGERS * level.scale for level in levels
        ):
            return [level._replace(images=converted(level.images, FLOAT64)) for level in levels]
    return levels


def _pooled_shape(
    images: Array, regions: Regions, bins: Bins, channels_last: bool
) -> tuple[int, ...]:
    channels = images.shape[1] // bins.group
    return result_shape(count_regions(regions), channels, (bins.rows, bins.columns), channels_last)


def sample_boxes(data: SampleData, is_rotated: bool = False) -> Array:
    return data.boxes(2, 20, span=SIDE, is_rotated=is_rotated).astype(data.compute_dtype)
