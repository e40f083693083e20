"""Every op that torch or torchvision also has, against theirs. `make parity` installs them."""

import itertools

import numpy as np
import pytest

import cuvision
from benchmarks.case import rotated_iou_obstacle
from cuvision import nn
from tests.ops.boxes.reference.polygons import overlap, polygon_of
from tests.ops.convolution.helpers import deformable_operands
from tests.ops.sampling.helpers import MODES, PADDINGS, make_grid
from tests.support.helpers import noise

pytestmark = pytest.mark.filterwarnings("ignore")  # torch's own
torch, torchvision = map(pytest.importorskip, ("torch", "torchvision"))
functional = torch.nn.functional
SEEDS = range(20)


def random_boxes(random, count, span=100):
    corners = random.uniform(-0.1 * span, span, (count, 2))
    return np.hstack([corners, corners + random.uniform(0.01 * span, 0.6 * span, (count, 2))])


def box_calls(random):
    """The arguments of each op. They avoid the differences that the porting guide lists."""
    boxes, others = (random_boxes(random, random.integers(1, 300)) for _ in range(2))
    scores, threshold = random.random(len(boxes)), random.uniform(0.1, 0.9)
    masks = random.random((5, *random.integers(1, 40, 2))) > 0.97
    formats = [str(name) for name in random.permutation(["xyxy", "xywh", "cxcywh"])]
    turned = [str(name) for name in random.permutation(["cxcywhr", "xywhr", "xyxyxyxy"])]
    rotated = np.column_stack([abs(boxes), random.uniform(-89, 89, len(boxes))])
    yield "box_convert", boxes, *formats[:2]
    yield "box_convert", cuvision.box_convert(rotated, "cxcywhr", turned[0]), *turned[:2]
    yield "box_area", boxes, formats[0]
    yield (
        "box_iou",
        *(cuvision.box_convert(b, "xyxy", formats[0]) for b in (boxes, others)),
        formats[0],
    )
    for name in ("generalized_box_iou", "distance_box_iou", "complete_box_iou"):
        yield name, boxes, others
    yield "clip_boxes_to_image", boxes, (70, 90)
    yield "remove_small_boxes", boxes, 20.0
    yield "masks_to_boxes", masks
    yield "nms", boxes, scores, threshold
    yield "batched_nms", boxes + 10, scores, random.integers(0, 4, len(boxes)), threshold


REGION_OPS = ["roi_align", "roi_pool", "ps_roi_align", "ps_roi_pool"]


def test_no_op_of_torchvisions_is_left_out():
    compared = {name for name, *_ in box_calls(np.random.default_rng(0))} | set(REGION_OPS)
    # test_torch_training.py compares the losses.
    compared |= {f"{kind}_box_iou_loss" for kind in ("generalized", "distance", "complete")}
    compared |= {"sigmoid_focal_loss", "deform_conv2d"}
    assert set(cuvision.__all__) & set(dir(torchvision.ops)) == compared


@pytest.mark.parametrize("seed", SEEDS)
def test_box_ops_and_suppression_equal_torchvisions(backend, seed):
    for name, *arguments in box_calls(np.random.default_rng(seed)):
        tensors = [torch.tensor(x) if isinstance(x, np.ndarray) else x for x in arguments]
        expected = getattr(torchvision.ops, name)(*tensors).numpy()
        result = backend.call(getattr(cuvision, name), *arguments)
        np.testing.assert_allclose(result, expected, 1e-10, 1e-10, err_msg=name, strict=True)
        assert type(getattr(cuvision, name)(*tensors)) is torch.Tensor


@pytest.mark.parametrize("weights", [(1, 1, 1, 1), (10, 10, 5, 5)])
def test_deltas_equal_those_of_torchvisions_box_coder(backend, weights):
    random, coder = np.random.default_rng(0), torchvision.models.detection._utils.BoxCoder(weights)
    boxes, anchors = random_boxes(random, 99), random_boxes(random, 99)
    expected = coder.encode_single(torch.tensor(boxes), torch.tensor(anchors))
    result = backend.call(cuvision.encode_boxes, boxes, anchors, weights)
    np.testing.assert_allclose(result, expected, 1e-10, 1e-10)
    deltas = random.normal(0, 3, (99, 7, 4)) * weights  # some are past the limit on a side
    expected = coder.decode(torch.tensor(deltas).flatten(1), [torch.tensor(anchors)])
    result = backend.call(cuvision.decode_boxes, deltas, anchors[:, None], weights)
    np.testing.assert_allclose(result, expected, 1e-10, 1e-10)


def test_pasted_masks_equal_a_grid_sample_over_the_whole_image(backend):
    """That is how Detectron2 and MMDetection paste."""
    random, (height, width) = np.random.default_rng(0), (70, 90)
    masks, boxes = random.random((9, 1, 14, 14)), random_boxes(random, 9)
    centres = np.moveaxis(np.indices((height, width))[::-1], 0, -1) + 0.5
    low, high = boxes[:, None, None, :2], boxes[:, None, None, 2:]
    grid = torch.tensor((centres - low) / (high - low) * 2 - 1)
    expected = functional.grid_sample(torch.tensor(masks), grid, align_corners=False)[:, 0] >= 0.5
    result = backend.call(cuvision.paste_masks, masks[:, 0], boxes, (height, width))
    np.testing.assert_array_equal(result, expected)


@pytest.mark.parametrize("seed", SEEDS)
def test_rotated_overlaps_equal_torchvisions_in_general_position(backend, seed):
    if obstacle := rotated_iou_obstacle():
        pytest.skip(obstacle)
    random = np.random.default_rng(seed)
    first, second = random.uniform([0, 0, 5, 5, -180], [60, 60, 50, 50, 180], (2, 40, 5))
    expected = torchvision.ops.box_iou(torch.tensor(first), torch.tensor(second), "cxcywhr")
    result = backend.call(cuvision.box_iou, first, second, "cxcywhr")
    # Theirs is float32, on sides of up to 10 to 1. Where the two differ most, ours is exact.
    np.testing.assert_allclose(result, expected, 0, (8 + 2 * 10) * np.finfo(np.float32).eps)
    row, column = np.unravel_index(np.abs(result - expected.numpy()).argmax(), result.shape)
    exact = overlap(polygon_of(first[row], "cxcywhr"), polygon_of(second[column], "cxcywhr"))
    assert result[row, column] == pytest.approx(exact, abs=1e-14)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("name", REGION_OPS)
def test_region_ops_and_their_gradients_equal_torchvisions(backend, name, seed):
    random = np.random.default_rng(seed)
    size, scale = tuple(random.integers(1, 6, 2).tolist()), 0.25
    channels = random.choice([1, 3, 32]) if name.startswith("roi") else 2 * size[0] * size[1]
    input = random.uniform(-1, 1, (2, channels, *random.integers(5, 40, 2)))
    boxes = random_boxes(random, 30)
    if name == "ps_roi_pool":  # whose gradient is wrong in torchvision at the border
        boxes = np.sort(random.uniform(0, 4, (30, 2, 2)), 1) * np.subtract(input.shape[:1:-1], 2)
    options = {"output_size": size, "spatial_scale": scale}
    options["boxes"] = np.column_stack([random.integers(0, 2, 30), boxes.reshape(30, 4)])
    if "align" in name:
        options["sampling_ratio"] = int(random.integers(-1, 4))
    if name == "roi_align":
        options["aligned"] = bool(seed % 2)

    def theirs(input, boxes, **options):
        return getattr(torchvision.ops, name)(input, torch.tensor(boxes), **options)

    ops = getattr(cuvision, name), getattr(cuvision, f"{name}_backward"), theirs
    assert_equals_torchs(backend, *ops, {"input": input}, **options)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_pyramid_equals_torchvisions(backend, seed):
    random, strides = np.random.default_rng(seed), (4, 8, 16, 32)
    features = [random.uniform(-1, 1, (2, 3, 800 // n, 800 // n)) for n in strides]
    boxes = [random_boxes(random, count, 800) for count in random.integers(1, 40, 2)]
    pool = torchvision.ops.MultiScaleRoIAlign(list(map(str, strides)), 7, 2)
    maps = {str(n): torch.tensor(level) for n, level in zip(strides, features, strict=True)}
    expected = pool(maps, list(map(torch.tensor, boxes)), [(800, 800)] * 2)
    scales = tuple(1 / n for n in strides)
    result = backend.call(cuvision.multiscale_roi_align, features, boxes, 7, scales, 2)
    np.testing.assert_allclose(result, expected, 1e-10, 1e-10)


@pytest.mark.parametrize("size", [(11, 14), (5, 6, 7)], ids=str)
@pytest.mark.parametrize("mode", MODES)
def test_sampling_and_its_gradients_equal_torchs(backend, size, mode):
    if (len(size), mode) == (3, "bicubic"):
        pytest.skip("torch has no tricubic")
    dims = len(size)
    input, grads = noise(2, 3, *size, dtype="f8"), noise(2, 3, *size, dtype="f8", seed=1)
    theta = noise(2, dims, dims + 1, dtype="f8") * 2
    for padding, aligns in itertools.product(PADDINGS, [False, True]):
        leaves = [torch.tensor(array, requires_grad=True) for array in (input, theta)]
        their_grid = functional.affine_grid(leaves[1], input.shape, aligns)
        theirs = functional.grid_sample(leaves[0], their_grid, mode, padding, aligns)
        expected = torch.autograd.grad(theirs, [*leaves, their_grid], torch.tensor(grads))

        grid = backend.call(cuvision.affine_grid, theta, input.shape, aligns)
        result = backend.call(cuvision.grid_sample, input, grid, mode, padding, aligns)
        ours = backend.call(
            cuvision.grid_sample_backward, grads, input, grid, mode, padding, aligns
        )
        of_theta = backend.call(
            cuvision.affine_grid_backward, ours.grid, theta, input.shape, aligns
        )
        pairs = zip((result, ours.input, of_theta, ours.grid), (theirs, *expected), strict=True)
        for array, tensor in pairs:
            np.testing.assert_allclose(array, tensor.detach().numpy(), 1e-10, 1e-10)


def test_the_grids_gradient_at_kinks_equals_torchs(backend):
    input, grid = noise(1, 3, 9, 17, dtype="f8"), make_grid(1, 20, 20, dtype="f8")
    for padding, aligns in itertools.product(PADDINGS, [False, True]):
        leaf = torch.tensor(grid, requires_grad=True)
        theirs = functional.grid_sample(torch.tensor(input), leaf, "bilinear", padding, aligns)
        theirs.sum().backward()
        arguments = np.ones(theirs.shape), input, grid, "bilinear", padding, aligns
        ours = backend.call(cuvision.grid_sample_backward, *arguments)
        np.testing.assert_allclose(ours.grid, leaf.grad.numpy(), 1e-10, 1e-10)


def assert_equals_torchs(backend, forward, backward, theirs, arrays, **options):
    """The result and every gradient. `arrays` are the differentiable arguments."""
    leaves = {name: torch.tensor(array, requires_grad=True) for name, array in arrays.items()}
    result = theirs(**leaves, **options)
    grads = noise(*result.shape, dtype="f8")
    expected = result, *torch.autograd.grad(result, list(leaves.values()), torch.tensor(grads))
    gradients = backend.call(backward, grads, **arrays, **options)
    gradients = [gradients] if len(arrays) == 1 else [getattr(gradients, name) for name in arrays]
    ours = backend.call(forward, **arrays, **options), *gradients
    for array, tensor in zip(ours, expected, strict=True):
        np.testing.assert_allclose(array, tensor.detach().numpy(), 1e-10, 1e-10, strict=True)


@pytest.mark.parametrize("stride", [1, (2, 3)])
def test_convolutions_and_their_gradients_equal_torchs(backend, stride):
    window = {"stride": stride, "padding": (1, 2), "dilation": (1, 2)}
    deformed = deformable_operands(12, 2, 3, dtype="f8", **window)
    arrays = {name: array for name, array in deformed.items() if name not in window}
    ops = cuvision.deform_conv2d, cuvision.deform_conv2d_backward, torchvision.ops.deform_conv2d
    assert_equals_torchs(backend, *ops, arrays, **window)
    del arrays["offset"], arrays["mask"]
    ops = nn.conv2d, nn.conv2d_backward, functional.conv2d
    assert_equals_torchs(backend, *ops, arrays, **window, groups=2)
    arrays["weight"] = noise(4, 12, 2, 4, dtype="f8")
    assert_equals_torchs(backend, *ops, arrays, padding="same")


@pytest.mark.parametrize("flag", [False, True])
def test_pooling_and_batch_norm_and_their_gradients_equal_torchs(backend, flag):
    input = noise(2, 3, 8, 21, dtype="f8")
    window = {"kernel_size": (3, 2), "stride": 2, "padding": 1, "ceil_mode": flag}
    ops = nn.max_pool2d, nn.max_pool2d_backward, functional.max_pool2d
    tied = np.where(input > 0.8, np.nan, np.round(input))
    assert_equals_torchs(backend, *ops, {"input": tied}, **window, dilation=(1, 2))
    for counts in (False, True):
        ops = nn.avg_pool2d, nn.avg_pool2d_backward, functional.avg_pool2d
        assert_equals_torchs(backend, *ops, {"input": input}, **window, count_include_pad=counts)
    arrays = {"input": input, "weight": noise(3, dtype="f8"), "bias": noise(3, dtype="f8")}
    ops = nn.batch_norm, nn.batch_norm_backward, functional.batch_norm
    assert_equals_torchs(backend, *ops, arrays, running_mean=None, running_var=None, training=True)


@pytest.mark.parametrize("seed", SEEDS)
def test_resize(backend, seed):
    random = np.random.default_rng(seed)
    images, size = (
        random.random((2, 3, *random.integers(1, 70, 2))),
        random.integers(2, 70, 2).tolist(),
    )
    for mode, antialias in itertools.product(("bilinear", "bicubic"), (False, True)):
        expected = functional.interpolate(
            torch.from_numpy(images), size, mode=mode, antialias=antialias
        )
        options = {"mode": mode, "antialias": antialias, "layout": "NCHW"}
        np.testing.assert_allclose(
            backend.call(cuvision.resize, images, size, **options), expected, atol=1e-12
        )
    # To a power of two, torch's float32 scale is exact.
    expected = functional.interpolate(torch.from_numpy(images), (16, 64), mode="nearest-exact")
    result = backend.call(cuvision.resize, images, (16, 64), mode="nearest", layout="NCHW")
    np.testing.assert_array_equal(result, expected)


def test_frames_as_tensors_give_tensors_and_numpy_tables():
    frames = [torch.full((height, 8, 3), 9, dtype=torch.uint8) for height in (4, 8)]
    surface = cuvision.NV12(torch.full((6, 8), 128, dtype=torch.uint8), standard="bt709")
    for given, value in [(frames, 9), (surface, 130), ([surface], 130)]:
        batch = cuvision.letterbox(given, 8)
        assert (type(batch.images), batch.images[0, 0, 4, 4]) == (torch.Tensor, value)
        assert type(batch.matrices) is type(batch.sizes) is np.ndarray
