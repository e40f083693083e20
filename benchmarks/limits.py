"""Call overhead, import, first call, memory and growth, each against its limit."""

import dataclasses
import functools
import os
import statistics
import subprocess
import sys
import tempfile
import tracemalloc
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numba
import numpy as np

import cuvision
from benchmarks import scenes
from benchmarks.timing import format_seconds, print_header, print_row, race, wall_time
from cuvision._cpu.threads import run_tasks

_MB = 1e6
_MAX_GROWTH = 15  # times the time, for ten times the work

# Arguments large enough to need all of an op's kernels.
_BOXES = "scenes.clustered_boxes(3000, 100), scenes.noise(3000)"
_ROTATED = "scenes.rotated_boxes(3000, 100), scenes.noise(3000)"
_REGIONS = "scenes.noise(1, 64, 25, 42), scenes.regions(100, 1), 7, 1 / 32"
_SAMPLED = "scenes.noise(1, 3, 300, 300), scenes.turned_grid(1, 300, 300)"
_ATTENDED = "*scenes.attention([(4, 4)], 1, 9)"
_CONVOLVED = "scenes.noise(1, 64, 40, 40), scenes.noise(64, 64, 3, 3)"
_DEFORMED = "scenes.noise(1, 64, 40, 40), scenes.noise(1, 18, 38, 38), scenes.noise(64, 64, 3, 3)"
_FIRST_CALLS = {
    "nms": f"{_BOXES}, 0.5",
    "nms, rotated": f"{_ROTATED}, 0.5, fmt='cxcywhr'",
    "batched_nms": f"{_BOXES}, scenes.noise(3000, seed=1) ** 8 // 0.1, 0.5",
    "soft_nms": _BOXES,
    "soft_nms, rotated": f"{_ROTATED}, fmt='cxcywhr'",
    "multiclass_nms": "*scenes.detector_head(1, 300, 9, 0.1), 0.5, score_threshold=0.25",
    "prototype_masks": "scenes.noise(32, 9, 9), scenes.noise(5, 32), scenes.noise(5, 4), 36",
    "rle_encode": "scenes.noise(2, 99, 99) > 0.5",
    "box_iou, rotated": "*[scenes.rotated_boxes(30, 9)] * 2, 'cxcywhr'",
    "roi_align": _REGIONS,
    "roi_align_backward": f"scenes.noise(100, 64, 7, 7), {_REGIONS}",
    "roi_align_rotated": "scenes.noise(1, 64, 25, 42), [scenes.rotated_boxes(99, 9)], 7, 1 / 32",
    "grid_sample": "scenes.noise(1, 64, 32, 32), scenes.turned_grid(1, 32, 32), 'bicubic'",
    "grid_sample, planes": _SAMPLED,
    "grid_sample_backward": f"scenes.noise(1, 3, 300, 300), {_SAMPLED}",
    "warp": "scenes.frames(99, 99, 3), [[1, 0, 0], [0, 1, 0]], 64, layout='NHWC'",
    "letterbox": "scenes.frames(99, 99, 3), 64",
    "ms_deform_attn": _ATTENDED,
    "ms_deform_attn_backward": f"scenes.noise(1, 9, 256), {_ATTENDED}",
    "deform_conv2d": _DEFORMED,
    "deform_conv2d_backward": f"scenes.noise(1, 64, 38, 38), {_DEFORMED}",
    "nn.conv2d": _CONVOLVED,
    "nn.conv2d_backward": f"scenes.noise(1, 64, 38, 38), {_CONVOLVED}",
    "nn.max_pool2d": "scenes.noise(1, 64, 80, 80), 2",
    "nn.batch_norm": "scenes.noise(1, 64, 40, 40), None, None, training=True",
}
_TRIVIAL = "import numba\n@numba.njit(cache=True)\ndef first(array):\n    return array[0]\n"


def run(rounds: int) -> None:
    print_header("Measure", "Result", "Limit")
    _overhead(rounds)
    _hand_over()
    _start_up(rounds)
    _memory()
    _growth(rounds)


def _report(label: str, value: float, limit: float, spell: Callable[[float], str]) -> None:
    print_row(label, spell(value), spell(limit) + (" MISSED" if value > limit else ""))


def _overhead(rounds: int) -> None:
    image = scenes.noise(1, 1, 25, 42)
    boxes, scores = scenes.clustered_boxes(10, 3), scenes.noise(10)
    call = functools.partial
    on_ten_boxes = [
        call(cuvision.nms, boxes, scores, 0.5),
        call(cuvision.batched_nms, boxes, scores, np.arange(10) % 3, 0.5),
        call(cuvision.soft_nms, boxes, scores),
        call(
            cuvision.multiclass_nms, *scenes.detector_head(1, 10, 3, 1), 0.5, score_threshold=0.25
        ),
        call(cuvision.box_iou, boxes, boxes),
        call(cuvision.transform_boxes, boxes, np.eye(3)),
        call(cuvision.box_convert, boxes, "xyxy", "cxcywh"),
    ]
    calls = {f"`{op.func.__name__}` on ten boxes": op for op in on_ten_boxes} | {
        "`roi_align` on ten boxes, one channel, 2×2": call(
            cuvision.roi_align, image, scenes.regions(10, 1), 2, 1 / 32, 2
        ),
        "`grid_sample` at ten locations": call(
            cuvision.grid_sample, image, scenes.turned_grid(1, 2, 5)
        ),
        "`warp` to ten locations": call(cuvision.warp, image, np.eye(3), (2, 5)),
    }
    times = race({label: [op] for label, op in calls.items()}, rounds)
    for label, seconds in times.items():
        _report(label, seconds, 25e-6, format_seconds)


def _hand_over() -> None:
    """How much longer two threads take for two tasks than one thread takes for one."""

    def work(tasks: Iterator[int]) -> None:
        for steps in tasks:
            _spin(steps)

    def median_time(threads: int, pause: int) -> float:
        call, times = functools.partial(run_tasks, work, [100_000] * threads, threads), []
        for _ in range(2000):
            _spin(pause)
            times.append(wall_time(call))
        return statistics.median(times)

    for detail, pause in (("", 0), (" that has been idle", 500_000)):
        seconds = median_time(2, pause) - median_time(1, pause)
        _report(f"Handing work to a second thread{detail}", seconds, 30e-6, format_seconds)


@numba.njit(nogil=True)
def _spin(steps: int) -> float:
    value = 1.0
    for _ in range(steps):
        value = value * 0.999 + 1
    return value


def _time_in_new_process(setup: str, statement: str, folder: str) -> float:
    lines = [setup, "from time import perf_counter as now", "start = now()", statement]
    code = "\n".join([*lines, "print(now() - start)"])
    path = os.pathsep.join([folder, str(Path(__file__).parents[1])])
    environment = {**os.environ, "CUVISION_CACHE_DIR": folder, "PYTHONPATH": path}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
    return float(subprocess.check_output([sys.executable, "-c", code], env=environment))


def _start_up(rounds: int) -> None:
    with tempfile.TemporaryDirectory() as folder:

        def first_and_later(setup: str, statement: str) -> tuple[float, float]:
            first, *later = (
                _time_in_new_process(setup, statement, folder) for _ in range(rounds + 1)
            )
            return first, statistics.median(later)

        _, seconds = first_and_later("import numpy", "import cuvision")
        _report("`import cuvision`, after NumPy", seconds, 0.05, format_seconds)
        Path(folder, "trivial.py").write_text(_TRIVIAL)
        _, trivial = first_and_later("import numpy", "import trivial; trivial.first(numpy.ones(1))")
        for label, arguments in _FIRST_CALLS.items():
            op, comma, kind = label.partition(",")
            for file in Path(folder).glob("*.bin"):
                file.unlink()
            setup = "import cuvision, functools\nfrom benchmarks import scenes\n"
            setup += f"call = functools.partial(cuvision.{op}, {arguments})"
            cold, cached = first_and_later(setup, "call()")
            _report(f"First `{op}`{comma}{kind}, compiling", cold, 5, format_seconds)
            _report(f"First `{op}`{comma}{kind}, cached", cached, trivial + 0.3, format_seconds)


def _memory() -> None:
    """Kernels allocate nothing, so NumPy's own account of its arrays is the whole of it."""
    features, frames = scenes.noise(2, 256, 100, 168), scenes.noise(1, 32, 1080, 1920)
    deformed = frames, scenes.noise(1, 18, 270, 480), scenes.noise(32, 32, 3, 3)
    calls = {
        "100,000 boxes": _suppress(10**5),
        "1,000,000 boxes": _suppress(10**6),
        "4,000² rotated boxes": functools.partial(
            cuvision.box_iou, *[scenes.rotated_boxes(4000, 100)] * 2, "cxcywhr"
        ),
        "8 × 8,400 × 80, no threshold": functools.partial(
            cuvision.multiclass_nms,
            *scenes.detector_head(8, 8400, 80, 0.03),
            0.5,
            score_threshold=None,
        ),
        "50 masks of 1080p": functools.partial(
            cuvision.prototype_masks,
            scenes.noise(32, 160, 160),
            scenes.noise(50, 32),
            scenes.clustered_boxes(50, 50),
            (1080, 1920),
            stride=12,
        ),
        "1,000 regions of 2×256×100×168": _pool(features, 1000),
        "the same": functools.partial(
            cuvision.roi_align_backward,
            scenes.noise(1000, 256, 7, 7),
            features,
            scenes.regions(1000, 2),
            7,
            1 / 8,
        ),
        "2×256×100×168": _sample(features),
        "1×32×1080×1920": _sample(frames),
        "1×3×1080×1920": functools.partial(
            cuvision.grid_sample_backward, frames[:, :3], *_sample(frames[:, :3]).args
        ),
        "a uint8 4K frame": functools.partial(
            cuvision.warp, scenes.frames(2160, 3840, 3), np.eye(3), (2160, 3840), layout="NHWC"
        ),
        "12 MP, by Lanczos to 4×3": functools.partial(
            cuvision.resize, scenes.frames(3000, 4000, 3), (3, 4), mode="lanczos", layout="NHWC"
        ),
        "an encoder's 22,223 queries": functools.partial(
            cuvision.ms_deform_attn_backward,
            scenes.noise(1, 22_223, 256),
            *scenes.attention(scenes.ENCODER_LEVELS, 1, None),
        ),
        **{
            f'1×32×1080×1920, `"{algo}"`': functools.partial(
                cuvision.nn.conv2d, frames, scenes.noise(32, 32, 3, 3), algo=algo
            )
            for algo in ("direct", "gemm", "winograd")
        },
        "1×32×1080×1920, stride 4": functools.partial(cuvision.deform_conv2d, *deformed, stride=4),
        "those": functools.partial(
            cuvision.deform_conv2d_backward, scenes.noise(1, 32, 270, 480), *deformed, stride=4
        ),
    }
    for label, call in calls.items():
        call()
        tracemalloc.start()
        result = call()
        arrays = vars(result).values() if dataclasses.is_dataclass(result) else [result]
        extra = tracemalloc.get_traced_memory()[1] - sum(
            array.nbytes for array in arrays if array is not None
        )
        tracemalloc.stop()
        limit = sum(getattr(array, "nbytes", 0) for array in call.args[:2]) + 64 * _MB
        if "conv2d" in call.func.__name__:  # every input counts, and there is a column buffer
            limit = sum(array.nbytes for array in call.args) + 128 * _MB
        label = f"Memory beyond the result, `{call.func.__name__}` on {label}"
        _report(label, extra, limit, lambda size: f"{size / _MB:.1f} MB")


def _growth(rounds: int) -> None:
    features, call = scenes.noise(2, 64, 100, 168), functools.partial
    crowd = call(_suppress, scene=scenes.crowded_boxes, threshold=0.7)
    diagonals = call(_suppress, scene=scenes.thin_diagonals, fmt="cxcywhr")
    for label, make_call, count in [
        ("`nms` on {:,} scattered boxes", _suppress, 10_000),
        ("`nms` on {:,} scattered boxes", _suppress, 100_000),
        ("`nms` at 0.7 on a crowd of {:,}", crowd, 100_000),
        ("`nms` on {:,} thin diagonal boxes", diagonals, 1_000),
        ("`multiclass_nms` keeping all it can of {:,} scattered boxes", _detect_all, 30_000),
        ("`roi_align` on {:,} regions", call(_pool, features), 3_000),
        ("`grid_sample` on {:,} VGA images", lambda n: _sample(scenes.noise(n, 3, 480, 640)), 10),
    ]:
        label = f"{label.format(10 * count)}, against {count:,}"
        _report_ratio(label, make_call(10 * count), make_call(count), _MAX_GROWTH, rounds)
    boxes, scores = _suppress(300_000).args[:2]
    batched = call(cuvision.batched_nms, boxes, scores, np.zeros(len(boxes), int), 0.5)
    label = "`multiclass_nms` on those 300,000, against `batched_nms`"
    _report_ratio(label, _detect_all(300_000), batched, 2, rounds)
    boxes, scores = scenes.clustered_boxes(10**5, 300), scenes.noise(10**5)
    labels = np.random.default_rng(0).integers(0, 1203, len(boxes))
    classes = [np.flatnonzero(labels == label) for label in range(1203)]
    _report_ratio(
        "`soft_nms` on 100,000 boxes in 1,203 classes, against a loop over the classes",
        call(cuvision.soft_nms, boxes, scores, idxs=labels),
        lambda: [cuvision.soft_nms(boxes[own], scores[own]) for own in classes],
        1,
        rounds,
    )
    seconds = race({"nms": [_suppress(10**6)]}, rounds)["nms"]
    _report("`nms` on 1,000,000 scattered boxes", seconds, 1, format_seconds)


def _report_ratio(
    label: str, call: Callable[[], Any], unit: Callable[[], Any], limit: float, rounds: int
) -> None:
    times = race({"unit": [unit], "call": [call]}, rounds)
    _report(label, times["call"] / times["unit"], limit, "{:.1f}×".format)


def _suppress(
    count: int, scene: Any = scenes.scattered_boxes, threshold: float = 0.5, **options: Any
) -> functools.partial[Any]:
    return functools.partial(cuvision.nms, scene(count), scenes.noise(count), threshold, **options)


def _detect_all(count: int) -> functools.partial[Any]:
    boxes, scores, threshold = _suppress(count).args
    return functools.partial(
        cuvision.multiclass_nms, boxes[None], scores[None, :, None], threshold,
        score_threshold=None, max_detections=count,
    )  # fmt: skip


def _pool(features: scenes.Floats, count: int) -> functools.partial[Any]:
    return functools.partial(cuvision.roi_align, features, scenes.regions(count, 2), 7, 1 / 8, 2)


def _sample(images: scenes.Floats) -> functools.partial[Any]:
    grid = scenes.turned_grid(len(images), *images.shape[2:])
    return functools.partial(cuvision.grid_sample, images, grid)
