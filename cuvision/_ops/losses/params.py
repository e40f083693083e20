"""The records that both backends' loss kernels take."""

from typing import NamedTuple


class Focal(NamedTuple):
    positive_weight: float  # alpha
    negative_weight: float  # 1 - alpha
    gamma: float
    sign_of_negative: float  # -1 to the power gamma, for targets outside [0, 1]
    scale: float  # 1 / count for a mean, and else 1. Each term gets it, so that no sum overflows


class BoxLoss(NamedTuple):
    metric: int
    eps: float  # for the union and the enclosing box
    aspect_eps: float  # for the divisor of the complete IoU's alpha
    max_slope: float  # the most that a derivative may be, so that the gradient's dtype holds it
    scale: float  # as in `Focal`
