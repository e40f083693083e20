"""The covering set of kernel variants gives the right answers, under every schedule."""

import contextlib
import itertools
from functools import partial

import numpy as np
import pytest

import cuvision
from cuvision._core.dtypes import compute_dtype
from cuvision._core.regions import ALIGN, MAX, MEAN, ROTATED
from cuvision._core.sampling import MODES
from cuvision._gpu.sources import compiler_flags
from tests import test_batch_norm, test_conv2d
from tests.emulator import control
from tests.layer_variants import LAYER_CHECKS
from tests.reference.affine_grid import affine_grid, affine_grid_backward
from tests.reference.boxes import box_iou, masks_to_boxes
from tests.reference.grid_sample import grid_gradient, grid_sample, input_gradient
from tests.reference.ms_deform_attn import attention_gradients, ms_deform_attn
from tests.reference.multiclass_nms import multiclass_nms
from tests.reference.nms import batched_nms, nms
from tests.reference.roi_align import roi_align
from tests.reference.soft_nms import soft_nms
from tests.reference.warp import transform_boxes, warp
from tests.region_ops import BOXES, OPS
from tests.scenes import any_scene, scene
from tests.support import Backend, assert_close, noise
from tests.test_grid_sample import make_grid
from tests.test_grid_sample_backward import smooth_grid
from tests.test_masks_to_boxes import specks
from tests.test_ms_deform_attn import attention_scene
from tests.test_multiclass_nms import assert_same, head
from tests.test_warp import TILT
from tests.variants import VARIANTS, covering_set, label


def schedules():
    if not control.IS_ACTIVE:
        return [contextlib.nullcontext()]
    return itertools.starmap(
        control.schedule, itertools.product(control.WARP_SIZES, control.ORDERS)
    )


def images_for(options):
    shape = 2, *(5, 13, 17)[-options.get("DIMS", 2) :], 8 if options["VECTORED"] else 5
    images = noise(*shape, low=0, high=1.99) if options["DATA"] == "uint8" else noise(*shape)
    return np.moveaxis(images.astype(options["DATA"]), -1, 1)


def mode_for(options):
    return {taps: name for name, taps in MODES.items()}[options["TAPS"]]


def float_for(options):
    """The data's dtype, or what uint8 is to become."""
    return "float32" if options["DATA"] == "uint8" else options["DATA"]


def grid_sample_case(options):
    images, grid = (
        images_for(options),
        make_grid(2, *(2, 5, 17)[-options["DIMS"] :], dtype=float_for(options)),
    )
    arguments = images, grid, mode_for(options), "reflection"
    op = partial(cuvision.grid_sample, dtype=float_for(options))
    return op, arguments, grid_sample(*arguments)


def warp_case(options):
    matrix = TILT.astype(options.get("MATRIX", "float64"))
    if "MATRIX" in options:
        options = {"DATA": options["REAL"], "VECTORED": 0, "TAPS": 2}
    images = images_for(options)
    tones = {"fill": noise(images.shape[1]).tolist(), "scale": 0.5, "offset": -0.25}
    settings = {"mode": mode_for(options), **tones}
    op = partial(cuvision.warp, dtype=float_for(options), **settings)
    return op, (images, matrix, (9, 17)), warp(images, matrix, (9, 17), **settings)


def grid_sample_backward_case(wrt, options):
    options = {"TAPS": 2, "DIMS": 2, "VECTORED": 0, "EXACT": 1} | options
    images = images_for(options)
    grid = smooth_grid(
        2, images.shape[2:], (2, 2, 9)[-options["DIMS"] :], compute_dtype(images.dtype)
    )
    grads = noise(*images.shape[:2], *grid.shape[1:-1], dtype=float_for(options)) / 8
    arguments = grads.astype(float_for(options)), images, grid, mode_for(options)
    reference = input_gradient if wrt == "input" else partial(grid_gradient, step=1 / 16)
    settings = {"normalized": False, "wrt": wrt, "deterministic": bool(options["EXACT"])}
    return (
        lambda *given: getattr(cuvision.grid_sample_backward(*given, **settings), wrt),
        arguments,
        reference(*arguments, normalized=False),
    )


def attention_case(wrt, options):
    grads, *arguments = attention_scene(8 if options["VECTORED"] else 5, options["DATA"])
    if wrt is None:
        return cuvision.ms_deform_attn, arguments, ms_deform_attn(*arguments)
    op = partial(cuvision.ms_deform_attn_backward, wrt=wrt, deterministic=options.get("EXACT", 0))
    expected = attention_gradients(grads, *arguments)[wrt]
    return (lambda *given: getattr(op(*given), wrt)), (grads, *arguments), expected


def deformable_case(options):
    def op(grads, *arguments):
        settings = {"padding": 1, "wrt": "input", "deterministic": bool(options["EXACT"])}
        return cuvision.deform_conv2d_backward(grads, *arguments, **settings).input

    shapes = (1, 2, 6, 7), (1, 3, 6, 7), (1, 18, 6, 7), (2, 3, 3, 3)
    return op, [noise(*shape, dtype=options["DATA"]) for shape in shapes], None


def affine_grid_case(options):
    """The forward and both sums."""
    size = (2, 1, *(2, 23, 47)[-options["DIMS"] :])
    theta = noise(2, options["DIMS"], options["DIMS"] + 1, dtype=options["REAL"])
    count = np.prod(size[2:]).item()

    def op(theta):
        return cuvision.affine_grid_backward(cuvision.affine_grid(theta, size), theta, size) / count

    return op, (theta,), affine_grid_backward(affine_grid(theta, size), size) / count


def transform_boxes_case(options):
    boxes, fmt = boxes_for(options, 300)
    arguments = (boxes.astype(np.float64) / 500).astype(boxes.dtype), TILT
    if fmt == "cxcywhr":  # no turn, whose degrees would be on another scale
        arguments = arguments[0], np.diag([1.25, 1.25, 1])
    return partial(cuvision.transform_boxes, fmt=fmt), arguments, transform_boxes(*arguments, fmt)


def region_op_for(options):
    """An op that takes this variant, and its arguments."""
    names = {ALIGN: "roi_align", ROTATED: "roi_align_rotated", MAX: "roi_pool", MEAN: "ps_roi_pool"}
    op = OPS["multiscale_roi_align" if options.get("LEVELS", 1) > 1 else names[options["METHOD"]]]
    images = op.images(8 if options["VECTORED"] else 5, (2, 3))
    images = (np.abs(images) * 2 if options["DATA"] == "uint8" else images).astype(options["DATA"])
    return op, (images.transpose(0, 2, 3, 1).copy().transpose(0, 3, 1, 2), op.boxes(), (2, 3))


def join_boxes_case(options):
    images, table = (
        noise(2, 3, 13, 17, dtype=options["REAL"]),
        BOXES[[0, 2, 1]].astype(options["BOX"]),
    )
    return (
        cuvision.roi_align,
        (images, [table[:2, 1:], table[2:, 1:]], 2),
        roi_align(images, table, 2),
    )


def boxes_for(options, count):
    fmt = {4: "xyxy", 5: "cxcywhr", 8: "xyxyxyxy"}[options.get("WIDTH", 4)]
    return any_scene(count, fmt, options.get("BOX", "float32")), fmt


def nms_case(options):
    boxes, fmt = boxes_for(options, 600)
    scores = noise(600, low=0, high=500).astype(options.get("SCORE", "float32"))
    if options.get("LABELLED", 0):
        arguments = boxes, scores, np.arange(600.0) % 2, 0.5
        return partial(cuvision.batched_nms, fmt=fmt), arguments, batched_nms(*arguments, fmt=fmt)
    return partial(cuvision.nms, fmt=fmt), (boxes, scores, 0.5), nms(boxes, scores, 0.5, fmt)


def multiclass_nms_case(options):
    boxes, fmt = boxes_for(options, 110)
    arguments = boxes[None], noise(1, 110, 3, dtype=options["SCORE"]), 0.5
    settings = {"score_threshold": -0.9, "max_detections": 300, "fmt": fmt}
    op = partial(cuvision.multiclass_nms, **settings)
    return (
        (lambda *given: op(*given).indices),
        arguments,
        multiclass_nms(*arguments, **settings).indices,
    )


def soft_nms_case(options):
    boxes, fmt = boxes_for(options, 70)
    arguments = boxes, noise(70, dtype=options["SCORE"])
    return (
        (lambda *given: cuvision.soft_nms(*given, fmt=fmt)[0]),
        arguments,
        soft_nms(*arguments, fmt=fmt)[0],
    )


def box_iou_case(options):
    boxes, fmt = boxes_for(options, 45)
    if options["PENALISED"]:
        return (
            cuvision.complete_box_iou,
            (boxes, boxes[:9]),
            box_iou(boxes, boxes[:9], fmt, "complete"),
        )
    return cuvision.box_iou, (boxes, boxes[:9], fmt), box_iou(boxes, boxes[:9], fmt)


def masks_to_boxes_case(options):
    masks = specks(70, 64 if options["VECTORED"] else 63, options["PIXEL"])
    return cuvision.masks_to_boxes, (masks,), masks_to_boxes(masks)


def beside_the_cpu(op, *arguments):
    def case(options):
        boxes, _ = boxes_for(options, 300)
        return op, (boxes, *arguments), op(boxes, *arguments)

    return case


# Cases with a float64 reference, and then those whose result is exact.
ROUNDED_CASES = {
    "affine_grid": affine_grid_case,
    "box_iou": box_iou_case,
    "finish_sums": partial(grid_sample_backward_case, "input"),
    "grid_sample": grid_sample_case,
    "grid_sample_backward_grid": partial(grid_sample_backward_case, "grid"),
    "grid_sample_backward_input": partial(grid_sample_backward_case, "input"),
    "join_boxes": join_boxes_case,
    "ms_deform_attn": partial(attention_case, None),
    "ms_deform_attn_backward_samples": partial(attention_case, "attention_weights"),
    "ms_deform_attn_backward_value": partial(attention_case, "value"),
    "prepare_matrices": warp_case,
    "transform_boxes": transform_boxes_case,
    "warp": warp_case,
}
CASES = ROUNDED_CASES | {
    "box_area": beside_the_cpu(cuvision.box_area),
    "box_convert": beside_the_cpu(cuvision.box_convert, "xyxy", "cxcywh"),
    "clip_boxes_to_image": beside_the_cpu(cuvision.clip_boxes_to_image, (50, 70)),
    "find_candidates": multiclass_nms_case,
    "masks_to_boxes": masks_to_boxes_case,
    "multiclass_nms": multiclass_nms_case,
    "nms": nms_case,
    "ranking": nms_case,
    "remove_small_boxes": beside_the_cpu(cuvision.remove_small_boxes, 20),
    "soft_nms": soft_nms_case,
}


def result_dtype(source, first):
    is_computed = source in (
        "box_iou",
        "grid_sample_backward_grid",
        "ms_deform_attn_backward_samples",
    )
    return compute_dtype(first) if is_computed or first == np.uint8 else first


@pytest.fixture
def compiled(cupy, monkeypatch):
    """The compiler flags of each kernel that is loaded from here on."""
    from cuvision._gpu.loader import load_kernel

    flags, raw_kernel = [], cupy.RawKernel
    load_kernel.cache_clear()
    monkeypatch.setattr(
        cupy, "RawKernel", lambda *given: flags.append(given[2]) or raw_kernel(*given)
    )
    return flags


@pytest.mark.parametrize(
    ("source", "options"),
    [
        pytest.param(source, options, id=f"{source}-{label(options)}")
        for source in VARIANTS
        if source not in ("roi_forward", "roi_backward", *LAYER_CHECKS)
        for options in covering_set(source)
    ],
)
def test_variant(gpu, compiled, monkeypatch, source, options):
    if options.get("INDEX") == "int64":
        monkeypatch.setattr("cuvision._gpu.images.NARROW_INDEX_LIMIT", 0)
    op, arguments, expected = CASES[source](options)
    for schedule in schedules():
        with schedule:
            result = gpu.call(op, *arguments)
        if source in ROUNDED_CASES:
            assert_close(result, expected, result_dtype(source, arguments[0].dtype))
        else:
            np.testing.assert_array_equal(result, expected, strict=True)
    assert compiler_flags(options, gpu.xp.cuda.runtime.is_hip) in compiled


@pytest.mark.parametrize(
    ("source", "options"),
    [
        pytest.param(source, options, id=f"{source}-{label(options)}")
        for source in LAYER_CHECKS
        for options in covering_set(source)
    ],
)
def test_layer_variant(gpu, compiled, monkeypatch, source, options):
    if options.get("INDEX") == "int64":
        monkeypatch.setattr("cuvision._gpu.images.NARROW_INDEX_LIMIT", 0)
    for schedule in schedules():
        with schedule:
            LAYER_CHECKS[source](gpu, options)
    assert compiler_flags(options, gpu.xp.cuda.runtime.is_hip) in compiled


@pytest.mark.parametrize("options", covering_set("roi_forward"), ids=label)
def test_roi_forward_variant(gpu, compiled, monkeypatch, options):
    if options["INDEX"] == "int64":
        monkeypatch.setattr("cuvision._gpu.images.NARROW_INDEX_LIMIT", 0)
    op, arguments = region_op_for(options)
    wanted = {"dtype": np.float32} if options["DATA"] == "uint8" else {}
    expected = op.reference(*arguments)
    for schedule in schedules():
        with schedule:
            result = op.forward(gpu, *arguments, **wanted)
        assert_close(result, expected, wanted.get("dtype", arguments[0].dtype))
    assert compiler_flags(options, gpu.xp.cuda.runtime.is_hip) in compiled


@pytest.mark.parametrize("options", covering_set("roi_backward"), ids=label)
def test_roi_backward_variant(gpu, compiled, monkeypatch, options):
    """And `deterministic` gives the same bits under every schedule."""
    if options["INDEX"] == "int64":
        monkeypatch.setattr("cuvision._gpu.images.NARROW_INDEX_LIMIT", 0)
    op, (images, boxes, size) = region_op_for(options)
    boxes = np.tile(boxes, (3, 1))
    grads = noise(len(boxes), 5, *size, dtype=images.dtype) / images.dtype.type(4)
    expected = op.gradient(Backend(np), grads.astype("f8"), images.astype("f8"), boxes, size)
    exact = set()
    for schedule in schedules():
        with schedule:
            for deterministic in (False, True):
                result = op.gradient(gpu, grads, images, boxes, size, deterministic=deterministic)
                assert_close(result, expected, images.dtype)
        exact.add(result.tobytes())
    assert len(exact) == 1
    assert compiler_flags(options, gpu.xp.cuda.runtime.is_hip) in compiled


@pytest.mark.emulator
@pytest.mark.parametrize("op", OPS.values(), ids=str)
def test_only_the_deterministic_backward_is_the_same_in_every_order(gpu, op):
    boxes = op.boxes(np.tile(BOXES, (8, 1)))
    arguments = noise(len(boxes), 3, 3, 4), op.images(), boxes, (3, 4)
    for deterministic in (False, True):
        results = set()
        for schedule in schedules():
            with schedule:
                results.add(op.gradient(gpu, *arguments, deterministic=deterministic).tobytes())
        assert (len(results) == 1) == deterministic


@pytest.mark.emulator
@pytest.mark.parametrize(
    "case",
    [
        partial(grid_sample_backward_case, "input"),
        partial(attention_case, "value"),
        deformable_case,
    ],
)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_only_exact_sums_are_the_same_in_every_order(gpu, case, dtype):
    for is_exact in (0, 1):
        op, arguments, _ = case({"DATA": dtype, "VECTORED": 0, "TAPS": 4, "EXACT": is_exact})
        results = set()
        for schedule in schedules():
            with schedule:
                results.add(gpu.call(op, *arguments).tobytes())
        assert (len(results) == 1) == is_exact


@pytest.mark.parametrize("dtype", ["float16", "float64", "int64"])
def test_ranking_by_library_sort(gpu, monkeypatch, dtype):
    monkeypatch.setattr("cuvision._gpu.ranking.MOST_TO_COUNT", 0)
    arguments = scene(300), noise(300, low=-50, high=50).astype(dtype)[::-1], 0.5
    np.testing.assert_array_equal(gpu.call(cuvision.nms, *arguments), nms(*arguments))


def test_nms_across_chunks_under_every_schedule(gpu, monkeypatch):
    # Fewer blocks than tiles of kept boxes, as with very many boxes, so that each takes several.
    monkeypatch.setattr("cuvision._gpu.nms._MOST_KEPT_TILES", 2)
    monkeypatch.setattr("cuvision._gpu.nms._CHUNK", 512)
    arguments = scene(1700), noise(1700), 0.625
    expected = nms(*arguments)
    assert len(expected) > 512
    for schedule in schedules():
        with schedule:
            np.testing.assert_array_equal(gpu.call(cuvision.nms, *arguments), expected)


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
def test_blocks_that_take_all_the_channels(gpu, monkeypatch, layout):
    # As when there are regions or locations enough to fill a GPU.
    monkeypatch.setattr("cuvision._gpu.roi_forward.ENOUGH_BLOCKS", 1)
    monkeypatch.setattr("cuvision._gpu.grids.ENOUGH_BLOCKS", 1)
    images = noise(2, 300, 13, 17)
    axes = (0, 2, 3, 1) if layout == "NHWC" else (0, 1, 2, 3)
    for op, reference, arguments in [
        (cuvision.roi_align, roi_align, (BOXES, 7, 1, 2)),
        (cuvision.grid_sample, grid_sample, (make_grid(2, 5, 5),)),
    ]:
        result = gpu.call(op, images.transpose(axes).copy(), *arguments, layout=layout)
        assert_close(result, reference(images, *arguments).transpose(axes), images.dtype)


@pytest.mark.parametrize("threads", [1, 100])
def test_a_shared_grids_images_are_summed_whole_or_in_parts(gpu, monkeypatch, threads):
    monkeypatch.setattr("cuvision._gpu.grid_sample_backward_grid._ENOUGH_THREADS", threads)
    arguments = noise(5, 3, 4, 9) / 8, noise(5, 3, 11, 14), smooth_grid(1, (11, 14), (4, 9))
    result = gpu.call(cuvision.grid_sample_backward, *arguments, normalized=False, wrt="grid")
    assert_close(result.grid, grid_gradient(*arguments, normalized=False), np.float32)


def test_more_regions_than_one_launch_takes(gpu, monkeypatch):
    monkeypatch.setattr("cuvision._gpu.roi_forward.MOST_BLOCKS_X", 4)
    arguments = noise(2, 3, 13, 17), BOXES, (17, 2), 1, 1
    assert_close(gpu.call(cuvision.roi_align, *arguments), roi_align(*arguments), np.float32)
    monkeypatch.setattr("cuvision._gpu.roi_backward.MOST_BLOCKS_X", 4)
    op = partial(cuvision.roi_align_backward, sampling_ratio=1)
    arguments = noise(len(BOXES), 3, 2, 2), *arguments[:2], 2
    assert_close(gpu.call(op, *arguments), op(*arguments), np.float32)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("multi_label", [True, False])
def test_radix_selection_under_every_schedule(gpu, dtype, multi_label):
    boxes, scores = head(1, 2300, 2, dtypes=("f4", dtype))
    arguments = boxes, np.round(scores * 3), 0.3
    options = {"score_threshold": None, "multi_label": multi_label, "max_detections": 500}
    expected = multiclass_nms(*arguments, **options)
    for schedule in schedules():
        with schedule:
            assert_same(gpu.call(cuvision.multiclass_nms, *arguments, **options), expected)


def test_more_blocks_than_one_launch_takes(gpu, monkeypatch):
    for name in (
        *(f"{module}.MOST_BLOCKS_X" for module in ("loader", "box_iou", "transform_boxes")),
        *(f"{module}.MOST_BLOCKS_YZ" for module in ("box_iou", "grids", "affine_grid")),
        "multiclass_nms.MOST_BLOCKS_YZ",
    ):
        monkeypatch.setattr(f"cuvision._gpu.{name}", 2)
    boxes = scene(900).reshape(3, 300, 4)
    for op, arguments in [
        (cuvision.box_area, (boxes,)),
        (cuvision.box_iou, (boxes, boxes[:, :40])),
        (partial(cuvision.box_iou, paired=True), (boxes, boxes[::-1].copy())),
        (cuvision.masks_to_boxes, (specks(70, 63),)),
    ]:
        np.testing.assert_array_equal(gpu.call(op, *arguments), op(*arguments))
    images, grid, theta = noise(3, 2, 5, 5), noise(3, 4, 4, 2), noise(3, 2, 3)
    grads, *attention = attention_scene(batch=3)
    for op, arguments in [
        (cuvision.transform_boxes, (boxes / 500, theta)),
        (cuvision.warp, (images, theta + np.eye(2, 3) * 3, 4)),
        (cuvision.affine_grid, (theta, images.shape)),
        (cuvision.affine_grid_backward, (grid, theta, (3, 1, 4, 4))),
        (cuvision.ms_deform_attn, attention),
    ]:
        assert_close(gpu.call(op, *arguments), op(*arguments), np.float32)
    for op, arguments in [
        (cuvision.grid_sample_backward, (noise(3, 2, 4, 4), images, grid)),
        (cuvision.ms_deform_attn_backward, (grads, *attention)),
    ]:
        expected = vars(op(*arguments))
        for name, gradient in vars(gpu.call(op, *arguments)).items():
            assert_close(gradient, expected[name], np.float32)
    arguments = *head(3, 300, 9), 0.5
    for multi_label in (True, False):
        op = partial(cuvision.multiclass_nms, score_threshold=0.9, multi_label=multi_label)
        for schedule in schedules():
            with schedule:
                assert_same(gpu.call(op, *arguments), op(*arguments))


def test_layers_with_more_blocks_than_one_launch_takes(gpu, monkeypatch):
    for module in ("loader", "items"):
        monkeypatch.setattr(f"cuvision._gpu.{module}.MOST_BLOCKS_X", 2)
    monkeypatch.setattr("cuvision._gpu.reductions._PIXELS_PER_THREAD", 1)
    arguments = test_conv2d.operands(10, 10, size=(19, 20))
    for algo in test_conv2d.ALGORITHMS:
        test_conv2d.check(gpu, arguments, algo)
    test_batch_norm.check(gpu, test_batch_norm.operands((2, 10, 19, 20)), True)


def test_purging_under_every_schedule(gpu):
    boxes, scores = head(1, 1200, 4, dtypes=("f4", "f8"))
    boxes[0, :-200], scores[0, -200:] = boxes[0, 0], scores[0, -200:] - 1
    options = {"score_threshold": None, "max_per_class": 20}
    expected = multiclass_nms(boxes, scores, 0.5, **options)
    for schedule in schedules():
        with schedule:
            assert_same(gpu.call(cuvision.multiclass_nms, boxes, scores, 0.5, **options), expected)


@pytest.mark.parametrize("padding_mode", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("align_corners", [True, False])
def test_a_warp_inside_the_image_gets_the_bits_that_any_other_does(
    gpu, padding_mode, align_corners
):
    images, inside = noise(2, 3, 13, 17), noise(2, 16, 32, 2, low=-0.9, high=0.9)
    images[0, 0, 6, 8], inside[0, 0, 0] = np.inf, (0, 0)
    astray = inside.copy()
    astray[:, :, -1] = 1, -1.5  # in every warp
    options = {"padding_mode": padding_mode, "align_corners": align_corners, "fill": 2.0}
    quick, general = (
        gpu.call(cuvision.grid_sample, images, g, **options) for g in (inside, astray)
    )
    np.testing.assert_array_equal(quick[..., :-1], general[..., :-1])
    np.testing.assert_allclose(quick, cuvision.grid_sample(images, inside, **options), atol=1e-6)


@pytest.mark.usefixtures("cupy")
def test_division_by_magic_is_exact():
    from cuvision._gpu.loader import division_magic

    powers = [2**bits + step for bits in range(1, 31) for step in (-1, 0, 1)]
    for divisor in [*powers, 2**31 - 1, *np.random.default_rng(0).integers(1, 2**31, 999).tolist()]:
        multiplier, shift = division_magic(divisor)
        last = (2**31 - 1) // divisor * divisor
        assert multiplier < 2**32
        for number in (0, divisor - 1, divisor, last - 1, last, 2**31 - 1):
            assert number * multiplier >> 31 >> shift == number // divisor
