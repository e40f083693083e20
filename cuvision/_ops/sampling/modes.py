"""Interpolation and padding modes."""

from typing import Any, NamedTuple

from cuvision._core.checks import check_choice, check_flag

# A mode's value is its number of taps: the pixels that it reads along each axis.
NEAREST, BILINEAR, BICUBIC = 1, 2, 4
MODES = {"bilinear": BILINEAR, "nearest": NEAREST, "bicubic": BICUBIC}

ZEROS, BORDER, REFLECTION = range(3)
PADDINGS = {"zeros": ZEROS, "border": BORDER, "reflection": REFLECTION}


class Sampling(NamedTuple):
    """How coordinates become weighted pixels."""

    taps: int
    padding: int
    align_corners: bool
    normalized: bool


def check_align_corners(op: str, align_corners: Any) -> bool:
    return align_corners is not None and check_flag(op, "align_corners", align_corners)


def check_sampling(
    op: str, mode: Any, padding_mode: Any, align_corners: Any = None, normalized: Any = False
) -> Sampling:
    sampling = Sampling(
        check_choice(op, "mode", mode, MODES),
        check_choice(op, "padding_mode", padding_mode, PADDINGS),
        check_align_corners(op, align_corners),
        check_flag(op, "normalized", normalized),
    )
    if align_corners is not None and not sampling.normalized:
        raise ValueError(
            f"{op}: align_corners must be None with normalized=False, got {align_corners!r}; "
            "pixel coordinates always have the centres on integers"
        )
    return sampling
