"""The ops under `jax.jit`, `jax.vmap` and `jax.grad`.

Each takes the arguments of the `cuvision` function of its name, but for `out`. Arrays may be
traced, and all else must be known when the call is. `autocast` does not apply, indices take JAX's
default integer, and records are pytrees. Differentiating through boxes raises.
"""

from collections.abc import Callable, Sequence
from typing import Any

try:
    import jax
    from jax.typing import ArrayLike
except ImportError as error:
    raise ImportError("cuvision.jax needs JAX; install cuvision with its jax extra") from error

import cuvision
from cuvision._core.detections import Detections, field_shapes
from cuvision._core.dtypes import INDEX
from cuvision._core.regions import is_list_per_image
from cuvision._jax.mapping import Fold, into_batch, into_batch_and_size, into_broadcast
from cuvision._jax.program import Arrays, Op, Results
from cuvision._jax.tracing import trace

__all__ = [
    "affine_grid",
    "box_iou",
    "deform_conv2d",
    "grid_sample",
    "ms_deform_attn",
    "multiclass_nms",
    "multiscale_roi_align",
    "ps_roi_align",
    "ps_roi_pool",
    "roi_align",
    "roi_align_rotated",
    "roi_pool",
]

for _record in (
    Detections,
    cuvision.GridSampleGradients,
    cuvision.MSDeformAttnGradients,
    cuvision.DeformConv2dGradients,
    cuvision.nn.Conv2dGradients,
    cuvision.nn.BatchNormGradients,
):
    jax.tree_util.register_dataclass(_record)


def _into_batch_if(can_fold: Callable[[Arrays], bool]) -> Callable[[Arrays], Fold | None]:
    return lambda arrays: into_batch if can_fold(arrays) else None


def _region_op(op: str, images: str = "input", width: int = 4) -> Op:
    def lists_arrays(name: str, value: Any) -> bool:
        return is_list_per_image(value, width) if name == "boxes" else name == "features"

    forward, backward = getattr(cuvision, op), getattr(cuvision, f"{op}_backward")
    fold_for = _into_batch_if(lambda arrays: getattr(arrays["boxes"], "ndim", 0) == 3)
    return Op(forward, (images, "boxes"), backward, (images,), fold_for, lists_arrays)


def _detections(boxes: jax.ShapeDtypeStruct, arrays: Arrays) -> Results:
    dtypes = arrays["boxes"].dtype, arrays["scores"].dtype, INDEX, INDEX, INDEX
    return list(map(jax.ShapeDtypeStruct, field_shapes(*boxes.shape), dtypes))


_ROI_ALIGN = _region_op("roi_align")
_ROI_ALIGN_ROTATED = _region_op("roi_align_rotated", width=5)
_MULTISCALE_ROI_ALIGN = _region_op("multiscale_roi_align", "features")
_ROI_POOL = _region_op("roi_pool")
_PS_ROI_ALIGN = _region_op("ps_roi_align")
_PS_ROI_POOL = _region_op("ps_roi_pool")
_GRID_SAMPLE = Op(
    cuvision.grid_sample,
    ("input", "grid", "fill"),
    cuvision.grid_sample_backward,
    ("input", "grid"),
    _into_batch_if(lambda arrays: len(arrays["grid"]) == len(arrays["input"])),
)
_AFFINE_GRID = Op(
    cuvision.affine_grid,
    ("theta",),
    cuvision.affine_grid_backward,
    ("theta",),
    lambda _: into_batch_and_size,
)
_ATTENDED = "value", "sampling_locations", "attention_weights"
_MS_DEFORM_ATTN = Op(
    cuvision.ms_deform_attn, _ATTENDED, cuvision.ms_deform_attn_backward, _ATTENDED
)
_DEFORMED = "input", "offset", "weight", "bias", "mask"
_DEFORM_CONV2D = Op(
    cuvision.deform_conv2d,
    _DEFORMED,
    cuvision.deform_conv2d_backward,
    _DEFORMED,
    _into_batch_if(lambda arrays: arrays["input"].ndim == 4),
)
_BOX_IOU = Op(
    cuvision.box_iou,
    ("boxes1", "boxes2"),
    # An empty list, which stands for no boxes, has too few axes to broadcast.
    fold_for=lambda arrays: into_broadcast if min(x.ndim for x in arrays.values()) > 1 else None,
)
_MULTICLASS_NMS = Op(cuvision.multiclass_nms, ("boxes", "scores"), results=_detections)


def roi_align(
    input: ArrayLike,
    boxes: ArrayLike | Sequence[ArrayLike],
    output_size: int | Sequence[int],
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
    *,
    layout: str | None = None,
    out_layout: str | None = None,
    dtype: Any = None,
) -> jax.Array:
    """`cuvision.roi_align`, differentiable in `input`.

    Examples
    --------
    >>> import jax, jax.numpy as jnp, cuvision.jax
    >>> def total(image):
    ...     return cuvision.jax.roi_align(image, [[0, 0, 0, 2, 2]], 1, aligned=True).sum()
    >>> jax.jit(jax.grad(total))(jnp.zeros((1, 1, 2, 3)))[0, 0]
    Array([[0.25, 0.25, 0.  ],
           [0.25, 0.25, 0.  ]], dtype=float32)
    """
    return trace(_ROI_ALIGN, locals())[0]


def roi_align_rotated(
    input: ArrayLike,
    boxes: ArrayLike | Sequence[ArrayLike],
    output_size: int | Sequence[int],
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    *,
    layout: str | None = None,
    out_layout: str | None = None,
    dtype: Any = None,
) -> jax.Array:
    """`cuvision.roi_align_rotated`, differentiable in `input`."""
    return trace(_ROI_ALIGN_ROTATED, locals())[0]


def multiscale_roi_align(
    features: Sequence[ArrayLike],
    boxes: ArrayLike | Sequence[ArrayLike],
    output_size: int | Sequence[int],
    spatial_scales: Sequence[float],
    sampling_ratio: int = -1,
    aligned: bool = False,
    *,
    canonical_scale: float = 224,
    canonical_level: int = 4,
    layout: str | None = None,
) -> jax.Array:
    """`cuvision.multiscale_roi_align`, differentiable in `features`."""
    return trace(_MULTISCALE_ROI_ALIGN, locals())[0]


def roi_pool(
    input: ArrayLike,
    boxes: ArrayLike | Sequence[ArrayLike],
    output_size: int | Sequence[int],
    spatial_scale: float = 1.0,
    *,
    layout: str | None = None,
) -> jax.Array:
    """`cuvision.roi_pool`, differentiable in `input`."""
    return trace(_ROI_POOL, locals())[0]


def ps_roi_align(
    input: ArrayLike,
    boxes: ArrayLike | Sequence[ArrayLike],
    output_size: int | Sequence[int],
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    *,
    layout: str | None = None,
) -> jax.Array:
    """`cuvision.ps_roi_align`, differentiable in `input`."""
    return trace(_PS_ROI_ALIGN, locals())[0]


def ps_roi_pool(
    input: ArrayLike,
    boxes: ArrayLike | Sequence[ArrayLike],
    output_size: int | Sequence[int],
    spatial_scale: float = 1.0,
    *,
    layout: str | None = None,
) -> jax.Array:
    """`cuvision.ps_roi_pool`, differentiable in `input`."""
    return trace(_PS_ROI_POOL, locals())[0]


def grid_sample(
    input: ArrayLike,
    grid: ArrayLike,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
    *,
    normalized: bool = True,
    fill: ArrayLike | Sequence[float] = 0,
    layout: str | None = None,
    out_layout: str | None = None,
    dtype: Any = None,
) -> jax.Array:
    """`cuvision.grid_sample`, differentiable in `input` and `grid`. `fill` may be traced."""
    return trace(_GRID_SAMPLE, locals())[0]


def affine_grid(
    theta: ArrayLike, size: Sequence[int], align_corners: bool | None = None
) -> jax.Array:
    """`cuvision.affine_grid`, differentiable in `theta`."""
    return trace(_AFFINE_GRID, locals())[0]


def ms_deform_attn(
    value: ArrayLike,
    spatial_shapes: Sequence[Sequence[int]],
    sampling_locations: ArrayLike,
    attention_weights: ArrayLike,
) -> jax.Array:
    """`cuvision.ms_deform_attn`, differentiable in all but `spatial_shapes`."""
    return trace(_MS_DEFORM_ATTN, locals())[0]


def deform_conv2d(
    input: ArrayLike,
    offset: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: int | Sequence[int] = (1, 1),
    padding: int | Sequence[int] | str = (0, 0),
    dilation: int | Sequence[int] = (1, 1),
    mask: ArrayLike | None = None,
    *,
    layout: str | None = None,
) -> jax.Array:
    """`cuvision.deform_conv2d`, differentiable in all five arrays."""
    return trace(_DEFORM_CONV2D, locals())[0]


def box_iou(
    boxes1: ArrayLike,
    boxes2: ArrayLike,
    fmt: str = "xyxy",
    *,
    metric: str = "iou",
    paired: bool = False,
) -> jax.Array:
    """`cuvision.box_iou`. It has no gradient."""
    return trace(_BOX_IOU, locals())[0]


def multiclass_nms(
    boxes: ArrayLike,
    scores: ArrayLike,
    iou_threshold: float,
    *,
    score_threshold: float | None,
    max_detections: int = 100,
    max_per_class: int | None = None,
    pre_nms_top_k: int | None = None,
    multi_label: bool = True,
    class_agnostic: bool = False,
    fmt: str = "xyxy",
    metric: str = "iou",
) -> Detections:
    """`cuvision.multiclass_nms`. It has no gradient: gather with its `indices` for one."""
    return Detections(*trace(_MULTICLASS_NMS, locals()))
