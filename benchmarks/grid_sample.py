"""The rows for `grid_sample` and its backward."""

import functools
from dataclasses import replace
from typing import Any

import cv2
import numpy as np
import torch
from scipy import ndimage

import cuvision
from benchmarks import scenes
from benchmarks.case import BYTE_DIGESTS, Case, Row, headline
from benchmarks.runtimes import RUNTIMES, one_node_model, with_onnx_runtime

_torch_sample = functools.partial(torch.nn.functional.grid_sample, align_corners=False)


def _arrays(shape: tuple[int, ...], batches: int) -> tuple[Any, Any]:
    batch = shape[0] * batches
    return scenes.noise(batch, *shape[1:]), scenes.turned_grid(batch, *shape[2:])


def _in_pixels(grid: Any) -> Any:
    return (grid + 1) * (np.float32(grid.shape[-2:0:-1]) / 2) - np.float32(0.5)


def _forward(shape: tuple[int, ...], mode: str, batches: int, with_peers: bool) -> Case:
    arrays = _arrays(shape, batches)
    case = Case(
        functools.partial(cuvision.grid_sample, mode=mode),
        functools.partial(_torch_sample, mode=mode),
        [arrays],
    )
    if with_peers and len(shape) == 4:
        model = one_node_model("GridSample", list(arrays), [], np.float32, mode=mode)
        for name, load in RUNTIMES.items():
            case.peers[name] = functools.partial(functools.partial, load(model))
    elif with_peers:  # OpenVINO takes no volumes
        model = one_node_model("GridSample", list(arrays), [], np.float32, opset=20)
        case.peers["ONNX Runtime"] = functools.partial(functools.partial, with_onnx_runtime(model))
    return case


def _backward(
    shape: tuple[int, ...], mode: str, wrt: tuple[str, ...], batches: int, _: bool
) -> Case:
    """The first gradient in `wrt` is the one that is compared."""

    @functools.cache
    def graph(input: torch.Tensor, grid: torch.Tensor) -> tuple[torch.Tensor, list[torch.Tensor]]:
        leaves = {"input": input.detach(), "grid": grid.detach()}
        wanted = [leaves[name].requires_grad_() for name in wrt]
        return _torch_sample(**leaves, mode=mode), wanted

    def ours(input: Any, grid: Any, grads: Any, layout: str = "NCHW") -> Any:
        grads = grads.transpose(0, 2, 3, 1) if layout == "NHWC" else grads
        gradients = cuvision.grid_sample_backward(grads, input, grid, mode, layout=layout, wrt=wrt)
        return getattr(gradients, wrt[0])

    def theirs(input: torch.Tensor, grid: torch.Tensor, grads: torch.Tensor) -> torch.Tensor:
        return torch.autograd.grad(*graph(input, grid), grads, retain_graph=True)[0]

    input, grid = _arrays(shape, batches)
    # Small enough that the gradient is near 1, for which the tolerance is made.
    grads = scenes.noise(*input.shape, seed=2) / (shape[-1] if wrt[0] == "grid" else 2)
    return Case(ours, theirs, [(input, grid, grads)])


def _remap(*_: Any) -> Case:
    def ours(frames: Any, pixels: Any, _: Any) -> Any:
        return cuvision.grid_sample(frames, pixels, normalized=False, layout="NHWC")

    def theirs(frames: torch.Tensor, _: Any, grid: torch.Tensor) -> torch.Tensor:
        sampled = _torch_sample(frames.permute(0, 3, 1, 2).float(), grid)
        return sampled.round().byte().permute(0, 2, 3, 1)

    def opencv(frames: Any, pixels: Any, _: Any) -> Any:
        x, y = pixels[0].transpose(2, 0, 1).copy()  # its faster form
        return lambda: cv2.remap(frames[0], x, y, cv2.INTER_LINEAR)[None]

    grid = scenes.turned_grid(1, 1080, 1920)
    arrays = scenes.frames(1080, 1920, 3), _in_pixels(grid), grid
    return Case(ours, theirs, [arrays], {"OpenCV": opencv}, BYTE_DIGESTS)


def _map_coordinates(size: tuple[int, ...], *_: Any) -> Case:
    def scipy(input: Any, pixels: Any, _: Any) -> Any:
        indices = np.moveaxis(pixels[0], -1, 0)[::-1].copy()
        options = {"order": 1, "mode": "grid-constant", "prefilter": False}
        return lambda: ndimage.map_coordinates(input[0, 0], indices, **options)[None, None]

    input, grid = _arrays((1, 1, *size), 1)
    return Case(
        lambda input, pixels, _: cuvision.grid_sample(input, pixels, normalized=False),
        lambda input, _, grid: _torch_sample(input, grid),
        [(input, _in_pixels(grid), grid)],
        {"SciPy": scipy},
    )


def _label(op: str, shape: tuple[int, ...], mode: str, channels_last: bool) -> str:
    return f"`{op}`, {'×'.join(map(str, shape))}, {mode}" + ", channels last" * channels_last


def _row(shape: tuple[int, ...], mode: str, *targets: Any, channels_last: bool = False) -> Row:
    label = _label("grid_sample", shape, mode, channels_last)
    return Row(
        label,
        functools.partial(_forward, shape, mode),
        *targets,
        channels_last=channels_last,
        is_memory_bound=mode != "bicubic",
    )


def _backward_row(
    shape: tuple[int, ...], mode: str, *targets: Any, channels_last: bool = False
) -> Row:
    label = _label("grid_sample_backward", shape, mode, channels_last)
    build = functools.partial(_backward, shape, mode, ("input", "grid"))
    return Row(label, build, *targets, channels_last=channels_last, gpu_dtypes=("float32",))


_FRAME, _FEATURES, _VOLUME = (1, 3, 1080, 1920), (4, 64, 128, 128), (1, 4, 96, 96, 96)

ROWS = [
    headline(_row(_FRAME, "bilinear", 3, 1, 1.3)),
    headline(_row(_FEATURES, "bilinear", 1.5, 1, 1.3)),
    _row(_FEATURES, "bicubic", 2, 1, 1.3),
    _row(_FEATURES, "nearest"),
    _row(_FRAME, "bicubic"),
    _row(_FRAME, "nearest"),
    _row(_FRAME, "bilinear", channels_last=True),
    _row(_FEATURES, "bilinear", channels_last=True),
    _row((2, 3, 481, 643), "bilinear"),
    _row((3, 40, 97, 151), "bilinear"),
    replace(_row((100_000, 3, 8, 8), "bilinear", 1), has_one_form=True),
    _row(_VOLUME, "bilinear", 3, None, 1.3),
    _row((2, 32, 20, 50, 45), "bilinear"),
    Row(
        "`grid_sample`, uint8 1080p, channels last, pixel coordinates",
        _remap,
        peer_target=1,
        dtype="uint8",
        has_one_form=True,
    ),
    *(
        Row(
            f"`grid_sample`, one {name}, pixel coordinates",
            functools.partial(_map_coordinates, size),
            has_one_form=True,
        )
        for name, size in (("1080p plane", (1080, 1920)), ("volume of 128³", (128, 128, 128)))
    ),
    _backward_row(_FEATURES, "bilinear", 2, None, 1.3),
    _backward_row(_FEATURES, "bicubic"),
    _backward_row(_FEATURES, "bilinear", channels_last=True),
    _backward_row(_FRAME, "bilinear"),
    _backward_row(_VOLUME, "bilinear"),
    Row(
        "`grid_sample_backward`, 1×3×1080×1920, the grid's alone",
        functools.partial(_backward, _FRAME, "bilinear", ("grid",)),
        has_one_form=True,
    ),
]
SMALL_ROWS = [make((1, 8, 6, 9), "bilinear", None, None, 1.3) for make in (_row, _backward_row)]
