"""What the backends of `fit_matrix` share."""

from typing import NamedTuple

SIMILARITY, AFFINE, PERSPECTIVE = range(3)
KINDS = {"similarity": SIMILARITY, "affine": AFFINE, "perspective": PERSPECTIVE}
FEWEST_POINTS = {SIMILARITY: 2, AFFINE: 3, PERSPECTIVE: 4}
# Points are collinear if their spread across a line is at most this fraction of their spread along
# it. That is about the error of rounding them to float32.
FLATNESS = 2.0**-20


class Fit(NamedTuple):
    kind: int
    shift: float  # subtracted from every coordinate, to put pixel centres on integers
