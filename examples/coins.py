"""Find the coins in a photograph, crop them, and warp the picture.

Template matching scores a box at every pixel, for several sizes. `nms` leaves one box to a coin,
`roi_align` crops each to one size, and `grid_sample` swirls the picture. With CuPy and a GPU the
three run there.
"""

import argparse
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage
from skimage import data, feature, morphology

import cuvision

RADII = range(16, 34, 2)
RIM = 4  # pixels of background around a template's disc
MIN_SCORE = 0.55
MAX_OVERLAP = 0.1  # coins lie side by side
CROP = 64


def choose_backend() -> tuple[ModuleType, str]:
    try:
        import cupy

        device = cupy.cuda.runtime.getDeviceProperties(cupy.cuda.runtime.getDevice())
    except (ImportError, RuntimeError):
        return np, f"NumPy on the CPU, {cuvision.get_num_threads()} threads"
    return cupy, f"CuPy on {device['name'].decode()}"


def own_stream() -> AbstractContextManager[Any]:
    """A server gives each worker one. Inside it, the ops and CuPy's own work go there."""
    xp, _ = choose_backend()
    return nullcontext() if xp is np else xp.cuda.Stream(non_blocking=True)


def match_discs(photo: np.ndarray, scale: float = 1) -> tuple[np.ndarray, np.ndarray]:
    """The boxes in which the photograph looks like a bright disc, and how much it does."""
    boxes, scores = [], []
    for radius in (round(radius * scale) for radius in RADII):
        disc = np.pad(morphology.disk(radius), round(RIM * scale)).astype(np.float32)
        match = feature.match_template(photo, disc, pad_input=True, mode="edge")
        # Where all is flat, as in a letterbox's margin, the match is 0 / 0 plus rounding.
        is_flat = ndimage.maximum_filter(photo, radius) == ndimage.minimum_filter(photo, radius)
        y, x = np.nonzero((match > MIN_SCORE) & ~is_flat)
        boxes.append(np.stack([x - radius, y - radius, x + radius + 1, y + radius + 1], axis=1))
        scores.append(match[y, x])
    return np.concatenate(boxes).astype(np.float32), np.concatenate(scores)


def swirl_grid(height: int, width: int) -> np.ndarray:
    """For each pixel, where to sample: turned about the centre, by less the further out it is."""
    y, x = np.mgrid[:height, :width] + 0.5
    offsets = (x - width / 2) + 1j * (y - height / 2)
    turned = offsets * np.exp(1.6j * np.exp(-((np.abs(offsets) / 110) ** 2)))
    return np.stack([turned.real * 2 / width, turned.imag * 2 / height], -1).astype(np.float32)


def timed(xp: ModuleType, op: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """Call an op twice, and print the times: the first call compiles or loads its kernels."""
    milliseconds = []
    for _ in range(2):
        start = time.perf_counter()
        result = op(*arguments, **options)
        if xp is not np:
            xp.cuda.get_current_stream().synchronize()
        milliseconds.append(1000 * (time.perf_counter() - start))
    print(f"{op.__name__:<12}{milliseconds[1]:8.2f} ms   (first call {milliseconds[0]:,.0f} ms)")
    return result


def draw(
    photo: np.ndarray, coins: np.ndarray, crops: np.ndarray, swirled: np.ndarray
) -> Image.Image:
    def grey(pixels: np.ndarray) -> Image.Image:
        return Image.fromarray((np.clip(pixels, 0, 1) * 255).round().astype(np.uint8))

    height, width = photo.shape
    per_row = 2 * width // CROP
    picture = Image.new("RGB", (2 * width, height + CROP * -(-len(crops) // per_row)))
    picture.paste(grey(photo))
    picture.paste(grey(swirled), (width, 0))
    pen = ImageDraw.Draw(picture)
    for number, (box, crop) in enumerate(zip(coins, crops, strict=True)):
        pen.rectangle(box.tolist(), outline="#ffd21f", width=2)
        picture.paste(grey(crop), (number % per_row * CROP, height + number // per_row * CROP))
    return picture


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--output", type=Path, default=Path("coins.png"), help="the picture to save"
    )
    output = parser.parse_args().output
    xp, backend = choose_backend()
    print(f"Backend: {backend}")

    photo = data.coins().astype(np.float32) / 255
    image = xp.asarray(photo)[None, None]
    boxes, scores = map(xp.asarray, match_discs(photo))
    grid = xp.asarray(swirl_grid(*photo.shape))[None]

    coins = boxes[timed(xp, cuvision.nms, boxes, scores, MAX_OVERLAP)]
    crops = timed(xp, cuvision.roi_align, image, [coins], CROP, aligned=True)
    swirled = timed(xp, cuvision.grid_sample, image, grid, "bicubic", "reflection")

    coins, crops, swirled = (
        a if xp is np else a.get() for a in (coins, crops[:, 0], swirled[0, 0])
    )
    print(f"Found {len(coins)} coins among {len(boxes):,} candidate boxes")
    output.parent.mkdir(parents=True, exist_ok=True)
    draw(photo, coins, crops, swirled).save(output)
    print(f"Saved {output}")


if __name__ == "__main__":
    with own_stream():
        main()
