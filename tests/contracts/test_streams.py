"""Each op on CuPy's arrays: behind a busy stream, and inside a captured graph."""

import pytest

from cuvision._diagnostics.check import arrays_in
from tests.emulator import control
from tests.support.races import CAPTURABLE, DATA_DEPENDENT, SAMPLES, assert_same_arrays, hold_up

pytestmark = pytest.mark.usefixtures("races")


def blank_and_filler(cupy, sample):
    """The call on arrays of zeros, and a function that copies the true values in on the device."""
    pairs = []

    def blank(array):
        pairs.append((cupy.zeros(array.shape, array.dtype), cupy.asarray(array, order="C")))
        return pairs[-1][0]

    def fill():
        for target, source in pairs:
            target.data.copy_from_device_async(source.data, source.nbytes)

    return sample.converted(blank), fill


def assert_same(results, sample, cupy):
    assert_same_arrays(results, arrays_in(sample.converted(cupy.asarray).run()))


def behind_a_busy_stream(cupy, name):
    call, fill = blank_and_filler(cupy, SAMPLES[name])
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        call.run()  # compiling, or growing this stream's pool, would give it time to drain
        hold_up(cupy, stream.ptr)
        fill()
        result = call.run()
        assert name in DATA_DEPENDENT or not stream.done
        results = list(arrays_in(result))
    assert_same(results, SAMPLES[name], cupy)


@pytest.mark.parametrize("name", SAMPLES)
def test_an_op_waits_for_its_own_stream(cupy, name):
    behind_a_busy_stream(cupy, name)


@pytest.mark.emulator
def test_a_launch_on_the_default_stream_would_be_noticed(cupy, monkeypatch):
    from cuvision._gpu.plans import Plan

    def run_astray(plan, *arguments):
        with cupy.cuda.Stream.null:
            return run(plan, *arguments)

    run = Plan.run
    monkeypatch.setattr(Plan, "run", run_astray)
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        behind_a_busy_stream(cupy, "grid_sample")


@pytest.fixture
def capture(cupy):
    """Gives a call's graph and its result, as the reference says to: with a pool of its own."""
    if cupy.cuda.runtime.is_hip and not control.IS_ACTIVE:
        pytest.skip("CuPy captures no graphs on ROCm")
    pool, stream = cupy.cuda.MemoryPool(), cupy.cuda.Stream(non_blocking=True)

    def captured(call):
        call()
        cupy.cuda.Device().synchronize()
        with stream, cupy.cuda.using_allocator(pool.malloc):
            stream.begin_capture()
            try:
                result = call()
            finally:
                graph = stream.end_capture()
        return graph, result

    return captured


@pytest.mark.parametrize("name", CAPTURABLE)
def test_a_graph_replays_on_new_values(cupy, capture, name):
    call, fill = blank_and_filler(cupy, SAMPLES[name])
    graph, result = capture(call.run)
    graph.launch()
    fill()
    graph.launch()
    cupy.cuda.Device().synchronize()
    assert_same(arrays_in(result), SAMPLES[name], cupy)


def test_an_op_that_syncs_cannot_be_captured(cupy, capture):
    with pytest.raises(RuntimeError, match=r"(?i)captur"):
        capture(SAMPLES["nms"].converted(cupy.asarray).run)
