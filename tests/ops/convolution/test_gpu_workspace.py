"""The memory that convolutions take on a GPU."""

import pytest

from cuvision import nn
from tests.emulator import control
from tests.ops.convolution.cases import FILTERS, GPU_CALLS
from tests.support.helpers import noise


@pytest.mark.emulator
@pytest.mark.parametrize("name", ["conv2d-gemm", "conv2d-winograd", "deform_conv2d"])
def test_the_workspace_stays_within_its_cap(gpu, monkeypatch, name):
    cap, op = 20_000, GPU_CALLS[name].op
    monkeypatch.setattr("cuvision._ops.convolution.blocked_matmul.GPU_BUFFER_BYTES", cap)
    offset = [noise(1, 30, 30, 18)] * name.startswith("deform")
    moved = gpu.put([noise(1, 32, 32, 8), *offset, FILTERS])
    with control.counting() as counts:
        result = op(*moved)
    assert counts.peak_bytes <= result.nbytes + cap + 6 * FILTERS.nbytes


@pytest.mark.emulator
def test_a_pointwise_convolution_stages_within_the_cap(gpu, monkeypatch):
    monkeypatch.setattr("cuvision._ops.convolution.blocked_matmul.GPU_BUFFER_BYTES", 40_000)
    moved = gpu.put([noise(16, 64, 8, 8), noise(4, 64, 1, 1)])
    with control.counting() as counts:
        result = nn.conv2d(*moved)
    assert counts.peak_bytes <= result.nbytes + 40_000
