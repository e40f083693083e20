"""What one row of the benchmark is."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Case:
    """One piece of work, which cuvision and torch do from the same arguments."""

    ours: Callable[..., Any]
    torch: Callable[..., Any]
    # The arrays of a call, in NCHW float32. Calls take these variants in turn.
    variants: list[tuple[Any, ...]]
    # For each other peer, what turns a variant into a call with its arrays already prepared.
    peers: dict[str, Callable[..., Callable[[], Any]]] = field(default_factory=dict)
    # For each library whose result has a form of its own, what makes it one to compare.
    digests: dict[str, Callable[[Any], Any]] = field(default_factory=dict)
    # On a GPU, the positions of the arrays that take the first one's dtype, and its layout.
    operands: tuple[int, ...] = ()
    images: tuple[int, ...] = ()
    # Peers whose filter is not quite the same, and which need only be close on average.
    approximate: tuple[str, ...] = ()

    def digest(self, name: str, result: Any) -> Any:
        return self.digests[name](result) if name in self.digests else to_numpy(result)


def to_numpy(array: Any) -> Any:
    return array.get() if hasattr(array, "get") else np.asarray(array)


# For results on the scale of uint8.
BYTE_DIGESTS = dict.fromkeys(
    ("cuvision", "torch", "OpenCV"), lambda image: to_numpy(image).astype(np.float32) / 255
)


@dataclass(frozen=True)
class Row:
    label: str
    # Takes how many times larger the batch is, and whether to set up the CPU-only peers.
    build: Callable[[int, bool], Case]
    torch_target: float | None = None
    peer_target: float | None = None
    gpu_target: float | None = None
    # How the first array is held on the CPU. A GPU runs the plain rows in every form.
    dtype: str = "float32"
    channels_last: bool = False
    has_one_form: bool = False  # on a GPU too: one layout, one dtype and one batch
    gpu_dtypes: tuple[str, ...] = ("float32", "float16")
    is_headline: bool = False  # among the first that a GPU's report times
    is_memory_bound: bool = False
    torch_lacks: str = ""  # why the installed torch cannot do this; a GPU then times ours alone


def headline(row: Row) -> Row:
    return replace(row, is_headline=True)


def rotated_iou_obstacle() -> str:
    import torch
    import torchvision

    try:
        torchvision.ops.box_iou(torch.ones(1, 5), torch.ones(1, 5), fmt="cxcywhr")
    except (TypeError, ValueError, NotImplementedError):
        return f"torchvision {torchvision.__version__} has no rotated IoU"
    return ""


def agrees(result: Any, expected: Any, tolerance: float) -> bool:
    result, expected = np.asarray(result), np.asarray(expected)
    if expected.dtype.kind == "i":
        return bool(np.array_equal(result, expected))
    if result.shape != expected.shape:
        return False
    # Nearest sampling may take the other pixel where a coordinate is within rounding of a tie.
    wrong = ~(np.abs(result.astype(np.float32) - expected) <= tolerance)
    return bool(wrong.mean() < 1e-3)


def tolerance_for(dtype: str) -> float:
    """For data in [0, 1]. A float32 coordinate near 2,000 px is itself only good to 1e-4."""
    return 1e-3 if dtype == "float32" else 4e-3
