"""Every kernel compiles for real hardware, with launch bounds and no spills."""

import pytest

from cuvision._gpu.signatures import find_kernels
from cuvision._gpu.sources import read_source, source_names
from tests.kernels import compilers
from tests.kernels.compilers import installed
from tests.support.cases import gathered
from tests.support.variants import covering_set, label

KERNELS = gathered("KERNELS")
MAIN_ARCHITECTURES = ("sm_90", "gfx942")
ARCHITECTURES = (*MAIN_ARCHITECTURES, "sm_75", "sm_80", "sm_100", "sm_120", "gfx90a", "gfx1100")


def measure(code, options, architecture):
    return installed(compilers.measure, code, options, architecture)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("source", KERNELS)
def test_compiles_with_launch_bounds_and_no_spills(request, source, architecture):
    variants = KERNELS[source].variants
    if not request.config.getoption("all_variants"):
        variants = covering_set(variants) if architecture in MAIN_ARCHITECTURES else variants[:1]
    code = read_source(source)
    bounded, faults = [name for name, head in find_kernels(code).items() if head.bounds], []
    assert bounded == list(find_kernels(code))
    measured = installed(compilers.measure_variants, code, bounded, variants, architecture)
    for options, usages in zip(variants, measured, strict=True):
        assert set(usages) == set(bounded) != set()
        faults += [
            (kernel, label(options), usage)
            for kernel, usage in usages.items()
            if usage.spilled or (usage.parked and not KERNELS[source].may_park_scalars(options))
        ]
    assert faults == []


def test_variants_compiled_together_need_what_they_do_alone():
    source = "regions/roi_forward"
    code, variants = read_source(source), covering_set(KERNELS[source].variants)[:3]
    together = installed(
        compilers.measure_variants, code, [*find_kernels(code)], variants, "gfx942"
    )
    assert together == [measure(code, options, "gfx942") for options in variants]


def test_every_source_has_its_variants_listed():
    assert source_names() == sorted(KERNELS)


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
