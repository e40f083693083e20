"""Find objects in a photograph with DETR, on cuvision and NumPy or CuPy alone.

The first run downloads the model, 167 MB. Without --image, it looks at a cup of coffee.
"""

import argparse
import json
import time
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from coins import choose_backend, own_stream
from detr import Detr
from huggingface_hub import hf_hub_download
from PIL import Image, ImageOps
from safetensors.numpy import load_file
from skimage import data
from yolo import draw

import cuvision

# As the model was trained.
MEAN, SPREAD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
SHORT_SIDE, LONG_SIDE = 800, 1333


def load_model(xp: ModuleType, model: str) -> Detr:
    """From a folder, or else by its name on the Hugging Face hub."""

    def fetch(file: str) -> Path:
        return Path(model, file) if Path(model).is_dir() else Path(hf_hub_download(model, file))

    config = json.loads(fetch("config.json").read_text("utf-8"))
    if config.get("model_type") != "detr" or config.get("dilation"):
        raise ValueError("it must be a DETR whose ResNet is not dilated")
    return Detr(xp, load_file(fetch("model.safetensors")), config)


def preprocess(photo: Any, side: int) -> Any:
    """A uint8 [H, W, 3] photograph as the network's [1, rows, columns, 3] input."""
    shorter, longer = sorted(photo.shape[:2])
    zoom = min(side / shorter, side * LONG_SIDE / SHORT_SIDE / longer)
    size = [max(round(length * zoom), 1) for length in photo.shape[:2]]
    return cuvision.resize(
        photo[None], size, scale=1 / 255 / SPREAD, offset=-MEAN / SPREAD, layout="NHWC"
    )


def detect(model: Detr, photo: Any, side: int, threshold: float) -> cuvision.Detections:
    """With xyxy boxes in the photograph's pixels, the surest first."""
    height, width = photo.shape[:2]
    scores, boxes = model(preprocess(photo, side))
    boxes = cuvision.box_convert(boxes, "cxcywh", "xyxy") * model.xp.asarray([width, height] * 2)
    boxes = cuvision.clip_boxes_to_image(boxes.astype(np.float32), (height, width))
    # DETR is trained to give one box to an object, so only near twins are left to suppress.
    found = cuvision.multiclass_nms(
        boxes[None], scores[None], 0.7, score_threshold=threshold, multi_label=False
    )
    return found.unpad()[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--image", type=Path, help="your own photograph")
    parser.add_argument("--model", default="facebook/detr-resnet-50", help="a name or a folder")
    parser.add_argument("--side", type=int, default=SHORT_SIDE, help="the shorter, once resized")
    parser.add_argument("--threshold", type=float, default=0.7, help="on the scores")
    parser.add_argument(
        "--output", type=Path, default=Path("detect.png"), help="the picture to save"
    )
    options = parser.parse_args()
    if options.side < 1:
        parser.error(f"--side must be at least 1, got {options.side}")
    try:
        picture = Image.open(options.image) if options.image else Image.fromarray(data.coffee())
        picture = ImageOps.exif_transpose(picture).convert("RGB")
    except OSError as error:
        parser.error(f"cannot read --image: {error}")
    xp, backend = choose_backend()
    print(f"Backend: {backend}")
    try:
        model = load_model(xp, options.model)
    except (OSError, ValueError) as error:
        parser.error(f"cannot load --model {options.model}: {error}")

    start = time.perf_counter()
    found = detect(model, xp.asarray(np.asarray(picture)), options.side, options.threshold)
    seconds = time.perf_counter() - start
    print(f"Found {len(found.boxes)} objects in {seconds:.1f} s, with any compiling")
    labels = model.config["id2label"]
    names = [labels.get(str(label), str(label)) for label in range(max(map(int, labels)) + 1)]
    fields = found.labels.tolist(), found.scores.tolist(), found.boxes.tolist()
    for label, score, box in zip(*fields, strict=True):
        print(f"{names[label]:<16}{score:.3f}  {[round(edge) for edge in box]}")
    draw(picture, found, names)
    options.output.parent.mkdir(parents=True, exist_ok=True)
    picture.save(options.output)
    print(f"Saved {options.output}")


if __name__ == "__main__":
    with own_stream():
        main()
