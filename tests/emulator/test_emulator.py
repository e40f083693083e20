"""Faults planted in small kernels, to show that the emulator catches each kind."""

import itertools
import os
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest

from tests.emulator import control
from tests.support.helpers import ROOT

pytestmark = pytest.mark.emulator


@pytest.fixture
def launch(cupy):
    def launch(parameters, body, *arguments, grid=(1,), block=(64,)):
        source = f'extern "C" __global__ void __launch_bounds__(128) k({parameters}) {{ {body} }}'
        cupy.RawKernel(source, "k")(grid, block, arguments)

    return launch


@pytest.fixture
def out(cupy):
    return cupy.asarray(np.zeros(64, np.int32))


def failure(message):
    return pytest.raises(RuntimeError, match=message)


# Each thread reads what the one before it wrote, which forward order gets right by luck.
NEIGHBOURS = """
    __shared__ int seen[64];
    seen[threadIdx.x] = threadIdx.x;
    {barrier}
    out[threadIdx.x] = seen[threadIdx.x ? threadIdx.x - 1 : 0];
"""


@pytest.mark.parametrize("order", control.ORDERS)
def test_a_missing_barrier_is_caught(launch, out, order):
    with control.schedule(order=order):
        launch("int* out", NEIGHBOURS.format(barrier="__syncthreads();"), out)
        assert out.tolist() == [0, *range(63)]
        with failure("race on shared memory"):
            launch("int* out", NEIGHBOURS.format(barrier=""), out)


def test_a_missing_barrier_also_shows_in_the_results_of_some_order(launch, out):
    is_right = {}
    for order in control.ORDERS:
        with control.schedule(order=order, detects_races=False):
            launch("int* out", NEIGHBOURS.format(barrier=""), out)
        is_right[order] = out.tolist() == [0, *range(63)]
    assert is_right == {"forward": True, "reversed": False, "shuffled": False}


@pytest.mark.parametrize("order", control.ORDERS)
def test_a_missing_barrier_before_reuse_is_caught(launch, out, order):
    body = NEIGHBOURS.format(barrier="__syncthreads();") + "if (threadIdx.x == 62) seen[62] = 0;"
    with control.schedule(order=order), failure("race on shared memory"):
        launch("int* out", body, out)


@pytest.mark.parametrize("order", control.ORDERS)
@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("__shared__ int n; if (threadIdx.x == 0) n = 0; atomicAdd(&n, 1);", "race on shared"),
        ("__shared__ int n; if (threadIdx.x == 0) ((char*)&n)[3] = 0; else *out = n;", "race on"),
        ("if (threadIdx.x < 9) __syncthreads();\nelse __syncthreads();", "different barriers"),
        ("if (threadIdx.x < 9) *out = __ballot(1); __syncthreads();", "part of the warp"),
    ],
)
def test_threads_out_of_step_are_caught(launch, out, order, body, message):
    with control.schedule(order=order), failure(message):
        launch("int* out", body, out)


def test_blocks_run_in_each_order(launch, out):
    seen = {}
    for order in control.ORDERS:
        out.fill(0)
        with control.schedule(order=order):
            body = "out[1 + atomicAdd(out, 1)] = blockIdx.x;"
            launch("int* out", body, out, grid=(63,), block=(1,))
        seen[order] = out.tolist()[1:]
    assert seen["forward"] == seen["reversed"][::-1] == sorted(seen["shuffled"]) != seen["shuffled"]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("out[threadIdx.x + 1] = 1;", r"thread 63: out-of-bounds write of 4 bytes"),
        ("out[int(threadIdx.x) - 1] = 1;", r"thread 0: out-of-bounds write of 4 bytes"),
        ("out[0] = out[1 << 28];", "out-of-bounds read"),
        ("atomicAdd(out + 64, 1);", "out-of-bounds write"),
        (
            "__shared__ int a[63], b[63]; a[threadIdx.x] = 1; *out = a[0] * 0;",
            "index into a shared",
        ),
        ("struct alignas(16) V { int v[4]; }; *(V*)out = *(V*)(out + 5);", "misaligned access"),
        ("*out = (threadIdx.x > 0) * 2147483647 + int(blockDim.x);", "signed overflow"),
        ("*out = int(threadIdx.x * 1e30f);", "float out of its integer's range"),
    ],
)
def test_a_bad_access_or_undefined_arithmetic_is_caught(launch, out, body, message):
    with failure(message):
        launch("int* out", body, out)
    launch("int* out", "out[threadIdx.x] = 7;", out)  # and the emulator carries on
    assert out.tolist() == [7] * 64


@pytest.mark.parametrize(
    ("lane", "right_at"), [("threadIdx.x % 32", [32]), ("threadIdx.x % warpSize", [32, 64])]
)
def test_a_32_lane_assumption_is_caught(launch, out, lane, right_at):
    body = f"if (const auto votes = __ballot(true); {lane} == 0) atomicAdd(out, __popcll(votes));"
    counted = {}
    for warp_size in control.WARP_SIZES:
        out.fill(0)
        with control.schedule(warp_size):
            launch("int* out", body, out)
        counted[warp_size] = out[0].item()
    assert [size for size, threads in counted.items() if threads == 64] == right_at


@pytest.mark.parametrize(
    ("warp_size", "order"), list(itertools.product(control.WARP_SIZES, control.ORDERS))
)
def test_shuffles_sum_a_warp(launch, out, warp_size, order):
    body = """int sum = threadIdx.x;
        for (int step = warpSize / 2; step; step /= 2) sum += __shfl_xor(sum, step);
        out[threadIdx.x] = sum;"""
    with control.schedule(warp_size, order):
        launch("int* out", body, out)
    assert out.tolist() == np.arange(64).reshape(-1, warp_size).sum(1).repeat(warp_size).tolist()


@pytest.mark.parametrize(
    ("scalar", "message"),
    [
        (0.5, "a float of 8 bytes"),
        (1, "an integer of 8 bytes"),
        (np.int32(1), "an integer of 4 bytes"),
    ],
)
def test_a_mistyped_scalar_is_caught(launch, out, scalar, message):
    parameters, body = "int* out, float factor", "out[threadIdx.x] = 10 * factor;"
    launch(parameters, body, out, np.float32(0.5))
    assert out.tolist() == [5] * 64
    with pytest.raises(TypeError, match=f"argument 1 is {message}, but .* a float of 4 bytes"):
        launch(parameters, body, out, scalar)
    with pytest.raises(TypeError, match="takes 2 arguments, got 1"):
        launch(parameters, body, out)


def test_what_hardware_refuses_is_refused(cupy, launch, out):
    with failure("launch bounds"):
        launch("int* out", "", out, block=(16, 16))
    with failure("65,535"):
        launch("int* out", "", out, grid=(1, 65536))
    with failure("48 KB"):
        launch("int* out", "__shared__ int big[12289]; big[out[0]] = 1; *out = big[1];", out)
    big = cupy.RawKernel('struct Big { int v[1025]; }; extern "C" __global__ void k(Big) {}', "k")
    with failure("4 KB"):
        big((1,), (1,), (np.zeros((), [("v", "i4", 1025)]),))


def test_another_devices_memory_is_refused(cupy, launch, out):
    borrowed = cupy.cuda.UnownedMemory(out.data.ptr, out.nbytes, out, device_id=1)
    with cupy.cuda.Device(1), failure("device 0's memory from device 1"):
        launch("int* out", "*out = 1;", cupy.cuda.MemoryPointer(borrowed, 0))


def test_fresh_memory_is_poisoned(cupy, launch, out):
    assert np.isnan(cupy.empty(5, np.float32).get()).all()
    body = (
        "__shared__ int fresh[64]; out[threadIdx.x] = fresh[threadIdx.x]; fresh[threadIdx.x] = 0;"
    )
    launch("int* out", body, out, grid=(2,))
    assert out.tolist() == [-1] * 64


def test_denormals_are_flushed(launch, out):
    launch("int* out, float tiny", "out[threadIdx.x] = tiny > 0 ? 1 : 2;", out, np.float32(1e-40))
    assert out.tolist() == [2] * 64


def test_deferred_work_runs_only_when_it_is_waited_for(cupy, races):
    writer, reader = (cupy.cuda.Stream(non_blocking=True) for _ in range(2))
    flag = cupy.zeros(1, "i4")
    cupy.cuda.Device().synchronize()
    with writer:
        flag.fill(1)
        written = writer.record()
        flag.fill(2)
    assert (flag.get(reader).item(), writer.done, written.done) == (0, False, False)
    reader.wait_event(written)
    assert (flag.get(reader).item(), writer.done, written.done) == (1, False, True)
    assert (flag.get(writer).item(), writer.done) == (2, True)


@pytest.mark.parametrize(("non_blocking", "last"), [(True, 1), (False, 2)])
def test_later_work_goes_first_unless_the_default_stream_orders_it(cupy, races, non_blocking, last):
    flag = cupy.full(1, 1, "i4")
    with cupy.cuda.Stream(non_blocking=non_blocking):
        flag.fill(2)
    cupy.cuda.Device().synchronize()
    assert flag.item() == last


def test_a_deferred_fault_is_reported_by_the_wait(cupy, launch, out, races):
    launch("int* out", "out[1 << 28] = 1;", out)
    with failure("out-of-bounds write"):
        cupy.cuda.Device().synchronize()


def test_library_calls_are_deferred_too(cupy, races):
    matrix = cupy.asarray([[3.0, 1.0], [2.0, 4.0]])
    order, product = cupy.argsort(matrix), cupy.matmul(matrix, matrix.T)
    assert (order.tolist(), product.tolist()) == ([[1, 0], [0, 1]], [[10, 10], [10, 20]])


def test_cupys_own_kernels_run(cupy):
    values = np.arange(-300, 700, dtype=np.float32)
    device = cupy.asarray(values)
    assert (device * 2 + 1).sum().item() == (values * 2 + 1).sum()
    assert device[device > 600][::-1].tolist() == values[values > 600][::-1].tolist()
    for half in (np.float16, ml_dtypes.bfloat16):
        np.testing.assert_array_equal((device / 7).astype(half).get(), (values / 7).astype(half))


def test_library_calls_are_counted_apart(cupy):
    matrix = cupy.asarray([[3.0, 1.0], [2.0, 4.0]])
    with control.counting() as counts:
        order, product = cupy.argsort(matrix), cupy.matmul(matrix, matrix.T)
    assert (order.tolist(), product.tolist()) == ([[1, 0], [0, 1]], [[10, 10], [10, 20]])
    assert (counts.sorts, counts.matmuls) == (1, 1)


@pytest.mark.parametrize("warp_size", control.WARP_SIZES)
def test_devices_describe_themselves(cupy, warp_size):
    runtime = cupy.cuda.runtime
    with control.schedule(warp_size):
        properties = runtime.getDeviceProperties(1)
    assert runtime.getDeviceCount() == 2
    assert (properties["name"], properties["warpSize"]) == (b"CPU emulator", warp_size)


def test_run_works_from_any_folder_and_passes_on_the_status(tmp_path):
    (tmp_path / "tests.py").write_text("")  # a user's own module of that name does no harm
    code = "import cupy, cuvision; print(cuvision.nms(cupy.ones((1, 4)), [1], 0.5)); exit(3)"
    command = [ROOT / "tests/emulator/run", "python", "-c", code]
    # These say where the environment and the cache are. Without them, both would be made again.
    places = {"HOME", "XDG_CACHE_HOME", "CUVISION_DEV_CACHE", "VENV", "EMULATOR_CXX"}
    env = {name: os.environ[name] for name in places & set(os.environ)}
    env |= {"PATH": "/usr/bin:/bin", "PYTHON": sys.executable}
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (3, "[0]\n"), done.stderr
