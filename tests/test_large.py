"""Arrays past the limits of 32-bit offsets and of a launch's grid."""

import numpy as np
import pytest

import cuvision
from tests.support import noise


def test_an_image_of_more_than_2_31_elements(backend):
    height, width = 2**16, 2**15 + 8
    image = backend.xp.empty((1, 1, height, width), np.float16)  # only its corner is touched
    image[0, 0, -4:, -4:] = backend.put(np.full((4, 4), 3, np.float16))
    box = np.float32([[0, width - 3, height - 3, width - 1, height - 1]])
    assert backend.get(cuvision.roi_align(image, backend.put(box), 1)).item() == 3
    corner = backend.put(np.ones((1, 1, 1, 2), np.float32))
    assert backend.get(cuvision.grid_sample(image, corner, align_corners=True)).item() == 3
    assert (
        backend.get(
            cuvision.grid_sample(image[..., ::-1, ::-1], -corner, "nearest", "border")
        ).item()
        == 3
    )


def test_a_batch_of_more_than_65535_images(backend):
    images = noise(65_540, 1, 1, 1)
    grid = np.zeros((len(images), 1, 1, 2), np.float32)
    np.testing.assert_array_equal(backend.call(cuvision.grid_sample, images, grid), images)


def test_an_axis_of_2_31_is_refused(backend):
    boxes = backend.put(np.broadcast_to(np.float32(0), (2**31, 4)))
    with pytest.raises(ValueError, match=r"^nms: each axis of boxes must be shorter than 2\*\*31"):
        cuvision.nms(boxes, boxes[:, 0], 0.5)


def test_more_images_than_a_float32_can_index_are_refused(backend):
    images = backend.put(np.broadcast_to(np.float32(0), (2**24 + 1, 1, 1, 1)))
    with pytest.raises(ValueError, match=r"^roi_align: input must have at most 2\*\*24 images"):
        cuvision.roi_align(images, [[2**24, 0, 0, 1, 1]], 1)


def test_2_31_regions_are_refused(backend):
    boxes = backend.put(np.broadcast_to(np.float32(0), (2, 2**30, 4)))
    with pytest.raises(ValueError, match=r"^roi_align: boxes must number fewer than 2\*\*31"):
        cuvision.roi_align(backend.put(noise(2, 1, 4, 4)), boxes, 1)
