"""Arrays whose owner has a stream of its own: the call is ordered against it in both directions."""

import ctypes
import gc
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import cuvision
from cuvision._core.interop import dlpack
from tests.emulator import control
from tests.support.helpers import noise
from tests.support.races import hold_up

pytestmark = pytest.mark.usefixtures("races")

IMAGES, GRID, BLANK = noise(2, 3, 5, 7), noise(2, 4, 4, 2), np.zeros((2, 3, 4, 4), "f4")
PROTOCOLS = ["ByDLPack", "ByInterface", "ByOldInterface"]


@pytest.fixture
def producers(cupy):
    from tests.interop.stand_ins import producers

    return producers


@pytest.fixture
def theirs(cupy, producers, protocol):
    """Another library, with CuPy on a busy stream beside it."""
    library = producers.Library()
    library.array = lambda values: getattr(producers, protocol)(library, library.upload(values))
    with cupy.cuda.Stream(non_blocking=True) as stream:
        library.grid = cupy.asarray(GRID)
        cuvision.grid_sample(cupy.asarray(IMAGES), library.grid).get()
        hold_up(cupy, stream.ptr)
        yield library


def assert_sampled(result, images=IMAGES):
    np.testing.assert_allclose(result, cuvision.grid_sample(images, GRID), atol=1e-6)


def out_is_complete_for_its_owner(cupy, theirs):
    out = theirs.array(BLANK)
    cuvision.grid_sample(cupy.asarray(IMAGES), theirs.grid, out=out)
    assert_sampled(theirs.download(out.array))


def running_statistics_are_complete_for_their_owner(cupy, theirs):
    mean, variance = theirs.array(np.zeros(3, "f4")), theirs.array(np.ones(3, "f4"))
    cuvision.nn.batch_norm(cupy.asarray(IMAGES), mean, variance, training=True, momentum=1)
    np.testing.assert_allclose(theirs.download(mean.array), IMAGES.mean((0, 2, 3)), atol=1e-6)


def an_input_is_not_overwritten_too_soon(cupy, theirs):
    images = theirs.array(IMAGES)
    result = cuvision.grid_sample(images, theirs.grid)
    with theirs.working():
        images.array.fill(0)
    theirs.stream.synchronize()
    assert_sampled(result.get())


def a_freed_input_is_not_reused_too_soon(cupy, theirs):
    result = cuvision.grid_sample(theirs.array(IMAGES), theirs.grid)
    theirs.download(theirs.upload(-IMAGES))
    assert_sampled(result.get())


each_scene = pytest.mark.parametrize(
    "scene",
    [
        out_is_complete_for_its_owner,
        running_statistics_are_complete_for_their_owner,
        an_input_is_not_overwritten_too_soon,
        a_freed_input_is_not_reused_too_soon,
    ],
)
each_protocol = pytest.mark.parametrize("protocol", PROTOCOLS)


@each_protocol
@each_scene
def test_that(cupy, theirs, scene):
    scene(cupy, theirs)


@pytest.mark.emulator
@each_protocol
@each_scene
def test_an_owner_that_does_not_wait_would_be_noticed(cupy, theirs, monkeypatch, scene):
    monkeypatch.setattr("cuvision._gpu.foreign._make_owners_wait", lambda *_: None)
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        scene(cupy, theirs)


@each_protocol
def test_an_input_is_read_only_once_its_owner_has_written_it(cupy, theirs):
    hold_up(cupy, theirs.stream.ptr)
    assert_sampled(cuvision.grid_sample(theirs.array(IMAGES), theirs.grid).get())


@each_protocol
def test_a_call_that_is_interrupted_is_ordered_too(cupy, theirs, monkeypatch):
    from cuvision._gpu.plans import Plan

    def run_and_raise(*arguments):
        run(*arguments)
        raise KeyboardInterrupt

    run, out = Plan.run, theirs.array(BLANK)
    monkeypatch.setattr(Plan, "run", run_and_raise)
    with pytest.raises(KeyboardInterrupt):
        cuvision.grid_sample(cupy.asarray(IMAGES), theirs.grid, out=out)
    assert_sampled(theirs.download(out.array))


@pytest.mark.emulator
@pytest.mark.parametrize(("protocol", "syncs"), [("ByInterface", 0), ("ByDLPack", 1)])
def test_only_an_unknown_stream_costs_a_sync(cupy, theirs, syncs):
    images, out, own = theirs.array(IMAGES), theirs.array(BLANK), cupy.asarray(IMAGES)
    with control.counting() as foreign:
        cuvision.grid_sample(images, theirs.grid, out=out)
    with control.counting() as native:
        cuvision.grid_sample(own, theirs.grid)
    assert (foreign.syncs, native.syncs, native.stream_waits) == (syncs, 0, 0)


@pytest.mark.parametrize("protocol", ["ByInterface"])
def test_a_graph_captures_a_call_on_such_arrays(cupy, theirs):
    if cupy.cuda.runtime.is_hip and not control.IS_ACTIVE:
        pytest.skip("CuPy captures no graphs on ROCm")
    images, out, stream = theirs.array(IMAGES), theirs.array(BLANK), cupy.cuda.get_current_stream()
    cupy.cuda.Device().synchronize()
    stream.begin_capture()
    try:
        cuvision.grid_sample(images, theirs.grid, out=out)
    finally:
        graph = stream.end_capture()
    graph.launch()
    assert_sampled(out.array.get())


def a_dropped_result_is_not_reused_too_soon(cupy, producers, monkeypatch):
    library = producers.Library()
    monkeypatch.setitem(sys.modules, "jax", jax := producers.jax_module(library))
    images, grid = jax.Array(library, library.upload(IMAGES)), cupy.asarray(GRID)
    others = cupy.asarray(-IMAGES)
    result = cuvision.grid_sample(images, grid)
    assert type(result) is jax.Array
    hold_up(cupy, library.stream.ptr)
    with library.working():
        copy = result.array.copy()
    del result
    cuvision.grid_sample(others, grid).get()
    assert_sampled(library.download(copy))
    return images, grid


def test_a_result_that_jax_has_dropped_is_not_reused_too_soon(cupy, producers, monkeypatch):
    a_dropped_result_is_not_reused_too_soon(cupy, producers, monkeypatch)


@pytest.mark.emulator
def test_dropped_results_do_not_pile_up(cupy, producers, monkeypatch, races):
    images, grid = a_dropped_result_is_not_reused_too_soon(cupy, producers, monkeypatch)
    sizes = []
    for _ in range(6):
        cuvision.grid_sample(images, grid)
        gc.collect()
        sizes.append(races.used_bytes())
    assert len(set(sizes)) == 1


@pytest.mark.emulator
def test_a_result_straight_back_in_the_pool_would_be_noticed(cupy, producers, monkeypatch):
    monkeypatch.setattr("cuvision._gpu.foreign._held_when_dropped", lambda array: array)
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        a_dropped_result_is_not_reused_too_soon(cupy, producers, monkeypatch)


class ReadOnlyByDLPack:
    def __init__(self, array):
        self.array, self.__dlpack_device__ = array, array.__dlpack_device__

    def __dlpack__(self, **options):
        capsule = self.array.__dlpack__(**options)
        flags = dlpack._capsule_pointer(capsule, b"dltensor_versioned") + 24
        ctypes.c_uint64.from_address(flags).value |= 1
        return capsule


def read_only_by_interface(array):
    interface = {"version": 3, "shape": array.shape, "typestr": array.dtype.str}
    return SimpleNamespace(__cuda_array_interface__=interface | {"data": (array.data.ptr, True)})


@pytest.mark.parametrize("read_only", [ReadOnlyByDLPack, read_only_by_interface])
def test_a_read_only_array_is_read_but_never_written(cupy, read_only):
    images, grid, out, statistic = map(cupy.asarray, (IMAGES, GRID, BLANK, BLANK[0, :, 0, 0]))
    assert_sampled(cuvision.grid_sample(read_only(images), grid).get())
    cuvision.grid_sample(images, grid, out=out.copy())  # whose plan must not serve
    with pytest.raises(ValueError, match=r"^grid_sample: out must be writable, got a read-only"):
        cuvision.grid_sample(images, grid, out=read_only(out))
    statistics = read_only(statistic), statistic + 1
    cuvision.nn.batch_norm(images, *statistics)
    with pytest.raises(ValueError, match=r"^batch_norm: running_mean must be writable"):
        cuvision.nn.batch_norm(images, *statistics, training=True)
    assert not out.get().any()
    assert not statistic.get().any()
