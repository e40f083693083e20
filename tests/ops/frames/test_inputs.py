"""Lists, Pillow images and NV12, in each op that takes frames."""

from functools import partial

import cv2
import numpy as np
import pytest
from PIL import Image

import cuvision
from cuvision import NV12, crop_and_resize, letterbox, resize, warp
from tests.emulator import control
from tests.ops.frames.helpers import assert_filtered, each_filter, photograph
from tests.ops.frames.reference import resize as reference
from tests.ops.frames.reference.nv12 import to_rgb
from tests.ops.sampling.helpers import MODES, PADDINGS
from tests.ops.sampling.reference import warp as warped
from tests.support.helpers import VIEWS, DLPackOnly, assert_close, assert_refused, frames, noise
from tests.support.scenes import TILT, TURN


def _crops(input, **options):
    count = len(input) if isinstance(input, list) else 1
    return crop_and_resize(input, [[[0.5, 1, 7, 30]]] * count, (9, 37), **options)


OPS = {
    "resize": partial(resize, size=(9, 37)),
    "crop_and_resize": _crops,
    "letterbox": lambda input, **options: letterbox(input, 20, **options).images,
    "warp": partial(warp, matrix=TURN, output_size=(9, 37), fill=3),
}
each_op = pytest.mark.parametrize("op", OPS.values(), ids=OPS)
LAST = {"layout": "NHWC", "out_layout": "NHWC"}


@each_op
def test_a_list_gives_what_each_image_does_alone(backend, op):
    images = [frames(5 + at % 7, 9 + 3 * at, 3) for at in range(35)]
    images[1], images[2], images[33] = (
        frames(1, 1, 3),
        frames(300, 2, 3),
        frames(40, 400, 4)[..., 2::-1],
    )
    result = backend.call(op, images, **LAST)
    for at in (0, 1, 2, 31, 32, 33, 34):
        np.testing.assert_array_equal(result[at], backend.call(op, [images[at]], **LAST)[0])


@pytest.mark.emulator
@pytest.mark.parametrize("name", ["resize", "letterbox", "warp"])
def test_32_frames_are_one_launch(gpu, name):
    for count, launches in [(32, 1), (33, 2)]:
        images = gpu.put([frames(4 + at, 6, 3) for at in range(count)])
        with control.counting() as counts:
            OPS[name](images, **LAST)
        assert (counts.launches, counts.syncs, counts.uploads) == (launches, 0, 0)


def test_boxes_and_indices_reach_every_image_of_a_long_list(backend):
    images = [np.full((2 + at, 3), at, "f4") for at in range(70)]
    indices = np.array([69, -1, 0, 32, 31, 64, -1])
    rows = np.column_stack([indices, np.tile([0, 0, 2, 2], (7, 1))])
    for result in (
        backend.call(crop_and_resize, images, rows, 1, fill=-1),
        backend.call(warp, images, np.eye(2, 3), 1, indices=indices, fill=-1),
    ):
        np.testing.assert_allclose(result.ravel(), indices, rtol=1e-6)


@each_op
def test_a_list_of_another_librarys_arrays(backend, op):
    images = backend.put([frames(9, 40, 3), frames(7, 5, 3)])
    result = op(list(map(DLPackOnly, images)), **LAST)
    np.testing.assert_array_equal(backend.get(result), backend.get(op(images, **LAST)))


@each_op
@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L"])
def test_a_pillow_image_is_a_channels_last_array(op, mode):
    image = Image.fromarray(photograph()[:50, :60]).convert(mode)
    for given, array in [(image, np.asarray(image)), ([image] * 2, [np.asarray(image)] * 2)]:
        np.testing.assert_array_equal(op(given), op(array, layout="NHWC"), strict=True)


def test_pillows_other_modes():
    depth = np.arange(6, dtype=np.uint16).reshape(2, 3) * 10_000
    for array in (depth, depth.astype(">u2"), depth.astype("f4"), depth.astype("i4"), depth > 0):
        result = resize(Image.fromarray(array), (2, 3), mode="nearest")
        assert result.tobytes() == array.astype(result.dtype).tobytes()
    palette = Image.fromarray(frames(4, 4, 3)).convert("P")
    np.testing.assert_array_equal(resize(palette, (4, 4), mode="nearest"), palette)
    with pytest.raises(ValueError, match=r"^letterbox: fill must be given for a label map"):
        letterbox(palette, 8, mode="nearest")


@each_filter
@pytest.mark.parametrize("shape", [(18, 50), (3, 2), (30, 1300)], ids=str)
def test_nv12_is_filtered_as_its_clipped_rgb(backend, filter, shape):
    surface = frames(*shape)
    frame, rgb = NV12(surface, standard="bt709"), to_rgb(surface, "bt709")
    for size in [(5, 19), (21, 67)]:
        result = backend.call(resize, frame, size, out_layout="NCHW", dtype="f4", **filter)
        assert_filtered(result, reference.resize([rgb], size, most=255, **filter)[0], span=255)


def test_each_nv12_frame_of_a_list_has_its_own_colours(backend):
    kinds = [(standard, is_full) for standard in ("bt601", "bt709") for is_full in (False, True)]
    surfaces = [frames(6 + 3 * at, 20 + 2 * at) for at in range(4)]
    given = [
        NV12(y, standard=kind[0], full_range=kind[1])
        for y, kind in zip(surfaces, kinds, strict=True)
    ]
    rgb = [to_rgb(y, *kind) for y, kind in zip(surfaces, kinds, strict=True)]
    batch = backend.call(letterbox, given, 24, fill=[1, 2, 3], scale=1 / 255)
    assert_filtered(batch.images, reference.letterbox(rgb, (24, 24), [1, 2, 3], scale=1 / 255))
    assert batch.sizes.tolist() == [[4, 20], [6, 22], [8, 24], [10, 26]]


def test_nv12_is_within_a_level_of_opencvs(backend):
    photo = photograph()[:, :450]
    planes = cv2.cvtColor(photo, cv2.COLOR_RGB2YUV_I420)
    chroma = planes[300:].reshape(2, -1).T.reshape(150, 450)
    surface = np.vstack([planes[:300], chroma])
    result = backend.call(resize, NV12(surface, standard="bt601"), (300, 450)).astype(int)
    assert np.abs(result - cv2.cvtColor(surface, cv2.COLOR_YUV2RGB_NV12)).max() <= 1
    assert np.abs(result - photo).mean() < 2


@each_op
def test_every_form_of_nv12_gives_the_same_bits(backend, op):
    surface = frames(18, 50)
    pitched = np.pad(surface, [(0, 0), (3, 11)])[:, 3:53]
    y, uv = surface[:12].copy(), surface[12:].reshape(6, 25, 2).copy()
    forms = [(pitched,), (surface[..., None],), (y, uv), (pitched[:12], pitched[12:])]
    forms += [(y, uv[..., ::-1].copy()[..., ::-1]), *((view(surface),) for view in VIEWS.values())]
    forms += [(y[..., None], surface[12:, :, None])]
    call = partial(backend.call, op, dtype="f4")
    expected = call(NV12(surface, standard="bt601"))
    for planes in forms:
        np.testing.assert_array_equal(call(NV12(*planes, standard="bt601")), expected)
    foreign = NV12(*map(DLPackOnly, backend.put([y, uv])), standard="bt601")
    np.testing.assert_array_equal(backend.get(op(foreign, dtype="f4")), expected)


def test_a_batch_of_nv12_and_windows_too_long_for_tables(backend):
    surfaces = frames(2, 3, 9000)
    result = backend.call(
        resize, NV12(surfaces, standard="bt601"), (1, 1), out_layout="NCHW", scale=1
    )
    rgb = [to_rgb(surface, "bt601") for surface in surfaces]
    assert_filtered(result, reference.resize(rgb, (1, 1)), span=255)


@pytest.mark.parametrize("mode", MODES)
def test_nv12_is_warped_as_its_rgb(backend, mode):
    surfaces = frames(2, 24, 26)
    rgb = np.stack([to_rgb(surface, "bt709", True) for surface in surfaces])
    for padding in PADDINGS:
        options = {"mode": mode, "padding_mode": padding, "fill": [9, 99, 199], "scale": 1 / 255}
        frame = NV12(surfaces, standard="bt709", full_range=True)
        result = backend.call(warp, frame, TILT, (9, 37), out_layout="NCHW", **options)
        assert_close(result, warped.warp(rgb, TILT, (9, 37), **options), np.float32)


@pytest.mark.parametrize(
    ("planes", "message"),
    [
        ([(9, 7)], "y must have an even height and width, got 6 × 7; slice"),
        ([(5, 4), (2, 2, 2)], "y must have an even height and width, got 5 × 4"),
        ([(6, 4, 3)], "y must be a plane, .* an RGB frame, pass it without NV12"),
        ([(8, 4)], r"with no uv, y must have H \* 3 / 2 rows"),
        ([(4, 4), (2, 2)], r"uv must be \(2, 2, 2\)"),
        ([(2, 2, 6, 4)], r"y must be \[rows, W\] or \[N, rows, W\]"),
    ],
)
def test_nv12_of_a_wrong_shape(planes, message):
    arrays = [frames(*shape) for shape in planes]
    with pytest.raises(ValueError, match=f"^NV12: {message}"):
        NV12(*arrays, standard="bt601")
    with pytest.raises(ValueError, match=f"^resize: {message}"):
        resize(NV12(*map(DLPackOnly, arrays), standard="bt601"), (2, 2))


def test_nv12_needs_its_standard():
    with pytest.raises(TypeError, match="standard"):
        NV12(frames(3, 2))
    with pytest.raises(ValueError, match=r"^NV12: standard must be one of 'bt601', 'bt709'"):
        NV12(frames(3, 2), standard="bt2020")


_RGB, _SURFACE = frames(5, 5, 3), NV12(frames(3, 2), standard="bt601")
_OTHERS = {
    "resize": {"size": (2, 2)},
    "crop_and_resize": {"boxes": [[0, 0, 0, 1, 1]], "size": 2},
    "letterbox": {"size": 2},
    "warp": {"matrix": TURN, "output_size": 2},
}


@pytest.mark.parametrize("name", OPS)
@pytest.mark.parametrize(
    ("input", "error", "message"),
    [
        ([], ValueError, "input must hold at least one image, got an empty list"),
        (
            [_RGB, _RGB[..., 0]],
            ValueError,
            r"input\[1\] must have as many channels .* 3, got 1; convert",
        ),
        ([_RGB, noise(5, 5, 3)], TypeError, r"input\[1\] must have the dtype of .* astype"),
        ([_RGB, _RGB[None]], ValueError, r"input\[1\] must be one image, got a batch"),
        ([_RGB, _RGB[:0]], ValueError, r"input\[1\] must have pixels"),
        ([_RGB, None], TypeError, r"input\[1\] must be an array"),
        ([None, _RGB], TypeError, r"input\[0\] must be an array"),
        (["left.jpg", "right.jpg"], TypeError, r"input\[0\] must be an array.* str"),
        (
            [_RGB, _SURFACE],
            TypeError,
            r"input\[1\] must be an array, as input\[0\] is, got an NV12",
        ),
        (NV12(noise(3, 2), standard="bt601"), TypeError, "the planes of input must be uint8"),
        (Image.new("CMYK", (4, 4)), ValueError, r'input is a CMYK .* input.convert\("RGB"\)'),
        (
            [Image.new(mode, (4, 4)) for mode in "LP"],
            ValueError,
            r"input\[1\] holds indices into a palette",
        ),
    ],
)
def test_bad_frames(backend, name, input, error, message):
    arguments = {"input": input, "layout": "NHWC"} | _OTHERS[name]
    if "Image" in repr(input):  # which is never on a GPU
        backend = type(backend)(np)
    assert_refused(backend, getattr(cuvision, name), arguments, error, message)


@each_op
def test_pillow_and_nv12_have_their_channels_last(op):
    for input in (_SURFACE, Image.new("RGB", (4, 4))):
        with pytest.raises(
            ValueError, match=r"has its channels last, got layout='NCHW'.*out_layout"
        ):
            op(input, layout="NCHW")


@each_op
def test_frames_must_be_on_one_device(gpu, op):
    for images in ([_RGB, gpu.put(_RGB)], [gpu.put(_RGB), _RGB]):
        with pytest.raises(ValueError, match=r"on one device, got input\[0\] on .*, input\[1\] on"):
            op(images, **LAST)
    with pytest.raises(ValueError, match=r"got input.y on GPU 0, input.uv on the CPU"):
        op(NV12(gpu.put(frames(2, 2)), frames(1, 2), standard="bt601"))
