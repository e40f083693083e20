"""Argument checks that the mask ops share, and the records that their backends receive."""

from typing import Any, NamedTuple

import numpy as np

from cuvision._core.arrays import AXIS_LIMIT, take_named_arrays
from cuvision._core.batch_views import merge_axes
from cuvision._core.checks import check_size, is_sequence
from cuvision._core.dtypes import Array
from cuvision._core.matrices import MatrixTransform

BOOL = np.dtype(bool)

IOU, IOS, IOA = range(3)
METRICS = {"iou": IOU, "ios": IOS, "ioa": IOA}

# A map is clamped to this before it is interpolated, so that an infinite logit does not become NaN.
LARGEST_VALUE = 1e37
# A matrix only scales and shifts if its other entries are at most this fraction of its gains.
STRAIGHT_TOLERANCE = 2.0**-30


class Stretch(NamedTuple):
    """Small maps to stretch over boxes: one for each of D masks of each of B images.

    With no coefficients, D and P are 1, and a map spans its box. Otherwise a map is a weighted sum
    of the image's planes, each of whose pixels spans `stride` of the matrix's target.
    """

    planes: Array  # [B, P, h, w]
    coefficients: Array | None  # [B, D, P]
    boxes: Array  # [B, D, 4]
    mapping: MatrixTransform | None  # None is the identity
    stride: float
    threshold: float


def take_masks(op: str, **arguments: Any) -> list[Array]:
    """Take arrays that must be [N, H, W], and may hold bools."""
    arrays = take_named_arrays(op, arguments, may_be_bool=arguments)
    # An empty list is no masks, of the others' size.
    size = next((masks.shape[1:] for masks in arrays if masks.ndim == 3), (0, 0))
    arrays = [masks.reshape(0, *size) if masks.shape == (0,) else masks for masks in arrays]
    for name, masks in zip(arguments, arrays, strict=True):
        if masks.ndim != 3:
            remedy = {
                2: f"; for one mask pass {name}[None]",
                4: f"; for [N, 1, H, W] pass {name}[:, 0]",
            }.get(masks.ndim, "")
            raise ValueError(f"{op}: {name} must be [N, H, W], got {masks.shape}{remedy}")
    return arrays


def with_joined_lines(sets: list[Array]) -> list[Array]:
    """View each set of masks as one long line if all of them allow it, which saves padding."""
    joined = [merged for masks in sets if (merged := merge_axes(masks, 1)) is not None]
    is_possible = len(joined) == len(sets) and joined[0].shape[1] < AXIS_LIMIT
    return [masks[:, None] for masks in joined] if is_possible else sets


def check_image_size(op: str, size: Any) -> tuple[int, int]:
    if is_sequence(size) and len(size) == 3:
        raise ValueError(f"{op}: size must be (height, width), got {size!r}; pass image.shape[:2]")
    if getattr(size, "ndim", 0) == 2:
        raise ValueError(
            f"{op}: size must be one (height, width), got {size.shape} sizes; a batch shares its "
            "size, so for frames that differ make a call for each, with size[image]"
        )
    return check_size(op, "size", size)


def check_mask_boxes(op: str, boxes: Array, axes: tuple[int, ...], remedy: str = "") -> Array:
    """Return `boxes` if it has one xyxy box for each mask, where `axes` count the masks."""
    if boxes.shape == (0,) == axes:  # an empty list
        return boxes.reshape(0, 4)
    if boxes.shape != (*axes, 4):
        remedy = "; for one image pass boxes[0]" if boxes.shape == (1, *axes, 4) else remedy
        raise ValueError(
            f"{op}: boxes must be {[*axes, 4]}, one xyxy box for each mask, "
            f"got {boxes.shape}{remedy}"
        )
    return boxes
