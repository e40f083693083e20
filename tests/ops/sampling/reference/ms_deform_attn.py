"""Deformable attention by its definition: `grid_sample` on each level, with a head as an image."""

import numpy as np

from tests.ops.sampling.reference.grid_sample import grid_gradient, grid_sample, input_gradient


def _by_head(array):
    """[B, n, heads, ...] as [B * heads, n, ...]."""
    return array.astype(np.float64).swapaxes(1, 2).reshape(-1, array.shape[1], *array.shape[3:])


def _by_image(array, heads):
    return array.reshape(-1, heads, *array.shape[1:]).swapaxes(1, 2)


def _levels(value, sizes, locations, weights):
    """For each level: its images, its grids, and their weights."""
    pixels = np.split(_by_head(value), np.cumsum([h * w for h, w in sizes])[:-1], 1)
    for level, size in enumerate(sizes):
        images = pixels[level].swapaxes(1, 2).reshape(len(pixels[level]), -1, *size)
        yield images, 2 * _by_head(locations)[:, :, level] - 1, _by_head(weights)[:, None, :, level]


def ms_deform_attn(value, sizes, locations, weights, sample=grid_sample):
    levels = _levels(value, sizes, locations, weights)
    total = sum((sample(images, grid) * shares).sum(3) for images, grid, shares in levels)
    return _by_image(total.swapaxes(1, 2), value.shape[2]).reshape(*weights.shape[:2], -1)


def attention_gradients(grads, value, sizes, locations, weights):
    heads = value.shape[2]
    grads = _by_head(grads.reshape(*grads.shape[:2], heads, -1)).swapaxes(1, 2)[..., None]
    of_value, of_locations, of_weights = [], [], []
    for images, grid, shares in _levels(value, sizes, locations, weights):
        planes = input_gradient(grads * shares, images, grid)
        of_value.append(planes.reshape(*planes.shape[:2], -1).swapaxes(1, 2))
        of_locations.append(2 * grid_gradient(grads * shares, images, grid))
        of_weights.append((grads * grid_sample(images, grid)).sum(1))
    return {
        "value": _by_image(np.concatenate(of_value, 1), heads),
        "sampling_locations": _by_image(np.stack(of_locations, 2), heads),
        "attention_weights": _by_image(np.stack(of_weights, 2), heads),
    }
