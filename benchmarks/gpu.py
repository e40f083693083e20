"""The table of speeds on a GPU, beside torch's and torchvision's own kernels."""

import functools
import itertools
import os
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

import torch

from benchmarks.case import Case, Row, agrees, tolerance_for
from benchmarks.timing import (
    Calls,
    format_ratio,
    format_seconds,
    print_header,
    print_row,
    race,
    wall_time,
)

_MOST_COPIES = 64  # tiny inputs stay in the L2 cache, as they do behind a detector


def run(rows: list[Row], rounds: int, is_small: bool) -> bool:
    """Whether every row could be timed. `is_small` is for a rehearsal under the emulator."""
    try:
        import cupy

        device = cupy.cuda.runtime.getDeviceProperties(cupy.cuda.runtime.getDevice())
    except (ImportError, RuntimeError) as error:
        print(f"\nNo GPU to time ({type(error).__name__}: {error})")
        return not os.environ.get("CUVISION_REQUIRE_GPU")

    source, target = cupy.zeros((2, 1 << (16 if is_small else 28)), cupy.uint8)
    copy = functools.partial(target.data.copy_from_device_async, source.data, source.nbytes)

    def on_device(call: Callable[[], Any]) -> float:
        start, stop = cupy.cuda.Event(), cupy.cuda.Event()
        copy()  # keeps the GPU busy while Python reaches the launch
        start.record()
        call()
        stop.record()
        stop.synchronize()
        return cupy.cuda.get_elapsed_time(start, stop) / 1000

    def on_the_wall(call: Callable[[], Any]) -> float:
        return wall_time(lambda: (call(), cupy.cuda.runtime.deviceSynchronize()))

    def time_row(row: Row, case: Case, dtype: str, layout: str, is_checked: bool) -> list[str]:
        cache_bytes = device["l2CacheSize"]
        contestants, moved = _contestants(cupy, case, dtype, layout, cache_bytes, is_checked)
        times, walls = (race(contestants, rounds, clock, 0) for clock in (on_device, on_the_wall))
        theirs = ["", "", ""]  # if this torch has no GPU support
        if "torch" in times:
            theirs = [format_seconds(times["torch"]), format_seconds(walls["torch"])]
            theirs.append(format_ratio(times["torch"] / times["cuvision"], row.gpu_target))
        ours = format_seconds(times["cuvision"]), format_seconds(walls["cuvision"])
        return [*ours, *theirs, f"{moved / times['cuvision'] / bandwidth:.0%}"]

    bandwidth = 2 * source.nbytes / race({"copy": [copy]}, rounds, on_device)["copy"]
    card = f"{device['name'].decode()}, copying at {bandwidth / 1e9:.0f} GB/s"
    print(f"\n{card}; CuPy {cupy.__version__}, torch {torch.__version__}")
    if "CUVISION_EMULATOR" in os.environ:
        print("\nThis is the emulator, so these timings are meaningless.")
    elif not torch.cuda.is_available():
        print("\nThis torch cannot use the GPU, so there is nothing to compare with.")
    is_whole = torch.cuda.is_available() or "CUVISION_EMULATOR" in os.environ
    print_header(
        "Work", "Form", "Device", "Wall", "torch, device", "torch, wall", "× torch", "Of copy"
    )
    for row, case, dtype, layout, batches in _forms(rows):
        form = f"{dtype} {layout}, batch ×{batches}" if layout else dtype
        try:
            # Checking the larger batches would take torch's CPU kernels most of the run.
            print_row(row.label, form, *time_row(row, case, dtype, layout, batches == 1))
        except Exception as error:  # the other rows are still worth having
            is_whole = False
            print_row(row.label, form, f"FAILED: {' '.join(repr(error).split())[:200]}", *[""] * 5)
    return is_whole


def _forms(rows: list[Row]) -> Iterator[tuple[Row, Case, str, str, int]]:
    """Each plain row in every dtype and layout, and then all again with larger batches."""
    has_batch = []
    for batches, chosen in ((1, rows), (8, has_batch)):
        for row in chosen:
            if row.channels_last or (row.dtype != "float32" and not row.has_one_form):
                continue
            case = row.build(batches, False)
            is_image = case.variants[0][0].ndim == 4 and not row.has_one_form
            if is_image and batches == 1:
                has_batch.append(row)
            dtypes = (row.dtype,) if row.has_one_form else row.gpu_dtypes
            for dtype, layout in itertools.product(dtypes, ("NCHW", "NHWC") if is_image else ("",)):
                yield row, case, dtype, layout, batches


def _contestants(
    cupy: ModuleType, case: Case, dtype: str, layout: str, cache_bytes: int, is_checked: bool
) -> tuple[dict[str, Calls], int]:
    """The calls, on enough copies to overflow the L2 cache, and the bytes in and out of one."""
    to_layout, from_layout = ((0, 2, 3, 1), (0, 3, 1, 2)) if layout == "NHWC" else (None, None)
    op = functools.partial(case.ours, layout=layout) if layout else case.ours
    first, *rest = case.variants[0]
    first = first.astype(dtype)
    input_bytes = sum(array.nbytes for array in (first, *rest))
    copies = min(3 * cache_bytes // input_bytes + 1, _MOST_COPIES)
    laid_out = (0, *case.images) if to_layout else ()
    ours, theirs = [], []
    for copy in range(max(copies, len(case.variants))):
        variant = first, *case.variants[copy % len(case.variants)][1:]
        moved = [
            cupy.asarray(
                array.transpose(to_layout) if position in laid_out else array,
                dtype if position in case.operands else None,
                order="C",
            )
            for position, array in enumerate(variant)
        ]
        ours.append(functools.partial(op, *moved))
        if torch.cuda.is_available():
            tensor, *others = (
                torch.from_dlpack(array.transpose(from_layout) if position in laid_out else array)
                for position, array in enumerate(moved)
            )
            # torch wants coordinates in the data's dtype. Ours stay float32: more bytes to move.
            tensors = [
                other.half() if dtype == "float16" and other.is_floating_point() else other
                for other in others
            ]
            theirs.append(functools.partial(case.torch, tensor, *tensors))

    result = case.digest("cuvision", ours[0]())
    if is_checked:
        expected = case.torch(torch.from_numpy(first).float(), *map(torch.from_numpy, rest))
        planes = result.transpose(from_layout) if from_layout else result
        if not agrees(planes, case.digest("torch", expected), tolerance_for(dtype)):
            raise ArithmeticError("cuvision on the GPU and torch on the CPU disagree")
    contestants: dict[str, Calls] = (
        {"cuvision": ours, "torch": theirs} if theirs else {"cuvision": ours}
    )
    return contestants, input_bytes + result.nbytes
