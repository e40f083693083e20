"""Box formats and overlap metrics."""

from typing import NamedTuple

from cuvision._core.devices import converted
from cuvision._core.dtypes import FLOAT32, Array, DType, exact_float_dtype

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

IOU, IOS, GENERALIZED, DISTANCE, COMPLETE = range(5)
METRICS = {"iou": IOU, "ios": IOS}  # the other three metrics are separate public functions


class Comparison(NamedTuple):
    """How the overlap of two boxes is measured."""

    format: int
    metric: int
    eps: float


def check_boxes(op: str, name: str, boxes: Array, fmt: str | None, axes: str) -> Array:
    """Return `boxes` if its shape is [*axes, width], or raise. `fmt` is None for xyxy-only ops."""
    width = WIDTHS[FORMATS[fmt or "xyxy"]]
    if boxes.shape == (0,):  # an empty list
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


def float_result_dtype(boxes: DType) -> DType:
    """The dtype of a result computed from `as_floats(boxes)`: float32 for integer boxes."""
    return FLOAT32 if boxes.kind in "iu" else exact_float_dtype(boxes)
