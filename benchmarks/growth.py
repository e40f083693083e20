"""Plot how time on the CPU grows with the boxes, the regions and the threads."""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import matplotlib
import torch
import torchvision
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import cuvision
from benchmarks import scenes
from benchmarks.timing import race

_ROUNDS = 3
_MAX_FOR_TORCH = 30_000  # boxes; its time is quadratic


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.growth", description=__doc__)
    parser.add_argument("output", type=Path, help="an .svg or a .png")
    output = parser.parse_args().output
    torch.set_num_threads(cuvision.get_num_threads())
    figure = Figure((11, 3.4), layout="constrained")
    for draw, axes in zip((_boxes, _regions, _threads), figure.subplots(1, 3), strict=True):
        draw(axes)
        axes.grid(alpha=0.3)
        axes.legend(frameon=False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "cuvision"}):
        figure.savefig(output, metadata={"Date": None} if output.suffix == ".svg" else None)


def _milliseconds(calls: list[Callable[[], Any]]) -> float:
    return 1000 * race({"call": calls}, _ROUNDS)["call"]


def _boxes(axes: Axes) -> None:
    counts = [100, 300, 1000, 3000, 10_000, 30_000, 100_000, 300_000, 1_000_000]
    ours, theirs = [], []
    for count in counts:
        boxes, scores = scenes.scattered_boxes(count), scenes.varied_scores(count)[:8]
        ours.append(_milliseconds([partial(cuvision.nms, boxes, each, 0.5) for each in scores]))
        if count <= _MAX_FOR_TORCH:
            tensors = [map(torch.from_numpy, (boxes, each)) for each in scores]
            theirs.append(_milliseconds([partial(torchvision.ops.nms, *x, 0.5) for x in tensors]))
    axes.loglog(counts, ours, "o-", label="cuvision")
    axes.loglog(counts[: len(theirs)], theirs, "s--", label="torchvision")
    axes.set(title="nms on scattered boxes", xlabel="boxes", ylabel="ms")


def _regions(axes: Axes) -> None:
    features, counts = scenes.noise(2, 256, 100, 168), [3, 10, 30, 100, 300, 1000, 3000]
    for label, op, convert, style in [
        ("cuvision", cuvision.roi_align, lambda array: array, "o-"),
        ("torchvision", torchvision.ops.roi_align, torch.from_numpy, "s--"),
    ]:
        arrays = [map(convert, (features, scenes.regions(count, 2))) for count in counts]
        times = [_milliseconds([partial(op, *pair, 7, 1 / 8, 2)]) for pair in arrays]
        axes.loglog(counts, times, style, label=label)
    axes.set(title="roi_align on 2×256×100×168", xlabel="regions", ylabel="ms")


def _threads(axes: Axes) -> None:
    pooled = scenes.noise(2, 256, 100, 168), scenes.regions(1000, 2), 7, 1 / 8, 2
    sampled = scenes.noise(4, 64, 128, 128), scenes.turned_grid(4, 128, 128)
    most = cuvision.get_num_threads()
    # The last is twice as many as there are cores.
    counts = sorted({most, 2 * most, *(1 << power for power in range(most.bit_length()))})
    for call in [
        partial(cuvision.roi_align, *pooled),
        partial(cuvision.roi_align_backward, scenes.noise(1000, 256, 7, 7), *pooled),
        partial(cuvision.grid_sample, *sampled),
        partial(cuvision.box_iou, *[scenes.clustered_boxes(4000, 100)] * 2),
    ]:
        times = []
        for count in counts:
            cuvision.set_num_threads(count)
            times.append(_milliseconds([call]))
        axes.plot(counts, times, "o-", label=call.func.__name__)
    cuvision.set_num_threads(most)
    axes.set(title=f"on {most} cores", xlabel="threads", ylabel="ms", xticks=counts, ylim=0)


if __name__ == "__main__":
    main()
