"""The types in cuvision's signatures, for annotating code that calls it."""

from typing import Any, Literal, Protocol, TypeAlias, TypedDict

__all__ = [
    "Array",
    "ArrayLike",
    "BoxFormat",
    "ColorStandard",
    "Conv2dAlgorithm",
    "DTypeLike",
    "Interpolation",
    "Layout",
    "MatrixKind",
    "Metric",
    "NmsMethod",
    "Origin",
    "PaddingMode",
    "Reduction",
    "ResizeMode",
    "RunLengths",
    "VolumeLayout",
]

BoxFormat: TypeAlias = Literal["xyxy", "xywh", "cxcywh", "cxcywhr", "xywhr", "xyxyxyxy"]
Metric: TypeAlias = Literal["iou", "ios", "probiou"]
NmsMethod: TypeAlias = Literal["greedy", "fast"]
Layout: TypeAlias = Literal["NCHW", "NHWC"]
VolumeLayout: TypeAlias = Literal["NCHW", "NHWC", "NCDHW", "NDHWC"]
Interpolation: TypeAlias = Literal["bilinear", "nearest", "bicubic"]
PaddingMode: TypeAlias = Literal["zeros", "border", "reflection"]
ResizeMode: TypeAlias = Literal["bilinear", "bicubic", "lanczos", "area", "nearest"]
ColorStandard: TypeAlias = Literal["bt601", "bt709"]
MatrixKind: TypeAlias = Literal["similarity", "affine", "perspective"]
Origin: TypeAlias = Literal["corner", "center"]
Reduction: TypeAlias = Literal["none", "mean", "sum"]
Conv2dAlgorithm: TypeAlias = Literal["auto", "direct", "gemm", "winograd"]

# mypy takes MYPY to be true. It gets Any, since a result may be any framework's array, and no one
# class would pass both for all of those and in arithmetic. Editors and help() get a name.
MYPY = False
if MYPY:
    Array: TypeAlias = Any
else:
    _AnyArray: Any = object

    class Array(_AnyArray):
        """A result: a NumPy or CuPy array, or an array of the first argument's framework."""


class DTypeLike(Protocol):
    """A dtype of any framework, or its name."""


class ArrayLike(Protocol):
    """Anything with ``__dlpack__`` or ``__cuda_array_interface__``, or nested lists of numbers."""


class RunLengths(TypedDict):
    """A mask in COCO's compressed form, as `rle_encode` gives it."""

    size: list[int]
    counts: str
