"""Merging boxes: NMS notes which box dropped each one, and one pass folds them together."""

import numpy as np

from cuvision._core.devices import converted
from cuvision._core.dtypes import INDEX, Array, compute_dtype_for
from cuvision._cpu.jit import DenseInput, DenseOutput, Input, kernel
from cuvision._cpu.simd.memory import load_scalar, store
from cuvision._cpu.simd.vectors import maximum, minimum
from cuvision._ops.suppression.cpu.nms import suppress_ranked
from cuvision._ops.suppression.cpu.ranking import NO_LABELS, label_keys, rank
from cuvision._ops.suppression.params import Suppression, bad_weight_error


def merge_boxes(
    boxes: Array, scores: Array, labels: Array | None, rule: Suppression, is_weighted: bool
) -> tuple[Array, Array, Array]:
    """The merged boxes, the kept indices, and each box's group."""
    compute_dtype = compute_dtype_for(boxes.dtype)
    weights = converted(scores if is_weighted else scores[:0], compute_dtype)
    if is_weighted and not 0 <= weights.min() <= weights.max() < np.inf:
        raise bad_weight_error()
    keys, owners = NO_LABELS if labels is None else label_keys(labels), np.arange(len(boxes))
    kept = suppress_ranked(boxes, keys, rank(scores), rule, owners)
    rows = np.empty(len(boxes), INDEX)
    rows[kept] = np.arange(len(kept))
    groups, merged = rows[owners], boxes.take(kept, 0)
    _merge(boxes, weights, kept, groups, np.zeros((len(kept) * is_weighted, 5)), merged)
    return merged, kept, groups


@kernel
def _merge(
    boxes: Input,
    weights: Input,
    kept: DenseInput,
    groups: DenseInput,
    sums: DenseOutput,
    merged: DenseOutput,
) -> None:
    """`merged` starts as the kept boxes. With `weights`, it takes the means, and else the hulls.

    A mean is the kept box plus the mean offset from it, so that a box on its own stays as it is.
    `sums` has four weighted offsets and the total weight for each group.
    """
    for box in range(len(boxes)):
        row = load_scalar(groups, (box,))
        if len(weights):
            weight = load_scalar(weights, (box,))
            store(sums, (row, 4), load_scalar(sums, (row, 4)) + weight)
        if load_scalar(kept, (row,)) == box:
            continue
        for column in range(4):
            edge, so_far = load_scalar(boxes, (box, column)), load_scalar(merged, (row, column))
            if len(weights):
                offset = np.float64(load_scalar(weights, (box,))) * (edge - so_far)
                store(sums, (row, column), load_scalar(sums, (row, column)) + offset)
            else:
                outermost = minimum(edge, so_far) if column < 2 else maximum(edge, so_far)
                store(merged, (row, column), outermost)
    for row in range(len(sums)):
        total = load_scalar(sums, (row, 4))
        for column in range(4 if total > 0 else 0):
            offset = load_scalar(sums, (row, column)) / total
            store(merged, (row, column), load_scalar(merged, (row, column)) + offset)
