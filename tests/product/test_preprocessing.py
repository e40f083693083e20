"""The guide's recipes give what the Pillow and OpenCV code that they replace gives."""

import sys
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from PIL import Image
from skimage import transform

from tests.ops.frames.helpers import photograph
from tests.support.helpers import ROOT, recipes_in

MEAN, STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
WIDE, TALL = photograph("chelsea"), photograph("coffee")[:, 150:411]


@pytest.fixture(scope="module")
def guide():
    return recipes_in("preprocessing.md")


def levels_apart(planes, expected, mean=MEAN, std=STD):
    pixels = (planes.transpose(1, 2, 0) * std + mean) * 255
    assert (pixels.shape, planes.dtype) == (np.shape(expected), np.float32)
    return np.abs(pixels - expected)


def resized(photo, size, resample=Image.BILINEAR, box=None):
    return np.asarray(Image.fromarray(photo).resize(size[::-1], resample, box))


def test_yolo(backend, guide):
    result = backend.call(guide.yolo, [WIDE, TALL]).images
    cases = [(WIDE, (640, 426), (107, 107, 0, 0)), (TALL, (418, 640), (0, 0, 111, 111))]
    for planes, (photo, size, margins) in zip(result, cases, strict=True):
        fitted = cv2.resize(photo, size)
        expected = cv2.copyMakeBorder(fitted, *margins, cv2.BORDER_CONSTANT, value=(114,) * 3)
        assert levels_apart(planes, expected, 0, 1).max() < 1


def test_detr(backend, guide):
    for photo, size in [(WIDE, (800, 1202)), (TALL[:, :100], (1332, 333))]:
        assert levels_apart(backend.call(guide.detr, photo)[0], resized(photo, size)).max() < 1.001


def test_clip(backend, guide):
    mean, std = [0.48145466, 0.4578275, 0.40821073], [0.26862954, 0.26130258, 0.27577711]
    for photo, size, middle in [
        (WIDE, (224, 336), np.s_[:, 56:280]),
        (TALL, (343, 224), np.s_[60:284]),
    ]:
        expected = resized(photo, size, Image.BICUBIC)[middle]
        apart = levels_apart(backend.call(guide.clip, photo)[0], expected, mean, std)
        assert (apart > 1).mean() < 1e-3  # where Pillow clips its first pass


def test_sam(backend, guide):
    (planes,) = backend.call(guide.sam, [WIDE]).images
    assert levels_apart(planes[:, :681], resized(WIDE, (681, 1024))).max() < 1.001
    np.testing.assert_allclose(planes[:, 681:], np.zeros((3, 343, 1024)), atol=1e-6)


def test_crops(backend, guide):
    boxes = np.float32([[[100.5, 20, 400, 290.25]], [[30, 50, 120, 200]]])
    result = backend.call(guide.crops, [WIDE, TALL], boxes)
    for planes, photo, (box,) in zip(result, [WIDE, TALL], boxes.tolist(), strict=True):
        assert levels_apart(planes, resized(photo, (224, 224), box=box)).max() < 1.001


def test_faces(backend, guide):
    photo, template = photograph("astronaut"), np.reshape(guide.ARCFACE, (5, 2))
    landmarks = np.float32([[203, 101], [246, 104], [224, 127], [202, 141], [244, 144]])
    result = backend.call(guide.faces, [WIDE, photo], landmarks[None], np.array([1]))
    matrix = transform.estimate_transform("similarity", landmarks, template).params
    apart = levels_apart(result[0], cv2.warpAffine(photo, matrix[:2], (112, 112)), 0.5, 0.5)
    assert apart.max() < 1


def test_the_detr_examples_input_is_within_a_level_of_pillows(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    for unused in ("huggingface_hub", "safetensors.numpy"):  # they only load the model
        monkeypatch.setitem(sys.modules, unused, SimpleNamespace(hf_hub_download=0, load_file=0))
    import detect

    photo = cv2.resize(WIDE, (2000, 1500))
    (image,) = detect.preprocess(photo, 400)
    assert levels_apart(image.transpose(2, 0, 1), resized(photo, (400, 533))).max() < 1.001
