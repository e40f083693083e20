"""Print what `cuvision.torch` and `cuvision.jax` add to a small call on the CPU."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import torch

import cuvision
import cuvision.jax
import cuvision.torch
from benchmarks import scenes
from benchmarks.timing import format_seconds, print_header, print_row, race

# For each op: its arrays, and then its other arguments.
_CALLS = {
    "box_iou": ([scenes.noise(4, 4)] * 2, ()),
    "sigmoid_focal_loss": ([scenes.noise(4, 4)] * 2, (0.25, 2, "sum")),
    "roi_align": ([scenes.noise(1, 4, 8, 8), scenes.noise(1, 2, 4)], (2, 0.5, 2, True)),
    "grid_sample": ([scenes.noise(1, 4, 8, 8), scenes.noise(1, 4, 4, 2)], ()),
    "deform_conv2d": (
        [scenes.noise(*shape) for shape in [(4, 4, 4), (18, 2, 2), (4, 4, 3, 3)]],
        (),
    ),
}
_ROUNDS = 7


def _contestants(name: str, arrays: list[Any], options: tuple[Any, ...]) -> dict[str, Any]:
    tensors, on_jax = list(map(torch.tensor, arrays)), jax.device_put(arrays)
    leaves = [tensors[0].clone().requires_grad_(), *tensors[1:]]
    in_torch, in_jax = getattr(cuvision.torch, name), getattr(cuvision.jax, name)

    def finished(function: Callable[..., Any]) -> Callable[[], Any]:
        return lambda: function(*on_jax).block_until_ready()

    return {
        "Plain call": functools.partial(getattr(cuvision, name), *map(np.array, arrays), *options),
        "torch": functools.partial(in_torch, *tensors, *options),
        "torch, recording": functools.partial(in_torch, *leaves, *options),
        "JAX, under `jit`": finished(jax.jit(lambda *given: in_jax(*given, *options))),
        "JAX, eager": finished(lambda *given: in_jax(*given, *options)),
    }


def main() -> None:
    for number, (name, call) in enumerate(_CALLS.items()):
        contestants = _contestants(name, *call)
        if not number:
            print_header("Op", *contestants)
        times = race({key: [function] for key, function in contestants.items()}, _ROUNDS, pause=0)
        plain, *others = times.values()
        print_row(
            f"`{name}`", format_seconds(plain), *[f"+{(t - plain) * 1e6:.0f} µs" for t in others]
        )


main()
