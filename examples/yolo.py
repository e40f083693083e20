"""From a frame to a YOLO's input, and from its head to detections drawn on the frame.

A head is [B, 4 + C, N]: for each of N anchors, a centre and a size in the pixels of the network's
square input, then C class scores. Give your own model's with --head and --image. Without them,
template matching stands in for a network, and finds small and large coins in a photograph.
"""

import argparse
import dataclasses
from pathlib import Path
from typing import Any

import numpy as np
from coins import choose_backend, match_discs, own_stream
from PIL import Image, ImageDraw
from skimage import data

import cuvision

STRIDES = (8, 16, 32)
COINS_WIDTH = 384  # of the photograph in which `match_discs` knows the coins' sizes
COLOURS = ("#ffd21f", "#35d0ff", "#ff6b6b", "#7dff8a", "#e39bff")


def preprocess(frames: Any, side: int) -> cuvision.Letterboxed:
    """uint8 [H, W, 3] frames of any sizes as a network's [B, 3, side, side] input.

    For OpenCV's BGR, pass ``frame[..., ::-1]``: it is read in place.
    """
    return cuvision.letterbox(frames, side, scale=1 / 255, dtype=np.float16)


def detect(head: Any, batch: cuvision.Letterboxed, **settings: Any) -> cuvision.Detections:
    """Each frame's detections, with xyxy boxes in its own pixels.

    On a GPU nothing here waits for the device.
    """
    rows = head.transpose(0, 2, 1)  # a view, which is read in place
    found = cuvision.multiclass_nms(
        rows[..., :4], rows[..., 4:], multi_label=False, fmt="cxcywh", **settings
    )
    boxes = cuvision.transform_boxes(
        found.boxes, batch.matrices, inverse=True, fmt="cxcywh", out_fmt="xyxy", clip=batch.sizes
    )
    return dataclasses.replace(found, boxes=boxes)


def stand_in_network(batch: Any) -> np.ndarray:
    """Each anchor reports the disc that matches best among those centred in its cell."""
    side = batch.shape[-1]
    scale = side / COINS_WIDTH
    grey = (batch if isinstance(batch, np.ndarray) else batch.get())[0, 0].astype(np.float32)
    corners, scores = match_discs(grey, scale)
    order = scores.argsort()
    boxes = cuvision.box_convert(corners[order], "xyxy", "cxcywh")
    is_large = boxes[:, 2] > 45 * scale
    rows = np.column_stack([boxes, scores[order] * ~is_large, scores[order] * is_large])
    levels = []
    for stride in STRIDES:
        cells = np.zeros((side // stride, side // stride, rows.shape[1]), np.float32)
        for row in rows:  # the best comes last
            cells[int(row[1]) // stride, int(row[0]) // stride] = row
        levels.append(cells.reshape(-1, rows.shape[1]))
    return np.ascontiguousarray(np.concatenate(levels).T[None])


def draw(image: Image.Image, found: cuvision.Detections, names: list[str]) -> None:
    pen = ImageDraw.Draw(image)
    fields = found.boxes.tolist(), found.scores.tolist(), found.labels.tolist()
    for box, score, label in zip(*fields, strict=True):
        colour = COLOURS[label % len(COLOURS)]
        text = f"{names[label] if label < len(names) else label} {score:.2f}"
        pen.rectangle(box, outline=colour, width=2)
        corner = box[0], max(box[1] - 12, 0)
        pen.rectangle(pen.textbbox(corner, text), fill="black")
        pen.text(corner, text, fill=colour)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--head", type=Path, help="a .npy file of shape [1, 4 + C, N]")
    parser.add_argument("--image", type=Path, help="the image that was letterboxed to make it")
    parser.add_argument("--names", nargs="+", default=[], help="of the classes")
    parser.add_argument("--side", type=int, default=640, help="of the network's input")
    parser.add_argument("--threshold", type=float, default=0.25, help="on the scores")
    parser.add_argument("--iou", type=float, default=0.3, help="the threshold on overlaps")
    parser.add_argument("--output", type=Path, default=Path("yolo.png"), help="the picture to save")
    options = parser.parse_args()
    if bool(options.head) != bool(options.image):
        parser.error("--head and --image go together")
    xp, backend = choose_backend()
    print(f"Backend: {backend}")
    image = Image.open(options.image) if options.image else Image.fromarray(data.coins())
    picture = image.convert("RGB")
    batch = preprocess([xp.asarray(np.asarray(picture))], options.side)
    if options.head:
        head, names = np.load(options.head), options.names
        if head.ndim != 3 or len(head) != 1 or head.shape[1] < 5:
            parser.error(f"--head must be [1, 4 + C, N], got {head.shape}")
    else:
        head, names = stand_in_network(batch.images), ["small", "large"]

    (found,) = detect(
        xp.asarray(head),
        batch,
        iou_threshold=options.iou,
        score_threshold=options.threshold,
        class_agnostic=not options.head,  # a coin is small or large, never both
    ).unpad()
    print(f"Found {len(found.boxes)} objects in a head of shape {head.shape}")
    draw(picture, found, names)
    options.output.parent.mkdir(parents=True, exist_ok=True)
    picture.save(options.output)
    print(f"Saved {options.output}")


if __name__ == "__main__":
    with own_stream():
        main()
