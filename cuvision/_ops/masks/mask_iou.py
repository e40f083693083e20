"""The overlap of masks."""

from collections.abc import Iterator
from typing import Any, Literal

from cuvision._core.checks import check_choice
from cuvision._core.devices import backend_for, new_result
from cuvision._core.dispatch.entries import samples_of, shape_function
from cuvision._core.dispatch.operation import operation
from cuvision._core.dispatch.samples import SIDE, Arguments, SampleData, arguments
from cuvision._core.dispatch.specs import ArraySpec
from cuvision._core.dtypes import FLOAT32
from cuvision._ops.masks.params import METRICS, take_masks
from cuvision.typing import Array, ArrayLike


@operation("masks1", "masks2", gives_indices=True)
def mask_iou(
    masks1: ArrayLike, masks2: ArrayLike, *, metric: Literal["iou", "ios", "ioa"] = "iou"
) -> Array:
    """The overlap of each mask in `masks1` with each mask in `masks2`.

    Parameters
    ----------
    masks1 : [N, H, W] array
    masks2 : [M, H, W] array
        Of bool or any real dtype. A pixel is set if it is not zero, so threshold probabilities
        first.
    metric : {"iou", "ios", "ioa"}
        Divide the intersection by the union, by the smaller of the two areas, or by the area of
        the mask from `masks1`, as COCO does for crowds.

    Returns
    -------
    [N, M] float32 array
        An overlap that would divide by zero is 0.

    Notes
    -----
    Pixels are counted exactly. The workspace is a bit for each pixel. On a GPU the call never
    syncs with the host.

    Examples
    --------
    >>> import cuvision
    >>> cuvision.mask_iou([[[1, 1, 0, 0]]], [[[1, 1, 1, 1]], [[0, 0, 0, 0]]])
    array([[0.5, 0. ]], dtype=float32)
    """
    spec, first, second, code = _check("mask_iou", masks1, masks2, metric)
    result = new_result(first, spec.shape, spec.dtype)
    if first.size and second.size:
        backend_for(first, "masks.mask_iou").mask_iou(first, second, code, result)
    else:
        result.fill(0)
    return result


@shape_function(mask_iou)
def _check(op: str, masks1: Any, masks2: Any, metric: Any) -> tuple[ArraySpec, Array, Array, int]:
    first, second = take_masks(op, masks1=masks1, masks2=masks2)
    if first.shape[1:] != second.shape[1:]:
        raise ValueError(
            f"{op}: masks2 must have the height and width of masks1, {first.shape[1:]}, got "
            f"{second.shape[1:]}; resize one set with mode='nearest'"
        )
    code = check_choice(op, "metric", metric, METRICS)
    return ArraySpec((len(first), len(second)), FLOAT32), first, second, code


@samples_of(mask_iou)
def _samples(data: SampleData) -> Iterator[Arguments]:
    yield arguments(data.coordinates(5, SIDE, SIDE) > 0, data.coordinates(3, SIDE, SIDE) > 0)
