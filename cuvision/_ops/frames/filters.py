"""The filters of `resize`, `crop_and_resize` and `letterbox`, and what their backends take."""

import math
from typing import Any, NamedTuple

from cuvision._core.checks import check_choice, check_flag

# CUBIC has A = -0.5. SHARP_CUBIC has A = -0.75, and only it replicates the image's edges. The
# others renormalise their weights over the pixels inside the image.
NEAREST, BOX, TRIANGLE, CUBIC, SHARP_CUBIC, LANCZOS = range(6)
# A filter is never widened or narrowed by more than this, so that float32 holds its step.
MAX_STRETCH = 1e30
# Each end of a window is moved in by this relative tolerance. Rounding could otherwise add a pixel
# that the filter only touches, and a NaN there would spread although its weight is 0.
EDGE_SLACK = 2.0**-50


class Filter(NamedTuple):
    shape: int
    radius: float  # in pixels, before it is widened
    widens: bool  # by the scale, when an image shrinks

    def longest_window(self, scale: float) -> int:
        """The most taps in a window. `scale` is the number of input pixels per output pixel.

        The CPU sizes its scratch by this, so it must not be below what `_tile_width` finds.
        """
        widened = 2 * self.radius * (max(scale, 1) if self.widens else 1)
        return math.ceil(min(widened, 2**31)) + 2


_WITH_ANTIALIAS = {
    "bilinear": Filter(TRIANGLE, 1.0, True),
    "bicubic": Filter(CUBIC, 2.0, True),
    "lanczos": Filter(LANCZOS, 3.0, True),
    "area": Filter(BOX, 0.5, True),
    "nearest": Filter(NEAREST, 0.5, False),
}
_WITHOUT = {"bilinear": Filter(TRIANGLE, 1.0, False), "bicubic": Filter(SHARP_CUBIC, 2.0, False)}


def check_filter(op: str, mode: Any, antialias: Any) -> Filter:
    chosen = check_choice(op, "mode", mode, _WITH_ANTIALIAS)
    if check_flag(op, "antialias", antialias):
        return chosen
    if chosen.shape == LANCZOS:
        raise ValueError(f'{op}: mode="lanczos" is always antialiased; pass antialias=True')
    return _WITHOUT.get(mode, chosen)


class Placement(NamedTuple):
    """The part of a result that an image is resized to. The rest is the fill."""

    top: int
    left: int
    rows: int
    columns: int
