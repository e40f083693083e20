"""Box formats and overlap metrics."""

import functools
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple, TypeAlias, get_args

import numpy as np

from cuvision._core.checks import check_choice
from cuvision._core.devices import converted
from cuvision._core.dtypes import (
    FLOAT32,
    FLOAT64,
    Array,
    DType,
    compute_dtype_for,
    exact_float_dtype,
)

XYXY, XYWH, CXCYWH, CXCYWHR, XYWHR, XYXYXYXY = range(6)
FORMATS = {
    "xyxy": XYXY,
    "xywh": XYWH,
    "cxcywh": CXCYWH,
    "cxcywhr": CXCYWHR,
    "xywhr": XYWHR,
    "xyxyxyxy": XYXYXYXY,
}
WIDTHS = (4, 4, 4, 5, 5, 8)  # how many numbers a box has, by format

# IOA divides by the first box's area, and IOA_OF_SECOND by the second's.
IOU, IOS, PROBIOU, IOA, IOA_OF_SECOND, GENERALIZED, DISTANCE, COMPLETE = range(8)
# The last three metrics are separate public functions.
SYMMETRIC_METRICS = {"iou": IOU, "ios": IOS, "probiou": PROBIOU}
METRICS = SYMMETRIC_METRICS | {"ioa": IOA}
# ProbIoU is positive at any distance. This floor keeps it from underflowing to 0.
MIN_PROBIOU = 1e-35

# The arguments that get a gradient, in an op that compares two sets of boxes.
BoxSet: TypeAlias = Literal["boxes1", "boxes2"]
BOX_SETS = get_args(BoxSet)


class Comparison(NamedTuple):
    """How the overlap of two boxes is measured."""

    format: int
    metric: int
    eps: float

    @property
    def is_penalised(self) -> bool:
        return self.metric >= GENERALIZED

    def swapped(self) -> "Comparison":
        """The same comparison, for the two boxes in the other order."""
        metric = {IOA: IOA_OF_SECOND, IOA_OF_SECOND: IOA}.get(self.metric, self.metric)
        return self._replace(metric=metric)


class BoxMove(NamedTuple):
    """What `transform_boxes` does besides applying a matrix."""

    source: int
    target: int
    clip: Array | None  # [B or 1, 2] heights and widths, on the host or with the boxes


class Coder(NamedTuple):
    """How boxes become deltas, or deltas boxes."""

    x_weight: float
    y_weight: float
    width_weight: float
    height_weight: float
    max_log_scale: float
    decodes: bool


class AxisMap(NamedTuple):
    """A linear map of the two numbers that an axis-aligned box has for each axis."""

    first_to_first: float
    second_to_first: float
    first_to_second: float
    second_to_second: float


# For each axis-aligned format: the matrix that gives an axis's low and high edges, and its inverse.
_TO_EDGES = {XYXY: [[1, 0], [0, 1]], XYWH: [[1, 0], [1, 1]], CXCYWH: [[1, -0.5], [1, 0.5]]}
_FROM_EDGES = {XYXY: [[1, 0], [0, 1]], XYWH: [[1, 0], [-1, 1]], CXCYWH: [[0.5, 0.5], [-1, 1]]}


@functools.cache
def gradient_map(source: int, target: int) -> AxisMap:
    """The transpose of the conversion from `source` to `target`, which takes gradients back."""
    # Not a matrix product, which would start BLAS.
    terms = np.array(_FROM_EDGES[target], float)[..., None] * np.array(_TO_EDGES[source])
    return AxisMap._make(terms.sum(1).T.ravel().tolist())


def check_metric(op: str, metric: Any, choices: Mapping[str, int], fmt: str) -> int:
    code = check_choice(op, "metric", metric, choices)
    if code == PROBIOU and fmt == "xyxyxyxy":
        raise ValueError(
            f"{op}: metric='probiou' needs a width, a height and an angle, got fmt='xyxyxyxy'; "
            "convert the boxes with box_convert(boxes, 'xyxyxyxy', 'cxcywhr')"
        )
    return code


def check_boxes(op: str, name: str, boxes: Array, fmt: str | None, axes: str) -> Array:
    """Return `boxes` if its shape is [*axes, width], or raise. `fmt` is None for xyxy-only ops."""
    width = WIDTHS[FORMATS[fmt or "xyxy"]]
    if boxes.ndim == 1 and not boxes.shape[0]:  # an empty list
        boxes = boxes.reshape(0, width)
    if axes.startswith("..."):
        has_axes = boxes.ndim > axes.count(",")
    else:
        has_axes = boxes.ndim == axes.count(",") + 2
    if has_axes and boxes.shape[-1] == width:
        return boxes
    raise ValueError(
        f"{op}: {name} must be [{axes}, {width}]{f' for fmt={fmt!r}' if fmt else ''}, "
        f"got {boxes.shape}{_remedy(name, boxes.shape, width, fmt is not None)}"
    )


def broadcast_boxes(op: str, **sets: Array) -> tuple[int, ...]:
    """The shape that two [..., 4] arrays broadcast to."""
    first, second = (boxes.shape for boxes in sets.values())
    if first == second:
        return tuple(first)
    try:
        return np.broadcast_shapes(first, second)
    except ValueError:
        is_by_class = len(first) == 3 and second == (first[0], 4)
        raise ValueError(
            f"{op}: the leading axes of {' and '.join(sets)} must broadcast, got {first} and "
            f"{second}{f'; pass {list(sets)[1]}[:, None]' * is_by_class}"
        ) from None


def _remedy(name: str, shape: tuple[int, ...], width: int, takes_formats: bool) -> str:
    if shape == (width,):
        return f"; for one box pass {name}[None]"
    if not shape or shape[-1] == width:
        return "; pass one image at a time" if len(shape) > 2 else ""
    if shape[-2:] == (4, 2) and width == 8:
        return f"; pass {name}.reshape(*{name}.shape[:-2], 8)"
    remedies = []
    fitting = [repr(fmt) for fmt, code in FORMATS.items() if WIDTHS[code] == shape[-1]]
    if fitting and takes_formats:
        remedies.append(f"; the formats of width {shape[-1]} are {', '.join(fitting)}")
    if len(shape) > 1 and shape[-2] == width:
        remedies.append(f"; if each column is a box, pass {name}.swapaxes(-1, -2)")
    elif shape[-1] > width:
        rows = ":" if len(shape) == 2 else "..."
        remedies.append(f"; if more columns follow the box, pass {name}[{rows}, :{width}]")
    return "".join(remedies) or f"; a box has {width} numbers"


def as_floats(boxes: Array) -> Array:
    """Convert `boxes` to a float dtype that kernels read. Integers stay exact up to 53 bits."""
    return converted(boxes, exact_float_dtype(boxes.dtype))


def as_common_floats(first: Array, second: Array) -> tuple[Array, Array]:
    """`as_floats` of both, in one dtype."""
    first, second = as_floats(first), as_floats(second)
    if first.dtype == second.dtype:
        return first, second
    common = working_dtype(first, second)
    return converted(first, common), converted(second, common)


def working_dtype(first: Array, second: Array) -> DType:
    """The type that a kernel computes in, for two sets of boxes. Wide integers take float64."""
    is_wide = FLOAT64 in (exact_float_dtype(first.dtype), exact_float_dtype(second.dtype))
    return FLOAT64 if is_wide else FLOAT32


def pair_result_dtype(first: Array, second: Array) -> DType:
    """The dtype of a result from two sets of boxes: float64 if either is, and else float32."""
    return FLOAT64 if compute_dtype_for(second.dtype) is FLOAT64 else compute_dtype_for(first.dtype)


def float_result_dtype(boxes: DType) -> DType:
    """The dtype of a result computed from `as_floats(boxes)`: float32 for integer boxes."""
    return FLOAT32 if boxes.kind in "iu" else exact_float_dtype(boxes)
