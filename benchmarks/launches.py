"""The host's share of each op's GPU call, under the emulator with its kernels switched off."""

import argparse
import functools
import itertools
import re
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import cupy
import numpy as np

import cuvision
from benchmarks import scenes
from benchmarks.timing import format_seconds, print_header, print_row
from cuvision import nn
from cuvision._core.dtypes import FLOAT32
from cuvision._diagnostics.samples import samples
from cuvision._gpu.calls import plans
from tests.emulator import control

_ROUNDS, _CALLS = 15, 200
# As multiples of grid_sample's time.
_ONE_LAUNCH_LIMIT = 2
_LIMITS = {"warp": 2.5, "multiclass_nms": 2.5, "grid_sample_backward": 2.5}
_SIZED_BY_KERNELS = {"merge_boxes", "rle_encode"}  # they go on with counts that kernels write
_LIMITS |= {"conv2d": 4, "deform_conv2d": 4}


class Call(NamedTuple):
    op: str
    detail: str
    run: Callable[[], Any]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.launches", description=__doc__)
    parser.add_argument("--match", default="", help="time only the ops with this pattern")
    pattern = parser.parse_args().match
    print_header("Call", "Launches", "Repeated", "× `grid_sample`", "With new shapes")
    with control.host_side_only():
        calls = [*_every_op(), *_other_forms()]
        unit = next(call for call in calls if call.op == "grid_sample")
        for call in calls:
            if re.search(pattern, call.op):
                _print_times(call, unit)


def _every_op() -> Iterator[Call]:
    """The first of each op's calls in `python -m cuvision check`. Sizes do not change the time."""
    for name, (sample, *_) in samples(FLOAT32, "NCHW").items():
        if name in _SIZED_BY_KERNELS:
            continue
        op, arguments, options = sample.converted(cupy.asarray)
        yield Call(name, options.get("algo", ""), functools.partial(op, *arguments, **options))


def _other_forms() -> Iterator[Call]:
    def put(*shape: int, dtype: str = "f4") -> Any:
        return cupy.empty(shape, dtype)

    call = functools.partial
    frame, planes = put(1, 1080, 1920, 3, dtype="u1"), put(1, 3, 640, 640, dtype="f2")
    matrices = itertools.cycle(np.eye(2, 3) + scenes.noise(1000, 2, 3) / 10)
    options = {"fill": 114, "scale": 1 / 255, "layout": "NHWC", "out_layout": "NCHW"}
    yield Call(
        "warp",
        "letterbox, with a new matrix each time",
        lambda: cuvision.warp(frame, next(matrices), 640, **options, dtype="float16"),
    )
    letterbox = cuvision.letterbox_matrix((1080, 1920), 640)
    yield Call(
        "warp",
        "letterbox into `out`",
        call(cuvision.warp, frame, letterbox, 640, **options, out=planes),
    )
    frames = [put(720 + 8 * n, 1280, 3, dtype="u1") for n in range(8)]
    yield Call("letterbox", "a list of eight", call(cuvision.letterbox, frames, 640, scale=1 / 255))
    rows = put(1, 84, 8400, dtype="f2").transpose(0, 2, 1)
    options_of_yolo = {"score_threshold": 0.25, "multi_label": False, "fmt": "cxcywh"}
    yield Call(
        "multiclass_nms",
        "a YOLO head",
        call(cuvision.multiclass_nms, rows[..., :4], rows[..., 4:], 0.7, **options_of_yolo),
    )
    found = cuvision.multiclass_nms(rows[..., :4], rows[..., 4:], 0.7, **options_of_yolo)
    yield Call("Detections.gather", "", call(found.gather, rows[..., 52:]))
    to_frame = {
        "inverse": True,
        "fmt": "cxcywh",
        "out_fmt": "xyxy",
        "clip": np.array([[1080, 1920]]),
    }
    yield Call(
        "transform_boxes",
        "with `out_fmt` and `clip`",
        call(cuvision.transform_boxes, found.boxes, letterbox[None], **to_frame),
    )
    pyramid, scales = [put(2, 256, 200 >> n, 336 >> n) for n in range(4)], 0.25 / 2 ** np.arange(4)
    yield Call(
        "multiscale_roi_align",
        "four levels",
        call(cuvision.multiscale_roi_align, pyramid, put(1000, 5), 7, scales.tolist(), 2),
    )
    weight, bias = put(128, 128, 3, 3), put(128)
    for algo, layout in (
        ("auto", "NCHW"),
        ("gemm", "NCHW"),
        ("gemm", "NHWC"),
        ("winograd", "NCHW"),
    ):
        images = put(2, 128, 50, 84) if layout == "NCHW" else put(2, 50, 84, 128)
        convolve = call(nn.conv2d, images, weight, bias, padding=1, algo=algo, layout=layout)
        yield Call("conv2d", f"{algo}, {layout}", convolve)
    halves = put(2, 128, 50, 84, dtype="f2"), put(128, 128, 3, 3, dtype="f2"), put(128, dtype="f2")
    yield Call("conv2d", "auto, float16", call(nn.conv2d, *halves, padding=1))


def _print_times(call: Call, unit: Call) -> None:
    def with_new_shapes() -> None:
        plans.clear()
        call.run()

    call.run()
    with control.counting() as counts:
        call.run()
    # Each round times both, so that a busy moment on the machine does not bend their ratio.
    rounds = [(_seconds(call.run), _seconds(unit.run)) for _ in range(_ROUNDS)]
    ratio = statistics.median(own / units for own, units in rounds)
    limit = _LIMITS.get(call.op, _ONE_LAUNCH_LIMIT if counts.launches == 1 else None)
    verdict = "" if limit is None else f" ({'≤' if ratio <= limit else 'MISSES'} {limit:g})"
    print_row(
        f"`{call.op}`{', ' * bool(call.detail)}{call.detail}",
        str(counts.launches),
        format_seconds(statistics.median(own for own, _ in rounds)),
        f"{ratio:.1f}{verdict}",
        format_seconds(min(_seconds(with_new_shapes) for _ in range(3))),
    )


def _seconds(run: Callable[[], Any]) -> float:
    """Of a whole call, until its result has been dropped."""
    start = time.perf_counter()
    for _ in range(_CALLS):
        run()
    return (time.perf_counter() - start) / _CALLS


if __name__ == "__main__":
    main()
