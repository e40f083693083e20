"""The gradients of the box ops, from the references of their forwards."""

import numpy as np

from tests.ops.boxes.reference import box_coder, boxes
from tests.support.derivatives import (
    central_differences,
    complex_step,
    greatest,
    least,
    pair_gradients,
    ratio,
)


def intersection_and_areas(first, second):
    """Of two xyxy boxes, which may be complex."""
    sides = [
        least(first[at + 2], second[at + 2]) - greatest(first[at], second[at]) for at in (0, 1)
    ]
    shared = sides[0] * sides[1] if min(np.real(sides)) > 0 else 0
    return shared, *[(box[2] - box[0]) * (box[3] - box[1]) for box in (first, second)]


def box_iou_backward(grad_output, boxes1, boxes2, fmt="xyxy", metric="iou", paired=False):
    """It is exact for upright boxes. The others' edges must not coincide."""

    def upright(pair):
        shared, one, two = intersection_and_areas(*boxes.corners_of(pair.reshape(2, 4), fmt))
        return ratio(
            shared, {"iou": one + two - shared, "ios": least(one, two), "ioa": one}[metric]
        )

    def any_kind(pair):
        return boxes.box_iou(*pair.reshape(2, 1, -1), fmt, metric).item()

    def differentiate(pair):
        if not np.isfinite(pair).all() or not any_kind(pair):
            return np.zeros(len(pair))
        if len(pair) == 8 and metric != "probiou":
            return complex_step(upright, pair)
        return central_differences(any_kind, pair)

    sets = (boxes1, boxes2) if paired else (boxes1[..., None, :], boxes2[..., None, :, :])
    first, second = pair_gradients(differentiate, grad_output, *sets)
    return first.reshape(boxes1.shape), second.reshape(boxes2.shape)


def box_convert_backward(grad_output, in_fmt, out_fmt):
    to_corners = [boxes.corners_of(np.eye(4), fmt) for fmt in (in_fmt, out_fmt)]
    return grad_output.astype(np.float64) @ (to_corners[0] @ np.linalg.inv(to_corners[1])).T


def decode_boxes_backward(grad_output, deltas, anchors, **options):
    gradient = np.zeros(deltas.shape)
    for column in range(4):
        step = 1e-6 * np.eye(4)[column]
        ends = [
            box_coder.decode_boxes(deltas.astype(np.float64) + shift, anchors, **options)
            for shift in (step, -step)
        ]
        terms = ((ends[0] - ends[1]) / 2e-6 * grad_output.astype(np.float64)).sum(-1)
        for index in np.ndindex(terms.shape):
            own = [at % length for at, length in zip(index[::-1], deltas.shape[-2::-1])]  # noqa: B905
            gradient[(*own[::-1], column)] += terms[index]
    return gradient
