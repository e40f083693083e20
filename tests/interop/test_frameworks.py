"""Real frameworks' arrays, in and out. `make parity` adds torch and TensorFlow to the others."""

import gc

import numpy as np
import pytest

import cuvision
from tests.support.helpers import FLOATS, VIEWS, noise

pytestmark = pytest.mark.filterwarnings("ignore")  # the frameworks' own, on import


def torch_array(array):
    torch = pytest.importorskip("torch")
    return torch.tensor(array.astype(np.float64)).to(getattr(torch, array.dtype.name))


def jax_array(array):
    return pytest.importorskip("jax.numpy").array(array)


def tensorflow_array(array):
    return pytest.importorskip("tensorflow").constant(array)


def ort_value(array):
    import onnx

    onnxruntime = pytest.importorskip("onnxruntime", "1.26")
    kind = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
    bits = array.copy().view(f"u{array.itemsize}")
    return onnxruntime.OrtValue.ortvalue_from_numpy_with_onnx_type(bits, kind)


FRAMEWORKS = [torch_array, jax_array, tensorflow_array]
PRODUCERS = [*FRAMEWORKS, ort_value]


def churn(size):
    """Reuse whatever memory of this many float32 has just been freed."""
    gc.collect()
    return [np.full(size, -1, np.float32) for _ in range(8)]


@pytest.mark.parametrize("convert", PRODUCERS)
@pytest.mark.parametrize("dtype", FLOATS[:3], ids=str)
def test_an_array_is_viewed_in_place_and_a_frameworks_own_kind_comes_back(convert, dtype):
    images, grid = noise(2, 3, 5, 7, dtype=dtype), noise(2, 4, 4, 2)
    foreign = convert(images)
    assert np.shares_memory(cuvision.from_dlpack(foreign), cuvision.from_dlpack(foreign))
    result = cuvision.grid_sample(foreign, convert(grid))
    assert type(result) is (np.ndarray if convert is ort_value else type(foreign))
    expected = cuvision.grid_sample(images, convert(grid))
    assert type(expected) is np.ndarray
    np.testing.assert_array_equal(cuvision.from_dlpack(result), expected, strict=True)


@pytest.mark.parametrize("convert", PRODUCERS)
def test_boxes_in_lists_and_empty_arrays(convert):
    corners = np.float32([[0, 0, 4, 4], [0, 0, 4, 5]])
    boxes, none = convert(corners), convert(corners[:0])
    assert cuvision.from_dlpack(cuvision.nms(boxes, [1, 2], 0.5)).tolist() == [1]
    assert cuvision.nms(none, [], 0.5).shape == (0,)
    assert cuvision.roi_align(convert(noise(2, 3, 5, 7)), [boxes, none], 2).shape == (2, 3, 2, 2)
    assert cuvision.from_dlpack(convert(corners[:0].astype(FLOATS[1]))).dtype == FLOATS[1]


@pytest.mark.parametrize("convert", PRODUCERS)
def test_a_view_outlives_its_producer(convert):
    view = cuvision.from_dlpack(convert(np.full(20_000, 3, np.float32)))
    churn(20_000)
    assert (view == 3).all()


@pytest.mark.parametrize("convert", FRAMEWORKS)
@pytest.mark.parametrize("dtype", FLOATS[:3], ids=str)
def test_a_large_result_is_shared_with_the_framework_and_outlives_our_array(convert, dtype):
    images, grid = noise(2, 3, 5, 7, dtype=dtype), noise(2, 64, 64, 2)
    result = cuvision.grid_sample(images, grid)
    foreign = cuvision.to_framework(result, like=convert(images))
    assert np.shares_memory(cuvision.from_dlpack(foreign), result)
    del result
    churn(2 * 3 * 64 * 64 * dtype.itemsize // 4)
    np.testing.assert_array_equal(cuvision.from_dlpack(foreign), cuvision.grid_sample(images, grid))


@pytest.mark.parametrize("convert", FRAMEWORKS)
def test_any_array_goes_to_a_framework(convert):
    array, records = noise(3, 4), np.zeros((3, 4), "f4,u1")
    records["f0"] = array
    like, others = convert(array), [array.astype(">f4"), records["f0"], array[:0], array[0, 0, ...]]
    for given in [*(view(array) for view in VIEWS.values()), *others, array.astype(FLOATS[1]).T]:
        foreign = cuvision.to_framework(given, like)
        assert type(foreign) is type(like)
        np.testing.assert_array_equal(cuvision.from_dlpack(foreign), given)


@pytest.mark.parametrize("convert", PRODUCERS)
def test_out_is_written_in_place_unless_it_is_immutable(convert):
    boxes, out = np.float32([[0, 0, 4, 4], [0, 0, 4, 2]]), convert(np.zeros((2, 2), np.float32))
    if convert in (torch_array, ort_value):
        assert cuvision.box_iou(boxes, boxes, out=out) is out
        assert out.numpy().tolist() == [[1, 0.5], [0.5, 1]]
    else:
        with pytest.raises(ValueError, match=r"^box_iou: out must be writable"):
            cuvision.box_iou(boxes, boxes, out=out)


def test_an_ort_value_with_no_dlpack_names_the_release_that_has_it():
    with pytest.raises(TypeError, match=r"^box_area: boxes .* got OrtValue; upgrade .* to 1\.26"):
        cuvision.box_area(type("OrtValue", (), {})())


def test_an_ort_value_around_read_only_memory_is_no_out():
    onnxruntime = pytest.importorskip("onnxruntime", "1.26")
    out = onnxruntime.OrtValue.ortvalue_from_numpy(np.frombuffer(bytes(4), "f4").reshape(1, 1))
    with pytest.raises(ValueError, match=r"^box_iou: out must be writable"):
        cuvision.box_iou([[0, 0, 1, 1]], [[0, 0, 1, 1]], out=out)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_torchs_strides_and_offsets_are_kept(dtype):
    array = noise(4, 6, 8, dtype=dtype)
    tensor = torch_array(array)[1:, 2::3, None, 5].transpose(0, 2).expand(7, 2, 3)
    view = cuvision.from_dlpack(tensor)
    assert (view.ctypes.data, view.strides[0]) == (tensor.data_ptr(), 0)
    np.testing.assert_array_equal(view[6], array[1:, 2::3, 5].T, strict=True)


def test_a_lazily_negated_torch_tensor_keeps_its_sign():
    torch = pytest.importorskip("torch")
    scores = torch.tensor([1j, 2j]).conj().imag
    assert cuvision.nms(torch.zeros(2, 4), scores, 0.5).tolist() == [0, 1]


def test_torch_tensors_that_cannot_be_read_say_why():
    torch = pytest.importorskip("torch")
    for tensor, error, message in [
        (torch.ones(2, 4, requires_grad=True), ValueError, r"detach\(\)\. Either cuts"),
        (torch.ones(2, 4, device="meta"), ValueError, "CUDA or ROCm GPU, got torch's meta"),
        (torch.ones(2, 4).to_sparse(), TypeError, "dense"),
        (torch._efficientzerotensor(2, 4), TypeError, "no memory"),
    ]:
        with pytest.raises(error, match=f"^box_area: boxes .*{message}"):
            cuvision.box_area(tensor)


def test_a_tensor_that_requires_a_gradient_is_taken_where_none_could_flow():
    torch = pytest.importorskip("torch")
    boxes = torch.tensor([[0.0, 0, 2, 3], [0, 0, 2, 3]], requires_grad=True)
    scores = boxes[:, 2] * torch.tensor([1, 2])
    for context in (torch.no_grad, torch.inference_mode):
        with context():
            assert cuvision.box_area(boxes).tolist() == [6, 6]
    assert cuvision.nms(boxes, scores, 0.5).tolist() == [1]
    assert cuvision.batched_nms(boxes.detach().numpy(), scores, scores, 0.5).tolist() == [1, 0]
    assert cuvision.remove_small_boxes(boxes, 2).tolist() == [0, 1]
    assert cuvision.masks_to_boxes(boxes[None]).tolist() == [[2, 0, 3, 1]]


def test_inside_torch_compile():
    torch = pytest.importorskip("torch")

    def detect(boxes, scores):
        kept = cuvision.nms(boxes * 2, scores, 0.5)
        found = cuvision.multiclass_nms(boxes[None], scores[None, :, None], 0.5, score_threshold=0)
        with cuvision.autocast():
            moved = cuvision.transform_boxes(boxes, cuvision.letterbox_matrix(8, 4))
        areas = cuvision.box_area(cuvision.from_dlpack(moved)) + cuvision.box_area([0, 0, 1, 2])
        return boxes[kept] + 1, found.unpad()[0].scores, cuvision.to_framework(areas, boxes)

    compiled = torch.compile(detect, backend="aot_eager")
    for count in (5, 9, 1):
        arguments = torch.tensor(noise(count, 4) + np.float32([0, 0, 2, 2])), torch.rand(count)
        torch.testing.assert_close(compiled(*arguments), detect(*arguments), rtol=0, atol=0)


def test_a_gradient_tape_is_refused_a_gradient_and_not_given_zero():
    tensorflow = pytest.importorskip("tensorflow")
    boxes = tensorflow.Variable([[0.0, 0, 2, 3]])
    with tensorflow.GradientTape(persistent=True) as tape:
        overlaps = cuvision.box_iou(tensorflow.ones((1, 4)), boxes2=boxes)
        kept = tensorflow.gather(boxes, cuvision.nms(boxes, boxes[:, 2], 0.5))
        through, beside = kept + overlaps, kept + tensorflow.stop_gradient(overlaps)
    with pytest.raises(ValueError, match=r"^box_iou: cuvision cannot record a gradient"):
        tape.gradient(through, boxes)
    assert tensorflow.convert_to_tensor(tape.gradient(beside, boxes)).numpy().tolist() == [[1] * 4]


def test_tensorflows_variables_strings_and_graphs():
    tensorflow = pytest.importorskip("tensorflow")
    boxes = tensorflow.Variable([[0.0, 0, 2, 3]])
    assert cuvision.box_area(boxes).numpy().tolist() == [6]
    for tensor in (tensorflow.constant(["a"]), tensorflow.zeros(4, tensorflow.qint8)):
        with pytest.raises(TypeError, match=r"^box_area: boxes must hold integers or floats"):
            cuvision.box_area(tensor)
    with pytest.raises(TypeError, match=r"^box_area: boxes is being traced.*tf\.py_function"):
        tensorflow.function(cuvision.box_area, autograph=False)(boxes)
    wrapped = tensorflow.function(lambda x: tensorflow.py_function(cuvision.box_area, [x], x.dtype))
    assert wrapped(boxes).numpy().tolist() == [6]


def test_a_deleted_jax_array_is_refused_and_its_view_lives_on():
    array = jax_array(np.full((5_000, 4), 3, np.float32))
    view = cuvision.from_dlpack(array)
    array.delete()
    churn(20_000)
    assert (view == 3).all()
    with pytest.raises(ValueError, match=r"^box_area: boxes has been deleted"):
        cuvision.box_area(array)
