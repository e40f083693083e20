"""What a call does on a GPU besides computing: its device, stream, launches, syncs and memory."""

import threading
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

import cuvision
from cuvision import nn
from cuvision._gpu.parameters import Declarations
from tests.emulator import control
from tests.region_ops import BOXES
from tests.scenes import scene
from tests.support import frames, noise
from tests.test_conv2d import ALGORITHMS, operands
from tests.test_ms_deform_attn import attention_scene
from tests.test_multiclass_nms import by_class, head


def detect(boxes, scores):
    return cuvision.multiclass_nms(boxes, scores, 0.5, score_threshold=0.5).boxes


def warp_frame(frames, matrix):
    tones = {"fill": 114, "scale": [0.1, 0.2, 0.3], "offset": np.float32([1, 2, 3])}
    return cuvision.warp(
        frames[..., ::-1], matrix, 9, **tones, layout="NHWC", out_layout="NCHW", dtype="f4"
    )


def gradient(op, wrt, **options):
    return lambda *given: getattr(op(*given, wrt=wrt, **options), wrt)


SAMPLED = noise(2, 3, 4, 4), noise(2, 3, 5, 7), noise(2, 4, 4, 2)
ATTENTION = attention_scene()
SHIFTS = np.float32([[[1, 0, 1], [0, 1, -2]], [[1, 0, 3], [0, 1, 0]]])

CALLS = {
    "nms": (cuvision.nms, scene(300), noise(300), 0.5),
    "roi_align": (cuvision.roi_align, noise(2, 8, 13, 17), BOXES, 3),
    "roi_align-batched": (cuvision.roi_align, noise(2, 8, 13, 17), noise(2, 5, 4), 3),
    "roi_align-list": (cuvision.roi_align, noise(20, 8, 13, 17), [noise(3, 4)] * 20, 3),
    "grid_sample": (cuvision.grid_sample, noise(2, 3, 5, 7), noise(2, 4, 4, 2)),
    "roi_pool": (cuvision.roi_pool, noise(2, 8, 13, 17), BOXES, 3),
    "ps_roi_align": (cuvision.ps_roi_align, noise(2, 8, 13, 17), BOXES, 2),
    "roi_align_rotated": (cuvision.roi_align_rotated, noise(2, 8, 13, 17), noise(2, 3, 5) + 5, 3),
    "batched_nms": (cuvision.batched_nms, scene(300), noise(300), np.arange(300) % 3, 0.5),
    "soft_nms": (lambda *given: cuvision.soft_nms(*given)[0], scene(30), noise(30)),
    "multiclass_nms": (detect, *head(2, 30, 3)),
    "multiclass_nms-integers": (detect, *head(2, 30, 3, dtypes=("i4", "f4"))),
    "box_iou": (cuvision.box_iou, scene(30), scene(20)),
    "box_iou-mixed": (cuvision.box_iou, scene(30, np.int32), scene(20).reshape(2, 10, 4)),
}
# Those whose first two arguments are not two arrays, or whose second is not the only other.
OTHER_CALLS = {
    "multiscale_roi_align": (
        cuvision.multiscale_roi_align,
        [noise(2, 8, 13, 17), noise(2, 8, 7, 9)],
        BOXES * np.float32([1, 40, 40, 40, 40]),
        3,
        [1 / 16, 1 / 32],
    ),
    "roi_align_backward": (
        cuvision.roi_align_backward,
        noise(9, 8, 3, 3),
        noise(2, 8, 13, 17),
        BOXES,
        3,
    ),
    "warp": (lambda given: warp_frame(given, SHIFTS[0]), frames(2, 5, 7, 3) // 32),
    "warp-matrices": (warp_frame, frames(2, 5, 7, 3) // 32, SHIFTS),
    "transform_boxes": (lambda given: cuvision.transform_boxes(given, SHIFTS[0]), scene(30)),
    "transform_boxes-matrices": (cuvision.transform_boxes, scene(30), SHIFTS),
    "affine_grid": (cuvision.affine_grid, SHIFTS, (2, 1, 4, 4)),
    "affine_grid_backward": (
        cuvision.affine_grid_backward,
        noise(2, 40, 40, 2) / 64,
        SHIFTS,
        (2, 1, 40, 40),
    ),
    "input_gradient": (gradient(cuvision.grid_sample_backward, "input"), *SAMPLED),
    "input_gradient-exact": (
        gradient(cuvision.grid_sample_backward, "input", deterministic=True),
        *SAMPLED,
    ),
    "grid_gradient": (gradient(cuvision.grid_sample_backward, "grid", normalized=False), *SAMPLED),
    "ms_deform_attn": (cuvision.ms_deform_attn, *ATTENTION[1:]),
    "value_gradient": (gradient(cuvision.ms_deform_attn_backward, "value"), *ATTENTION),
    "weights_gradient": (
        gradient(cuvision.ms_deform_attn_backward, "attention_weights"),
        *ATTENTION,
    ),
    "box_area": (cuvision.box_area, scene(30)),
    "box_area-integers": (cuvision.box_area, scene(30, np.int32)),
    "box_convert": (cuvision.box_convert, scene(30), "xyxy", "xywh"),
    "box_convert-copy": (cuvision.box_convert, scene(30), "xyxy", "xyxy"),
    "box_convert-integers": (cuvision.box_convert, scene(30, np.int32), "xyxy", "xywh"),
    "clip_boxes_to_image": (cuvision.clip_boxes_to_image, scene(30), (50, 50)),
    "masks_to_boxes": (cuvision.masks_to_boxes, noise(3, 9, 9) > 0.9),
    "remove_small_boxes": (cuvision.remove_small_boxes, scene(30), 20),
}

PIXELS, FILTERS, PER_CHANNEL = noise(2, 6, 6, 8) / 4, noise(8, 8, 3, 3) / 4, noise(8) + 2
DEFORMED = PIXELS, noise(2, 4, 4, 18), FILTERS
LAYER_CALLS = {
    **{
        f"conv2d-{algo}": (partial(nn.conv2d, algo=algo, layout="NHWC"), PIXELS, FILTERS)
        for algo in ALGORITHMS
    },
    **{
        f"conv2d-{algo}-{wrt}": (
            gradient(nn.conv2d_backward, wrt, layout="NHWC", **{f"algo_{wrt}": algo}),
            noise(2, 4, 4, 8) / 4,
            PIXELS,
            FILTERS,
        )
        for algo in ALGORITHMS
        for wrt in ("input", "weight")
    },
    "conv2d-1x1": (nn.conv2d, PIXELS[:1], noise(4, 6, 1, 1), noise(4)),
    "conv2d-autocast": (
        cuvision.autocast()(nn.conv2d),
        np.round(PIXELS * 8),
        np.round(noise(4, 6, 2, 2)),
        np.ones(4, "f4"),
    ),
    "bias_gradient": (
        gradient(nn.conv2d_backward, "bias", layout="NHWC"),
        noise(2, 4, 4, 8) / 4,
        PIXELS,
        FILTERS,
        PER_CHANNEL,
    ),
    "deform_conv2d": (partial(cuvision.deform_conv2d, layout="NHWC"), *DEFORMED),
    **{
        f"deform_conv2d-{wrt}": (
            gradient(cuvision.deform_conv2d_backward, wrt, layout="NHWC"),
            noise(2, 4, 4, 8) / 4,
            *DEFORMED,
        )
        for wrt in ("input", "offset")
    },
    "max_pool2d": (nn.max_pool2d, PIXELS, 2),
    "max_pool2d_backward": (nn.max_pool2d_backward, noise(2, 6, 3, 4), PIXELS, 2),
    "avg_pool2d": (nn.avg_pool2d, PIXELS, 2),
    "avg_pool2d_backward": (nn.avg_pool2d_backward, noise(2, 6, 3, 4), PIXELS, 2),
    "batch_norm": (partial(nn.batch_norm, layout="NHWC"), PIXELS, PER_CHANNEL, PER_CHANNEL),
    "batch_norm-training": (partial(nn.batch_norm, training=True), PIXELS, None, None),
    "batch_norm_backward": (
        gradient(nn.batch_norm_backward, "input", training=True),
        noise(*PIXELS.shape) / 8,
        PIXELS,
        None,
        None,
    ),
}
ALL_CALLS = CALLS | OTHER_CALLS | LAYER_CALLS


@pytest.fixture
def second_device(cupy):
    if cupy.cuda.runtime.getDeviceCount() < 2:
        pytest.skip("needs two GPUs")
    return cupy.cuda.Device(1)


@pytest.mark.parametrize("name", ALL_CALLS)
def test_the_arrays_device_is_current_for_the_call_alone(gpu, second_device, name):
    op, *arguments = ALL_CALLS[name]
    with second_device:
        moved = gpu.put(arguments)
    result = op(*moved)
    assert (result.device.id, gpu.xp.cuda.runtime.getDevice()) == (1, 0)
    np.testing.assert_allclose(result.get(), op(*arguments), atol=1e-6)


@pytest.mark.parametrize("name", CALLS)
def test_arrays_on_two_gpus_are_refused(gpu, second_device, name):
    op, first, second, *rest = CALLS[name]
    with second_device:
        second = gpu.put(second)
    with pytest.raises(ValueError, match=r"on one device, got \w+ on GPU 0, \S+ on GPU 1"):
        op(gpu.put(first), second, *rest)


@pytest.mark.parametrize("name", CALLS)
def test_host_and_gpu_arrays_together_are_refused(gpu, name):
    op, first, second, *rest = CALLS[name]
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


@pytest.mark.parametrize("name", ALL_CALLS)
def test_work_goes_on_the_callers_stream(gpu, name):
    op, *arguments = ALL_CALLS[name]
    with gpu.xp.cuda.Stream(non_blocking=True) as stream:
        moved = gpu.put(arguments)
        result = op(*moved).get()
        if control.IS_ACTIVE:
            with control.counting() as counts:
                op(*moved)
            assert counts.stream == stream.ptr != 0
    np.testing.assert_allclose(result, op(*arguments), atol=1e-6)


@pytest.mark.emulator
@pytest.mark.parametrize(
    ("name", "launches", "syncs", "workspace"),
    [
        ("nms", 3, 1, 300 * 8 + 11 * 320 * 4 + 4),
        ("roi_align", 1, 0, 0),
        ("roi_align-batched", 1, 0, 0),
        ("roi_align-list", 2, 0, 60 * 5 * 4),
        ("grid_sample", 1, 0, 0),
        ("batched_nms", 3, 1, 300 * 8 + 11 * 320 * 4 + 4),
        ("roi_pool", 1, 0, 0),
        ("ps_roi_align", 1, 0, 0),
        ("roi_align_rotated", 1, 0, 0),
        ("multiscale_roi_align", 1, 0, 0),
        ("roi_align_backward", 1, 0, 0),
        ("soft_nms", 1, 1, 30 * (16 + 8 + 12) + 4),
        ("warp", 1, 0, 0),
        ("warp-matrices", 2, 0, 2 * 9 * 4),
        ("transform_boxes", 1, 0, 0),
        ("transform_boxes-matrices", 2, 0, 2 * 9 * 4),
        ("affine_grid", 1, 0, 0),
        ("affine_grid_backward", 2, 0, 2 * 2 * 6 * 4),
        ("input_gradient", 1, 0, 0),
        ("input_gradient-exact", 3, 0, SAMPLED[1].size * 12),
        ("grid_gradient", 1, 0, 0),
        ("ms_deform_attn", 1, 0, 0),
        ("value_gradient", 1, 0, 0),
        ("weights_gradient", 1, 0, ATTENTION[3].nbytes),
        ("box_iou", 1, 0, 0),
        ("box_area", 1, 0, 0),
        ("box_convert", 1, 0, 0),
        ("clip_boxes_to_image", 1, 0, 0),
        ("masks_to_boxes", 2, 0, 3 * 16),
        ("conv2d-direct", 2, 0, FILTERS.nbytes),
        ("conv2d-gemm", 2, 0, FILTERS.nbytes + 32 * 72 * 4),
        ("conv2d-1x1", 1, 0, 0),
        ("deform_conv2d", 2, 0, FILTERS.nbytes + 32 * 72 * 4),
        ("max_pool2d", 1, 0, 0),
        ("max_pool2d_backward", 2, 0, PIXELS.nbytes // 4),
        ("avg_pool2d", 1, 0, 0),
        ("avg_pool2d_backward", 1, 0, 0),
        ("batch_norm", 2, 0, 4 * 8 * 4),
        ("batch_norm-training", 5, 0, 4 * 8 * 4),
    ],
)
def test_counts(gpu, name, launches, syncs, workspace):
    op, *arguments = ALL_CALLS[name]
    moved = gpu.put(arguments)
    with control.counting() as counts:
        result = op(*moved)
    assert (counts.launches, counts.syncs, counts.uploads, counts.sorts) == (launches, syncs, 0, 0)
    assert counts.peak_bytes - (0 if name.endswith("nms") else result.nbytes) == workspace


@pytest.mark.emulator
@pytest.mark.parametrize("name", LAYER_CALLS)
def test_no_layer_syncs(gpu, name):
    op, *arguments = LAYER_CALLS[name]
    moved = gpu.put(arguments)
    with control.counting() as counts:
        op(*moved)
    assert (counts.syncs, counts.uploads) == (0, name == "conv2d-winograd-weight")


@pytest.mark.emulator
@pytest.mark.parametrize("name", ["conv2d-gemm", "conv2d-winograd", "deform_conv2d"])
def test_columns_and_spectra_stay_within_their_cap(gpu, monkeypatch, name):
    cap, op = 20_000, LAYER_CALLS[name][0]
    monkeypatch.setattr("cuvision._ops.products.GPU_BUFFER_BYTES", cap)
    offset = [noise(1, 30, 30, 18)] * name.startswith("deform")
    moved = gpu.put([noise(1, 32, 32, 8), *offset, FILTERS])
    with control.counting() as counts:
        result = op(*moved)
    assert counts.peak_bytes <= result.nbytes + cap + 6 * FILTERS.nbytes


@pytest.mark.emulator
def test_a_pointwise_convolution_stages_within_the_cap(gpu, monkeypatch):
    monkeypatch.setattr("cuvision._ops.products.GPU_BUFFER_BYTES", 40_000)
    moved = gpu.put([noise(16, 64, 8, 8), noise(4, 64, 1, 1)])
    with control.counting() as counts:
        result = nn.conv2d(*moved)
    assert counts.peak_bytes <= result.nbytes + 40_000


def test_threads_on_their_own_streams_and_devices_get_the_serial_results(gpu):
    cuda, callers = gpu.xp.cuda, 6

    def convolve(number):
        arguments = operands(3 + number, 9 - number, size=(6 + number, 11 - number))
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


@pytest.mark.emulator
@pytest.mark.parametrize("batch", [1, 5])
@pytest.mark.parametrize("threshold", [None, 0.99, 2])
@pytest.mark.parametrize("multi_label", [True, False])
def test_multiclass_nms_reads_a_yolo_head_in_place_in_two_launches(
    gpu, batch, threshold, multi_label
):
    rows = gpu.put(by_class(np.concatenate(head(batch, 300, 10), axis=2)))
    with control.counting() as counts:
        result = cuvision.multiclass_nms(
            rows[..., :4], rows[..., 4:], 0.5, score_threshold=threshold, multi_label=multi_label
        )
    assert (counts.launches, counts.syncs, counts.uploads, counts.sorts) == (2, 0, 0, 0)
    workspace = counts.peak_bytes - sum(field.nbytes for field in vars(result).values())
    assert workspace == batch * (300 * (10 if multi_label else 1) * 8 + 4)


@pytest.mark.emulator
def test_nms_workspace_is_linear_and_it_syncs_once(gpu):
    count = 20_000
    boxes, scores = gpu.put([scene(count), noise(count)])
    with control.counting() as counts:
        cuvision.nms(boxes, scores, 0.5, max_detections=10)
    assert (counts.syncs, counts.uploads, counts.sorts) == (1, 0, 1)
    assert counts.peak_bytes <= 16 * count + 4096**2 // 8


@pytest.mark.emulator
@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_strided_and_channels_last_arrays_are_read_in_place(gpu, dtype):
    images = gpu.put(noise(2, 13, 17, 8, dtype=dtype)).transpose(0, 3, 1, 2)
    grid = gpu.put(noise(2, 2, 9, 9, dtype=dtype)).transpose(0, 2, 3, 1)
    for view in (images, images[:, ::-1, ::2]):
        with control.counting() as counts:
            result = cuvision.grid_sample(view, grid)
        assert (counts.launches, counts.peak_bytes) == (1, result.nbytes)


def test_the_launcher_types_every_scalar():
    source = """using real = widened<DATA>;
constexpr int N = 2;
struct Pair {
  int small;  // padded
  real wide[N], last;
};
extern "C" __global__ void __launch_bounds__(32) k(const real* data, real a, int b, Pair pair) {}"""
    pointer, real, integer, record = Declarations(source, {"DATA": "float64"}).converters("k")
    assert (repr(real(1)), repr(integer(True))) == ("np.float64(1.0)", "np.int32(1)")
    packed = record(namedtuple("Pair", "small wide last")(1, (2, 3), 4))
    assert packed.tobytes()[8:] == np.float64([2, 3, 4]).tobytes()
    with pytest.raises(AssertionError, match="data must point to float64, got float32"):
        pointer(noise(3))
    with pytest.raises(OverflowError):
        integer(2**31)
