"""Each op behind a busy stream, and inside a captured graph. Only hardware can lose these races."""

import pytest

from cuvision._core.dtypes import FLOAT32
from cuvision._diagnostics.check import arrays_in
from cuvision._diagnostics.samples import samples
from tests.emulator import control
from tests.support import assert_sums

SAMPLES = {name: calls[0] for name, calls in samples(FLOAT32, "NCHW").items()}
DATA_DEPENDENT = {"nms", "batched_nms", "soft_nms", "remove_small_boxes"}
# Their samples call BLAS, which CuPy does not capture. The convolutions' take "direct".
UNCAPTURABLE = DATA_DEPENDENT | {"deform_conv2d", "deform_conv2d_backward"}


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


def assert_same(result, sample, cupy):
    expected = arrays_in(sample.converted(cupy.asarray).run())
    for ours, theirs in zip(arrays_in(result), expected, strict=True):
        if ours.dtype.kind == "f":
            assert_sums(ours, theirs, ours.dtype)
        else:
            assert ours.tolist() == theirs.tolist()


@pytest.mark.parametrize("name", SAMPLES)
def test_an_op_waits_for_its_own_stream(cupy, name):
    call, fill = blank_and_filler(cupy, SAMPLES[name])
    ballast = cupy.empty(1 if control.IS_ACTIVE else 1 << 28, "u1")
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        call.run()  # compiling, or growing this stream's pool, would give it time to drain
        for _ in range(500):
            ballast.data.memset_async(0, ballast.nbytes)
        fill()
        result = call.run()
        # The emulator's streams are never busy.
        assert control.IS_ACTIVE or name in DATA_DEPENDENT or not stream.done
        stream.synchronize()
    assert_same(result, SAMPLES[name], cupy)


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


@pytest.mark.parametrize("name", [name for name in SAMPLES if name not in UNCAPTURABLE])
def test_a_graph_replays_on_new_values(cupy, capture, name):
    call, fill = blank_and_filler(cupy, SAMPLES[name])
    graph, result = capture(call.run)
    graph.launch()
    fill()
    graph.launch()
    cupy.cuda.Device().synchronize()
    assert_same(result, SAMPLES[name], cupy)


def test_an_op_that_syncs_cannot_be_captured(cupy, capture):
    with pytest.raises(RuntimeError, match=r"(?i)captur"):
        capture(SAMPLES["nms"].converted(cupy.asarray).run)
