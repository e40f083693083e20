"""The guide's recipes find objects that were planted in frames, and put them where they were."""

import json

import numpy as np
import pytest

import cuvision
from tests.emulator import control
from tests.ops.masks.helpers import assert_thresholded
from tests.ops.masks.reference import stretch_masks
from tests.ops.masks.reference.rle_encode import rle_encode
from tests.support.helpers import noise, recipes_in

guide = recipes_in("postprocessing.md")
FRAMES = [np.zeros((90, 160, 3), np.uint8), np.zeros((128, 64, 3), np.uint8)]
# One object to a frame. The second reaches past its frame's edge.
IN_FRAMES = np.float32([[40, 10, 120, 60], [8, 100, 40, 128]])
IN_NETWORK = np.float32([[32, 28, 32, 20], [28, 60, 16, 20]])  # cxcywh, on 64²


@pytest.fixture(scope="module")
def batch():
    return cuvision.letterbox(FRAMES, 64)


def rows_with_objects(classes, extra_columns=0):
    """Anchor 7 has each object, in the last class, and anchor 3 a weaker copy of it."""
    rows = noise(2, 20, 4 + classes + extra_columns, low=0, high=0.2)
    rows[:, 7, :4], rows[:, 3, :4] = IN_NETWORK, IN_NETWORK + 0.5
    rows[:, 7, 3 + classes], rows[:, 3, 3 + classes] = 0.9, 0.8
    return rows


def as_head(rows):
    return rows.transpose(0, 2, 1).copy()


def assert_found(found, label, score=0.9, boxes=IN_FRAMES):
    assert (found.counts.tolist(), found.labels[:, 0].tolist()) == ([1, 1], [label] * 2)
    np.testing.assert_allclose(found.scores[:, 0], score, 1e-6)
    np.testing.assert_allclose(found.boxes[:, 0], boxes, 0, 1e-4)


def test_yolo(backend, batch):
    found = backend.call(guide.yolo, as_head(rows_with_objects(80)), batch)
    assert_found(found, 79)
    np.testing.assert_allclose(found.boxes[:, 1:], 0, 0, 1e-12)


def test_yolo_masks_and_their_coco_results(backend, batch):
    rows, prototypes = rows_with_objects(80, 32), noise(2, 32, 16, 16)
    results = guide.yolo_masks(*backend.put([as_head(rows), prototypes]), batch)
    for image, (found, masks) in enumerate(results):
        box, size = backend.get(found.boxes), FRAMES[image].shape[:2]
        expected = stretch_masks.prototype_masks(
            prototypes[image], rows[image, 7:8, 84:], box, size, matrix=batch.matrices[image]
        )
        assert_thresholded(backend.get(masks), expected, 0)
        (record,) = json.loads(json.dumps(guide.coco_results(5, found, masks, range(11, 91))))
        x1, y1, x2, y2 = IN_FRAMES[image]
        assert record == {
            "image_id": 5,
            "category_id": 90,
            "score": pytest.approx(0.9),
            "bbox": pytest.approx([x1, y1, x2 - x1, y2 - y1]),
            "segmentation": rle_encode(backend.get(masks))[0],
        }
    assert image == 1


def test_yolo_pose(backend, batch):
    rows = rows_with_objects(1, 51)
    rows[:, 7, -3:-1] = IN_NETWORK[:, :2] - IN_NETWORK[:, 2:] / 2
    found, keypoints = backend.call(guide.yolo_pose, as_head(rows), batch)
    assert_found(found, 0)
    expected = np.column_stack([IN_FRAMES[:, :2], rows[:, 7, -1]])
    np.testing.assert_allclose(keypoints[:, 0, 16], expected, 0, 1e-4)
    assert not keypoints[:, 1:].any()


def test_yolo_oriented(backend, batch):
    rows = rows_with_objects(15, 1)
    rows[:, [3, 7], -1] = np.pi / 2  # clockwise, so the first corner is at the top right
    found = backend.call(guide.yolo_oriented, as_head(rows), batch)
    corners = [[105, -5, 105, 75, 55, 75, 55, -5], [44, 104, 44, 136, 4, 136, 4, 104]]
    assert_found(found, 14, boxes=corners)
    assert not found.boxes[:, 1:].any()


def test_yolov5(backend, batch):
    rows = rows_with_objects(81)
    rows[:, [3, 7], 4] = 0.5
    assert_found(backend.call(guide.yolov5, rows, batch), 79, 0.45)


def test_detr_suppresses_nothing(backend):
    logits = np.log(np.float32([[[0.8, 0.1, 0.1], [0.05, 0.05, 0.9], [0.9, 0.05, 0.05]]]))
    boxes = np.float32([[[0.5, 0.25, 0.5, 0.25]] * 3])
    (found,) = backend.call(guide.detr, logits, boxes, 400, 600).unpad()
    assert (found.indices.tolist(), found.boxes.tolist()) == ([2, 0], [[150, 50, 450, 150]] * 2)


def test_mask_rcnn(backend):
    proposals = np.float32([[10, 10, 30, 30], [11, 10, 31, 30], [0, 0, 9, 9]])
    logits = np.log(np.float32([[0.09, 0.01, 0.9], [0.19, 0.01, 0.8], [0.98, 0.01, 0.01]]))
    deltas = np.zeros((3, 12), np.float32)
    deltas[:, 8:] = 5, 0, 5 * np.log(2), 0  # half a width to the right, and twice as wide
    found = guide.rcnn_boxes(*backend.put([logits, deltas, proposals]), (40, 45))
    assert found.labels.tolist() == [2]
    np.testing.assert_allclose(backend.get(found.boxes), [[10, 10, 45, 30]], 0, 1e-4)
    mask_logits = np.full((1, 3, 28, 28), -9, np.float32)
    mask_logits[0, 2, 14:] = 9
    (mask,) = backend.get(guide.rcnn_masks(backend.put(mask_logits), found, (40, 45)))
    assert mask.sum() == mask[20:30, 10:45].sum() == 350


def test_join_tiles(backend):
    boxes = np.float32([[0, 0, 60, 20], [40, 0, 70, 20], [40, 0, 70, 20]])
    merged = backend.call(guide.join_tiles, boxes, np.float32([3, 2, 1]), np.array([4, 4, 5]))
    assert merged.boxes.tolist() == [[0, 0, 70, 20], [40, 0, 70, 20]]


def frames_to_masks(frames, rows, prototypes):
    batch = cuvision.letterbox(frames, 64, scale=1 / 255, dtype="float16")
    found = cuvision.multiclass_nms(
        rows[..., :4], rows[..., 4:84], 0.7, score_threshold=[0.25] * 80, max_detections=5,
        multi_label=False, fmt="cxcywh",
    )  # fmt: skip
    boxes = guide.to_frames(found, batch).boxes
    masks = cuvision.prototype_masks(
        prototypes[0], found.gather(rows[..., 84:])[0], boxes[0], batch.sizes[0],
        matrix=batch.matrices[0],
    )  # fmt: skip
    return batch.images, boxes, masks


@pytest.mark.emulator
@pytest.mark.usefixtures("races")
def test_frames_to_masks_never_meet_the_host_and_replay_from_a_graph(gpu):
    cupy, frames = gpu.xp, [frame + 7 for frame in FRAMES]
    given = [*frames, rows_with_objects(80, 32).astype("f2"), noise(2, 32, 16, 16, dtype="f2")]
    arrays = gpu.put([np.zeros_like(array) for array in given])
    with control.counting() as counts:
        frames_to_masks(arrays[:2], *arrays[2:])
    assert (counts.syncs, counts.uploads) == (0, 0)

    cupy.cuda.Device().synchronize()
    pool = cupy.cuda.MemoryPool()
    with cupy.cuda.Stream(non_blocking=True) as stream, cupy.cuda.using_allocator(pool.malloc):
        stream.begin_capture()
        results = frames_to_masks(arrays[:2], *arrays[2:])
        graph = stream.end_capture()
    for array, values in zip(arrays, given, strict=True):
        array.set(values)
    graph.launch()
    cupy.cuda.Device().synchronize()
    expected = frames_to_masks(frames, *given[2:])
    assert expected[2][0].any()
    for result, wanted in zip(results, expected, strict=True):
        np.testing.assert_array_equal(result.get(), wanted)
