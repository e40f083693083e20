"""The CPU thread pool."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

import cuvision
from benchmarks import scenes
from cuvision import nn
from cuvision._cpu import cores
from cuvision._cpu.threads import share, spread
from tests.support import noise, run_python
from tests.test_conv2d import LAYOUTS

FEATURES = noise(2, 96, 100, 100)
# Large enough to be spread: in place, slab by slab, and with all threads on one slab.
CALLS = [
    lambda: cuvision.grid_sample(FEATURES[:, :3], scenes.turned_grid(2, 301, 299)),
    lambda: cuvision.grid_sample(FEATURES, scenes.turned_grid(2, 101, 99)),
    lambda: cuvision.grid_sample(FEATURES[:1, :32], scenes.turned_grid(1, 201, 199)),
    lambda: cuvision.roi_align(FEATURES, scenes.regions(300, 2), 7, 1 / 8),
    lambda: cuvision.roi_align(FEATURES[:, :3], scenes.regions(300, 2), 28, 1 / 8),
]


@pytest.fixture(autouse=True)
def restore_thread_count():
    before = cuvision.get_num_threads()
    yield
    cuvision.set_num_threads(before)


def joined(record):
    return np.concatenate(
        [gradient.ravel() for gradient in vars(record).values() if gradient is not None]
    )


def sampling_gradients(images, grid):
    grads = noise(*images.shape[:2], *grid.shape[1:-1])
    return joined(cuvision.grid_sample_backward(grads, images, grid))


ATTENTION = (
    noise(2, 320, 8, 32),
    [(16, 16), (8, 8)],
    noise(2, 400, 8, 2, 4, 2),
    noise(2, 400, 8, 2, 4),
)
SAMPLING_CALLS = [
    lambda: sampling_gradients(FEATURES[:, :3], scenes.turned_grid(1, 301, 299)),
    lambda: sampling_gradients(FEATURES[:1, :3], noise(1, 301, 299, 2)),
    lambda: sampling_gradients(FEATURES, scenes.turned_grid(2, 101, 99)),
    lambda: cuvision.warp(FEATURES[:, :3], [[3, 0.2, 0], [-0.2, 3, 9]], 300),
    lambda: cuvision.affine_grid_backward(noise(2, 700, 700, 2), noise(2, 2, 3), (2, 1, 700, 700)),
    lambda: cuvision.ms_deform_attn(*ATTENTION),
    lambda: joined(cuvision.ms_deform_attn_backward(noise(2, 400, 256), *ATTENTION)),
]


def convolved(algo, groups, size=40):
    arguments = (
        FEATURES[..., :size, :size],
        noise(96, 96 // groups, 3, 3),
        noise(96),
        1,
        1,
        1,
        groups,
    )
    result = nn.conv2d(*arguments, algo=algo)
    record = nn.conv2d_backward(result, *arguments, algo_input=algo, algo_weight=algo)
    return np.concatenate([result.ravel(), joined(record)])


def deformed():
    arguments = FEATURES[..., :40, :40], noise(2, 54, 38, 38) * 3, noise(8, 96, 3, 3)
    mask = noise(2, 27, 38, 38)
    result = cuvision.deform_conv2d(*arguments, mask=mask)
    return np.concatenate(
        [result.ravel(), joined(cuvision.deform_conv2d_backward(result, *arguments, mask=mask))]
    )


def pooled(forward, backward, layout):
    result = forward(FEATURES, 3, 2, 1, layout=layout)
    return np.concatenate(
        [result.ravel(), backward(result, FEATURES, 3, 2, 1, layout=layout).ravel()]
    )


def normalised(layout):
    arguments = FEATURES, None, None, noise(96 if layout == "NCHW" else 100), None, True
    result = nn.batch_norm(*arguments, layout=layout)
    return np.concatenate(
        [result.ravel(), joined(nn.batch_norm_backward(result**3, *arguments, layout=layout))]
    )


LAYER_CALLS = [
    *(
        partial(convolved, algo, 3, size)
        for algo, size in [("direct", 40), ("gemm", 41), ("winograd", 42)]
    ),
    partial(convolved, "direct", 96, 100),
    deformed,
    *(partial(pooled, nn.max_pool2d, nn.max_pool2d_backward, layout) for layout in LAYOUTS),
    *(partial(pooled, nn.avg_pool2d, nn.avg_pool2d_backward, layout) for layout in LAYOUTS),
    *(partial(normalised, layout) for layout in LAYOUTS),
]


@pytest.mark.parametrize("call", CALLS + SAMPLING_CALLS + LAYER_CALLS)
def test_results_are_the_same_bits_for_any_thread_count(call):
    cuvision.set_num_threads(1)
    serial = call().tobytes()
    for threads in (2, 3, 16):
        cuvision.set_num_threads(threads)
        assert call().tobytes() == serial


def test_slabs_give_what_single_channels_give():
    grid, boxes = scenes.turned_grid(2, 101, 99), scenes.regions(300, 2)[::-1]
    boxes[::7, 0] = -1
    for op, arguments in [(cuvision.grid_sample, (grid,)), (cuvision.roi_align, (boxes, 7, 1 / 8))]:
        apart = [op(FEATURES[:, [channel]], *arguments) for channel in range(90)]
        np.testing.assert_array_equal(op(FEATURES[:, :90], *arguments), np.concatenate(apart, 1))


@pytest.mark.parametrize("calls", [CALLS, LAYER_CALLS[:5]], ids=["sampling", "convolutions"])
def test_several_callers_at_once(calls):
    cuvision.set_num_threads(3)
    expected = [call().tobytes() for call in calls]
    with ThreadPoolExecutor(8) as callers:
        assert list(callers.map(lambda call: call().tobytes(), calls * 4)) == expected * 4


def test_a_large_job_uses_every_thread_and_a_small_one_only_the_callers():
    cuvision.set_num_threads(3)
    all_started, seen = threading.Barrier(3), {}

    def work(start, stop):
        if threading.get_ident() not in seen:
            all_started.wait(60)
        seen.setdefault(threading.get_ident(), []).extend(range(start, stop))

    spread(work, 5, 1000, cost=1e7)
    assert len(seen) == 3
    assert sorted(item for items in seen.values() for item in items) == list(range(5, 1000))
    small = []
    spread(lambda *span: small.append((threading.get_ident(), span)), 0, 1000, cost=1e3)
    assert small == [(threading.get_ident(), (0, 1000))]


def test_a_helpers_error_reaches_the_caller():
    cuvision.set_num_threads(2)
    caller, has_failed = threading.get_ident(), threading.Event()

    def worker(tasks):
        if threading.get_ident() != caller:
            has_failed.set()
            raise KeyError("from the helper")
        has_failed.wait(60)

    with pytest.raises(KeyError, match="from the helper"):
        share(worker, range(10), 2)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_gets_a_new_pool_and_exit_handlers_can_call():
    code = """
        import atexit, os, threading, warnings
        from tests.test_threads import CALLS, share
        warnings.simplefilter("ignore")  # Python's own, about forking with threads
        expected = CALLS[0]().tobytes()
        if os.fork() == 0:
            both = threading.Barrier(2)
            share(lambda _: both.wait(60), range(2), 2)
            os._exit(CALLS[0]().tobytes() != expected)
        print(os.wait()[1])
        atexit.register(lambda: print(CALLS[0]().tobytes() == expected))
    """
    assert run_python(code, CUVISION_NUM_THREADS="2").split() == ["0", "True"]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_fork_while_another_thread_compiles():
    code = """
        import os, signal, threading, time, warnings, cuvision, cuvision._cpu.nms
        from numba.core.compiler_lock import global_compiler_lock
        warnings.simplefilter("ignore")
        is_compiling = threading.Event()
        def compile_slowly():
            with global_compiler_lock:
                is_compiling.set()
                time.sleep(0.5)
        threading.Thread(target=compile_slowly).start()
        is_compiling.wait()
        if os.fork() == 0:
            signal.alarm(120)
            os._exit(len(cuvision.nms([[0, 0, 1, 1]], [1.0], 0.5)) - 1)
        print(os.wait()[1])
    """
    assert run_python(code) == "0"


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_a_forked_child_finds_its_own_default_and_keeps_a_chosen_count():
    code = """
        import os, cuvision
        def count_in_a_child():
            if os.fork() == 0:
                os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
                os.environ["CUVISION_NUM_THREADS"] = ""
                os._exit(cuvision.get_num_threads())
            return os.waitstatus_to_exitcode(os.wait()[1])
        print(cuvision.get_num_threads(), count_in_a_child())
        cuvision.set_num_threads(5)
        print(count_in_a_child())
    """
    settings = {"CUVISION_NUM_THREADS": "5", "PYTHONWARNINGS": "ignore::DeprecationWarning"}
    assert run_python(code, **settings).split() == ["5", "1", "5"]


@pytest.mark.parametrize(
    ("own", "openmp", "quotas", "expected"),
    [
        ("", "", [], 8),
        ("", "3", [], 3),
        ("", " 2,1", [], 2),
        ("", "64", [], 8),
        ("", "0", [], 8),
        ("", "many", [], 8),
        ("", "6", [7, 4], 4),
        ("12", "1", [2], 12),
    ],
)
def test_the_default_count(monkeypatch, own, openmp, quotas, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)), raising=False)
    monkeypatch.setattr(cores, "cgroup_quotas", lambda _: quotas)
    monkeypatch.setenv("CUVISION_NUM_THREADS", own)
    monkeypatch.setenv("OMP_NUM_THREADS", openmp)
    assert cores.default_thread_count() == expected


def test_a_bad_setting(monkeypatch):
    monkeypatch.setenv("CUVISION_NUM_THREADS", "many")
    with pytest.raises(ValueError, match=r"^CUVISION_NUM_THREADS must be"):
        cores.default_thread_count()


V1_LIMITS = {"cpu.cfs_quota_us": "250000\n", "cpu.cfs_period_us": "100000\n"}


@pytest.mark.parametrize(
    ("group", "root", "kind", "files", "expected"),
    [
        ("0::/", "/", "cgroup2", {"cpu.max": "50000 100000\n"}, [1]),
        ("0::/", "/", "cgroup2", {"cpu.max": "max 100000\n"}, []),
        ("0::/a/b:c", "/", "cgroup2", {"a/b:c/cpu.max": "8 2", "a/cpu.max": "4 2"}, [4, 2]),
        ("0::/a", "/", "cgroup2", {"other/cpu.max": "1 1"}, []),
        ("3:cpu,cpuacct:/docker/x\n2:cpuset:/", "/docker/x", "cgroup", V1_LIMITS, [3]),
        ("3:cpu:/elsewhere", "/docker/x", "cgroup", V1_LIMITS, [3]),
        ("3:cpu:/", "/", "cgroup", V1_LIMITS | {"cpu.cfs_quota_us": "-1"}, []),
        ("", "/", "tmpfs", V1_LIMITS, []),
    ],
)
def test_cgroup_quotas(tmp_path, group, root, kind, files, expected):
    mounts = f"1 0 0:1 / / rw - ext4 /dev/a rw\n2 1 0:2 {root} {tmp_path} rw shared:4 - {kind} x rw"
    for name, text in (files | {"cgroup": group, "mountinfo": mounts}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert list(cores.cgroup_quotas(tmp_path)) == expected
    assert not list(cores.cgroup_quotas(tmp_path / "no proc"))


@pytest.mark.parametrize(
    ("count", "error"), [(0, ValueError), (10**6, ValueError), (1.5, TypeError)]
)
def test_a_bad_count(count, error):
    with pytest.raises(error, match=r"^set_num_threads: n must be"):
        cuvision.set_num_threads(count)
