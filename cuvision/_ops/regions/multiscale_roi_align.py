"""RoIAlign over a feature pyramid."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

from cuvision._core.backward import backward_of
from cuvision._core.checks import check_integer, is_sequence
from cuvision._core.dispatch.entries import samples_of, shape_function
from cuvision._core.dispatch.samples import SIDE, Arguments, SampleData, arguments
from cuvision._ops.regions.params import BIN_ALIGN, MAX_LEVELS, Level, check_bins, check_scale
from cuvision._ops.regions.shared import (
    RegionCall,
    backward,
    check_call,
    forward,
    region_op,
    sample_boxes,
)
from cuvision.typing import Array, ArrayLike, Layout

_LEVEL_EPSILON = 1e-6  # added to log2 of a region's size when choosing its level, as in torchvision


@region_op("features")
def multiscale_roi_align(
    features: Sequence[ArrayLike],
    boxes: ArrayLike | Sequence[ArrayLike],
    output_size: int | Sequence[int],
    spatial_scales: Sequence[float],
    sampling_ratio: int = -1,
    aligned: bool = False,
    *,
    canonical_scale: float = 224,
    canonical_level: int = 4,
    layout: Layout | None = None,
    out: ArrayLike | None = None,
) -> Array:
    """`roi_align`, with each region taken from the level of a pyramid that suits its size.

    A map of stride ``2**k`` is level k, with k rounded. A region whose area is ``s**2`` takes the
    coarsest map whose level is at most ``canonical_level + log2(s / canonical_scale)``, or the
    finest if there is none.

    Parameters
    ----------
    features : up to 8 [N, C, H, W] arrays
        Finest first. They share N, C and a float dtype.
    spatial_scales : one float for each of `features`
        Decreasing, such as ``[1/4, 1/8, 1/16, 1/32]``.
    canonical_scale, canonical_level
        `canonical_scale` is the side of the smallest square region that reaches `canonical_level`.
    boxes, output_size, sampling_ratio, aligned, layout
        As in `roi_align`.
    out : array, optional
        As in `roi_pool`.

    Returns
    -------
    [K, C, height, width] array
        With the regions in the order given. On a GPU, one launch pools every level, with no sync.

    Examples
    --------
    >>> import numpy as np, cuvision
    >>> pyramid = [np.full((1, 1, 512 >> k, 512 >> k), float(k)) for k in (3, 4, 5)]
    >>> boxes = [[0, 0, 0, side, side] for side in (10, 223, 224, 448)]
    >>> cuvision.multiscale_roi_align(pyramid, boxes, 1, [1 / 8, 1 / 16, 1 / 32], 1).ravel()
    array([3., 3., 4., 5.])
    """
    op = "multiscale_roi_align"
    call = _check(
        op, features, boxes, output_size, spatial_scales, sampling_ratio, aligned, canonical_scale,
        canonical_level, layout,
    )  # fmt: skip
    return forward(op, call, out)


@backward_of(multiscale_roi_align)
def multiscale_roi_align_backward(
    grad_output: ArrayLike,
    features: Sequence[ArrayLike],
    boxes: ArrayLike | Sequence[ArrayLike],
    output_size: int | Sequence[int],
    spatial_scales: Sequence[float],
    sampling_ratio: int = -1,
    aligned: bool = False,
    *,
    canonical_scale: float = 224,
    canonical_level: int = 4,
    layout: Layout | None = None,
    deterministic: bool = False,
) -> list[Array]:
    """A list with the gradient of each of `features`. Otherwise as `roi_align_backward`.

    Examples
    --------
    >>> import numpy as np, cuvision
    >>> pyramid, grad = [np.zeros((1, 1, 32, 32)), np.zeros((1, 1, 16, 16))], np.ones((1, 1, 2, 2))
    >>> gradients = cuvision.multiscale_roi_align_backward(
    ...     grad, pyramid, [[0, 0, 0, 256, 256]], 2, [1 / 8, 1 / 16]
    ... )
    >>> [float(gradient.sum()) for gradient in gradients]
    [0.0, 4.0]
    """
    op = "multiscale_roi_align_backward"
    bins = check_bins(op, BIN_ALIGN, output_size, sampling_ratio, aligned)
    levels = _check_levels(op, features, spatial_scales, canonical_scale, canonical_level)
    return backward(op, grad_output, levels, boxes, bins, layout, deterministic)


@shape_function(multiscale_roi_align)
def _check(
    op: str, features: Any, boxes: Any, output_size: Any, spatial_scales: Any, sampling_ratio: Any,
    aligned: Any, canonical_scale: Any, canonical_level: Any, layout: Any,
) -> RegionCall:  # fmt: skip
    bins = check_bins(op, BIN_ALIGN, output_size, sampling_ratio, aligned)
    levels = _check_levels(op, features, spatial_scales, canonical_scale, canonical_level)
    return check_call(op, levels, boxes, bins, layout)


def _check_levels(
    op: str, features: Any, scales: Any, canonical_scale: Any, canonical_level: Any
) -> dict[str, Level]:
    if not isinstance(features, list | tuple):
        remedy = (
            "list(features.values())"
            if hasattr(features, "values") and hasattr(features, "keys")
            else "[features]"
        )
        given = "one array" if hasattr(features, "shape") else type(features).__name__
        raise TypeError(f"{op}: features must be a list of arrays, got {given}; pass {remedy}")
    if not 1 <= len(features) <= MAX_LEVELS:
        raise ValueError(f"{op}: features must have 1 to {MAX_LEVELS} maps, got {len(features)}")
    if not is_sequence(scales):
        raise TypeError(f"{op}: spatial_scales must be a list of numbers, got {scales!r}")
    if len(scales) != len(features):
        raise ValueError(
            f"{op}: spatial_scales must have one scale for each of the {len(features)} maps, "
            f"got {len(scales)}"
        )
    scales = [check_scale(op, f"spatial_scales[{at}]", scale) for at, scale in enumerate(scales)]
    if any(finer <= coarser for finer, coarser in itertools.pairwise(scales)):
        raise ValueError(
            f"{op}: spatial_scales must fall, got {scales}; give the finest map first, "
            "and a stride of 8 as 1/8"
        )
    side = check_scale(op, "canonical_scale", canonical_scale)
    level = check_integer(op, "canonical_level", canonical_level, -64, 64)
    # Kernels compare areas with these bounds and take no logarithm, so both backends agree.
    octaves = [round(-math.log2(scale)) - level - _LEVEL_EPSILON for scale in scales[1:]]
    sides = [side * 2.0 ** min(octave, 300) for octave in octaves]
    bounds = [-math.inf, *(side * side if side < 1e19 else math.inf for side in sides), math.nan]
    return {
        f"features[{at}]": Level(features[at], scales[at], bounds[at], bounds[at + 1])
        for at in range(len(features))
    }


@samples_of(multiscale_roi_align)
def _samples(data: SampleData) -> Iterator[Arguments]:
    pyramid, boxes = [data.images(), data.images(side=SIDE // 2)], sample_boxes(data)
    yield arguments(pyramid, boxes, 4, (1, 0.5), canonical_scale=25, layout=data.layout)
