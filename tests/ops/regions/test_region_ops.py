"""The contract that every region op keeps, forward and backward."""

import contextlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cuvision
from tests.ops.regions.helpers import BOXES, FIXED_SAMPLING, OPS
from tests.support.helpers import FLOATS, VIEWS, Backend, assert_close, noise

NAN, INF = np.nan, np.inf
SIZE = (3, 4)
CPU = Backend(np)

each_op = pytest.mark.parametrize("op", OPS.values(), ids=str)
each_sampling = pytest.mark.parametrize("op", [*OPS.values(), *FIXED_SAMPLING], ids=str)
each_layout = pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
each_order = pytest.mark.parametrize("deterministic", [False, True])


def check_forward(backend, op, input, boxes, size=SIZE, scale=1.0, positions=32, **options):
    result = op.forward(backend, input, boxes, size, scale, **options)
    assert_close(result, op.reference(input, boxes, size, scale), input.dtype, positions)
    return result


def check_both(backend, op, input, boxes, size=SIZE, scale=1.0, positions=32, layout="NCHW"):
    """The forward against the reference, and the backward by the adjoint identity with that.

    `roi_pool` is not linear, but it too is the product of its gradient and its input.
    """
    expected = op.reference(input, boxes, size, scale)
    result = op.forward(backend, input, boxes, size, scale, layout=layout)
    assert_close(result, expected, input.dtype, positions)
    grads = noise(*result.shape, dtype=input.dtype, seed=1)
    # A region that gives NaN has no gradient.
    wanted = np.nansum(expected * grads, axis=(0, 2, 3))
    tolerance = 8 * positions * np.finfo(input.dtype).eps * (grads[:, :1].size + 1) ** 0.5
    for deterministic in (False, True)[: 1 + backend.is_gpu]:
        options = {"layout": layout, "deterministic": deterministic}
        gradient = op.gradient(backend, grads, input, boxes, size, scale, **options)
        assert (gradient.shape, gradient.dtype) == (input.shape, input.dtype)
        products = (gradient.astype(np.float64) * input).sum(axis=(0, 2, 3))
        by_channel = products.reshape(len(wanted), -1).sum(axis=1) if len(wanted) else products
        np.testing.assert_allclose(by_channel, wanted, rtol=0, atol=tolerance)
    return result


@each_sampling
@each_layout
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_regions_inside_outside_inverted_and_empty(backend, op, layout, dtype):
    check_both(backend, op, op.images(dtype=dtype), op.boxes(), layout=layout)


@each_sampling
@each_order
def test_gradient_by_finite_differences(backend, op, deterministic):
    input = op.images(1, (2, 1), np.float64, (2, 5, 6))
    arguments = op.boxes(), (2, 1), 0.375
    grads = noise(len(BOXES), 1, 2, 1, dtype=np.float64)
    expected = np.zeros_like(input)
    for pixel in np.ndindex(input.shape):
        step = np.zeros_like(input)
        step[pixel] = 1e-6
        change = op.forward(CPU, input + step, *arguments) - op.forward(
            CPU, input - step, *arguments
        )
        expected[pixel] = (change * grads).sum() / 2e-6
    result = op.gradient(backend, grads, input, *arguments, deterministic=deterministic)
    assert np.abs(expected).max() > 0.1
    np.testing.assert_allclose(result, expected, rtol=0, atol=1e-8)


@each_op
@each_layout
@pytest.mark.parametrize("channels", [1, 7, 37])
def test_odd_channel_counts(backend, op, layout, channels):
    check_both(backend, op, op.images(channels, 2), op.boxes(), 2, 0.75, layout=layout)


@each_op
@pytest.mark.parametrize("size", [1, (1, 19), (17, 9)], ids=str)
def test_output_sizes(backend, op, size):
    check_both(backend, op, op.images(1, size), op.boxes(BOXES[:3]), size)


@each_op
@pytest.mark.parametrize("shape", [(2, 1, 1), (2, 1, 9), (2, 9, 1)], ids=str)
def test_axes_of_one_pixel(backend, op, shape):
    check_both(backend, op, op.images(shape=shape), op.boxes(), SIZE, 0.25)


@each_op
def test_bins_that_span_many_pixels(backend, op):
    boxes = op.boxes(np.float32([[0, 0.3, 0.2, 1100, 2.9], [0, -50.1, -2.2, 600, 4.4]]))
    check_both(backend, op, op.images(1, (1, 2), shape=(1, 4, 1100)), boxes, (1, 2), positions=1100)


@each_op
@pytest.mark.parametrize("view", VIEWS)
def test_views(backend, op, view):
    input, boxes, grads = op.images(), op.boxes(), noise(len(BOXES), 3, *SIZE)
    check_forward(backend, op, VIEWS[view](input), VIEWS[view](boxes))
    result = op.gradient(backend, *map(VIEWS[view], (grads, input, boxes)), SIZE)
    assert_close(result, op.gradient(CPU, grads, input, boxes, SIZE), np.float32)


@each_op
@each_order
def test_boxes_in_every_form(backend, op, deterministic):
    input, table = op.images(), op.boxes(BOXES[[0, 2, 4, 1, 3, 5]])
    expected, grads = check_forward(backend, op, input, table), noise(6, 3, *SIZE)
    gradient = op.gradient(CPU, grads, input, table, SIZE)
    stacked = table[:, 1:].reshape(2, 3, -1)
    for boxes in (stacked, list(stacked), stacked.tolist(), table.tolist()):
        np.testing.assert_array_equal(op.forward(backend, input, boxes, SIZE), expected)
        result = op.gradient(backend, grads, input, boxes, SIZE, deterministic=deterministic)
        assert_close(result, gradient, np.float32)


@each_op
@pytest.mark.parametrize("data", FLOATS, ids=str)
def test_each_pairing_of_dtypes_inside_autocast_and_outside(backend, op, data):
    input, grads = op.images(dtype=data), noise(len(BOXES), 3, *SIZE, dtype=data)
    real = np.float64 if data == np.float64 else np.float32
    for corners in (*FLOATS, np.int32):
        boxes = op.boxes().astype(corners)
        wide = input.astype(real), boxes.astype(real), SIZE
        expected, gradients = op.forward(CPU, *wide), op.backward(CPU, grads.astype(real), *wide)
        for context in (contextlib.nullcontext(), cuvision.autocast("bfloat16")):
            with context:
                assert_close(op.forward(backend, input, boxes, SIZE), expected, data, 4)
                results = op.backward(backend, grads, input, boxes, SIZE)
            for result, gradient in zip(results, gradients, strict=True):
                assert_close(result, gradient, data, 4)


@each_op
def test_a_gradient_has_the_inputs_dtype_whatever_grad_outputs(backend, op):
    input, boxes = op.images(1, 1, np.float16), op.boxes(BOXES[[0, 0]])
    boxes[1] = boxes[0]
    grads = np.float32([4097, -4096]).reshape(2, 1, 1, 1)  # in float16 they would cancel
    result = op.gradient(backend, grads, input, boxes, 1)
    assert (result.dtype, result.sum()) == (np.float16, pytest.approx(1, abs=0.01))
    result = op.gradient(backend, grads.astype(np.int32), input.astype(np.float64), boxes, 1)
    assert (result.dtype, result.sum()) == (np.float64, pytest.approx(1))


@each_op
@pytest.mark.parametrize("dtype", FLOATS[:2], ids=str)
def test_halves_are_summed_in_float32(backend, op, dtype):
    input, box = np.ones((1, 1, 100, 100), dtype), op.boxes(np.float32([[0, 18, 18, 82, 82]]))
    assert op.forward(backend, input, box, 1).item() == 1
    small = op.boxes(np.float32([[0, 4, 4, 6, 6]])).repeat(4096, axis=0)
    gradient = op.gradient(backend, np.ones((4096, 1, 1, 1), dtype), input[..., :9, :9], small, 1)
    assert gradient.astype(np.float64).sum() == pytest.approx(4096, rel=0.005)


@each_sampling
@pytest.mark.parametrize("bad", [NAN, INF, -INF])
def test_a_region_that_is_not_finite_gives_nan_and_no_gradient(backend, op, bad):
    boxes = op.boxes(np.tile(BOXES[:1], (7, 1)))
    width = boxes.shape[1] - 1
    boxes[np.arange(width), np.arange(width) + 1] = boxes[5, 1] = bad
    boxes[5, 0] = -1
    result = check_both(backend, op, op.images(), boxes)
    assert np.isnan(result[:width]).all()
    assert (result[5] == 0).all()
    assert np.isfinite(result[6]).all()


@each_op
@each_order
def test_regions_that_read_nothing_pass_on_not_even_a_nan(backend, op, deterministic):
    boxes = op.boxes(np.float32([[-1, 1, 1, 5, 5], [0, 1, NAN, 5, 5], [1, 90, 90, 99, 99]]))
    grads = np.full((3, 3, *SIZE), NAN, np.float32)
    assert not op.gradient(
        backend, grads, op.images(), boxes, SIZE, deterministic=deterministic
    ).any()


@each_sampling
@pytest.mark.parametrize("start", [-2.6, -1.9, -1.2, 16.9, 17.4])
def test_an_infinite_gradient_at_an_edge_stays_in_its_own_image(backend, op, start):
    boxes = op.boxes(
        np.float32([[0, start, 2, start + 0.1, 4], [0, 2, start, 4, start + 0.1], BOXES[1]])
    )
    grads = np.float32([INF, INF, 1]).reshape(3, 1, 1, 1)
    assert np.isfinite(op.gradient(backend, grads, op.images(1, 1), boxes, 1)[1]).all()


@each_op
@pytest.mark.parametrize("index", [7, 2, -2, 0.5, NAN, INF, 3e9])
def test_an_image_index_out_of_range(backend, op, index):
    input, boxes, grads = op.images(), op.boxes(BOXES[:2].copy()), noise(2, 3, *SIZE)
    boxes[0, 0] = index
    if not backend.is_gpu:
        message = rf"^{op.name}\w*: the image index .* batch size of 2.* got "
        with pytest.raises(ValueError, match=message):
            op.forward(backend, input, boxes, SIZE)
        with pytest.raises(ValueError, match=message):
            op.gradient(backend, grads, input, boxes, SIZE)
        return
    result = op.forward(backend, input, boxes, SIZE)
    assert np.isnan(result[0]).all()
    assert_close(result[1:], op.reference(input, boxes[1:], SIZE), input.dtype)
    expected = op.gradient(CPU, grads[1:], input, boxes[1:], SIZE)
    for deterministic in (False, True):
        result = op.gradient(backend, grads, input, boxes, SIZE, deterministic=deterministic)
        assert_close(result, expected, input.dtype)


@each_op
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("scale", [1, 1e30])
def test_astronomical_regions_are_finite_and_quick(backend, op, dtype, scale):
    shapes = [[0, -1, -1, 1, 1], [0, 0, 0, 1, 1e-8], [0, -1, 0, 0, 1]]
    table = np.array([np.multiply(reach, shapes) for reach in (1e9, 1e19, 1.5e38)], dtype)
    input, boxes = np.ones_like(op.images(1, 7, dtype)), op.boxes(table.reshape(-1, 5))
    result = op.forward(backend, input, boxes, 7, scale)
    # Whole pixels are clipped to the image, but samples outside it count.
    assert (np.abs(result) <= (1.001 if op.name.endswith("pool") else 1e-5)).all()
    for deterministic in (False, True):
        gradient = op.gradient(
            backend, np.ones_like(result), input, boxes, 7, scale, deterministic=deterministic
        )
        assert gradient.sum() == pytest.approx(result.sum(), rel=1e-4, abs=1e-5)


@each_op
@pytest.mark.parametrize("form", ["rows", "batched", "list", "nothing", "empty lists"])
def test_no_boxes(backend, op, form):
    input, width = op.images(dtype=np.float16), op.boxes().shape[1]
    boxes = {
        "rows": np.zeros((0, width)),
        "batched": np.zeros((2, 0, width - 1)),
        "list": [np.zeros((0, width - 1))] * 2,
        "nothing": [],
        "empty lists": [[], []],
    }[form]
    result = op.forward(backend, input, boxes, SIZE)
    assert (result.shape, result.dtype) == ((0, 3, *SIZE), np.float16)
    gradient = op.gradient(backend, result, input, boxes, SIZE)
    np.testing.assert_array_equal(gradient, np.zeros_like(input), strict=True)


@each_op
@pytest.mark.parametrize("shape", [(0, 2, 5, 5), (3, 2, 0, 5), (3, 2, 5, 0), (3, 0, 5, 5)], ids=str)
def test_empty_images_give_zeros(backend, op, shape):
    input, boxes = op.images(shape[0], shape=shape[1:]), op.boxes(BOXES if shape[1] else BOXES[7:8])
    result = op.forward(backend, input, boxes, SIZE)
    np.testing.assert_array_equal(
        result, np.zeros((len(boxes), shape[0], *SIZE), "f4"), strict=True
    )
    assert op.gradient(backend, result, input, boxes, SIZE).shape == input.shape


@each_op
@each_layout
@pytest.mark.parametrize("view", ["reversed", "transposed", "gapped", "second-axis-last"])
def test_out(backend, op, layout, view):
    arguments = op.arguments(op.images(8), op.boxes(), SIZE, layout=layout)
    function = getattr(cuvision, op.name)
    expected = backend.call(function, *arguments, layout=layout, **op.settings)
    out = backend.put(VIEWS[view](np.full_like(expected, 9)))
    assert function(*backend.put(list(arguments)), layout=layout, out=out, **op.settings) is out
    np.testing.assert_array_equal(backend.get(out), expected)


@each_op
def test_bad_out_and_grad_output(backend, op):
    input, boxes = op.images(), op.boxes()
    with pytest.raises(
        ValueError, match=rf"^{op.name}: out must have the result's shape, \(9, 3, 3"
    ):
        op.forward(backend, input, boxes, SIZE, out=noise(9, 3, 4, 3))
    with pytest.raises(TypeError, match=rf"^{op.name}: out.* got .*int32"):
        op.forward(backend, input, boxes, SIZE, out=np.zeros((9, 3, *SIZE), np.int32))
    with pytest.raises(ValueError, match=rf"^{op.name}_backward: grad_output must have the shape"):
        op.backward(backend, noise(8, 3, *SIZE), input, boxes, SIZE)
    with pytest.raises(TypeError, match="must be float16, bfloat16, float32 or float64, got uint8"):
        op.backward(backend, noise(9, 3, *SIZE), np.zeros(input.shape, np.uint8), boxes, SIZE)
    with pytest.raises(TypeError, match="deterministic must be True or False"):
        op.backward(backend, noise(9, 3, *SIZE), input, boxes, SIZE, deterministic="yes")


@each_op
def test_the_cpus_bits_depend_on_neither_threads_nor_bands(op, monkeypatch):
    input = op.images(9, shape=(2, 40, 50))
    corners = noise(600, 2, low=-5, high=40)
    sizes = noise(600, 2, low=0, high=30, seed=1)
    boxes = op.boxes(np.float32(np.column_stack([np.arange(600) % 2, corners, corners + sizes])))
    grads, before, results = noise(600, 9, *SIZE), cuvision.get_num_threads(), set()
    try:
        for threads, slab_bytes in [(1, 1 << 22), (2, 1 << 22), (7, 1 << 22), (2, 1 << 13)]:
            cuvision.set_num_threads(threads)
            monkeypatch.setattr("cuvision._ops.regions.cpu.roi_backward._SLAB_BYTES", slab_bytes)
            pooled = op.forward(CPU, input, boxes, SIZE)
            results.add(pooled.tobytes() + op.gradient(CPU, grads, input, boxes, SIZE).tobytes())
    finally:
        cuvision.set_num_threads(before)
    assert len(results) == 1


@each_sampling
@settings(max_examples=settings().max_examples // 4)
@given(
    shape=st.tuples(st.integers(1, 3), st.integers(1, 20), st.integers(1, 20)),
    channels=st.integers(1, 20),
    corners=st.lists(st.tuples(*[st.integers(-4, 22)] * 4), min_size=1, max_size=4),
    size=st.tuples(st.integers(1, 3), st.integers(1, 3)),
    scale=st.sampled_from([0.25, 1]),
    layout=st.sampled_from(["NCHW", "NHWC"]),
)
def test_drawn_regions(backend, op, shape, channels, corners, size, scale, layout):
    images = np.arange(len(corners)) % (shape[0] + 1) - 1
    # The fractions keep samples off the image's edges, where rounding would decide if they count.
    table = np.column_stack([images[::-1], corners + np.array([0.0137, 0.0291, 0.0713, 0.0977])])
    input = op.images(channels, size, shape=shape)
    check_both(backend, op, input, op.boxes(np.float32(table)), size, scale, layout=layout)
