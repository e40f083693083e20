"""The covering set of kernel variants gives the right answers, under every schedule."""

import pytest

import cuvision
from cuvision._gpu.sources import compiler_flags, read_source
from tests.emulator import control
from tests.ops.sampling.helpers import attention_scene
from tests.support.cases import gathered, gradient
from tests.support.helpers import noise
from tests.support.scenes import scene
from tests.support.variants import covering_set, label

KERNELS = gathered("KERNELS")


@pytest.fixture
def compiled(cupy, monkeypatch):
    """The source and the compiler flags of each kernel that is loaded from here on."""
    from cuvision._gpu.loader import load_kernel

    flags, raw_kernel = [], cupy.RawKernel
    load_kernel.cache_clear()
    monkeypatch.setattr(
        cupy, "RawKernel", lambda *given: flags.append(given[::2]) or raw_kernel(*given)
    )
    return flags


@pytest.mark.parametrize(
    ("source", "options"),
    [
        pytest.param(source, options, id=f"{source}-{label(options)}")
        for source, kernel in KERNELS.items()
        for options in covering_set(kernel.variants)
    ],
)
def test_variant(gpu, compiled, monkeypatch, source, options):
    if options.get("INDEX") == "int64":
        monkeypatch.setattr("cuvision._gpu.images.NARROW_INDEX_LIMIT", 0)
    check = KERNELS[source].case(options)
    for schedule in control.schedules():
        with schedule:
            check(gpu)
    assert (read_source(source), compiler_flags(options, gpu.xp.cuda.runtime.is_hip)) in compiled


@pytest.mark.emulator
@pytest.mark.parametrize(
    ("op", "arguments", "expected"),
    [
        (cuvision.box_area, [scene(9)], 1),
        (cuvision.box_iou, [scene(9), scene(9)], 6),  # barriers
        (cuvision.grid_sample, [noise(1, 1, 3, 3), noise(1, 2, 2, 2)], 6),  # a vote
        (cuvision.roi_pool_backward, [noise(1, 1, 1, 1), noise(1, 1, 3, 3), noise(1, 1, 4), 1], 6),
    ],
)
def test_only_threads_that_cooperate_are_run_under_every_schedule(gpu, op, arguments, expected):
    runs = 0
    for schedule in control.schedules():
        with schedule:
            gpu.call(op, *arguments)
        runs += 1
    assert runs == expected


def sampling_gradient(dtype, **options):
    arguments = (
        noise(*shape, dtype=dtype) for shape in [(2, 5, 2, 9), (2, 5, 13, 17), (2, 2, 9, 2)]
    )
    return gradient(cuvision.grid_sample_backward, "input", mode="bicubic", **options), arguments


def attention_gradient(dtype, **options):
    return gradient(cuvision.ms_deform_attn_backward, "value", **options), attention_scene(5, dtype)


def deformable_gradient(dtype, **options):
    shapes = (1, 2, 6, 7), (1, 3, 6, 7), (1, 18, 6, 7), (2, 3, 3, 3)
    op = gradient(cuvision.deform_conv2d_backward, "input", padding=1, **options)
    return op, (noise(*shape, dtype=dtype) for shape in shapes)


@pytest.mark.emulator
@pytest.mark.parametrize("case", [sampling_gradient, attention_gradient, deformable_gradient])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("deterministic", [False, True])
def test_only_exact_sums_are_the_same_in_every_order(gpu, case, dtype, deterministic):
    op, (*arguments,) = case(dtype, deterministic=deterministic)
    results = set()
    for schedule in control.schedules():
        with schedule:
            results.add(gpu.call(op, *arguments).tobytes())
    assert (len(results) == 1) == deterministic
