"""Pasting each box's own small mask into the image, as Mask R-CNN does."""

from collections.abc import Iterator
from typing import Any

from cuvision._core.arrays import take_named_arrays
from cuvision._core.checks import check_threshold
from cuvision._core.devices import backend_for, converted, zeroed_result
from cuvision._core.dispatch.entries import samples_of, shape_function
from cuvision._core.dispatch.operation import operation
from cuvision._core.dispatch.placeholders import derived
from cuvision._core.dispatch.samples import Arguments, SampleData, arguments
from cuvision._core.dispatch.specs import ArraySpec
from cuvision._core.dtypes import compute_dtype_for, is_float
from cuvision._ops.masks.params import BOOL, Stretch, check_image_size, check_mask_boxes
from cuvision.typing import Array, ArrayLike


@operation("masks", "boxes", values=("threshold",), gives_indices=True, batching="new_batch")
def paste_masks(
    masks: ArrayLike, boxes: ArrayLike, size: int | tuple[int, int], *, threshold: float = 0.5
) -> Array:
    """Stretch each small mask over its box in the image, and threshold it.

    A mask is sampled bilinearly, with zeros beyond its edge, at the pixel centres that lie in its
    box. For thresholds from 0.5, that is what Detectron2 and MMDetection give for Mask R-CNN.
    torchvision rounds the boxes to whole pixels first, and so differs by up to a pixel.

    Parameters
    ----------
    masks : [..., h, w] array
        Probabilities, of any real dtype or bool.
    boxes : [..., 4] array
        In xyxy, in the image's pixels. An empty or non-finite box gives an empty mask.
    size : int or (height, width)
        Of the image.
    threshold : float
        A pixel in the box is set if its value is above this.

    Returns
    -------
    [..., height, width] bool array

    Notes
    -----
    Only the pixels in each box are worked on, with no float image of the result's size. On a GPU
    the call never syncs with the host.

    Examples
    --------
    >>> import cuvision
    >>> cuvision.paste_masks([[1, 0], [1, 1]], [1, 0, 5, 2], (3, 6)).astype(int)
    array([[0, 1, 1, 0, 0, 0],
           [0, 1, 1, 1, 1, 0],
           [0, 0, 0, 0, 0, 0]])
    """
    spec, maps, corners, cutoff = _check("paste_masks", masks, boxes, size, threshold)
    result = zeroed_result(maps, spec.shape, spec.dtype)
    if result.size:
        maps = maps if is_float(maps.dtype) else converted(maps, compute_dtype_for(maps.dtype))
        planes, corners = maps.reshape(-1, 1, *maps.shape[-2:]), corners.reshape(-1, 1, 4)
        launch = backend_for(maps, "masks.stretch_masks").stretch_masks
        launch(
            Stretch(planes, None, corners, None, 1, cutoff), result.reshape(-1, *spec.shape[-2:])
        )
    return result


@shape_function(paste_masks)
def _check(
    op: str, masks: Any, boxes: Any, size: Any, threshold: Any
) -> tuple[ArraySpec, Array, Array, float]:
    masks, boxes = take_named_arrays(op, {"masks": masks, "boxes": boxes}, may_be_bool={"masks"})
    if masks.shape == (0,):  # an empty list
        masks = masks.reshape(0, 1, 1)
    if masks.ndim < 2 or 0 in masks.shape[-2:]:
        raise ValueError(
            f"{op}: masks must be [..., h, w], with h and w above 0, got {masks.shape}"
        )
    axes, remedy = masks.shape[:-2], ""
    if len(axes) == 2 and boxes.shape == (axes[0], 4):
        picks = ":, 0" if axes[1] == 1 else "arange(len(masks)), labels"
        remedy = f"; pass masks[{picks}]"
    boxes = check_mask_boxes(op, boxes, axes, remedy)
    cutoff = derived(check_threshold, op, "threshold", threshold, compute_dtype_for(masks.dtype))
    return ArraySpec((*axes, *check_image_size(op, size)), BOOL), masks, boxes, cutoff


@samples_of(paste_masks)
def _samples(data: SampleData) -> Iterator[Arguments]:
    yield arguments(data.values(5, 7, 7), data.boxes(5, span=60), (48, 64), threshold=0.1)
