"""In processes and threads that other programs start, interrupt and end."""

import contextlib
import gc
import os
import pickle
import subprocess
import sys
import textwrap
import tracemalloc
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import pytest

import cuvision
from cuvision import nn
from tests.emulator import control
from tests.ops.suppression.helpers import head
from tests.support.cases import gathered
from tests.support.helpers import ROOT, DLPackOnly, noise, require, run_python
from tests.support.scenes import scene

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs fork, signals and rlimits")

# `area` has the kernel that compiles soonest, and `overlaps` is large enough for the pool.
AREA = """
        import os, signal, sys, threading, time, numpy as np, cuvision
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
        def area():
            return cuvision.box_area(np.float32([[0, 0, 2, 3]])).item()
        def overlaps():
            boxes = np.tile(np.float32([0, 0, 2, 3]), (1000, 1))
            return cuvision.box_iou(boxes, boxes).sum().item()
"""


def test_eight_threads_make_the_first_call_together(tmp_path):
    code = f"""{AREA}
        from concurrent.futures import ThreadPoolExecutor
        all_started = threading.Barrier(8)
        with ThreadPoolExecutor(8) as pool:
            print(*pool.map(lambda _: (all_started.wait(), area())[1], range(8)))
    """
    assert run_python(code, CUVISION_CACHE_DIR=str(tmp_path)).split() == ["6.0"] * 8


def test_a_spawned_worker_takes_an_op_and_returns_its_record():
    given, options = (*head(2, 30, 3), 0.5), {"score_threshold": 0.5}
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        found = pool.submit(cuvision.multiclass_nms, *given, **options).result()
    np.testing.assert_equal(vars(found), vars(cuvision.multiclass_nms(*given, **options)))


@posix_only
def test_eight_processes_race_to_fill_a_cold_cache(tmp_path):
    code = f"""{AREA}
        import multiprocessing
        from cuvision._ops.boxes.cpu import per_box
        from cuvision._cpu import cache
        context, save = multiprocessing.get_context("fork"), cache.KernelCache.save_overload
        all_compiled = context.Barrier(8)
        cache.KernelCache.save_overload = lambda *given: (all_compiled.wait(300), save(*given))
        workers = [context.Process(target=lambda: os._exit(int(area()))) for _ in range(8)]
        [worker.start() for worker in workers]
        print(*[worker.join() or worker.exitcode for worker in workers])
        cache.KernelCache.save_overload = None  # so this one must come from the cache
        print(area())
    """
    settings = {"CUVISION_CACHE_DIR": str(tmp_path), "PYTHONWARNINGS": "ignore::DeprecationWarning"}
    assert run_python(code, **settings).split() == ["6"] * 8 + ["6.0"]
    assert [file.suffix for file in tmp_path.iterdir()] == [".bin"]


@posix_only
def test_ctrl_c_while_llvm_calls_back_leaves_the_op_usable(tmp_path):
    code = f"""{AREA}
        from numba.core.codegen import JITCodeLibrary as Library
        keep = Library._object_compiled_hook
        def interrupt_and_keep(module, code):
            if module.name == "_measure" and not interrupted:
                interrupted.append(threading.main_thread().ident)
                signal.pthread_kill(interrupted[0], signal.SIGINT)
                time.sleep(0.1)
            keep(module, code)
        Library._object_compiled_hook, interrupted = staticmethod(interrupt_and_keep), []
        try:
            area()
        except KeyboardInterrupt:
            print(area())
    """
    assert run_python(code, CUVISION_CACHE_DIR=str(tmp_path)) == "6.0"


@posix_only
def test_ctrl_c_ends_calls_that_would_take_hours():
    code = f"""{AREA}
        from tests.support.helpers import noise
        def heap(count):
            return noise(count, 4) * 15 + np.float32([0, 0, 100, 100]), noise(count, low=0.5)
        turned = np.float32([[[50, 50, 90, 90, 30]]])
        calls = [
            lambda count: cuvision.nms(*heap(count), 0.9999),
            lambda count: cuvision.soft_nms(*heap(count), sigma=1e9)[0],
            lambda count: cuvision.roi_align_rotated(
                noise(1, 3, 99, 99), turned.repeat(count // 200, 1), 7, 1, count // 20_000
            ),
        ]
        for call in calls:
            expected = call(2000)
            main = threading.main_thread().ident
            threading.Timer(1, signal.pthread_kill, (main, signal.SIGINT)).start()
            try:
                call(3_000_000)
            except KeyboardInterrupt:
                print(np.array_equal(call(2000), expected))
    """
    assert run_python(code, CUVISION_NUM_THREADS="2").split() == ["True"] * 3


@pytest.mark.parametrize(
    "ending",
    [
        "import atexit; atexit.register(lambda: print(overlaps()))",
        """
        main = threading.main_thread()
        threading.Thread(target=lambda: (main.join(), print(overlaps()))).start()
        """,
        """
        class Last:
            def __del__(self):
                print(overlaps(), flush=True)
        overlaps()
        last = Last()
        """,
        """
        def work():
            while True:
                is_busy.set()
                overlaps()
        print(overlaps())
        is_busy = threading.Event()
        threading.Thread(target=work, daemon=True).start()
        is_busy.wait()
        """,
    ],
    ids=["first-in-atexit", "first-after-main", "in-a-finaliser", "in-a-daemon"],
)
def test_use_while_the_interpreter_shuts_down(ending):
    code = textwrap.dedent(AREA) + textwrap.dedent(ending)
    assert run_python(code, CUVISION_NUM_THREADS="2") == "1000000.0"


def in_use_before_and_after_ten_thousand_calls():
    boxes, scores, images, grid = scene(20), noise(20), noise(2, 3, 5, 7), noise(2, 4, 4, 2)
    many, out = scene(800), np.empty((2, 3, 4, 4), np.float32)

    def refuse():
        with contextlib.suppress(ValueError):
            cuvision.nms(boxes, scores, 2)

    calls = [
        lambda: cuvision.nms(boxes, scores, 0.5),
        lambda: cuvision.roi_align(DLPackOnly(images), [boxes, boxes], 2),
        lambda: cuvision.grid_sample(images, grid, out=DLPackOnly(out)),
        refuse,
        lambda: cuvision.box_iou(many, many),
    ]

    def in_use_after(rounds):
        for _ in range(rounds):
            for call in calls:
                call()
        gc.collect()
        threads = len(sys._current_frames())
        return tracemalloc.get_traced_memory()[0], threads, sys.getrefcount(images)

    in_use_after(1100)  # Python 3.10 gives a function a cache of its own after 1,024 calls
    tracemalloc.start()
    try:
        return in_use_after(30), in_use_after(2000)
    finally:
        tracemalloc.stop()


def test_ten_thousand_calls_leak_no_memory_and_no_threads():
    # In a process of its own: tracemalloc would also count what xdist's threads allocate.
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        before, after = pool.submit(in_use_before_and_after_ten_thousand_calls).result()
    assert after[0] - before[0] < 2 * 2000  # a leaked object would be eight times that
    assert after[1] <= before[1]
    assert after[2] == before[2]


@pytest.mark.emulator
def test_calls_hold_on_to_no_gpu_memory(gpu):
    moved = [(call.op, gpu.put(call.arguments)) for call in gathered("GPU_CALLS").values()]
    gc.collect()
    gc.disable()  # a cycle would keep a workspace until the next collection
    try:
        before = control.running_totals().bytes_in_use
        for op, arguments in moved:
            op(*arguments)
        assert control.running_totals().bytes_in_use == before
    finally:
        gc.enable()


def records():
    images, weight, grads = noise(2, 8, 6, 6), noise(8, 8, 3, 3), noise(2, 8, 4, 4)
    found = cuvision.multiclass_nms(*head(2, 30, 3), 0.5, score_threshold=0.5)
    return [
        found,
        found.unpad()[1],
        cuvision.merge_boxes([[0, 0, 8, 8], [0, 0, 8, 12]], [0.25, 0.75], 0.5, method="union"),
        cuvision.BoxGradients(None, noise(3, 4)),
        cuvision.GridSampleGradients(images, None),
        cuvision.MSDeformAttnGradients(None, images, grads),
        cuvision.DeformConv2dGradients(images, grads, weight, None, None),
        nn.Conv2dGradients(images, weight, None),
        nn.BatchNormGradients(images, None, None),
        nn.conv2d_algorithms(images, weight),
        cuvision.letterbox(images, 4, fill=0),
        cuvision.NV12(np.arange(6, dtype="u1").reshape(3, 2), standard="bt709"),
        cuvision.info(),
    ]


def test_every_record_pickles():
    public = [getattr(module, name) for module in (cuvision, nn) for name in module.__all__]
    kinds = {kind for kind in public if hasattr(kind, "__dataclass_fields__")}
    assert set(map(type, records())) == kinds
    for record in records():
        copy = pickle.loads(pickle.dumps(record))
        assert type(copy) is type(record)
        np.testing.assert_equal(vars(copy), vars(record))


@pytest.mark.parametrize(
    ("module", "kind"),
    [
        ("_core.detections", cuvision.Detections),
        ("_core.detections", cuvision.Letterboxed),
        ("_core.detections", cuvision.MergedBoxes),
        ("_core.gradients", cuvision.BoxGradients),
        ("_core.gradients", cuvision.GridSampleGradients),
        ("_core.gradients", cuvision.MSDeformAttnGradients),
        ("_core.gradients", cuvision.DeformConv2dGradients),
        ("_core.gradients", nn.Conv2dGradients),
        ("_core.gradients", nn.BatchNormGradients),
        ("_diagnostics.info", cuvision.Info),
    ],
)
def test_the_names_in_users_pickles_still_lead_to_the_records(module, kind):
    assert pickle.loads(f"ccuvision.{module}\n{kind.__name__}\n.".encode()) is kind


def test_a_dask_cluster_finds_what_one_process_does_in_the_whole_image(tmp_path, monkeypatch):
    require("dask", "distributed")
    size, output = (900, 1100), tmp_path / "table.npy"
    arguments = "--size", *map(str, size), "--tile", "150", "--output", output
    done = subprocess.run(
        [sys.executable, ROOT / "examples/tiles.py", *arguments],
        capture_output=True, text=True, timeout=600,
    )  # fmt: skip
    assert done.returncode == 0, done.stderr
    monkeypatch.syspath_prepend(ROOT / "examples")
    import tiles

    def boxes_in(*tables):
        return {tuple(row[:4]) for table in tables for row in table.tolist()}

    image = tiles.huge_image(*size).compute()
    expected, table = boxes_in(tiles.detect(image).boxes), np.load(output)
    assert (boxes_in(table), len(table)) == (expected, len(expected))
    parts = [tiles.in_whole_image(tiles.detect(image[at]), at) for at in tiles.windows(size, 150)]
    assert expected - boxes_in(*parts), "no galaxy was cut"


def test_a_numba_extension_may_call_an_op_while_it_is_imported(tmp_path):
    """numba imports its extensions when it first compiles, which must not wait for this import."""
    (tmp_path / "extension.py").write_text(
        "def start(): pass\nimport cuvision\nAREA = cuvision.box_area([[0.0, 0, 2, 3]])"
    )
    metadata = tmp_path / "extension-1.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Name: extension\nVersion: 1")
    (metadata / "entry_points.txt").write_text("[numba_extensions]\ninit = extension:start")
    code = f"""
        import faulthandler, sys
        faulthandler.dump_traceback_later(120, exit=True)
        sys.path.append({str(tmp_path)!r})
        import extension
        print(extension.AREA)
    """
    assert run_python(code, CUVISION_CACHE_DIR=str(tmp_path / "cache")) == "[6.]"
