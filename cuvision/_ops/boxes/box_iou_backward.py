"""The gradient of `box_iou`."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal

from cuvision._core.arrays import take_arrays
from cuvision._core.backward import as_gradient_of, backward_of, check_grad_output, check_wrt
from cuvision._core.batch_views import batch_views
from cuvision._core.devices import backend_for, broadcast_to, new_result
from cuvision._core.dispatch.entries import samples_of
from cuvision._core.dispatch.samples import Arguments, SampleData, arguments
from cuvision._core.dtypes import compute_dtype_for
from cuvision._core.gradients import BoxGradients
from cuvision._ops.boxes.box_iou import box_iou, check_iou
from cuvision._ops.boxes.formats import BOX_SETS, BoxSet, Comparison, as_common_floats
from cuvision.typing import Array, ArrayLike, BoxFormat


def _check_rectangles(op: str, arguments: dict[str, Any]) -> None:
    if arguments.get("fmt") == "xyxyxyxy":
        raise ValueError(
            f"{op}: fmt='xyxyxyxy' has no gradient; predict the boxes as 'cxcywhr', and convert "
            "the targets with box_convert(boxes, 'xyxyxyxy', 'cxcywhr')"
        )


@backward_of(box_iou, BoxGradients, _check_rectangles)
def box_iou_backward(
    grad_output: ArrayLike,
    boxes1: ArrayLike,
    boxes2: ArrayLike,
    fmt: BoxFormat = "xyxy",
    *,
    metric: Literal["iou", "ios", "ioa", "probiou"] = "iou",
    paired: bool = False,
    wrt: BoxSet | Sequence[BoxSet] = BOX_SETS,
) -> BoxGradients:
    """The gradients of `box_iou`'s two sets of boxes, upright or rotated.

    With ``paired=True``, one minus a rotated IoU or ProbIoU is the box loss of oriented detectors
    such as RTMDet-R and YOLO-OBB.

    Parameters
    ----------
    grad_output : array
        The gradient of the overlaps, in any real dtype.
    boxes1, boxes2, fmt, metric, paired
        As they were given to `box_iou`. Every format but "xyxyxyxy" has a gradient.
    wrt : str or sequence of str
        The arguments whose gradients to compute.

    Returns
    -------
    BoxGradients
        Each with its argument's shape and dtype; integers get floats. An angle's is per degree.

    Notes
    -----
    Where two edges coincide, each box gets half, so equal boxes get 0. A pair adds nothing if its
    overlap is 0, or if either box is not finite. So only ProbIoU draws together boxes that are
    apart. Every run gives the same bits.

    Examples
    --------
    >>> import cuvision
    >>> square, turned = [[0, 0, 2, 2, 0]], [[0, 0, 2, 2, 30]]
    >>> grads = cuvision.box_iou_backward([1], turned, square, "cxcywhr", paired=True)
    >>> grads.boxes1[:, 4].round(4), grads.boxes2[:, 4].round(4)
    (array([-0.0034], dtype=float32), array([0.0034], dtype=float32))
    """
    op = "box_iou_backward"
    grads, *given = take_arrays(op, grad_output=grad_output, boxes1=boxes1, boxes2=boxes2)
    spec, first, second, comparison, paired = check_iou(op, given[0], given[1], fmt, metric, paired)
    _check_rectangles(op, {"fmt": fmt})
    wants_first, wants_second = check_wrt(op, wrt, BOX_SETS)
    first, second = as_common_floats(first, second)
    grads = check_grad_output(op, grads, spec.shape, compute_dtype_for(first.dtype))

    gradients: list[Array] = [None, None]
    if wants_first:
        terms = _terms(grads, first, second, comparison, paired)
        gradients[0] = as_gradient_of(given[0], terms, spec.dtype)
    if wants_second:
        grads = grads if paired else grads.swapaxes(-1, -2)
        terms = _terms(grads, second, first, comparison.swapped(), paired)
        gradients[1] = as_gradient_of(given[1], terms, spec.dtype)
    return BoxGradients(*gradients)


def _terms(grads: Array, own: Array, others: Array, comparison: Comparison, paired: bool) -> Array:
    """[parts, ..., N, K] terms of own's gradient. A part covers a range of the other boxes."""
    backend, rank = backend_for(own, "boxes.box_iou_backward"), 1 if paired else 2
    batch, count = grads.shape[:-rank], grads.shape[-rank]
    shape = *batch, count, own.shape[-1]
    if paired:
        own, others = broadcast_to(own, shape), broadcast_to(others, shape)
    parts = 1 if paired else -(-others.shape[-2] // backend.PART)
    terms = new_result(own, (parts, *shape), grads.dtype)
    if terms.size:
        by_image = terms.transpose(*range(1, len(batch) + 1), 0, len(shape) - 1, len(shape))
        for views in batch_views(batch, (grads, rank), (own, 2), (others, 2), (by_image, 3)):
            backend.box_iou_backward(*views, comparison)
    return terms


@samples_of(box_iou_backward)
def _samples(data: SampleData) -> Iterator[Arguments]:
    # The offset keeps edges from coinciding, where the gradient jumps.
    for fmt, is_rotated in (("xyxy", False), ("cxcywhr", True)):
        first, second = data.boxes(2, 20, span=24, is_rotated=is_rotated)
        for paired in (False, True):
            yield arguments(first, second + data.dtype.type(0.25), fmt, paired=paired)
