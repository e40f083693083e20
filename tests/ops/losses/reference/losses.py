"""The losses from their definitions. The IoU losses are differentiated by complex steps."""

import numpy as np

from tests.ops.boxes.reference.gradients import intersection_and_areas
from tests.support.derivatives import complex_step, greatest, least, pair_gradients, ratio


def reduced(losses, reduction):
    if reduction == "none":
        return losses
    return np.array(losses.sum() / (max(losses.size, 1) if reduction == "mean" else 1))


def spread(grad_output, shape, reduction):
    """The gradient of each loss."""
    share = max(np.prod(shape), 1) if reduction == "mean" else 1
    return np.broadcast_to(np.asarray(grad_output).astype(np.float64) / share, shape)


@np.errstate(all="ignore")
def _focal(inputs, targets, alpha, gamma):
    """The losses and their derivatives. Long doubles hold exp(-10,000)."""
    x, t = (
        np.asarray(array).astype(np.float64).astype(np.longdouble) for array in (inputs, targets)
    )
    p, q = 1 / (1 + np.exp(-x)), 1 / (1 + np.exp(x))
    entropy = t * np.log1p(np.exp(-x)) + (1 - t) * np.log1p(np.exp(x))
    miss = p * (1 - t) + q * t
    weight = 1 if alpha == -1 else alpha * t + (1 - alpha) * (1 - t)
    focus = gamma * miss ** (gamma - 1) * p * q * (1 - 2 * t)
    slope = (p * (1 - t) - q * t) * miss**gamma + entropy * focus
    return np.float64(weight * entropy * miss**gamma), np.float64(weight * slope)


def sigmoid_focal_loss(inputs, targets, alpha=0.25, gamma=2, reduction="none"):
    return reduced(np.asarray(_focal(inputs, targets, alpha, gamma)[0]), reduction)


def sigmoid_focal_loss_backward(
    grad_output, inputs, targets, alpha=0.25, gamma=2, reduction="none"
):
    slopes = _focal(inputs, targets, alpha, gamma)[1]
    return np.asarray(slopes * spread(grad_output, slopes.shape, reduction))


def _aspect_angle(box):
    width, height = box[2:] - box[:2]
    if not (width.real or height.real):
        return 0
    if height.real:
        return np.arctan(width / height)
    return np.sign(width.real) * np.pi / 2 - np.arctan(height / width)


def pair_loss(kind, pair, eps):
    if not np.isfinite(pair).all():
        return complex(np.nan, np.nan)
    first, second = pair.reshape(2, 4)
    own_eps = 1e-7 if kind == "complete" else eps
    shared, one, two = intersection_and_areas(first, second)
    union = one + two - shared
    iou = ratio(shared, union + own_eps)
    width, height = (
        greatest(first[at + 2], second[at + 2]) - least(first[at], second[at]) for at in (0, 1)
    )
    if kind == "generalized":
        return 1 - iou + ratio(width * height - union, width * height + eps)
    dx, dy = (first[:2] + first[2:] - second[:2] - second[2:]) / 2
    loss = 1 - iou + ratio(dx * dx + dy * dy, width * width + height * height + own_eps)
    if kind == "distance":
        return loss
    v = ((_aspect_angle(first) - _aspect_angle(second)) / (np.pi / 2)) ** 2
    return loss + np.real(ratio(v, 1 - iou + v + eps)) * v


def iou_loss(kind, boxes1, boxes2, reduction="none", eps=1e-7):
    pairs = np.concatenate(np.broadcast_arrays(boxes1.astype("f8"), boxes2.astype("f8")), -1)
    losses = [np.real(pair_loss(kind, pair, eps)) for pair in pairs.reshape(-1, 8)]
    return reduced(np.reshape(losses, pairs.shape[:-1]), reduction)


def iou_loss_backward(kind, grad_output, boxes1, boxes2, reduction="none", eps=1e-7):
    def differentiate(pair):
        return complex_step(lambda point: pair_loss(kind, point, eps), pair)

    shape = np.broadcast_shapes(boxes1.shape, boxes2.shape)[:-1]
    return pair_gradients(differentiate, spread(grad_output, shape, reduction), boxes1, boxes2)
