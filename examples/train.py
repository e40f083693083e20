"""Train a small network in JAX to tell regions of brick, grass and gravel apart.

Two convolutions score every pixel for each class, and `cuvision.jax.roi_align` pools the scores
over each region. Every weight comes before it, so all that is learnt is learnt through it.
"""

import argparse
import sys

import jax
import jax.numpy as jnp
import numpy as np
from skimage import data
from tqdm import trange

import cuvision.jax

CLASSES = ("brick", "grass", "gravel")
SIDE, STRIDE, CHANNELS = 128, 2, 16
REGIONS = 32  # of each image, in each step
RATE, MOMENTUM = 0.05, 0.9

Weights = dict[str, jax.Array]


def photographs(corner: int) -> np.ndarray:
    """A [3, 1, SIDE, SIDE] batch with one class to an image. Brightness gives nothing away."""
    crops = np.float32([getattr(data, name)()[corner:, corner:][:SIDE, :SIDE] for name in CLASSES])
    return ((crops - crops.mean((1, 2), keepdims=True)) / crops.std((1, 2), keepdims=True))[:, None]


def random_boxes(key: jax.Array) -> jax.Array:
    corners, sizes = jax.random.uniform(key, (2, len(CLASSES), REGIONS, 2))
    return jnp.concatenate([corners, corners + 0.5 + sizes / 2], axis=-1) * SIDE / 2


def logits(weights: Weights, images: jax.Array, boxes: jax.Array) -> jax.Array:
    features = jax.nn.relu(jax.lax.conv(images, weights["filters"], (STRIDE, STRIDE), "SAME"))
    scores = jax.lax.conv(features, weights["classes"], (1, 1), "SAME") + weights["bias"]
    return cuvision.jax.roi_align(scores, boxes, 1, 1 / STRIDE, aligned=True)[..., 0, 0]


@jax.jit
def evaluate(weights: Weights, images: jax.Array, key: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The loss and the accuracy on random regions."""
    labels = jnp.repeat(jnp.arange(len(CLASSES)), REGIONS)
    chances = jax.nn.log_softmax(logits(weights, images, random_boxes(key)))
    return -chances[jnp.arange(len(labels)), labels].mean(), (chances.argmax(1) == labels).mean()


@jax.jit
def step(
    weights: Weights, velocity: Weights, images: jax.Array, key: jax.Array
) -> tuple[Weights, Weights]:
    gradients, _ = jax.grad(evaluate, has_aux=True)(weights, images, key)
    velocity = jax.tree.map(lambda old, new: MOMENTUM * old + new, velocity, gradients)
    return jax.tree.map(lambda weight, speed: weight - RATE * speed, weights, velocity), velocity


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=300, help="of gradient descent")
    steps = parser.parse_args().steps
    print(f"Backend: JAX on {jax.devices()[0].device_kind}")
    random = np.random.default_rng(0)
    weights = {
        "filters": random.normal(0, 0.2, (CHANNELS, 1, 5, 5)).astype(np.float32),
        "classes": np.zeros((len(CLASSES), CHANNELS, 1, 1), np.float32),
        "bias": np.zeros((len(CLASSES), 1, 1), np.float32),
    }
    velocity = jax.tree.map(np.zeros_like, weights)
    seen, unseen = jnp.asarray(photographs(0)), jnp.asarray(photographs(2 * SIDE))
    test_key, *keys = jax.random.split(jax.random.key(0), steps + 1)

    def report(when: str) -> None:
        loss, accuracy = evaluate(weights, unseen, test_key)
        print(f"{when}: loss {loss:.3f}, {accuracy:.0%} right, on other parts of the photographs")

    report("Before")
    for number in trange(steps, file=sys.stdout, disable=None):
        weights, velocity = step(weights, velocity, seen, keys[number])
    report("After")


if __name__ == "__main__":
    main()
