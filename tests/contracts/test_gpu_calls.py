"""What a call does on a GPU besides computing: its device, stream, launches, syncs and memory."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import cuvision
from cuvision import nn
from tests.emulator import control
from tests.ops.convolution.helpers import ALGORITHMS, conv2d_operands
from tests.ops.suppression.helpers import head
from tests.support.cases import gathered
from tests.support.helpers import noise
from tests.support.races import DATA_DEPENDENT
from tests.support.scenes import SHIFTS, scene

CALLS = gathered("GPU_CALLS")
each_call = pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)


def each_call_with(field):
    chosen = {name: call for name, call in CALLS.items() if getattr(call, field)}
    return pytest.mark.parametrize("call", chosen.values(), ids=chosen)


@pytest.fixture
def second_device(cupy):
    if cupy.cuda.runtime.getDeviceCount() < 2:
        pytest.skip("needs two GPUs")
    return cupy.cuda.Device(1)


@each_call
def test_the_arrays_device_is_current_for_the_call_alone(gpu, second_device, call):
    op, arguments = call.op, call.arguments
    with second_device:
        moved = gpu.put(arguments)
    result = op(*moved)
    assert (result.device.id, gpu.xp.cuda.runtime.getDevice()) == (1, 0)
    np.testing.assert_allclose(result.get(), op(*arguments), atol=1e-6)


@each_call_with("mixes_devices")
def test_arrays_on_two_gpus_are_refused(gpu, second_device, call):
    op, (first, second, *rest) = call.op, call.arguments
    with second_device:
        second = gpu.put(second)
    with pytest.raises(ValueError, match=r"on one device, got \w+ on GPU 0, \S+ on GPU 1"):
        op(gpu.put(first), second, *rest)


@each_call_with("mixes_devices")
def test_host_and_gpu_arrays_together_are_refused(gpu, call):
    op, (first, second, *rest) = call.op, call.arguments
    with pytest.raises(ValueError, match=r"on one device, got \w+ on GPU 0, \S+ on the CPU"):
        op(gpu.put(first), second, *rest)
    with pytest.raises(ValueError, match=r"on one device, got \w+ on the CPU, \S+ on GPU 0"):
        op(first, gpu.put(second), *rest)


@pytest.mark.parametrize("name", ["matrix", "fill", "scale", "offset"])
def test_a_small_parameter_on_a_gpu_must_be_with_the_data(gpu, second_device, name):
    images, arguments = noise(1, 3, 4, 4), {"matrix": SHIFTS[0], "output_size": 4}
    with second_device:
        arguments[name] = gpu.put(arguments.get(name, noise(3)))
    for data, place in [(images, "the CPU"), (gpu.put(images), "GPU 0")]:
        with pytest.raises(
            ValueError, match=f"on one device, got input on {place}, {name} on GPU 1"
        ):
            cuvision.warp(data, **arguments)


def test_lists_and_empty_results_follow_the_arrays_device(gpu, second_device):
    with second_device:
        scores, nothing = gpu.put([noise(2), noise(0)])
    result = cuvision.nms([[0, 0, 1, 1], [0, 0, 1, 1]], scores, 0.5)
    assert (result.device.id, len(result)) == (1, 1)
    assert cuvision.nms([], nothing, 0.5).device.id == 1
    with second_device:
        matrix = gpu.put(SHIFTS[0])
    assert cuvision.transform_boxes([[0, 0, 1, 1]], matrix).device.id == 1
    assert cuvision.warp([[[[1.0]]]], matrix, 2).device.id == 1


@each_call
def test_work_goes_on_the_callers_stream(gpu, call):
    op, arguments = call.op, call.arguments
    with gpu.xp.cuda.Stream(non_blocking=True) as stream:
        moved = gpu.put(arguments)
        result = op(*moved).get()
        if control.IS_ACTIVE:
            with control.counting() as counts:
                op(*moved)
            assert counts.stream == stream.ptr != 0
    np.testing.assert_allclose(result, op(*arguments), atol=1e-6)


@pytest.mark.emulator
@each_call_with("counts")
def test_counts(gpu, call):
    moved = gpu.put(call.arguments)
    with control.counting() as counts:
        result = call.op(*moved)
    # A result whose length depends on the data is a view of the workspace.
    workspace = counts.peak_bytes - (0 if counts.syncs else result.nbytes)
    assert (counts.launches, counts.syncs, workspace, counts.sorts) == (*call.counts, 0)


@pytest.mark.emulator
@pytest.mark.parametrize("name", CALLS)
def test_only_a_result_of_unknown_length_syncs_and_nothing_is_uploaded(gpu, name):
    moved = gpu.put(CALLS[name].arguments)
    with control.counting() as counts:
        CALLS[name].op(*moved)
    assert counts.syncs == DATA_DEPENDENT.get(name, 0)
    assert counts.uploads == (name == "conv2d-winograd-weight")  # a small table


def test_threads_on_their_own_streams_and_devices_get_the_serial_results(gpu):
    cuda, callers = gpu.xp.cuda, 6

    def convolve(number):
        arguments = conv2d_operands(3 + number, 9 - number, size=(6 + number, 11 - number))
        algo = ALGORITHMS[number % 3]
        with cuda.Device(number % cuda.runtime.getDeviceCount()), cuda.Stream(non_blocking=True):
            result = gpu.call(nn.conv2d, **arguments, algo=algo)
            record = gpu.call(
                nn.conv2d_backward, result, **arguments, algo_input=algo, algo_weight=algo
            )
        return [array.tobytes() for array in (result, *vars(record).values())]

    def together(number):
        all_started.wait(60)
        return [convolve(number) for _ in range(5)]

    all_started, serial = threading.Barrier(callers), [[convolve(n)] * 5 for n in range(callers)]
    with ThreadPoolExecutor(callers) as pool:
        assert list(pool.map(together, range(callers))) == serial


@pytest.mark.emulator
def test_paired_boxes_with_a_batch_axis_take_one_launch(gpu):
    boxes = gpu.put(scene(60).reshape(6, 10, 4))
    with control.counting() as counts:
        cuvision.box_iou(boxes, boxes[:, :1], paired=True)
    assert counts.launches == 1


def test_unpad_reads_the_counts_on_their_own_device(gpu, second_device):
    waited = []

    class Stream(gpu.xp.cuda.Stream):
        def synchronize(self):
            waited.append(self.device_id)
            super().synchronize()

    with second_device:
        stream = Stream()
        stream.use()
    try:
        with second_device:
            arrays = gpu.put(list(head(1, 9, 2)))
        found = cuvision.multiclass_nms(*arrays, 0.5, score_threshold=0)
        waited.clear()
        found.unpad()
    finally:
        with second_device:
            gpu.xp.cuda.Stream.null.use()
    assert waited == [1]


@pytest.mark.emulator
def test_remove_small_boxes_syncs_once(gpu):
    boxes = gpu.put(scene(3000))
    with control.counting() as counts:
        cuvision.remove_small_boxes(boxes, 20)
    assert (counts.syncs, counts.uploads) == (1, 0)
