"""Small calls of every op, which take the paths that a detector's own calls do."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

import cuvision
from cuvision import nn
from cuvision._core.dtypes import UINT8, Array, DType, compute_dtype
from cuvision._core.sampling import MODES

_CHANNELS = 32  # from here on, any multiple of it takes the same kernels
_SIDE = 16
_FEW_BOXES, _MANY_BOXES = 100, 1300  # NMS changes its method between the two
_UINT8_OPS = ("roi_align", "roi_align_rotated", "grid_sample", "warp")


class Sample(NamedTuple):
    op: Callable[..., Any]
    arguments: tuple[Any, ...]
    options: dict[str, Any]

    def converted(self, convert: Callable[[Array], Array]) -> "Sample":
        def each(value: Any) -> Any:
            if isinstance(value, list):
                return list(map(each, value))
            return convert(value) if isinstance(value, np.ndarray) else value

        options = {name: each(value) for name, value in self.options.items()}
        return Sample(self.op, tuple(map(each, self.arguments)), options)

    def run(self) -> Any:
        return self.op(*self.arguments, **self.options)


def samples(dtype: DType, layout: str) -> dict[str, list[Sample]]:
    """By the name of their op. The data has `dtype`, and its coordinates the compute type."""
    data = _Data(dtype, layout)
    by_name: dict[str, list[Sample]] = {}
    for family in (_boxes, _suppression, _regions, _sampling, _layers):
        for sample in family(data):
            name = sample.op.__name__
            if dtype != UINT8 or name in _UINT8_OPS:
                by_name.setdefault(name, []).append(sample)
    return by_name


class _Data:
    def __init__(self, dtype: DType, layout: str) -> None:
        self.dtype, self.layout = dtype, layout
        self.real = compute_dtype(dtype)
        self.random = np.random.RandomState(0)  # whose stream no release of NumPy changes

    def values(self, *shape: int) -> Array:
        low, high = (0, 255) if self.dtype == UINT8 else (-1, 1)
        return self.random.uniform(low, high, shape).astype(self.dtype)

    def images(self, channels: int, side: int = _SIDE, count: int = 2) -> Array:
        is_last = self.layout == "NHWC"
        return self.values(count, *((side, side, channels) if is_last else (channels, side, side)))

    def coordinates(self, *shape: int, low: float = -1.1, high: float = 1.1) -> Array:
        return self.random.uniform(low, high, shape).astype(self.real)

    def boxes(self, *shape: int, span: int = 200, is_rotated: bool = False) -> Array:
        """Of whole numbers, which every float type holds exactly."""
        corners = self.random.randint(0, span * 3 // 4, (*shape, 2))
        sizes = self.random.randint(2, span // 4 + 1, (*shape, 2))
        angles = self.random.randint(-90, 90, (*shape, 1))
        parts = (corners, sizes, angles) if is_rotated else (corners, corners + sizes)
        return np.concatenate(parts, axis=-1).astype(self.dtype)


def _call(op: Callable[..., Any], *arguments: Any, **options: Any) -> Sample:
    return Sample(op, arguments, options)


def _both_ways(grads: Array, op: Any, *arguments: Any, **options: Any) -> Iterator[Sample]:
    backward = getattr(nn if op.__name__ in nn.__all__ else cuvision, f"{op.__name__}_backward")
    yield Sample(op, arguments, options)
    yield Sample(backward, (grads, *arguments), options)


def _boxes(data: _Data) -> Iterator[Sample]:
    boxes, rotated = data.boxes(20), data.boxes(20, is_rotated=True)
    yield _call(cuvision.box_area, boxes)
    yield _call(cuvision.box_convert, boxes, "xyxy", "cxcywh")
    yield _call(cuvision.box_convert, rotated, "cxcywhr", "xyxyxyxy")
    yield _call(cuvision.box_iou, boxes, boxes)
    yield _call(cuvision.box_iou, rotated, rotated, "cxcywhr")
    for op in (cuvision.generalized_box_iou, cuvision.distance_box_iou, cuvision.complete_box_iou):
        yield _call(op, boxes, boxes)
    yield _call(cuvision.clip_boxes_to_image, boxes, (100, 120))
    yield _call(cuvision.remove_small_boxes, boxes, 20)
    yield _call(cuvision.transform_boxes, boxes, ((0.5, 0, 3), (0, 0.5, 9)), inverse=True)
    masks = data.coordinates(3, _SIDE, _SIDE) > 1
    for dtype in (bool, data.dtype):
        yield _call(cuvision.masks_to_boxes, masks.astype(dtype))


def _suppression(data: _Data) -> Iterator[Sample]:
    # Whole numbers give no overlap within rounding of this.
    threshold = math.sqrt(0.2)
    for count in (_FEW_BOXES, _MANY_BOXES):
        boxes, scores = data.boxes(count), data.values(count)
        yield _call(cuvision.nms, boxes, scores, threshold)
        yield _call(cuvision.batched_nms, boxes, scores, np.arange(count) % 5 // 4, threshold)
        rotated = data.boxes(count, is_rotated=True)
        yield _call(cuvision.nms, rotated, scores, threshold, fmt="cxcywhr")
    yield _call(cuvision.soft_nms, data.boxes(20, span=60), scores[:20])
    boxes = data.boxes(2, _FEW_BOXES)
    # A box's classes lie side by side, or as in a YOLO head, a class's boxes do.
    for scores in data.values(2, _FEW_BOXES, 20), data.values(2, 20, _FEW_BOXES).swapaxes(1, 2):
        for multi_label in (True, False):
            options = {"score_threshold": 0.5, "multi_label": multi_label}
            yield _call(cuvision.multiclass_nms, boxes, scores, threshold, **options)


def _regions(data: _Data) -> Iterator[Sample]:
    features, grads = data.images(_CHANNELS), data.images(_CHANNELS, 4, 40)
    boxes = data.boxes(2, 20, span=_SIDE).astype(data.real)
    rotated = data.boxes(2, 20, span=_SIDE, is_rotated=True).astype(data.real)
    both_ways = functools.partial(_both_ways, layout=data.layout)
    yield from both_ways(grads, cuvision.roi_align, features, boxes, 4)
    yield from both_ways(grads, cuvision.roi_align_rotated, features, rotated, 4)
    yield from both_ways(grads, cuvision.roi_pool, features, boxes, 4)
    pyramid = [features, data.images(_CHANNELS, _SIDE // 2)]
    yield from both_ways(
        grads, cuvision.multiscale_roi_align, pyramid, boxes, 4, (1, 0.5), canonical_scale=25
    )
    for op in (cuvision.ps_roi_align, cuvision.ps_roi_pool):
        yield from both_ways(data.images(20, 2, 40), op, data.images(80), boxes, 2)
    # One region reads too little of its image for that to be regrouped first.
    for op, given in (cuvision.roi_align, boxes), (cuvision.roi_align_rotated, rotated):
        yield _call(op, features, given[:, :1], 1, layout=data.layout)


def _sampling(data: _Data) -> Iterator[Sample]:
    grid, layout = data.coordinates(2, _SIDE, _SIDE, 2), data.layout
    for channels in (3, _CHANNELS):
        images, grads = data.images(channels), data.images(channels)
        yield from _both_ways(grads, cuvision.grid_sample, images, grid, layout=layout)
        for mode in sorted(MODES.keys() - {"bilinear"}):
            yield _call(cuvision.grid_sample, images, grid, mode, layout=layout)
    # An image this large has its gradient summed in bands.
    yield _call(
        cuvision.grid_sample_backward, grads, data.images(_CHANNELS, 72), grid, layout=layout
    )
    images = data.images(3)
    frames = data.random.randint(0, 256, (2, _SIDE, _SIDE, 3)).astype(UINT8)
    for matrix in (((0.75, 0.125, 1), (-0.125, 0.75, 2)), ((0.75, 0, 1), (0, 0.75, 2))):
        yield _call(cuvision.warp, images, matrix, _SIDE, layout=layout)
        yield _call(
            cuvision.warp, frames, matrix, _SIDE, fill=114, scale=1 / 255,
            layout="NHWC", out_layout=layout, dtype=data.dtype,
        )  # fmt: skip
    theta = data.coordinates(2, 2, 3)
    yield from _both_ways(grid, cuvision.affine_grid, theta, (2, 1, _SIDE, _SIDE))
    yield from _both_ways(
        data.values(2, 9, 2 * _CHANNELS), cuvision.ms_deform_attn,
        data.values(2, 80, 2, _CHANNELS), ((8, 8), (4, 4)),
        data.coordinates(2, 9, 2, 2, 4, 2, low=0), data.values(2, 9, 2, 2, 4),
    )  # fmt: skip


def _layers(data: _Data) -> Iterator[Sample]:
    both_ways = functools.partial(_both_ways, layout=data.layout)
    images, grads = data.images(_CHANNELS, 8), data.images(_CHANNELS, 8)
    weight, bias = data.values(_CHANNELS, _CHANNELS, 3, 3), data.values(_CHANNELS)
    offset, mask = data.images(18, 8), data.images(9, 8)
    yield from both_ways(
        grads, cuvision.deform_conv2d, images, offset, weight, bias, padding=1, mask=mask
    )
    # On the CPU, a result this wide takes the direct kernel.
    wide = data.images(_CHANNELS), data.images(18), weight
    yield _call(cuvision.deform_conv2d, *wide, padding=1, layout=data.layout)
    arguments = images, weight, bias, 1, 1
    for algo in ("direct", "gemm", "winograd"):
        yield _call(nn.conv2d, *arguments, algo=algo, layout=data.layout)
        chosen = {"algo_input": algo, "algo_weight": algo, "layout": data.layout}
        yield _call(nn.conv2d_backward, grads, *arguments, **chosen)

    images, grads = data.images(_CHANNELS, 32, 1), data.images(_CHANNELS, 32, 1)
    depthwise = data.values(_CHANNELS, 1, 3, 3)
    yield from both_ways(grads, nn.conv2d, images, depthwise, padding=1, groups=_CHANNELS)
    for op in (nn.max_pool2d, nn.avg_pool2d):
        yield from both_ways(data.images(_CHANNELS, 16, 1), op, images, 3, 2, 1)
        for size in (1, 2, 32):  # a whole plane, rows too short for a vector, and long ones
            yield from both_ways(data.images(_CHANNELS, size, 1), op, images, 33 - size, 1)
    yield from both_ways(grads, nn.batch_norm, images, bias, bias * bias, bias, bias)
    yield from both_ways(grads, nn.batch_norm, images, None, None, bias, bias, training=True)
