"""The host's share of a GPU call, under the emulator with its kernels switched off."""

import functools
import statistics
import time
from collections.abc import Callable
from typing import Any

import cupy
import numpy as np

import cuvision
from benchmarks import scenes
from benchmarks.timing import format_seconds, print_header, print_row
from tests.emulator import control

_LIMIT = 30e-6  # to the first launch, for the core ops
_CALLS = 3000


def main() -> None:
    call, put = functools.partial, cupy.asarray
    boxes, scores = put(scenes.clustered_boxes(1000, 50)), put(scenes.noise(1000))
    features, regions = put(scenes.noise(2, 256, 100, 168)), put(scenes.regions(1000, 2))
    grid, head = put(scenes.turned_grid(2, 100, 168)), scenes.detector_head(1, 8400, 80, 0.03)
    frame, matrix = put(scenes.frames(1080, 1920, 3)), cuvision.letterbox_matrix((1080, 1920), 640)
    letterbox = {"fill": 114, "scale": 1 / 255, "layout": "NHWC", "out_layout": "NCHW"}
    core = {
        "`nms`": call(cuvision.nms, boxes, scores, 0.5),
        "`roi_align`": call(cuvision.roi_align, features, regions, 7, 1 / 8, 2),
        "`grid_sample`": call(cuvision.grid_sample, features, grid),
    }
    others = {
        "`warp`": call(cuvision.warp, frame, matrix, 640, **letterbox, dtype=np.dtype("f2")),
        "`multiclass_nms`": call(
            cuvision.multiclass_nms, *map(put, head), 0.5, score_threshold=0.25
        ),
    }
    print_header("Call", "To the first launch", "To the last", "To the first, with new shapes")
    with control.host_side_only():
        for label, op in (core | others).items():
            first, last = _time_to_launches(op, lambda: None)
            unplanned, _ = _time_to_launches(op, cuvision._gpu.plans._plans.clear)
            verdict = f" ({'≤' if first <= _LIMIT else 'MISSES'} 30)" if label in core else ""
            print_row(
                label, format_seconds(first) + verdict, *map(format_seconds, (last, unplanned))
            )


def _time_to_launches(op: Callable[[], Any], prepare: Callable[[], Any]) -> list[float]:
    counters, samples = control.running_totals(), []
    for _ in range(_CALLS):
        prepare()
        counters.first_launch_time = 0
        start = time.monotonic_ns()
        op()
        samples.append((counters.first_launch_time - start, counters.last_launch_time - start))
    return [statistics.median(column) / 1e9 for column in zip(*samples, strict=True)]


if __name__ == "__main__":
    main()
