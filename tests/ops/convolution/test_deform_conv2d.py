import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cuvision
from tests.ops.convolution.helpers import check_deformable, deformable_operands, sample_slack
from tests.ops.convolution.reference.conv2d import conv2d
from tests.ops.convolution.reference.deform_conv2d import deform_conv2d, deform_conv2d_gradients
from tests.ops.sampling.reference.grid_sample import grid_sample
from tests.support.helpers import (
    FLOATS,
    LAYOUTS,
    VIEWS,
    Backend,
    assert_gradients,
    assert_refused,
    assert_sums,
    noise,
)
from tests.support.strategies import pairs


@st.composite
def deformations(draw):
    channels = draw(
        st.sampled_from(
            [
                (1, 1, 1),
                (5, 1, 1),
                (12, 2, 3),
                (12, 3, 1),
                (16, 1, 2),
                (6, 6, 2),
                (80, 2, 1),
                (32, 1, 1),
            ]
        )
    )
    arguments = deformable_operands(
        *channels, draw(pairs(1, 3)), size=draw(pairs(5, 8)), stride=draw(pairs(1, 3)),
        padding=draw(pairs(0, 2)), dilation=draw(pairs(1, 2)),
    )  # fmt: skip
    return arguments | dict.fromkeys(draw(st.sets(st.sampled_from(["bias", "mask"]))))


@settings(max_examples=settings().max_examples // 2)
@given(arguments=deformations(), layout=st.sampled_from(LAYOUTS), deterministic=st.booleans())
def test_any_groups_and_window(backend, arguments, layout, deterministic):
    check_deformable(backend, arguments, layout, deterministic=deterministic)


def test_the_reference_is_a_convolution_and_a_grid_sample_and_has_its_own_slopes():
    arguments = deformable_operands(6, 2, 3, (2, 3), "f8", stride=(2, 1))
    plain = {name: value for name, value in arguments.items() if name not in ("offset", "mask")}
    np.testing.assert_allclose(
        deform_conv2d(**plain, offset=0 * arguments["offset"]), conv2d(**plain)
    )
    image, offset = noise(1, 1, 5, 6), noise(1, 2, 5, 6) * 3
    grid = np.moveaxis(np.indices((5, 6)) + offset, 1, -1)[..., ::-1]
    expected = grid_sample(image, grid, normalized=False)
    np.testing.assert_allclose(
        deform_conv2d(image, offset, np.ones((1,) * 4)), expected, atol=1e-12
    )

    arguments["offset"] += 1 / 16
    grads = noise(*deform_conv2d(**arguments).shape)
    for name, gradient in deform_conv2d_gradients(grads, **arguments).items():
        step = noise(*gradient.shape, dtype="f8", seed=5) / 32
        ahead, behind = (
            deform_conv2d(**arguments | {name: arguments[name] + s}) for s in (step, -step)
        )
        assert np.vdot(gradient, step) == pytest.approx(np.vdot(grads, ahead - behind) / 2)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_dtypes(backend, dtype, layout):
    check_deformable(backend, deformable_operands(16, 1, 2, dtype=dtype), layout)


@pytest.mark.parametrize(
    ("data", "other"), [("f4", "f2"), ("f4", "f8"), ("f2", "f4"), ("f8", "f4")]
)
def test_offsets_and_masks_of_another_dtype(backend, data, other):
    arguments = deformable_operands(dtype=data)
    arguments |= {name: arguments[name].astype(other) for name in ("offset", "mask")}
    expected = deform_conv2d(**arguments)
    result = backend.call(cuvision.deform_conv2d, **arguments)
    assert_sums(result, expected, data, sample_slack(backend, arguments))
    record = backend.call(cuvision.deform_conv2d_backward, result, **arguments)
    gradients = deform_conv2d_gradients(result, **arguments)
    for name in ("offset", "mask"):
        assert getattr(record, name).dtype == other
        coarser = "f2" if other == "f2" else "f4"
        assert_sums(getattr(record, name).astype(coarser), gradients[name], coarser)


def test_integer_offsets_get_a_float_gradient(backend):
    arguments = deformable_operands()
    arguments["offset"] = arguments["offset"].astype(np.int8)
    record = backend.call(cuvision.deform_conv2d_backward, noise(2, 2, 6, 7), **arguments)
    assert_sums(
        record.offset, deform_conv2d_gradients(noise(2, 2, 6, 7), **arguments)["offset"], "f4"
    )


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_views(backend, view, layout):
    check_deformable(backend, deformable_operands(8, 2, 2), layout, view)


@pytest.mark.parametrize("limit", [700, 4000, 11_000])
@pytest.mark.parametrize("deterministic", [False, True])
def test_blocks_of_any_size(backend, monkeypatch, limit, deterministic):
    for name in ("CPU", "GPU"):
        monkeypatch.setattr(f"cuvision._ops.convolution.blocked_matmul.{name}_BUFFER_BYTES", limit)
    check_deformable(backend, deformable_operands(6, 2, 3), deterministic=deterministic)


@pytest.mark.parametrize("special", [np.nan, np.inf, -np.inf, 3e9, -1e30])
@pytest.mark.parametrize("channel", [6, 7])
def test_offsets_that_are_not_finite_or_far_away(backend, special, channel):
    arguments = deformable_operands(6, 2, 2)
    arguments["offset"][1, channel, 2, 3] = special
    check_deformable(backend, arguments)
    result = backend.call(cuvision.deform_conv2d, **arguments)
    assert np.isnan(result).sum() == 2 * np.isnan(special)


def test_small_offsets_keep_their_precision_far_from_the_origin(backend):
    """Training starts from offsets near 0, and each one's sign picks its gradient's two pixels."""
    arguments = deformable_operands(1, kernel=(1, 1), size=(2, 3000), padding=0)
    for scale in (1e-6, 0.3):
        offset = np.sign(noise(*arguments["offset"].shape)) * np.float32(scale)
        check_deformable(backend, arguments | {"offset": offset})


def test_a_nan_pixel_is_not_read_for_a_tap_outside(backend):
    image = np.full((1, 1, 1, 1), np.nan, np.float32)
    offset = np.float32([-1.5, 0]).reshape(1, 2, 1, 1)
    assert backend.call(cuvision.deform_conv2d, image, offset, [[[[1]]]]).item() == 0


@pytest.mark.parametrize("dtype", FLOATS[:2], ids=str)
def test_halves_are_summed_in_float32(backend, dtype):
    ones = np.ones((1, 512, 3, 3), dtype)
    assert backend.call(cuvision.deform_conv2d, ones, np.zeros((1, 18, 1, 1)), ones).item() == 4608
    # Every result samples the first pixel.
    image, offset = np.ones((1, 1, 64, 64), dtype), -np.indices((64, 64))[None]
    record = backend.call(cuvision.deform_conv2d_backward, image, image, offset, [[[[1]]]])
    assert record.input[0, 0, 0, 0] == record.weight.item() == 4096


@pytest.mark.parametrize("half", FLOATS[:2], ids=str)
def test_autocast_rounds_the_operands_but_not_the_offsets_or_the_mask(backend, half):
    arguments = deformable_operands()
    arguments["offset"] += np.float32(2**-11)
    rounded = arguments | {
        name: arguments[name].astype(half) for name in ("input", "weight", "bias")
    }
    with cuvision.autocast(half):
        result = backend.call(cuvision.deform_conv2d, **arguments)
        record = backend.call(cuvision.deform_conv2d_backward, result, **arguments)
    np.testing.assert_array_equal(
        result, backend.call(cuvision.deform_conv2d, **rounded), strict=True
    )
    assert_gradients(record, deform_conv2d_gradients(result, **rounded), arguments)


@pytest.mark.parametrize("wrt", ["input", "offset", "weight", "bias", "mask"])
def test_wrt(backend, wrt):
    arguments, grads = deformable_operands(), noise(2, 2, 6, 7)
    record = backend.call(cuvision.deform_conv2d_backward, grads, **arguments, wrt=wrt)
    assert_gradients(record, deform_conv2d_gradients(grads, **arguments), {wrt: arguments[wrt]})


def test_one_image_needs_no_batch_axis_and_no_image_gives_no_result(backend):
    arguments = deformable_operands()
    expected = deform_conv2d(**arguments)
    for index in (1, slice(0)):
        own = arguments | {name: arguments[name][index] for name in ("input", "offset", "mask")}
        result = backend.call(cuvision.deform_conv2d, **own)
        assert_sums(result, expected[index], "f4")
        record = backend.call(cuvision.deform_conv2d_backward, result, **own)
        assert {name: array.shape for name, array in vars(record).items()} == {
            name: own[name].shape for name in vars(record)
        }
    assert not record.weight.any()


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"offset": noise(2, 17, 6, 7)}, ValueError, r"offset must be \(2, 18, 6, 7\), got"),
        ({"offset": noise(2, 18, 6, 6)}, ValueError, r"offset must be \(2, 18, 6, 7\), got"),
        ({"offset": noise(1, 18, 6, 7)}, ValueError, r"offset must be \(2, 18, 6, 7\), got"),
        ({"offset": noise(18, 6, 7)}, ValueError, r"offset must be \(2, 18, 6, 7\), got"),
        (
            {"offset": noise(2, 72, 6, 7)},
            ValueError,
            "offset's groups must divide input's 6 channels",
        ),
        ({"offset": noise(2, 18, 6, 7) > 0}, TypeError, "offset must hold integers or floats"),
        ({"mask": noise(2, 18, 6, 7)}, ValueError, r"mask must be \(2, 9, 6, 7\)"),
        ({"weight": noise(2, 4, 3, 3)}, ValueError, "weight's second axis times the groups"),
        ({"weight": noise(2, 2, 3, 3)}, ValueError, "weight's first axis .* 3 groups"),
        ({"weight": noise(2, 6, 3, 3, dtype="f2")}, TypeError, "the operands must .*autocast"),
        ({"dilation": 0}, ValueError, "dilation must be at least 1"),
    ],
)
def test_bad_input(backend, change, error, message):
    assert_refused(backend, cuvision.deform_conv2d, deformable_operands() | change, error, message)
    arguments = {"grad_output": noise(2, 2, 6, 7)} | deformable_operands() | change
    assert_refused(backend, cuvision.deform_conv2d_backward, arguments, error, message)


@pytest.mark.parametrize("block_bytes", [1, 5000, 1 << 21])
@pytest.mark.parametrize(("layout", "dtype"), [("NCHW", "f4"), ("NHWC", "f2")])
def test_the_cpus_direct_kernel_in_blocks_of_any_size(monkeypatch, block_bytes, layout, dtype):
    monkeypatch.setattr(
        "cuvision._ops.convolution.cpu.deform_conv2d_fused._BLOCK_BYTES", block_bytes
    )
    monkeypatch.setattr("cuvision._ops.convolution.blocked_matmul.forward", None)
    check_deformable(Backend(np), deformable_operands(10, 1, 2, (2, 3), dtype, (6, 21)), layout)
