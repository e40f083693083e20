"""Train a small oriented-box detector in JAX, with the focal loss and a rotated IoU loss.

The scenes are made on the fly: light and dark planks at any angle, on a photograph of gravel. Each
cell of the network's grid predicts a class and a box, as in FCOS. Training stops once the boxes
that it finds in unseen scenes fit the true ones.
"""

import argparse
import itertools
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from PIL import Image, ImageDraw
from skimage import data
from tqdm import trange

import cuvision
import cuvision.jax as ops

SIDE, STRIDE, PLANKS, BATCH = 96, 8, 3, 16
SHADES = np.float32([1, -1])  # of each class
COLOURS = "red", "cyan"
LAYERS = (16, 2), (32, 2), (48, 2), (48, 1), (48, 1)  # channels and stride
RATE, STEPS_PER_CHECK = 3e-3, 50
CELLS = (np.indices((SIDE // STRIDE,) * 2)[::-1].reshape(2, -1).T + np.float32(0.5)) * STRIDE
GRAVEL = (data.gravel() / np.float32(255) - 0.5).astype(np.float32)

Weights = list[tuple[jax.Array, jax.Array]]
Scenes = tuple[jax.Array, jax.Array, jax.Array]  # images, cxcywhr boxes and classes


@jax.jit
@jax.vmap
def make_scenes(key: jax.Array) -> Scenes:
    keys = jax.random.split(key, 4)
    # Each plank lies in its own quarter of the image, so that few overlap.
    quarters = jax.random.choice(
        keys[0], jnp.array([[1, 1], [1, 3], [3, 1], [3, 3]]), (PLANKS,), False
    )
    low, high = jnp.array([-9, -9, 22, 8, -90]), jnp.array([9, 9, 38, 14, 90])
    boxes = jax.random.uniform(keys[1], (PLANKS, 5), minval=low, maxval=high)
    boxes = boxes.at[:, :2].add(quarters * SIDE / 4)
    classes = jax.random.randint(keys[2], (PLANKS,), 0, len(SHADES))
    corner = jax.random.randint(keys[3], (2,), 0, len(GRAVEL) - SIDE)
    image = jax.lax.dynamic_slice(GRAVEL, corner, (SIDE, SIDE))
    y, x = jnp.indices((SIDE, SIDE)) + 0.5
    for (left, top, width, height, degrees), shade in zip(
        boxes, jnp.asarray(SHADES)[classes], strict=True
    ):
        cos, sin = jnp.cos(jnp.radians(degrees)), jnp.sin(jnp.radians(degrees))
        along, across = (x - left) * cos - (y - top) * sin, (x - left) * sin + (y - top) * cos
        depth = jnp.minimum(width / 2 - jnp.abs(along), height / 2 - jnp.abs(across))
        image += jnp.clip(depth + 0.5, 0, 1) * (shade - image) * 0.7
    return image[..., None], boxes, classes


def initial_weights(random: np.random.Generator) -> Weights:
    widths = [1, *(channels for channels, _ in LAYERS), len(SHADES) + 6]
    filters = [
        random.normal(0, (2 / (9 * count)) ** 0.5, (3, 3, count, after))
        for count, after in itertools.pairwise(widths)
    ]
    biases = [np.zeros(count) for count in widths[1:]]
    filters[-1] *= 0.1
    biases[-1][: len(SHADES)] = -4  # few cells hold a plank
    return [(jnp.float32(a), jnp.float32(b)) for a, b in zip(filters, biases, strict=True)]


def network(weights: Weights, images: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Each cell's logits, and its box in cxcywhr."""
    strides = [*(stride for _, stride in LAYERS), 1]
    for (filters, bias), stride in zip(weights, strides, strict=True):
        axes = "NHWC", "HWIO", "NHWC"
        head = (
            jax.lax.conv_general_dilated(images, filters, (stride,) * 2, "SAME", None, None, axes)
            + bias
        )
        images = jax.nn.relu(head)
    head = head.reshape(len(head), len(CELLS), -1)
    logits, shift, log_size, axis = jnp.split(head, len(SHADES) + np.array([0, 2, 4]), -1)
    # A box is the same after half a turn, so the network gives the direction of twice its angle.
    degrees = jnp.degrees(jnp.arctan2(axis[..., :1], axis[..., 1:])) / 2
    size = jnp.exp(log_size / 4) * jnp.array([30, 11])
    return logits, jnp.concatenate([CELLS + shift * STRIDE, size, degrees], -1)


def loss(weights: Weights, scenes: Scenes) -> jax.Array:
    images, true_boxes, classes = scenes
    logits, boxes = network(weights, images)
    # A cell stands for the nearest plank, if that one's centre is within a stride.
    distances = jnp.linalg.norm(CELLS[:, None] - true_boxes[:, None, :, :2], axis=-1)
    nearest, is_positive = distances.argmin(-1), distances.min(-1) < STRIDE
    labels = jnp.where(is_positive, jnp.take_along_axis(classes, nearest, 1), -1)
    targets = jnp.take_along_axis(true_boxes, nearest[..., None], 1)

    focal = ops.sigmoid_focal_loss(
        logits, labels[..., None] == np.arange(len(SHADES)), reduction="sum"
    )
    overlaps = ops.box_iou(boxes, targets, "cxcywhr", paired=True)
    return (focal + 2 * (is_positive * (1 - overlaps)).sum()) / is_positive.sum()


@jax.jit
def adam_step(state: tuple[Weights, ...], number: int, key: jax.Array) -> tuple[Weights, ...]:
    weights, means, squares = state
    gradients = jax.grad(loss)(weights, make_scenes(jax.random.split(key, BATCH)))
    means = jax.tree.map(lambda old, new: 0.9 * old + 0.1 * new, means, gradients)
    squares = jax.tree.map(lambda old, new: 0.99 * old + 0.01 * new**2, squares, gradients)
    rate = RATE * jnp.minimum(number / 50, 1) / (1 + number / 300)
    move = lambda weight, mean, square: weight - rate * mean / (square**0.5 + 1e-8)  # noqa: E731
    return jax.tree.map(move, weights, means, squares), means, squares


@jax.jit
def detect(weights: Weights, scenes: Scenes) -> tuple[cuvision.Detections, jax.Array]:
    """The detections, and the mean IoU of each true box with the best of them in its class."""
    images, true_boxes, classes = scenes
    logits, boxes = network(weights, images)
    found = ops.multiclass_nms(
        boxes, jax.nn.sigmoid(logits), 0.2, score_threshold=0.3, max_detections=8, fmt="cxcywhr"
    )
    overlaps = ops.box_iou(true_boxes, found.boxes, "cxcywhr")
    return found, (overlaps * (classes[..., None] == found.labels[:, None])).max(-1).mean()


def draw(images: jax.Array, found: cuvision.Detections, zoom: int = 3) -> Image.Image:
    """Eight scenes in two rows, with what was found in them."""
    picture = Image.new("RGB", (4 * SIDE * zoom, 2 * SIDE * zoom))
    for at, own in enumerate(found.to_numpy().unpad()[:8]):
        grey = np.uint8(np.clip(images[at, ..., 0] * 150 + 128, 0, 255))
        tile = Image.fromarray(grey).resize((SIDE * zoom,) * 2).convert("RGB")
        corners = cuvision.box_convert(own.boxes, "cxcywhr", "xyxyxyxy") * zoom
        for polygon, label in zip(corners.tolist(), own.labels, strict=True):
            ImageDraw.Draw(tile).polygon(polygon, outline=COLOURS[label], width=2)
        picture.paste(tile, (at % 4 * SIDE * zoom, at // 4 * SIDE * zoom))
    return picture


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--iou", type=float, default=0.88, help="the mean IoU at which to stop")
    parser.add_argument("--steps", type=int, default=3000, help="the most that it may take")
    parser.add_argument(
        "--output", type=Path, default=Path("train.png"), help="the picture to save"
    )
    options = parser.parse_args()
    print(f"Backend: JAX on {jax.devices()[0].device_kind}")
    weights = initial_weights(np.random.default_rng(0))
    state = weights, *[jax.tree.map(jnp.zeros_like, weights)] * 2
    unseen = make_scenes(jax.random.split(jax.random.key(0), 64))

    found, fit = detect(weights, unseen)
    number = 0
    with trange(1, options.steps + 1, file=sys.stdout, disable=None) as progress:
        for number in progress:
            state = jax.block_until_ready(adam_step(state, number, jax.random.key(number)))
            if number % STEPS_PER_CHECK == 0 or number == options.steps:
                found, fit = detect(state[0], unseen)
                progress.set_postfix_str(f"mean IoU {fit:.2f} of {options.iou}")
                if fit >= options.iou:
                    break
    print(f"After {number} steps: {found.counts.sum()} boxes for {unseen[2].size} unseen planks")
    print(f"Mean IoU: {fit:.3f}")
    options.output.parent.mkdir(parents=True, exist_ok=True)
    draw(unseen[0], found).save(options.output)
    print(f"Saved {options.output}")
    if fit < options.iou:
        raise SystemExit(f"The boxes do not fit yet: pass more --steps than {options.steps}")


if __name__ == "__main__":
    main()
