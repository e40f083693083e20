"""The manual's tables of counts, machine code and sectors are true, and keep their rules."""

import pytest

from cuvision._gpu.sources import read_source
from tests.kernels.audit import machine_code
from tests.kernels.audit.tables import PAGE, TABLES, table_in, write_table
from tests.kernels.compilers import installed
from tests.support.races import DATA_DEPENDENT

each_card = pytest.mark.parametrize("architecture", machine_code.ARCHITECTURES)


def published(name):
    return table_in(PAGE.read_text("utf-8"), name)[1]


def cells(name):
    return [row.strip("| ").split(" | ") for row in published(name).splitlines()[2:]]


@pytest.mark.emulator
@pytest.mark.parametrize("name", TABLES)
def test_the_table_is_current(gpu, name):
    assert installed(write_table, name, gpu) == published(name), "run `make audit`"


def test_only_results_of_a_data_dependent_length_sync():
    syncs = {row[0].strip("`"): int(row[4]) for row in cells("counts") if row[4] != "0"}
    assert syncs == DATA_DEPENDENT


@each_card
def test_float64_and_a_division_in_a_loop_would_be_noticed(architecture):
    code = """extern "C" __global__ void __launch_bounds__(64) slow(float* data, int* counts) {
      #pragma unroll 1
      for (int i = threadIdx.x; i < counts[0]; ++i) data[i] = data[i] * 0.1 + i / counts[i];
    }
    extern "C" __global__ void __launch_bounds__(64) fast(float* data, int* counts) {
      const int count = counts[0] / counts[threadIdx.x];
      #pragma unroll 1
      for (int i = 0; i < count; ++i) data[i] *= 0.1f;
    }"""
    findings = installed(machine_code.examine, code, {}, architecture)
    assert [kernel for kernel, *_ in machine_code.faults("", {}, findings)] == ["slow"] * 2


def test_a_vector_that_is_loaded_in_pieces_would_be_noticed():
    code = """struct Pack { float lane[4]; };
    struct alignas(16) Aligned { Pack pack; };
    __device__ Pack in_place(const float* at) { return reinterpret_cast<const Aligned*>(at)->pack; }
    __device__ Pack copied(const float* at) {
      const Aligned aligned = *reinterpret_cast<const Aligned*>(at);
      return aligned.pack;
    }
    #define KERNEL(name, load) extern "C" __global__ void __launch_bounds__(64) \\
      name(const float* table, float* out) { \\
        const Pack pack = load(table + 4 * threadIdx.x); \\
        out[threadIdx.x] = pack.lane[0] * pack.lane[1] + pack.lane[2] * pack.lane[3]; }
    KERNEL(split, in_place) KERNEL(whole, copied)"""
    findings = installed(machine_code.examine, code, {}, "sm_90")
    assert [kernel for kernel, *_ in machine_code.faults("", {}, findings)] == ["split"]


@each_card
@pytest.mark.every_variant
@pytest.mark.parametrize("source", machine_code.KERNELS)
def test_every_narrow_variant_keeps_the_rules(source, architecture):
    for options in machine_code.narrow_variants(source):
        is_half = {"float16", "bfloat16"} & set(options.values())
        if not is_half or (options.get("VECTORED") and "float16" in is_half):
            findings = installed(machine_code.examine, read_source(source), options, architecture)
            assert list(machine_code.faults(source, options, findings)) == []
