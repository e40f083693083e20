"""Register one photograph onto another by gradient descent, with no autodiff framework.

A coarse field of displacements is enlarged by `grid_sample`, and then moves the second image by
`grid_sample` again. `grid_sample_backward` takes the error back through both: to the grid of the
one, and on to the input of the other. The default pair is two views of a motorcycle from the
Middlebury 2014 stereo benchmark (Scharstein et al.), as scikit-image ships them.
"""

import argparse
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from coins import choose_backend, own_stream
from PIL import Image, ImageDraw
from skimage import data
from tqdm import tqdm

import cuvision

COARSEST_WIDTH = 20  # where the largest displacement is a pixel or two
SPACING = 3  # pixels from one of the field's points to the next
STIFFNESS = 0.02
RATE = 0.15  # pixels per step, at first
IN_PIXELS = {"padding_mode": "border", "normalized": False}


def planes_of(xp: ModuleType, image: Image.Image, size: tuple[int, int]) -> Any:
    resized = image.resize(size[::-1], Image.Resampling.LANCZOS)
    return xp.asarray(np.asarray(resized, np.float32).transpose(2, 0, 1)[None].copy() / 255)


def covering_grid(xp: ModuleType, size: tuple[int, int]) -> Any:
    """The grid that resizes any image to `size`."""
    return cuvision.affine_grid(xp.eye(2, 3, dtype=xp.float32)[None], (1, 1, *size))


def pixels_of(xp: ModuleType, size: tuple[int, int]) -> Any:
    return xp.asarray(np.indices(size, np.float32)[::-1].transpose(1, 2, 0)[None].copy())


def displaced(field: Any, cover: Any, pixels: Any) -> Any:
    """Where each pixel samples. The [1, rows, columns, 2] field is a channels-last image."""
    return pixels + cuvision.grid_sample(field, cover, padding_mode="border", layout="NHWC")


def robust_slope(xp: ModuleType, difference: Any, corner: float) -> Any:
    """The derivative of an absolute value whose corner is rounded off."""
    return difference / xp.sqrt(difference * difference + corner**2)


def refine(xp: ModuleType, field: Any, fixed: Any, moving: Any, steps: int, bar: tqdm) -> None:
    """Lower the images' absolute difference, plus the field's, by Adam."""
    cover, pixels = covering_grid(xp, fixed.shape[2:]), pixels_of(xp, fixed.shape[2:])
    mean, square = xp.zeros_like(field), xp.zeros_like(field)
    for step in range(1, steps + 1):
        grid = displaced(field, cover, pixels)
        error = cuvision.grid_sample(moving, grid, **IN_PIXELS) - fixed
        of_grid = cuvision.grid_sample_backward(
            robust_slope(xp, error, 0.02), moving, grid, **IN_PIXELS, wrt="grid"
        ).grid
        gradient = cuvision.grid_sample_backward(
            of_grid, field, cover, padding_mode="border", layout="NHWC", wrt="input"
        ).input
        for points, slopes in ((field, gradient), (field.swapaxes(1, 2), gradient.swapaxes(1, 2))):
            pull = STIFFNESS * SPACING**2 * robust_slope(xp, points[:, 1:] - points[:, :-1], 0.1)
            slopes[:, 1:] += pull
            slopes[:, :-1] -= pull

        mean += 0.1 * (gradient - mean)
        square += 0.01 * (gradient * gradient - square)
        spread = xp.sqrt(square / (1 - 0.99**step)) + 1e-3
        field -= RATE * (1 - step / (steps + 1)) * mean / (1 - 0.9**step) / spread
        bar.update()


def register(xp: ModuleType, fixed: Image.Image, moving: Image.Image, steps: int) -> Any:
    """For each pixel of `fixed`, the (x, y) of `moving` that shows the same thing."""
    sizes = [(fixed.height, fixed.width)]
    while sizes[0][1] >= 2 * COARSEST_WIDTH:
        sizes.insert(0, (max(sizes[0][0] // 2, 1), sizes[0][1] // 2))
    field, before = xp.zeros((1, 1, 1, 2), xp.float32), sizes[0]
    with tqdm(total=len(sizes) * steps, unit="step", file=sys.stdout) as bar:
        for size in sizes:
            bar.set_description(f"{size[1]}×{size[0]}")
            cover = covering_grid(xp, (size[0] // SPACING + 1, size[1] // SPACING + 1))
            field = displaced(field, cover, 0) * (size[1] / before[1])
            refine(xp, field, planes_of(xp, fixed, size), planes_of(xp, moving, size), steps, bar)
            before = size
    return displaced(field, covering_grid(xp, size), pixels_of(xp, size))


def draw(fixed: np.ndarray, before: np.ndarray, after: np.ndarray) -> Image.Image:
    """Each pair in green and magenta, which add up to grey where they agree."""
    overlays = [
        np.stack([other.mean(0), fixed.mean(0), other.mean(0)], 2) for other in (before, after)
    ]
    picture = Image.fromarray((np.hstack(overlays) * 255).round().astype(np.uint8))
    pen = ImageDraw.Draw(picture)
    for left, text in ((4, "before"), (fixed.shape[2] + 4, "after")):
        pen.text((left, 4), text, fill="white", font_size=16, stroke_width=2, stroke_fill="black")
    return picture


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=Path, nargs=2, metavar=("FIXED", "MOVING"))
    parser.add_argument("--width", type=int, default=741, help="to work at")
    parser.add_argument("--steps", type=int, default=80, help="at each scale")
    parser.add_argument(
        "--output", type=Path, default=Path("register.png"), help="the picture to save"
    )
    options = parser.parse_args()
    if options.images:
        pair, truth = [Image.open(path).convert("RGB") for path in options.images], None
    else:
        *views, truth = data.stereo_motorcycle()
        pair = list(map(Image.fromarray, views))
    size = max(round(pair[0].height * options.width / pair[0].width), 1), options.width
    fixed, moving = (image.resize(size[::-1], Image.Resampling.LANCZOS) for image in pair)
    xp, backend = choose_backend()
    print(f"Backend: {backend}")

    grid = register(xp, fixed, moving, options.steps)
    moved = cuvision.grid_sample(planes_of(xp, moving, size), grid, **IN_PIXELS)
    grid, after = (array[0] if xp is np else array[0].get() for array in (grid, moved))
    target, before = (planes_of(np, image, size)[0] for image in (fixed, moving))
    errors = [np.abs(image - target).mean() for image in (before, after)]
    print("Mean difference: {:.3f} before, {:.3f} after".format(*errors))
    if truth is not None:
        shifts = np.asarray(Image.fromarray(truth).resize(size[::-1], Image.Resampling.NEAREST))
        shifts, found = shifts * (size[1] / truth.shape[1]), np.arange(size[1]) - grid[..., 0]
        errors = [np.median(np.abs(shifts - guess)[np.isfinite(shifts)]) for guess in (0, found)]
        print(
            "Median error against the true disparity: {:.2f} px before, {:.2f} px after".format(
                *errors
            )
        )
    options.output.parent.mkdir(parents=True, exist_ok=True)
    draw(target, before, after).save(options.output)
    print(f"Saved {options.output}")


if __name__ == "__main__":
    with own_stream():
        main()
