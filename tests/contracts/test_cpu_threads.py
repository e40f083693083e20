"""The CPU thread pool."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import cuvision
from benchmarks import scenes
from cuvision._cpu import cpu_count
from cuvision._cpu.threads import parallel_for, run_tasks
from cuvision._diagnostics.check import arrays_in
from tests.support.cases import FAMILIES, FEATURES, gathered
from tests.support.helpers import run_python

CALLS = gathered("THREADED")


@pytest.fixture(autouse=True)
def restore_thread_count():
    before = cuvision.get_num_threads()
    yield
    cuvision.set_num_threads(before)


def bytes_from(call):
    result = call()
    parts = result if isinstance(result, tuple) else [result]
    return [array.tobytes() for part in parts for array in arrays_in(part)]


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_results_are_the_same_bits_for_any_thread_count(call):
    cuvision.set_num_threads(1)
    serial = bytes_from(call)
    for threads in (2, 3, 16):
        cuvision.set_num_threads(threads)
        assert bytes_from(call) == serial


def test_slabs_give_what_single_channels_give():
    grid, boxes = scenes.turned_grid(2, 101, 99), scenes.regions(300, 2)[::-1]
    boxes[::7, 0] = -1
    for op, arguments in [(cuvision.grid_sample, (grid,)), (cuvision.roi_align, (boxes, 7, 1 / 8))]:
        apart = [op(FEATURES[:, [channel]], *arguments) for channel in range(90)]
        np.testing.assert_array_equal(op(FEATURES[:, :90], *arguments), np.concatenate(apart, 1))


@pytest.mark.parametrize("family", FAMILIES)
def test_several_callers_at_once(family):
    calls = list(gathered("THREADED", [family]).values())
    cuvision.set_num_threads(3)
    expected = list(map(bytes_from, calls))
    with ThreadPoolExecutor(8) as callers:
        assert list(callers.map(bytes_from, calls * 4)) == expected * 4


def test_a_large_job_uses_every_thread_and_a_small_one_only_the_callers():
    cuvision.set_num_threads(3)
    all_started, seen = threading.Barrier(3), {}

    def work(start, stop):
        if threading.get_ident() not in seen:
            all_started.wait(60)
        seen.setdefault(threading.get_ident(), []).extend(range(start, stop))

    parallel_for(work, 5, 1000, cost=1e7)
    assert len(seen) == 3
    assert sorted(item for items in seen.values() for item in items) == list(range(5, 1000))
    small = []
    parallel_for(lambda *span: small.append((threading.get_ident(), span)), 0, 1000, cost=1e3)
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
        run_tasks(worker, range(10), 2)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_gets_a_new_pool_and_exit_handlers_can_call():
    code = """
        import atexit, os, threading, warnings
        from cuvision._cpu.threads import run_tasks
        from tests.ops.sampling.cases import THREADED
        sample = THREADED["grid_sample-in-place"]
        warnings.simplefilter("ignore")  # Python's own, about forking with threads
        expected = sample().tobytes()
        if os.fork() == 0:
            both = threading.Barrier(2)
            run_tasks(lambda _: both.wait(60), range(2), 2)
            os._exit(sample().tobytes() != expected)
        print(os.wait()[1])
        atexit.register(lambda: print(sample().tobytes() == expected))
    """
    assert run_python(code, CUVISION_NUM_THREADS="2").split() == ["0", "True"]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_fork_while_another_thread_compiles():
    code = """
        import os, signal, threading, time, warnings, cuvision, cuvision._ops.suppression.cpu.nms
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
    monkeypatch.setattr(cpu_count, "cgroup_quotas", lambda _: quotas)
    monkeypatch.setenv("CUVISION_NUM_THREADS", own)
    monkeypatch.setenv("OMP_NUM_THREADS", openmp)
    assert cpu_count.default_thread_count() == expected


def test_a_bad_setting(monkeypatch):
    monkeypatch.setenv("CUVISION_NUM_THREADS", "many")
    with pytest.raises(ValueError, match=r"^CUVISION_NUM_THREADS must be"):
        cpu_count.default_thread_count()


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
    assert list(cpu_count.cgroup_quotas(tmp_path)) == expected
    assert not list(cpu_count.cgroup_quotas(tmp_path / "no proc"))


@pytest.mark.parametrize(
    ("count", "error"), [(0, ValueError), (10**6, ValueError), (1.5, TypeError)]
)
def test_a_bad_count(count, error):
    with pytest.raises(error, match=r"^set_num_threads: n must be"):
        cuvision.set_num_threads(count)
