"""torch's CUDA tensors on side streams and in graphs. The emulator has a stand-in for torch."""

import sys

import numpy as np
import pytest

import cuvision
from cuvision._core.dispatch.results import unpacked
from cuvision._diagnostics.check import arrays_in
from tests.emulator import control
from tests.support.helpers import FLOATS, noise
from tests.support.races import CAPTURABLE, DATA_DEPENDENT, SAMPLES, assert_same_arrays, hold_up

pytestmark = [pytest.mark.usefixtures("races"), pytest.mark.filterwarnings("ignore")]

IMAGES, GRID = noise(2, 3, 5, 7), noise(2, 4, 4, 2)


@pytest.fixture
def torch(cupy, monkeypatch):
    if control.IS_ACTIVE:
        from tests.interop.stand_ins import torch

        monkeypatch.setitem(sys.modules, "torch", torch)
    elif not (torch := pytest.importorskip("torch")).cuda.is_available():
        pytest.skip("this torch cannot use the GPU")
    return torch


def put(torch, *arrays):
    """Complete on every stream, as a copy from the host is."""
    return [torch.tensor(np.ascontiguousarray(array), device="cuda") for array in arrays]


def fetch(torch, result):
    if isinstance(result, list) and isinstance(result[0], dict):  # run lengths, on the host
        return list(arrays_in(result))
    fields = [field for field in unpacked(result)[0] if field is not None]
    tensors = len(fields) - getattr(result, "trailing_host_fields", 0)
    assert {type(field) for field in fields[:tensors]} == {torch.Tensor}
    return [field.cpu().numpy() for field in fields[:tensors]] + fields[tensors:]


def assert_sampled(result, images=IMAGES):
    np.testing.assert_allclose(result, cuvision.grid_sample(images, GRID), atol=1e-6)


def blank_and_filler(torch, sample):
    pairs = []

    def blank(array):
        (source,) = put(torch, array)
        pairs.append((torch.empty_like(source).zero_(), source))
        return pairs[-1][0]

    call = sample.converted(blank)
    torch.cuda.synchronize()
    return call, lambda: [target.copy_(source) for target, source in pairs]


def inputs_and_results_are_ordered(cupy, torch, name="grid_sample"):
    call, fill = blank_and_filler(torch, SAMPLES[name])
    with torch.cuda.stream(side := torch.cuda.Stream()):
        call.run(), fill(), torch.cuda.synchronize()  # compiling would let the stream drain
        call, fill = blank_and_filler(torch, SAMPLES[name])
        hold_up(cupy, side.cuda_stream)
        fill()
        result = call.run()
        assert name in DATA_DEPENDENT or not side.query()
        results = fetch(torch, result)
    assert_same_arrays(results, arrays_in(SAMPLES[name].converted(cupy.asarray).run()))


def out_is_complete_for_its_owner(cupy, torch):
    images, grid, out = put(torch, IMAGES, GRID, np.zeros((2, 3, 4, 4), "f4"))
    with torch.cuda.stream(torch.cuda.Stream()), cupy.cuda.Stream(non_blocking=True) as cupys:
        hold_up(cupy, cupys.ptr)
        assert cuvision.grid_sample(images, grid, out=out) is out
        assert_sampled(out.cpu().numpy())


def a_freed_input_is_not_reused_too_soon(cupy, torch):
    with torch.cuda.stream(torch.cuda.Stream()), cupy.cuda.Stream(non_blocking=True) as cupys:
        images, grid, out = put(torch, IMAGES, GRID, np.zeros((2, 3, 4, 4), "f4"))
        hold_up(cupy, cupys.ptr)
        cuvision.grid_sample(images, grid, out=out)
        del images
        torch.empty(IMAGES.shape, dtype=torch.float32, device="cuda").zero_().cpu()
        torch.cuda.synchronize()
        assert_sampled(out.cpu().numpy())


def two_side_streams_do_not_meet(cupy, torch):
    first, second = torch.cuda.Stream(), torch.cuda.Stream()
    images, others, grid = put(torch, IMAGES, -IMAGES, GRID)
    for stream in (first, second):  # growing a pool may wait for the device
        with torch.cuda.stream(stream):
            cuvision.grid_sample(images, grid).cpu()
    with torch.cuda.stream(first):
        hold_up(cupy, first.cuda_stream)
        slow = cuvision.grid_sample(images, grid)
    with torch.cuda.stream(second):
        quick = cuvision.grid_sample(others, grid).cpu().numpy()
    assert not first.query()
    assert_sampled(quick, -IMAGES)
    with torch.cuda.stream(first):
        assert_sampled(slow.cpu().numpy())


def a_graph_replays_on_new_values(cupy, torch, name="multiclass_nms"):
    call, fill = blank_and_filler(torch, SAMPLES[name])
    call.run()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = call.run()
    graph.replay()
    fill()
    graph.replay()
    results = fetch(torch, result)
    assert_same_arrays(results, arrays_in(SAMPLES[name].converted(cupy.asarray).run()))


def a_graph_keeps_its_workspace(cupy, torch):
    call = SAMPLES["multiclass_nms"].converted(lambda array: put(torch, array)[0])
    (boxes,) = put(torch, noise(2, 1000, 4))  # as large as that workspace
    call.run()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=(side := torch.cuda.Stream())):
        result = call.run()
    with torch.cuda.stream(side):
        later = cuvision.box_convert(boxes, "xyxy", "xyxy")
        graph.replay()
        np.testing.assert_array_equal(later.cpu().numpy(), noise(2, 1000, 4))
        assert result.counts.cpu().numpy().all()


@pytest.mark.parametrize("name", SAMPLES)
def test_an_op_runs_on_torchs_stream(cupy, torch, name):
    inputs_and_results_are_ordered(cupy, torch, name)


@pytest.mark.parametrize("name", CAPTURABLE)
def test_torch_captures_an_op(cupy, torch, name):
    a_graph_replays_on_new_values(cupy, torch, name)


SCENES = [
    out_is_complete_for_its_owner,
    a_freed_input_is_not_reused_too_soon,
    two_side_streams_do_not_meet,
]


@pytest.mark.parametrize("scene", [*SCENES, a_graph_keeps_its_workspace])
def test_that(cupy, torch, scene):
    scene(cupy, torch)


@pytest.mark.emulator
@pytest.mark.parametrize(
    "scene", [*SCENES, inputs_and_results_are_ordered, a_graph_replays_on_new_values]
)
def test_a_call_on_cupys_stream_would_be_noticed(cupy, torch, monkeypatch, scene):
    cupys = lambda _device: cupy.cuda.get_current_stream().ptr
    monkeypatch.setattr("cuvision._gpu.torch_tensors.current_stream", cupys)
    with pytest.raises(AssertionError):
        scene(cupy, torch)


@pytest.mark.emulator
def test_workspace_from_outside_the_graphs_pool_would_be_noticed(cupy, torch, monkeypatch):
    from cuvision._gpu import torch_tensors

    def allocate_outside(device, size):
        with torch._setting("pool", None):
            return allocate(device, size)

    allocate = torch_tensors.allocate
    monkeypatch.setattr(torch_tensors, "allocate", allocate_outside)
    with pytest.raises(AssertionError, match="Arrays are not equal"):
        a_graph_keeps_its_workspace(cupy, torch)


@pytest.mark.parametrize("leader", ["cupy", "torch", "torch's out"])
def test_cupys_arrays_and_torchs_in_one_call(cupy, torch, leader):
    """Each library writes its input late, and clears it as soon as the call returns."""
    values = (GRID, IMAGES) if leader == "torch" else (IMAGES, GRID)
    (source,), cupys_source = put(torch, values[1]), cupy.asarray(values[0])
    tensor, array = torch.empty_like(source).zero_(), cupy.zeros_like(cupys_source)
    (out,) = put(torch, np.zeros((2, 3, 4, 4), "f4")) if leader == "torch's out" else [None]
    torch.cuda.synchronize()
    side, cupys = torch.cuda.Stream(), cupy.cuda.Stream(non_blocking=True)
    with torch.cuda.stream(side), cupys:
        hold_up(cupy, side.cuda_stream), hold_up(cupy, cupys.ptr)
        tensor.copy_(source), cupy.copyto(array, cupys_source)
        arguments = (tensor, array) if leader == "torch" else (array, tensor)
        result = cuvision.grid_sample(*arguments, out=out)
        tensor.zero_(), array.fill(0)
        (side if leader == "cupy" else cupys).synchronize()
        assert_sampled(result.get() if leader == "cupy" else result.cpu().numpy())


def test_cupys_current_stream_and_allocator_are_left_as_they_were(cupy, torch):
    stream, allocator = cupy.cuda.Stream(), cupy.cuda.get_allocator()
    stream.use()
    try:
        with torch.cuda.stream(torch.cuda.Stream()):
            cuvision.grid_sample(*put(torch, IMAGES, GRID))
            with pytest.raises(ValueError, match="grid must be"):
                cuvision.grid_sample(*put(torch, IMAGES, IMAGES))
        assert (cupy.cuda.get_current_stream(), cupy.cuda.get_allocator()) == (stream, allocator)
    finally:
        cupy.cuda.Stream.null.use()


@pytest.mark.emulator
def test_a_call_on_tensors_alone_neither_syncs_nor_waits_nor_takes_cupys_memory(cupy, torch, races):
    images, grid = put(torch, IMAGES, GRID)
    with torch.cuda.stream(torch.cuda.Stream()), control.counting() as counts:
        result = cuvision.grid_sample(images, grid, fill=[1, 2, 3])
    assert (counts.syncs, counts.stream_waits, races.total_bytes()) == (0, 0, 0)
    assert result.shape == (2, 3, 4, 4)


def test_strided_empty_and_scalar_tensors(cupy, torch):
    (flat,) = put(torch, np.arange(40, dtype="f4"))
    boxes = np.arange(40, dtype="f4")[3:27].reshape(4, 6).T
    areas = cuvision.box_area(flat.as_strided((6, 4), (1, 6), 3))
    np.testing.assert_array_equal(areas.cpu().numpy(), cuvision.box_area(boxes), strict=True)
    assert cuvision.box_area(flat.as_strided((4,), (1,), 0)).cpu().numpy().tolist() == 4
    none = torch.empty((0, 4), dtype=torch.float32, device="cuda")
    assert tuple(cuvision.nms(none, [], 0.5).shape) == (0,)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_a_result_has_its_inputs_dtype(cupy, torch, dtype):
    boxes = torch.empty((3, 4), dtype=getattr(torch, dtype.name), device="cuda").zero_()
    assert cuvision.box_convert(boxes, "xyxy", "xywh").dtype == boxes.dtype


def test_a_tensor_that_requires_a_gradient_is_taken_where_none_could_flow(torch):
    boxes, scores = put(torch, np.float32([[0, 0, 2, 3], [0, 0, 2, 3]]), np.float32([1, 2]))
    boxes.requires_grad = True
    assert fetch(torch, cuvision.nms(boxes, scores, 0.5))[0].tolist() == [1]
    with torch.no_grad():
        assert fetch(torch, cuvision.box_area(boxes))[0].tolist() == [6, 6]
    with pytest.raises(
        ValueError, match=r"^box_area: boxes requires a gradient.* cuts the gradient"
    ):
        cuvision.box_area(boxes)


def test_a_result_is_no_view_to_autograd(torch):
    assert not cuvision.grid_sample(*put(torch, IMAGES, GRID))._is_view()
