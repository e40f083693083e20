"""Reading a kernel's parameters from its source."""

from collections import namedtuple

import numpy as np
import pytest

from cuvision._gpu.signatures import Declarations, find_kernels
from tests.support.helpers import noise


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


def test_a_record_may_hold_others():
    source = """struct Inner {
  int64 wide;
  int small;
};
struct Outer {
  int first;
  Inner inner;
  int last;
};
__global__ void k(Outer outer) {}"""
    (record,) = Declarations(source, {}).converters("k")
    inner = namedtuple("Inner", "wide small")(2, 3)
    packed = record(namedtuple("Outer", "first inner last")(1, inner, 4))
    assert packed.tobytes() == np.int64([1, 2, 3, 4]).tobytes()


def test_a_kernel_that_cannot_be_parsed_is_named():
    source = """// __global__ in a comment
__global__ void __launch_bounds__(max(32, N)) fine(int* data, int count) {}"""
    assert find_kernels(source) == {"fine": ("max(32, N)", ["int* data", "int count"])}
    with pytest.raises(ValueError, match=r"cannot parse the kernel `.* odd\(int \(&row\)"):
        find_kernels(source + "\n__global__ void odd(int (&row)[2]) {}")
