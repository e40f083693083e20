"""The rows for `resize`, `letterbox` and `crop_and_resize`. Each ends in float32 planes / 255."""

import functools
from collections.abc import Callable
from typing import Any

import cv2
import numpy as np
import torch
from PIL import Image
from skimage import data
from torch.nn import functional

import cuvision
from benchmarks import scenes
from benchmarks.case import Case, Row, headline, to_numpy

_TO_PLANES: dict[str, Any] = {"scale": 1 / 255, "layout": "NHWC", "out_layout": "NCHW"}
_SIZES = (1080, 1920), (720, 1280), (480, 640), (2160, 3840)
_SIDE, _CROP = 640, 224


def photograph(height: int, width: int) -> Any:
    return cv2.resize(data.coffee(), (width, height), interpolation=cv2.INTER_CUBIC)


def _blob(images: list[Any]) -> Any:
    return cv2.dnn.blobFromImages(images, 1 / 255)


def _later(function: Callable[..., Any]) -> Callable[..., Callable[[], Any]]:
    return functools.partial(functools.partial, function)


def _interpolate(frame: torch.Tensor, size: Any, **options: Any) -> torch.Tensor:
    planes = frame.permute(2, 0, 1)[None]
    planes = planes.float() if planes.is_cuda else planes  # uint8 is the CPU's fast path
    return functional.interpolate(planes, size, **{"mode": "bilinear"} | options)


def _scaled(planes: torch.Tensor) -> torch.Tensor:
    return planes.to(torch.float32, memory_format=torch.contiguous_format).div_(255)


def _resize(given: tuple[int, int], size: tuple[int, int], mode: str, *_: Any) -> Case:
    def ours(frame: Any) -> Any:
        return cuvision.resize(frame[None], size, mode=mode, **_TO_PLANES)

    def theirs(frame: torch.Tensor) -> torch.Tensor:
        return _scaled(_interpolate(frame, size, mode=mode, antialias=True))

    def pillow(frame: Any) -> Any:
        image = Image.fromarray(frame)
        return lambda: _blob([np.asarray(image.resize(size[::-1], Image.Resampling[mode.upper()]))])

    def with_pic_scale(frame: Any) -> Any:
        import pic_scale

        image, resampling = Image.fromarray(frame), getattr(pic_scale.Resampling, mode.upper())
        workers = cuvision.get_num_threads()
        plan = pic_scale.Plan(given[::-1], size[::-1], resampling, "RGB", workers=workers)
        return lambda: _blob([np.asarray(plan.resize(image))])

    # pic-scale's bilinear is up to 5 levels off at sharp edges, and 100 when it enlarges.
    peers = {"Pillow": pillow} | ({"pic-scale": with_pic_scale} if size < given else {})
    return Case(ours, theirs, [(photograph(*given),)], peers, approximate=("pic-scale",))


def _fitted(height: int, width: int) -> tuple[tuple[int, int], int]:
    """A wide frame's size once resized, and its margins."""
    rows = height * _SIDE // width
    return (rows, _SIDE), (_SIDE - rows) // 2


def torch_letterbox(*frames: torch.Tensor) -> torch.Tensor:
    padded = []
    for frame in frames:
        size, margin = _fitted(*frame.shape[:2])
        padded.append(functional.pad(_interpolate(frame, size), (0, 0, margin, margin), value=114))
    return _scaled(torch.cat(padded))


def opencv_letterbox(*frames: Any) -> Any:
    padded = []
    for frame in frames:
        size, margin = _fitted(*frame.shape[:2])
        resized, borders = cv2.resize(frame, size[::-1]), (margin, margin, 0, 0)
        padded.append(cv2.copyMakeBorder(resized, *borders, cv2.BORDER_CONSTANT, value=(114,) * 3))
    return _blob(padded)


def _letterbox(sizes: list[tuple[int, int]], *_: Any) -> Case:
    def ours(*frames: Any) -> Any:
        return cuvision.letterbox(frames, _SIDE, scale=1 / 255).images

    frames = tuple(photograph(*size) for size in sizes)
    return Case(ours, torch_letterbox, [frames], {"OpenCV": _later(opencv_letterbox)})


def _letterbox_nv12(*_: Any) -> Case:
    height, width = _SIZES[0]
    planes = cv2.cvtColor(photograph(height, width), cv2.COLOR_RGB2YUV_I420)
    chroma = planes[height:].reshape(2, -1).T.reshape(-1, width)

    def ours(surface: Any) -> Any:
        return cuvision.letterbox(
            cuvision.NV12(surface, standard="bt601"), _SIDE, scale=1 / 255
        ).images

    def theirs(surface: torch.Tensor) -> torch.Tensor:
        luma = (surface[:height, :, None].float() - 16) * (255 / 219)
        uv = surface[height:].view(height // 2, -1, 2).float() - 128
        terms = uv @ uv.new_tensor([[0, -0.3918, 2.0172], [1.596, -0.813, 0]])
        rgb = luma + terms.repeat_interleave(2, 0).repeat_interleave(2, 1)
        return torch_letterbox(rgb.clamp_(0, 255))

    def opencv(surface: Any) -> Any:
        return opencv_letterbox(cv2.cvtColor(surface, cv2.COLOR_YUV2RGB_NV12))

    return Case(ours, theirs, [(np.vstack([planes[:height], chroma]),)], {"OpenCV": _later(opencv)})


def _crops(antialias: bool, *_: Any) -> Case:
    """A slice's edge is replicated where a box reads past it, so the checks leave out the rim."""
    corners = scenes.noise(24, 2) * [1400, 560]
    boxes = np.hstack([corners, corners + 60 + scenes.noise(24, 2, seed=1) * 440]).round()
    slices = [np.s_[y1:y2, x1:x2] for x1, y1, x2, y2 in boxes.astype(int).tolist()]

    def ours(frame: Any, boxes: Any) -> Any:
        return cuvision.crop_and_resize(frame, boxes, _CROP, antialias=antialias, **_TO_PLANES)

    def theirs(frame: torch.Tensor, _: Any) -> torch.Tensor:
        crops = [_interpolate(frame[own], _CROP, antialias=antialias) for own in slices]
        return _scaled(torch.cat(crops))

    def opencv(frame: Any, _: Any) -> Any:
        return _blob([cv2.resize(frame[own], (_CROP, _CROP)) for own in slices])

    digests = dict.fromkeys(("cuvision", "torch", "OpenCV"), lambda x: to_numpy(x)[..., 2:-2, 2:-2])
    peers = {} if antialias else {"OpenCV": _later(opencv)}
    return Case(ours, theirs, [(photograph(*_SIZES[0]), boxes.astype(np.float32))], peers, digests)


def _row(label: str, peer_target: float | None, build: Any, *arguments: Any) -> Row:
    build = functools.partial(build, *arguments)
    return Row(label, build, None, peer_target, gpu_target=3, dtype="uint8", has_one_form=True)


_LARGE, _DETR = (3000, 4000), (800, 1067)
ROWS = [
    headline(_row("`resize`, uint8 12 MP to 800×1067", 2, _resize, _LARGE, _DETR, "bilinear")),
    _row("`resize`, 1080p to 224×398, bicubic", 2, _resize, _SIZES[0], (224, 398), "bicubic"),
    _row("`resize`, 480×640 to 800×1067", None, _resize, _SIZES[2], _DETR, "bilinear"),
    headline(_row("`letterbox`, eight frames of four sizes to 640²", 2, _letterbox, _SIZES * 2)),
    _row("`letterbox`, 1080p", None, _letterbox, _SIZES[:1]),
    _row("`letterbox`, NV12 1080p", 2, _letterbox_nv12),
    _row("`crop_and_resize`, 24 of 1080p to 224², no antialiasing", 1.5, _crops, False),
    _row("`crop_and_resize`, the same, antialiased", None, _crops, True),
]
