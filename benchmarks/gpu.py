"""The table of speeds on a GPU, beside torch's and torchvision's own kernels."""

import functools
import itertools
import os
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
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

_IS_REHEARSAL = "CUVISION_EMULATOR" in os.environ  # in which torch stays on the CPU
_MAX_COPIES = 64  # tiny inputs stay in the L2 cache, as they do behind a detector
_MIN_SHARE_OF_COPY = 0.7  # for a row that is bound by memory
_COLUMNS = (
    "Work",
    "Form",
    "Wall",
    "torch, wall",
    "× torch",
    "Of copy",
    "Device",
    "torch, device",
)


class ImageForm(NamedTuple):
    dtype: str
    layout: str  # empty for what is no image, or has a layout of its own
    batches: int


def run(rows: list[Row], rounds: int, every_form: bool) -> bool:
    """Whether every row could be timed."""
    try:
        import cupy

        card = _Card(cupy, rounds)
    except (ImportError, RuntimeError) as error:
        print(f"\nNo GPU to time ({type(error).__name__}: {error})")
        return not os.environ.get("CUVISION_REQUIRE_GPU")
    print(f"\n{card.name}, copying at {card.bandwidth / 1e9:.0f} GB/s; ", end="")
    print(f"CuPy {cupy.__version__}, torch {torch.__version__}")
    if _IS_REHEARSAL:
        print("\nThis is the emulator, so these timings are meaningless.")
    elif card.torch_device is None:
        print("\nThis torch cannot use the GPU, so there is nothing to compare with.")
    print_header(*_COLUMNS)
    is_whole = card.torch_device is not None
    for row, build, form in _forms(rows, every_form):
        name = f"{form.dtype} {form.layout}, batch ×{form.batches}" if form.layout else form.dtype
        try:
            cells = card.time_row(row, build(), form)
        except Exception as error:  # the other rows are still worth having
            is_whole, cells = False, [f"FAILED: {' '.join(repr(error).split())[:200]}"]
        print_row(row.label, name, *cells, *[""] * (len(_COLUMNS) - 2 - len(cells)))
    return is_whole


def _forms(
    rows: list[Row], every_form: bool
) -> Iterator[tuple[Row, Callable[[], Case], ImageForm]]:
    """Each plain row in every dtype and layout, and then the images again with larger batches."""
    has_batch = []
    for batches, chosen in ((1, rows), (8, has_batch if every_form else [])):
        for row in chosen:
            if row.channels_last or (row.dtype != "float32" and not row.has_one_form):
                continue  # the CPU's own forms of a plain row
            build = functools.cache(functools.partial(row.build, batches, False))
            is_image = not row.has_one_form and build().variants[0][0].ndim == 4
            if is_image and batches == 1:
                has_batch.append(row)
            dtypes = (row.dtype,) if row.has_one_form else row.gpu_dtypes
            forms = itertools.product(dtypes, ("NCHW", "NHWC") if is_image else ("",), [batches])
            for form in itertools.islice(forms, None if every_form else 1):
                yield row, build, ImageForm(*form)


class _Card:
    def __init__(self, cupy: Any, rounds: int) -> None:
        device = cupy.cuda.runtime.getDeviceProperties(cupy.cuda.runtime.getDevice())
        self._cupy, self._rounds, self._cache_bytes = cupy, rounds, device["l2CacheSize"]
        self.name = device["name"].decode()
        self.torch_device = "cuda" if torch.cuda.is_available() else "cpu" * _IS_REHEARSAL or None
        source, target = cupy.zeros((2, 1 << (16 if _IS_REHEARSAL else 28)), cupy.uint8)
        self._copy = functools.partial(target.data.copy_from_device_async, source.data, source.size)
        self.bandwidth = 2 * source.size / self._race({"copy": [self._copy]}, self._device)["copy"]

    def time_row(self, row: Row, case: Case, form: ImageForm) -> list[str]:
        """The verdicts go by wall time, which has the host's share in it."""
        contestants, moved_bytes = self._contestants(row, case, form)
        walls, times = (self._race(contestants, clock) for clock in (self._wall, self._device))
        share = moved_bytes / walls["cuvision"] / self.bandwidth
        verdict = "≥" if share >= _MIN_SHARE_OF_COPY else "MISSES"
        is_judged = (
            row.is_memory_bound and form.batches > 1
        )  # smaller ones end within a launch's time
        of_copy = f"{share:.0%}" + f" ({verdict} {_MIN_SHARE_OF_COPY:.0%})" * is_judged
        wall, device = format_seconds(walls["cuvision"]), format_seconds(times["cuvision"])
        if "torch" not in walls:
            return [wall, row.torch_lacks, "", of_copy, device]
        ratio = format_ratio(walls["torch"] / walls["cuvision"], row.gpu_target)
        return [
            wall,
            format_seconds(walls["torch"]),
            ratio,
            of_copy,
            device,
            format_seconds(times["torch"]),
        ]

    def _race(self, contestants: dict[str, Calls], clock: Any) -> dict[str, float]:
        return race(contestants, self._rounds, clock, 0)

    def _wall(self, call: Callable[[], Any]) -> float:
        return wall_time(lambda: (call(), self._cupy.cuda.runtime.deviceSynchronize()))

    def _device(self, call: Callable[[], Any]) -> float:
        cuda = self._cupy.cuda
        start, stop = cuda.Event(), cuda.Event()
        self._copy()  # keeps the GPU busy while Python reaches the launch
        start.record()
        call()
        stop.record()
        stop.synchronize()
        return cuda.get_elapsed_time(start, stop) / 1000

    def _contestants(self, row: Row, case: Case, form: ImageForm) -> tuple[dict[str, Calls], int]:
        """The calls, on enough copies to overflow the L2 cache, and the bytes in and out of one."""
        # Each library's pool would otherwise keep the largest row's memory from the other.
        self._cupy.get_default_memory_pool().free_all_blocks()
        torch.cuda.empty_cache()
        op = functools.partial(case.ours, layout=form.layout) if form.layout else case.ours
        variants = [_in_form(variant, case, form) for variant in case.variants]
        input_bytes = sum(array.nbytes for array in variants[0])
        copies = max(min(3 * self._cache_bytes // input_bytes + 1, _MAX_COPIES), len(variants))
        transposed = (0, *case.images) if form.layout == "NHWC" else ()
        contestants: dict[str, list[Callable[[], Any]]] = {"cuvision": []}
        for variant in itertools.islice(itertools.cycle(variants), copies):
            moved = [self._uploaded(array) for array in variant]
            moved = [
                x.transpose(0, 2, 3, 1) if at in transposed else x for at, x in enumerate(moved)
            ]
            contestants["cuvision"].append(functools.partial(op, *moved))
            if self.torch_device and not row.torch_lacks:
                tensors = [torch.from_numpy(array).to(self.torch_device) for array in variant]
                # torch wants coordinates in halves too, and has no NMS for them on the CPU.
                if form.dtype == "float16":
                    dtype = torch.float32 if _IS_REHEARSAL else torch.float16
                    tensors = [x.to(dtype) if x.is_floating_point() else x for x in tensors]
                contestants.setdefault("torch", []).append(functools.partial(case.torch, *tensors))

        result = case.digest("cuvision", contestants["cuvision"][0]())
        # Checking the larger batches would take torch's CPU kernels most of the run.
        if form.batches == 1 and not row.torch_lacks:
            _check(result.transpose(0, 3, 1, 2) if transposed else result, case, form.dtype)
        return dict(contestants), input_bytes + result.nbytes

    def _uploaded(self, array: Any) -> Any:
        """With its axes in the same order in memory, as a YOLO head's must stay."""
        order = np.argsort([-stride for stride in array.strides], kind="stable")
        dense = self._cupy.asarray(np.ascontiguousarray(array.transpose(order)))
        return dense.transpose(*np.argsort(order).tolist())


def _in_form(variant: tuple[Any, ...], case: Case, form: ImageForm) -> list[Any]:
    """In the form's dtype. Images keep their axes, and lie in memory as its layout says."""
    arrays = []
    for position, array in enumerate(variant):
        array = array.astype(form.dtype, copy=False) if position in (0, *case.operands) else array
        if form.layout == "NHWC" and position in (0, *case.images):
            array = np.ascontiguousarray(array.transpose(0, 2, 3, 1)).transpose(0, 3, 1, 2)
        arrays.append(array)
    return arrays


def _check(result: Any, case: Case, dtype: str) -> None:
    first, *rest = case.variants[0]
    rounded = first.astype(dtype).astype(first.dtype)
    expected = case.torch(*map(torch.from_numpy, (rounded, *rest)))
    if not agrees(result, case.digest("torch", expected), tolerance_for(dtype)):
        raise ArithmeticError("cuvision on the GPU and torch on the CPU disagree")
