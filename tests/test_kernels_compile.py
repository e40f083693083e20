"""Every kernel compiles for real hardware, with launch bounds and no spills."""

import re

import pytest

from cuvision._gpu.sources import FOLDER, read_source
from tests import compilers
from tests.support import skip_unless_ci
from tests.variants import VARIANTS, covering_set, label

MAIN_ARCHITECTURES = ("sm_90", "gfx942")
ARCHITECTURES = (*MAIN_ARCHITECTURES, "sm_75", "sm_80", "sm_100", "sm_120", "gfx90a", "gfx1100")


def installed(measure, *arguments):
    try:
        return measure(*arguments)
    except compilers.NotInstalled as reason:
        skip_unless_ci(str(reason))


def measure(code, options, architecture):
    return installed(compilers.measure, code, options, architecture)


def kernels_in(code):
    return re.findall(r'extern "C" __global__ void __launch_bounds__\(.*?\)\s+(\w+)\(', code)


def may_park_scalars(source, options):
    """The exceptions, in which 64-bit values outnumber AMD's scalar registers."""
    is_wide = "float64" in options.values() or options.get("INDEX") == "int64"
    return is_wide and (
        source.startswith(("roi_", "box_convert"))
        or (source.endswith("nms") and options["WIDTH"] > 4)
        or (source == "grid_sample_backward_grid" and (options["TAPS"], options["DIMS"]) == (4, 3))
    )


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("source", VARIANTS)
def test_compiles_with_launch_bounds_and_no_spills(request, source, architecture):
    variants = VARIANTS[source]
    if not request.config.getoption("all_variants"):
        variants = covering_set(source) if architecture in MAIN_ARCHITECTURES else variants[:1]
    code = read_source(source)
    bounded, faults = kernels_in(code), []
    measured = installed(compilers.measure_variants, code, bounded, variants, architecture)
    for options, usages in zip(variants, measured, strict=True):
        assert set(usages) == set(bounded) != set()
        faults += [
            (kernel, label(options), usage)
            for kernel, usage in usages.items()
            if usage.spilled or (usage.parked and not may_park_scalars(source, options))
        ]
    assert faults == []


def test_variants_compiled_together_need_what_they_do_alone():
    code, variants = read_source("roi_forward"), covering_set("roi_forward")[:3]
    together = installed(compilers.measure_variants, code, kernels_in(code), variants, "gfx942")
    assert together == [measure(code, options, "gfx942") for options in variants]


def test_every_source_has_its_variants_listed():
    assert {path.stem for path in FOLDER.glob("*.cu")} == set(VARIANTS)


@pytest.mark.parametrize("architecture", MAIN_ARCHITECTURES)
def test_a_spill_would_be_noticed(architecture):
    code = """extern "C" __global__ void spill(int* data) {
      int local[2000];
      for (int i = 0; i < 2000; ++i) local[i] = data[i];
      for (int i = 0; i < 2000; ++i) data[i] = local[data[i + 2000]];
    }"""
    assert measure(code, {}, architecture)["spill"].spilled >= 8000


@pytest.mark.parametrize("architecture", MAIN_ARCHITECTURES)
def test_an_error_would_be_noticed(architecture):
    with pytest.raises(compilers.CompileError, match="missing"):
        measure(
            'extern "C" __global__ void broken(int* data) { *data = missing; }', {}, architecture
        )
