"""Every kernel compiles for real hardware, with launch bounds and no spills."""

import re

import pytest

from cuvision._gpu.sources import FOLDER, read_source
from tests import compilers
from tests.support import skip_unless_ci
from tests.variants import VARIANTS, covering_set, label

MAIN_ARCHITECTURES = ("sm_90", "gfx942")
ARCHITECTURES = (*MAIN_ARCHITECTURES, "sm_75", "sm_80", "sm_100", "sm_120", "gfx90a", "gfx1100")


def pytest_generate_tests(metafunc):
    if "options" not in metafunc.fixturenames:
        return
    cases = []
    for source, variants in VARIANTS.items():
        for architecture in ARCHITECTURES:
            chosen = covering_set(source) if architecture in MAIN_ARCHITECTURES else variants[:1]
            cases += [
                pytest.param(
                    source, options, architecture, id=f"{source}-{label(options)}-{architecture}"
                )
                for options in (variants if metafunc.config.getoption("all_variants") else chosen)
            ]
    metafunc.parametrize(("source", "options", "architecture"), cases)


def measure(code, options, architecture):
    try:
        return compilers.measure(code, options, architecture)
    except compilers.NotInstalled as reason:
        skip_unless_ci(str(reason))


def may_park_scalars(source, options):
    """The exceptions, in which 64-bit values outnumber AMD's scalar registers."""
    is_wide = "float64" in options.values() or options.get("INDEX") == "int64"
    return is_wide and (
        source.startswith(("roi_", "box_convert"))
        or (source.endswith("nms") and options["WIDTH"] > 4)
    )


def test_compiles_with_launch_bounds_and_no_spills(source, options, architecture):
    code = read_source(source)
    usages = measure(code, options, architecture)
    bounded = re.findall(r'extern "C" __global__ void __launch_bounds__\(.*?\)\s+(\w+)\(', code)
    assert bounded
    assert {name: usage.spilled for name, usage in usages.items()} == dict.fromkeys(bounded, 0)
    if not may_park_scalars(source, options):
        assert {name: usage.parked for name, usage in usages.items()} == dict.fromkeys(bounded, 0)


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
