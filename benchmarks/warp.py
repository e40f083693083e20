"""The rows for `warp`, `affine_grid` and `transform_boxes`. torch runs what its users write."""

import functools
from typing import Any

import cv2
import numpy as np
import torch
from torch.nn import functional

import cuvision
from benchmarks import scenes
from benchmarks.case import BYTE_DIGESTS, Case, Row, headline, to_numpy
from benchmarks.gradients import torch_gradients

_SIZE = (1080, 1920)
_TURN = np.vstack([cv2.getRotationMatrix2D((960, 540), 5, 1.05), [0, 0, 1]])
_TILT = _TURN + np.array([[0, 0, 0], [0, 0, 0], [2e-5, 4e-5, 0]])


def _torch_warp(images: torch.Tensor, matrix: Any, mode: str = "bilinear") -> torch.Tensor:
    height, width = images.shape[2:]
    from_unit = np.array([[width, 0, width - 1], [0, height, height - 1], [0, 0, 2]]) / 2
    theta = np.linalg.inv(matrix @ from_unit) @ from_unit
    theta = torch.tensor(theta, dtype=images.dtype, device=images.device)
    grid = functional.affine_grid(theta[None, :2], [1, *images.shape[1:]], align_corners=False)
    if matrix[2, :2].any():
        grid = grid / functional.affine_grid(theta[None, [2, 2]], [1, *images.shape[1:]], False)
    return functional.grid_sample(
        images, grid.expand(len(images), -1, -1, -1), mode, "zeros", False
    )


def _frames(matrix: Any, mode: str, channels: int, *_: Any) -> Case:
    def theirs(frames: torch.Tensor) -> torch.Tensor:
        warped = _torch_warp(frames.permute(0, 3, 1, 2).float(), matrix, mode)
        return warped.round().clamp(0, 255).byte().permute(0, 2, 3, 1)

    def opencv(frames: Any) -> Any:
        flags = {"bilinear": cv2.INTER_LINEAR, "nearest": cv2.INTER_NEAREST}[mode]
        warp, rows = (cv2.warpPerspective, 3) if matrix[2, :2].any() else (cv2.warpAffine, 2)
        return lambda: warp(frames[0], matrix[:rows], _SIZE[::-1], flags=flags).reshape(
            frames.shape
        )

    ours = functools.partial(
        cuvision.warp, matrix=matrix, output_size=_SIZE, mode=mode, layout="NHWC"
    )
    return Case(
        ours, theirs, [(scenes.frames(*_SIZE, channels),)], {"OpenCV": opencv}, BYTE_DIGESTS
    )


def _floats(*_: Any) -> Case:
    def opencv(images: Any) -> Any:
        result = np.empty_like(images)

        def call() -> Any:
            for plane, target in zip(images[0], result[0], strict=True):
                cv2.warpAffine(plane, _TURN[:2], _SIZE[::-1], target)
            return result

        return call

    ours = functools.partial(cuvision.warp, matrix=_TURN, output_size=_SIZE)
    theirs = functools.partial(_torch_warp, matrix=_TURN)
    return Case(ours, theirs, [(scenes.noise(1, 3, *_SIZE),)], {"OpenCV": opencv})


def _letterbox(size: tuple[int, int], dtype: str, *_: Any) -> Case:
    height = size[0] * 640 // size[1]
    top = (640 - height) // 2

    def ours(frames: Any) -> Any:
        return cuvision.warp(
            frames[..., ::-1], cuvision.letterbox_matrix(size, 640), 640,
            fill=114, scale=1 / 255, layout="NHWC", out_layout="NCHW", dtype=dtype,
        )  # fmt: skip

    def theirs(frames: torch.Tensor) -> torch.Tensor:
        planes = frames.permute(0, 3, 1, 2)
        planes = planes.float() if planes.is_cuda else planes  # uint8 is the CPU's fast path
        resized = functional.interpolate(planes, (height, 640), mode="bilinear").flip(1)
        padded = functional.pad(resized, (0, 0, top, top), value=114)
        return padded.to(getattr(torch, dtype), memory_format=torch.contiguous_format) / 255

    def opencv(frames: Any) -> Any:
        resized = cv2.resize(frames[0], (640, height))
        padded = cv2.copyMakeBorder(resized, top, top, 0, 0, cv2.BORDER_CONSTANT, value=(114,) * 3)
        planes = np.ascontiguousarray(padded[None, ..., ::-1].transpose(0, 3, 1, 2))
        normalised = planes.astype(np.float32)
        normalised /= 255
        return normalised.astype(dtype, copy=False)

    peers = {"OpenCV": functools.partial(functools.partial, opencv)}
    return Case(ours, theirs, [(scenes.frames(*size, 3),)], peers)


def _grids(*_: Any) -> Case:
    options = {"size": [16, 3, 256, 256], "align_corners": False}
    ours, theirs = (functools.partial(m.affine_grid, **options) for m in (cuvision, functional))
    return Case(ours, theirs, [(scenes.noise(16, 2, 3),)])


def _grids_backward(*_: Any) -> Case:
    size = [16, 3, 256, 256]

    gradients = torch_gradients(lambda theta: functional.affine_grid(theta, size, False))
    return Case(
        lambda grads, theta: cuvision.affine_grid_backward(grads, theta, size),
        lambda grads, theta: gradients(theta, grads)[0],
        [(scenes.noise(16, 256, 256, 2) / 256**2, scenes.noise(16, 2, 3))],
    )


def _boxes(*_: Any) -> Case:
    def theirs(boxes: torch.Tensor) -> torch.Tensor:
        matrix = boxes.new_tensor(_TURN[:2])
        corners = boxes[:, [0, 1, 2, 1, 2, 3, 0, 3]].view(-1, 4, 2) - 0.5
        moved = corners @ matrix[:, :2].T + (matrix[:, 2] + 0.5)
        return torch.cat([moved.amin(1), moved.amax(1)], 1)

    ours = functools.partial(cuvision.transform_boxes, matrix=_TURN)
    digests = dict.fromkeys(("cuvision", "torch"), lambda boxes: to_numpy(boxes) / 10)
    return Case(ours, theirs, [(scenes.clustered_boxes(100_000, 300),)], digests=digests)


def _row(label: str, build: Any, *arguments: Any, peer_target: float | None = None) -> Row:
    gpu_target, build = 3 if build is _letterbox else None, functools.partial(build, *arguments)
    return Row(
        f"`warp`, {label}", build, None, peer_target, gpu_target, dtype="uint8", has_one_form=True
    )


ROWS = [
    _row("uint8 1080p, channels last, affine", _frames, _TURN, "bilinear", 3, peer_target=1),
    _row("the same, perspective", _frames, _TILT, "bilinear", 3, peer_target=1),
    _row("the same, affine, nearest", _frames, _TURN, "nearest", 3),
    _row("the same, affine, one channel", _frames, _TURN, "bilinear", 1),
    Row("`warp`, 1×3×1080×1920, affine", _floats, None, 1, has_one_form=True),
    headline(
        _row("letterbox of BGR 1080p to 640², float16", _letterbox, _SIZE, "float16", peer_target=2)
    ),
    _row("the same, float32", _letterbox, _SIZE, "float32", peer_target=2),
    _row("the same, from 720p", _letterbox, (720, 1280), "float32", peer_target=2),
    Row("`affine_grid`, 16×256×256", _grids, has_one_form=True),
    Row("`affine_grid_backward`", _grids_backward, has_one_form=True),
    Row("`transform_boxes`, 100,000", _boxes, has_one_form=True),
]
