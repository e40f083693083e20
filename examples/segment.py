"""From a YOLO's segmentation head to masks and keypoints on the frame, and to COCO results.

A head is [B, 4 + C + P + 3 K, N]: for each anchor a box, C class scores, a coefficient for each of
the P prototypes, and x, y and a visibility for each of K keypoints. Give your own model's with
--head, --prototypes and --image. Without them, template matching stands in for a network. It finds
the coins in a photograph, and its keypoints are each coin's centre and its brightest spot. The
results' categories are the class numbers.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import numpy as np
import yolo
from coins import choose_backend, own_stream
from PIL import Image, ImageColor, ImageDraw
from scipy import ndimage
from skimage import data

import cuvision

STRIDE = 4  # of the prototypes


def stand_in_network(batch: Any) -> tuple[np.ndarray, np.ndarray]:
    """The head and the prototypes. A mask is where a disc's inside is brighter than the table."""
    head = yolo.stand_in_network(batch)
    grey = (batch if isinstance(batch, np.ndarray) else batch.get())[0, 0].astype(np.float32)
    side = len(grey) // STRIDE
    small = cuvision.resize(grey, (side, side))
    above_table = ndimage.grey_closing(small, 3) - ndimage.grey_opening(small, side // 5)
    y, x = (np.indices(small.shape) + 0.5) * STRIDE
    prototypes = [np.minimum(above_table - 0.2, 0.02), x**2 + y**2, x, y, np.ones_like(x)]

    glow = ndimage.gaussian_filter(grey, 3)
    extras = np.zeros((1, len(prototypes) + 6, head.shape[2]), np.float32)
    for anchor in np.flatnonzero(head[0, 2]):
        cx, cy, width, _ = head[0, :4, anchor].tolist()
        # The last four give 1 - (distance / radius)², for a disc a little larger than the box.
        disc = np.array([-1, 2 * cx, 2 * cy, -(cx**2) - cy**2]) / (0.55 * width) ** 2 + [0, 0, 0, 1]
        left, top, reach = int(cx - width / 3), int(cy - width / 3), int(2 * width / 3)
        row, column = divmod(glow[top : top + reach, left : left + reach].argmax(), reach)
        extras[0, :, anchor] = 5, *disc, cx, cy, 1, left + column + 0.5, top + row + 0.5, 1
    return np.concatenate([head, extras], 1), np.float32([prototypes])


def segment(
    head: Any, prototypes: Any, batch: cuvision.Letterboxed, keypoints: int, **settings: Any
) -> tuple[cuvision.Detections, Any, Any]:
    """One frame's detections, [D, H, W] masks and [D, K, 3] keypoints, all in its own pixels."""
    first_keypoint = head.shape[1] - 3 * keypoints
    first_coefficient = first_keypoint - prototypes.shape[1]
    (found,) = yolo.detect(head[:, :first_coefficient], batch, **settings).unpad()
    rows, matrix = found.gather(head[0].T), batch.matrices[0]
    masks = cuvision.prototype_masks(
        prototypes[0], rows[:, first_coefficient:first_keypoint], found.boxes, batch.sizes[0],
        stride=batch.images.shape[-1] / prototypes.shape[-1], matrix=matrix,
    )  # fmt: skip
    points = rows[:, first_keypoint:].reshape(len(rows), keypoints, 3)
    return found, masks, cuvision.transform_points(points, matrix, inverse=True)


def coco_results(found: cuvision.Detections, masks: Any, points: Any) -> list[dict[str, Any]]:
    found = found.to_numpy()
    columns = {
        "category_id": found.labels.tolist(),
        "score": found.scores.tolist(),
        "bbox": cuvision.box_convert(found.boxes, "xyxy", "xywh").tolist(),
        "segmentation": cuvision.rle_encode(masks),
    }
    if points.shape[1]:
        columns["keypoints"] = [own.ravel().tolist() for own in points]
    rows = zip(*columns.values(), strict=True)
    return [{"image_id": 1, **dict(zip(columns, row, strict=True))} for row in rows]


def draw(photo: Image.Image, masks: Any, points: Any) -> Image.Image:
    pixels = np.array(photo)
    for number, mask in enumerate(masks if isinstance(masks, np.ndarray) else masks.get()):
        colour = ImageColor.getrgb(yolo.COLOURS[number % len(yolo.COLOURS)])
        pixels[mask] = (pixels[mask] + np.array(colour)) // 2
    picture = Image.fromarray(pixels)
    pen = ImageDraw.Draw(picture)
    for x, y, visibility in points.reshape(-1, 3).tolist():
        if visibility > 0.5:
            pen.ellipse([round(edge) for edge in (x - 3, y - 3, x + 3, y + 3)], "white", "black")
    return picture


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--head", type=Path, help="a .npy file of shape [1, 4 + C + P + 3 K, N]")
    parser.add_argument("--prototypes", type=Path, help="a .npy file of shape [1, P, h, w]")
    parser.add_argument("--image", type=Path, help="the image that was letterboxed to make them")
    parser.add_argument("--keypoints", type=int, default=0, help="K")
    parser.add_argument("--side", type=int, default=640, help="of the network's input")
    parser.add_argument("--threshold", type=float, default=0.25, help="on the scores")
    parser.add_argument("--iou", type=float, default=0.3, help="the threshold on overlaps")
    parser.add_argument("--output", type=Path, default=Path("segment.png"), help="the picture")
    options = parser.parse_args()
    if not bool(options.head) == bool(options.prototypes) == bool(options.image):
        parser.error("--head, --prototypes and --image go together")
    xp, backend = choose_backend()
    print(f"Backend: {backend}")
    pixels = Image.open(options.image).convert("RGB") if options.image else data.coins()
    if not options.image:
        pixels = cuvision.resize(pixels, (2 * len(pixels), 2 * pixels.shape[1]), mode="bicubic")
    photo = Image.fromarray(np.asarray(pixels)).convert("RGB")
    batch = yolo.preprocess([xp.asarray(np.asarray(photo))], options.side)
    if options.head:
        outputs, keypoints = (np.load(options.head), np.load(options.prototypes)), options.keypoints
        head, prototypes = outputs
        if (head.ndim, prototypes.ndim) != (3, 4) or (
            head.shape[1] <= 4 + prototypes.shape[1] + 3 * keypoints
        ):
            parser.error(f"shapes {head.shape} and {prototypes.shape} are not those in --help")
    else:
        outputs, keypoints = stand_in_network(batch.images), 2

    found, masks, points = segment(
        *map(xp.asarray, outputs), batch, keypoints, iou_threshold=options.iou,
        score_threshold=options.threshold, class_agnostic=not options.head,
    )  # fmt: skip
    print(f"Found {len(masks)} masks of {photo.height}×{photo.width}")
    options.output.parent.mkdir(parents=True, exist_ok=True)
    draw(photo, masks, points).save(options.output)
    results = options.output.with_suffix(".json")
    results.write_text(json.dumps(coco_results(found, masks, points)), "utf-8")
    print(f"Saved {options.output}, and COCO results for image 1 in {results}")


if __name__ == "__main__":
    with own_stream():
        main()
