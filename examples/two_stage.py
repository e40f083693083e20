"""A two-stage pipeline on a photograph: propose regions, then look closely at each.

The first stage finds coins by template matching and `multiclass_nms`. The second takes float16
NCHW crops straight from the uint8 NHWC frame, as a classifier would. It finds the direction of each
coin's relief, and `roi_align_rotated` cuts the coin out again with that direction level. Last,
`roi_align_backward` carries each crop's edge strength back to the pixels that it came from.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
from coins import choose_backend, match_discs, own_stream
from PIL import Image, ImageDraw
from skimage import data

import cuvision

CROP = 64
AS_A_CLASSIFIER_WANTS = {"layout": "NHWC", "out_layout": "NCHW", "dtype": "float16"}


def look_closely(xp: Any, crops: Any) -> tuple[Any, Any]:
    """For [K, C, H, W] crops: the angle that the edges mostly run at, and their strength."""
    grey = crops.astype(xp.float32).mean(axis=1)
    down, across = xp.gradient(grey, axis=(1, 2))
    y, x = (xp.arange(CROP) - (CROP - 1) / 2)[:, None], xp.arange(CROP) - (CROP - 1) / 2
    on_face = x * x + y * y < (0.38 * CROP) ** 2  # the rim has edges in every direction
    # Doubling the angle makes an edge count the same whichever side of it is bright.
    cos = ((down * down - across * across) * on_face).sum(axis=(1, 2))
    sin = (2 * down * across * on_face).sum(axis=(1, 2))
    return xp.degrees(xp.arctan2(sin, cos)) / 2, xp.hypot(down, across) * on_face


def draw(
    frame: np.ndarray, corners: np.ndarray, crops: np.ndarray, heat: np.ndarray
) -> Image.Image:
    """The regions beside the strength of their edges, over the crops upright and then turned."""
    height, width, _ = frame.shape
    per_row = 2 * width // CROP
    picture = Image.new("RGB", (2 * width, height + CROP * -(-len(crops) // per_row)))
    picture.paste(Image.fromarray(frame))
    glow = np.clip(heat / np.percentile(heat, 99.5), 0, 1)[..., None] * [255, 170, 0]
    picture.paste(Image.fromarray(np.maximum(frame // 3, glow).astype(np.uint8)), (width, 0))
    pen = ImageDraw.Draw(picture)
    for outline in corners.tolist():
        pen.polygon(outline, outline="#35d0ff", width=2)
    for number, crop in enumerate(crops):
        tile = Image.fromarray(crop.transpose(1, 2, 0).round().astype(np.uint8))
        picture.paste(tile, (number % per_row * CROP, height + number // per_row * CROP))
    return picture


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--output", type=Path, default=Path("two_stage.png"), help="the picture to save"
    )
    output = parser.parse_args().output
    xp, backend = choose_backend()
    print(f"Backend: {backend}")

    photo = data.coins()
    frames = xp.asarray(np.repeat(photo[None, :, :, None], 3, axis=3))
    boxes, scores = map(xp.asarray, match_discs(photo.astype(np.float32) / 255))
    found = cuvision.multiclass_nms(
        boxes[None], scores[None, :, None], 0.1, score_threshold=None, max_detections=32
    )

    # The padding rows of `found` are cropped too, so every shape is fixed and a GPU never waits.
    crops = cuvision.roi_align(frames, found.boxes, CROP, aligned=True, **AS_A_CLASSIFIER_WANTS)
    angles, strength = look_closely(xp, crops)
    sized = cuvision.box_convert(found.boxes, "xyxy", "cxcywh")
    turned = xp.concatenate([sized, angles.astype(xp.float32)[None, :, None]], axis=2)
    levelled = cuvision.roi_align_rotated(frames, turned, CROP, **AS_A_CLASSIFIER_WANTS)
    plane = xp.zeros((1, 1, *photo.shape), xp.float32)
    heat = cuvision.roi_align_backward(strength[:, None], plane, found.boxes, CROP, aligned=True)

    count = int(found.counts[0])
    print(f"Found {count} coins, and cropped them as {crops.dtype} {crops.shape}")
    corners = cuvision.box_convert(turned[0, :count], "cxcywhr", "xyxyxyxy")
    shown = frames[0], corners, xp.concatenate([crops[:count], levelled[:count]]), heat[0, 0]
    output.parent.mkdir(parents=True, exist_ok=True)
    draw(*(array if xp is np else array.get() for array in shown)).save(output)
    print(f"Saved {output}")


if __name__ == "__main__":
    with own_stream():
        main()
