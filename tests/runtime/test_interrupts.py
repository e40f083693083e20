"""The pool, imports and BLAS, under exceptions from signal handlers and under forks."""

import os
import sys
import threading
import time
import weakref

import numpy as np
import pytest

import cuvision
from cuvision._cpu import thread_pool, threads
from cuvision._diagnostics.check import arrays_in
from cuvision._diagnostics.samples import samples
from tests.support.helpers import noise, require, run_python

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")

PRELUDE = """
        import os, signal, sys, threading, time, warnings, numpy as np, cuvision
        warnings.filterwarnings("ignore", ".*fork", DeprecationWarning)
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
        def area():
            return cuvision.box_area(np.float32([[0, 0, 2, 3]])).item()
        def in_a_child(function):
            if os.fork() == 0:
                signal.alarm(200)
                os._exit(int(function()))
            return os.waitstatus_to_exitcode(os.wait()[1])
        def when_importing(module, act):
            class Finder:
                def find_spec(self, name, *_):
                    if name == module and not met:
                        met.append(name)
                        act()
            met = []
            sys.meta_path.insert(0, Finder())
"""
# The start of a first call, the middle of numba's import, and what its first compilation imports.
MOMENTS = [
    "cuvision._ops.boxes.cpu.per_box",
    "numba.core.typing",
    "numba.np.ufunc",
    "numba.cpython.listobj",
]


@pytest.fixture(autouse=True)
def two_threads():
    before = cuvision.get_num_threads()
    cuvision.set_num_threads(2)
    yield
    cuvision.set_num_threads(before)


def assert_the_helper_joins_in():
    both = threading.Barrier(2)
    threads.run_tasks(lambda _: both.wait(60), range(2), 2)


def test_calls_beside_a_long_one_leave_nothing_behind():
    both_busy, may_end = threading.Barrier(3), threading.Event()
    long_call = threading.Thread(
        target=threads.run_tasks,
        args=(lambda _: (both_busy.wait(60), may_end.wait(600)), range(2), 2),
    )
    long_call.start()
    try:
        both_busy.wait(60)
        for _ in range(50):
            frame = noise(1, 3, 300, 300)
            result = cuvision.warp(frame, np.eye(2, 3) * 2, 600)
            watched = [weakref.ref(frame), weakref.ref(result.base)]
            del frame, result
            assert [array() for array in watched] == [None, None]
        assert (len(threads._pool._offers), threads._pool._wakeups.qsize()) <= (0, 2)
    finally:
        may_end.set()
        long_call.join()


def test_a_helper_that_becomes_free_joins_a_call_that_began_without_it():
    both_busy, may_end, both = threading.Barrier(3), threading.Event(), threading.Barrier(2)
    first = threading.Thread(
        target=threads.run_tasks,
        args=(lambda _: (both_busy.wait(60), may_end.wait(60)), range(2), 2),
    )
    first.start()
    both_busy.wait(60)
    threads.run_tasks(lambda _: (may_end.set(), both.wait(60)), range(2), 2)
    first.join()


class Interrupt(BaseException):
    pass


def interrupted_at(step, call):
    """Raise before the pool's `step`-th bytecode, and say whether the call had that many."""
    steps = iter(range(step))

    def trace(frame, event, _):
        if frame.f_code.co_filename not in (threads.__file__, thread_pool.__file__):
            return None
        frame.f_trace_opcodes = True
        if event == "opcode" and next(steps, None) is None:
            raise Interrupt
        return trace

    before = sys.gettrace()
    sys._getframe().f_trace_opcodes = True  # which Python 3.12 needs before tracing starts
    sys.settrace(trace)
    try:
        call()
    except Interrupt:
        return True
    finally:
        sys.settrace(before)
    return False


@pytest.mark.parametrize("is_pool_new", [False, True])
def test_an_interrupt_at_any_step_leaves_no_helper_at_work_and_the_pool_whole(is_pool_new):
    caller, at_work = threading.get_ident(), []

    def worker(tasks):
        for _ in tasks:
            at_work.append(None)
            time.sleep(0.001 if threading.get_ident() == caller else 0.005)
            at_work.pop()

    step = 0
    while interrupted_at(step, lambda: threads.run_tasks(worker, range(2), 2)):
        assert not at_work
        assert_the_helper_joins_in()
        if is_pool_new:
            cuvision.set_num_threads(1)
            cuvision.set_num_threads(2)
        step += 1
    assert step > 100


def test_a_second_interrupt_leaves_no_helper_at_work():
    code = f"""{PRELUDE}
        from cuvision._cpu.threads import run_tasks
        main, written, both = threading.get_ident(), [], threading.Barrier(2)
        def worker(_):
            both.wait(60)
            for _ in range(2 * (threading.get_ident() != main)):
                time.sleep(0.02)
                signal.pthread_kill(main, signal.SIGINT)
                time.sleep(0.02)
                written.append(1)
        try:
            run_tasks(worker, range(2), 2)
        except KeyboardInterrupt:
            print(len(written))
    """
    assert run_python(code, CUVISION_NUM_THREADS="2") == "2"


def test_thousands_of_timeouts_leave_calls_right_and_free_of_leaks():
    code = f"""{PRELUDE}
        import random, weakref
        from tests.support.helpers import noise
        def time_out(*_):
            raise TimeoutError
        signal.signal(signal.SIGALRM, time_out)
        frame, matrix = noise(1, 3, 200, 200), [[2, 0.1, 0], [0, 2, 0]]
        expected = cuvision.warp(frame, matrix, 400)
        out = np.empty_like(expected)
        for _ in range(3000):
            try:
                signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-5, 2e-3))
                while True:
                    cuvision.warp(frame, matrix, 400, out=out)
            except TimeoutError:
                out.fill(0)
                assert not out.any()
        result = cuvision.warp(frame, matrix, 400)
        print(np.array_equal(result, expected))
        watched = weakref.ref(result.base)
        del result
        print(watched(), len(sys._current_frames()))
    """
    assert run_python(code, CUVISION_NUM_THREADS="2").split() == ["True", "None", "2"]


@pytest.mark.parametrize("module", MOMENTS)
def test_a_retry_works_after_an_interrupt_of_the_first_call(module):
    code = f"""{PRELUDE}
        def interrupt():
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            time.sleep(0.2)
        when_importing({module!r}, interrupt)
        try:
            area()
        except KeyboardInterrupt:
            print(area(), threading.active_count())
    """
    assert run_python(code) == "6.0 1"


@pytest.mark.parametrize(
    ("module", "first"),
    [*((module, "area") for module in MOMENTS), (MOMENTS[1], "lambda: __import__('numba')")],
)
def test_a_child_forked_during_another_threads_first_call_can_call(module, first):
    code = f"""{PRELUDE}
        is_importing = threading.Event()
        when_importing({module!r}, lambda: (is_importing.set(), time.sleep(0.2)))
        threading.Thread(target={first}).start()
        assert is_importing.wait(200)
        print(in_a_child(area))
    """
    assert run_python(code) == "6"


def test_a_fork_that_is_interrupted_still_waits_and_leaves_no_lock_held():
    code = f"""{PRELUDE}
        sys.unraisablehook = lambda _: None  # Python's report of the interrupt
        is_importing = threading.Event()
        def interrupt():
            is_importing.set()
            time.sleep(0.3)
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        when_importing("numba.core.typing", interrupt)
        threading.Thread(target=area).start()
        assert is_importing.wait(200)
        print(in_a_child(area), cuvision.nms([[0.0, 0, 1, 1]], [1.0], 0.5))
    """
    assert run_python(code) == "6 [0]"


@pytest.mark.parametrize(
    "start", ["monkey.patch_all(); import cuvision", "import cuvision; monkey.patch_all()"]
)
def test_under_gevent(start):
    require("gevent")
    code = f"""
        from gevent import monkey, spawn
        {start}
        import numpy as np, time
        boxes = np.tile(np.float32([0, 0, 2, 3]), (1000, 1))
        def overlaps():
            return cuvision.box_iou(boxes, boxes).sum().item(), time.sleep(0.01)
        print(overlaps()[0], spawn(overlaps).get()[0])
    """
    assert run_python(code, CUVISION_NUM_THREADS="2") == "1000000.0 1000000.0"


@pytest.mark.slow
def test_no_op_imports_anything_where_a_fork_would_not_wait():
    code = f"""{PRELUDE}
        from cuvision._core import forks
        from cuvision._diagnostics.samples import samples
        calls = samples(np.dtype("f4"), "NCHW")
        def note(event, arguments):
            guard = forks._guards.get(threading.get_ident())
            if event == "import" and not (guard and guard._is_owned()):
                print(arguments[0])
        sys.addaudithook(note)
        for first, *_ in calls.values():
            first.run()
    """
    assert run_python(code) == ""


def test_a_fork_waits_for_another_threads_matrix_product():
    code = f"""{PRELUDE}
        def convolve():
            images, weight = np.ones((1, 2, 3, 3), "f4"), np.ones((2, 2, 1, 1), "f4")
            return cuvision.nn.conv2d(images, weight, algo="gemm").max()
        def slow_matmul(*arguments, **options):
            is_multiplying.set()
            time.sleep(0.2)
            np.matmul = matmul
            matmul(*arguments, **options)
        is_multiplying, matmul, np.matmul = threading.Event(), np.matmul, slow_matmul
        threading.Thread(target=convolve).start()
        assert is_multiplying.wait(200)
        print(in_a_child(lambda: (np.matmul is matmul) * convolve()))
    """
    assert run_python(code) == "2"


def test_an_interrupt_stops_a_helper_between_two_kernels_of_one_task():
    caller, both, boxes, calls = threading.get_ident(), threading.Barrier(2), noise(1, 4), []

    def worker(_):
        both.wait(60)
        if threading.get_ident() == caller:
            raise KeyboardInterrupt
        deadline = time.monotonic() + 60
        while time.monotonic() < deadline:
            cuvision.box_area(boxes)
        calls.append("ran to its end")

    with pytest.raises(KeyboardInterrupt):
        threads.run_tasks(worker, range(2), 2)
    assert (calls, thread_pool.abandoned_jobs) == ([], set())
    assert_the_helper_joins_in()


@pytest.mark.parametrize(
    "name",
    ["roi_align", "grid_sample"]
    + [f"{op}_backward" for op in ("roi_align", "roi_pool", "ps_roi_align", "roi_align_rotated")]
    + ["grid_sample_backward", "ms_deform_attn_backward"],
)
def test_cutting_tasks_into_pieces_changes_no_bit(monkeypatch, name):
    def bits():
        results = [sample.run() for sample in samples(np.dtype("f4"), "NCHW", [name])[name]]
        return [array.tobytes() for result in results for array in arrays_in(result)]

    whole = bits()
    monkeypatch.setattr(threads, "PIECE_COST", 100)
    monkeypatch.setattr("cuvision._ops.sampling.cpu.grid_sample_backward_input._MIN_TASK_COST", 0)
    assert bits() == whole
