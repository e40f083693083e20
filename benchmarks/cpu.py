"""The table of speeds on the CPU."""

import functools
import platform
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch

import cuvision
from benchmarks.case import Case, Row, agrees, tolerance_for
from benchmarks.timing import (
    Calls,
    Figures,
    format_ratio,
    format_seconds,
    print_header,
    print_row,
    race,
)

_PACKAGES = ("numpy", "numba", "torch", "torchvision", "onnxruntime", "openvino", "scipy")
_PACKAGES += ("pillow", "pic-scale", "pycocotools")

RATIOS = "× torch", "× fastest peer"
OWN_FIGURES = "cuvision", *RATIOS  # the other figures of a row are the peers' times
COLUMNS = "Work", "cuvision", "torch", "Other peers", *RATIOS


def describe_machine() -> str:
    versions = ", ".join(f"{name} {version(name)}" for name in _PACKAGES)
    threads = cuvision.get_num_threads()
    return f"{_processor()}, {threads} threads; {versions}, OpenCV {cv2.__version__}"


def run(rows: list[Row], rounds: int) -> dict[str, Figures]:
    torch.set_num_threads(cuvision.get_num_threads())
    cv2.setNumThreads(cuvision.get_num_threads())
    print(f"\n{describe_machine()}")
    print_header(*COLUMNS)
    table = {}
    for row in rows:
        times = race(_contestants(row, row.build(1, True)), rounds)
        ours = times.pop("cuvision")
        ratios = times["torch"] / ours, min(times.values()) / ours
        table[row.label] = times | dict(zip(OWN_FIGURES, (ours, *ratios), strict=True))
        print_row(*cells(row, table[row.label]))
    return table


def cells(row: Row, figures: Figures) -> list[str]:
    others = [name for name in figures if name not in ("torch", *OWN_FIGURES)]
    return [
        row.label,
        format_seconds(figures["cuvision"]),
        format_seconds(figures["torch"]),
        ", ".join(f"{name} {format_seconds(figures[name])}" for name in others),
        *map(format_ratio, map(figures.get, RATIOS), (row.torch_target, row.peer_target)),
    ]


def _contestants(row: Row, case: Case) -> dict[str, Calls]:
    """Each library's calls, once its result is seen to agree with torch's in float32."""
    ours, theirs = [], []
    for data, *others in case.variants:
        data = data.astype(row.dtype, copy=False)
        if row.channels_last:
            data = np.ascontiguousarray(data.transpose(0, 2, 3, 1))
            ours.append(functools.partial(_channels_last, case.ours, data, *others))
            data = data.transpose(0, 3, 1, 2)
        else:
            ours.append(functools.partial(case.ours, data, *others))
        others = [other.astype(row.dtype) if row.dtype == "float16" else other for other in others]
        theirs.append(functools.partial(case.torch, *map(torch.from_numpy, (data, *others))))
    checked: dict[str, Calls] = {"cuvision": ours}
    # The other peers take the arrays only as the case has them.
    if row.dtype == case.variants[0][0].dtype and not row.channels_last:
        for name, prepare in case.peers.items():
            checked[name] = [prepare(*variant) for variant in case.variants]
    expected = case.digest("torch", case.torch(*map(torch.from_numpy, case.variants[0])))
    for name, calls in checked.items():
        result, tolerance = case.digest(name, calls[0]()), tolerance_for(row.dtype)
        is_close = name in case.approximate and np.abs(result - expected).mean() < tolerance / 2
        if not (is_close or agrees(result, expected, tolerance)):
            raise SystemExit(f"{row.label}: {name} and torch disagree")
    return {**checked, "torch": theirs}


def _channels_last(op: Callable[..., Any], data: Any, *others: Any) -> Any:
    return op(data, *others, layout="NHWC").transpose(0, 3, 1, 2)


def _processor() -> str:
    from llvmlite.binding import get_host_cpu_name

    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.partition(": ")[2] for line in lines if line.startswith("model name")]
    return f"{names[0] if names else platform.processor()} ({get_host_cpu_name()})"
