"""Call overhead, import, first call and memory, each against its limit."""

import dataclasses
import functools
import itertools
import os
import statistics
import subprocess
import sys
import tempfile
import tracemalloc
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeAlias

import numba
import numpy as np

import cuvision
from benchmarks import scenes
from benchmarks.timing import Figures, format_seconds, print_header, print_row, race, wall_time
from cuvision._cpu.threads import run_tasks

_MB = 1e6
COLUMNS = "Measure", "Result", "Limit"
_SPELLINGS: dict[str, Callable[[float], str]] = {
    "seconds": format_seconds,
    "bytes": lambda size: f"{size / _MB:.1f} MB",
    "ratio": "{:.1f}×".format,
}

Measures: TypeAlias = Iterator[tuple[str, str, float, float]]  # label, unit, value and limit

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
    "paste_masks": "scenes.noise(5, 28, 28), scenes.noise(5, 4), 36",
    "sigmoid_focal_loss_backward": "1, *[scenes.noise(99, 80)] * 2, reduction='sum'",
    "complete_box_iou_loss_backward": "1, *[scenes.clustered_boxes(99, 9)] * 2, 'sum'",
    "box_iou_backward, rotated": "scenes.noise(9, 9), *[scenes.rotated_boxes(9, 3)] * 2, 'xywhr'",
    "ms_deform_attn": _ATTENDED,
    "ms_deform_attn_backward": f"scenes.noise(1, 9, 256), {_ATTENDED}",
    "deform_conv2d": _DEFORMED,
    "deform_conv2d_backward": f"scenes.noise(1, 64, 38, 38), {_DEFORMED}",
    "nn.conv2d": _CONVOLVED,
    "nn.conv2d_backward": f"scenes.noise(1, 64, 38, 38), {_CONVOLVED}",
    "nn.max_pool2d": "scenes.noise(1, 64, 80, 80), 2",
    "nn.batch_norm": "scenes.noise(1, 64, 40, 40), None, None, training=True",
}
_HEAD = "frame, rows = scenes.frames(1080, 1920, 3), scenes.noise(1, 84, 8400).swapaxes(1, 2)"
_DETECT = """
batch = cuvision.letterbox(frame, 640, scale=1 / 255)
found = cuvision.multiclass_nms(
    rows[..., :4], rows[..., 4:], 0.7, score_threshold=0.25, multi_label=False, fmt="cxcywh"
)
cuvision.transform_boxes(
    found.boxes, batch.matrices, inverse=True, fmt="cxcywh", out_fmt="xyxy", clip=batch.sizes
)"""
_COINS = """
from examples.coins import *
photo = data.coins().astype(np.float32) / 255
candidates, grid = match_discs(photo), swirl_grid(*photo.shape)"""
_DEMO = """
coins = candidates[0][cuvision.nms(*candidates, MAX_OVERLAP)]
cuvision.roi_align(photo[None, None], [coins], CROP, aligned=True)
cuvision.grid_sample(photo[None, None], grid[None], "bicubic", "reflection")"""
_TRIVIAL = "import numba\n@numba.njit(cache=True)\ndef first(array):\n    return array[0]\n"


def run(rounds: int) -> dict[str, Figures]:
    print_header(*COLUMNS)
    table = {}
    measures = _overhead(rounds), _hand_over(), _start_up(rounds), _memory(), _many_boxes(rounds)
    for label, unit, value, limit in itertools.chain(*measures):
        table[label] = {unit: value, "limit": limit}
        print_row(*cells(label, table[label]))
    return table


def cells(label: str, figures: Figures) -> list[str]:
    (unit, value), (_, limit) = figures.items()
    spell = _SPELLINGS[unit]
    return [label, spell(value), spell(limit) + " MISSED" * (value > limit)]


def _overhead(rounds: int) -> Measures:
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
        yield label, "seconds", seconds, 25e-6


def _hand_over() -> Measures:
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
        yield f"Handing work to a second thread{detail}", "seconds", seconds, 30e-6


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


def _start_up(rounds: int) -> Measures:
    with tempfile.TemporaryDirectory() as folder:

        def time_of(setup: str, statement: str) -> float:
            return _time_in_new_process(setup, statement, folder)

        def warm_time_of(setup: str, statement: str) -> float:
            time_of(setup, statement)
            return statistics.median(time_of(setup, statement) for _ in range(rounds))

        yield (
            "`import cuvision`, after NumPy",
            "seconds",
            warm_time_of("import numpy", "import cuvision"),
            0.05,
        )
        Path(folder, "trivial.py").write_text(_TRIVIAL)
        trivial = warm_time_of("import numpy", "import trivial; trivial.first(numpy.ones(1))")
        for label, setup, statement, limit in _first_calls():
            for file in Path(folder).glob("*.bin"):
                file.unlink()
            yield f"First {label}, compiling", "seconds", time_of(setup, statement), limit
            yield f"First {label}, cached", "seconds", time_of(setup, statement), trivial + 0.3


def _first_calls() -> Iterator[tuple[str, str, str, float]]:
    """Each one's label, its set-up, the statement to time, and the limit in seconds."""
    imports = "import cuvision, functools\nfrom benchmarks import scenes\n"
    yield "`letterbox`, `multiclass_nms` and `transform_boxes`", imports + _HEAD, _DETECT, 5
    yield "`nms`, `roi_align` and `grid_sample` of the demo", _COINS, _DEMO, 5
    for label, arguments in _FIRST_CALLS.items():
        op, comma, kind = label.partition(",")
        setup = f"{imports}call = functools.partial(cuvision.{op}, {arguments})"
        yield f"`{op}`{comma}{kind}", setup, "call()", 5


def _memory() -> Measures:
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
        yield label, "bytes", extra, limit


def _many_boxes(rounds: int) -> Measures:
    call = functools.partial
    boxes, scores = _suppress(300_000).args[:2]
    batched = call(cuvision.batched_nms, boxes, scores, np.zeros(len(boxes), int), 0.5)
    label = "`multiclass_nms` keeping all it can of 300,000 boxes, against `batched_nms`"
    yield _ratio(label, _detect_all(300_000), batched, 2, rounds)
    boxes, scores = scenes.clustered_boxes(10**5, 300), scenes.noise(10**5)
    labels = np.random.default_rng(0).integers(0, 1203, len(boxes))
    classes = [np.flatnonzero(labels == label) for label in range(1203)]
    yield _ratio(
        "`soft_nms` on 100,000 boxes in 1,203 classes, against a loop over the classes",
        call(cuvision.soft_nms, boxes, scores, idxs=labels),
        lambda: [cuvision.soft_nms(boxes[own], scores[own]) for own in classes],
        1,
        rounds,
    )
    seconds = race({"nms": [_suppress(10**6)]}, rounds)["nms"]
    yield "`nms` on 1,000,000 scattered boxes", "seconds", seconds, 1


def _ratio(
    label: str, call: Callable[[], Any], unit: Callable[[], Any], limit: float, rounds: int
) -> tuple[str, str, float, float]:
    times = race({"unit": [unit], "call": [call]}, rounds)
    return label, "ratio", times["call"] / times["unit"], limit


def _suppress(count: int) -> functools.partial[Any]:
    return functools.partial(cuvision.nms, scenes.scattered_boxes(count), scenes.noise(count), 0.5)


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
