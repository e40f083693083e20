"""The precision table, `autocast`, and the conversions of halves."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import cuvision
from cuvision import autocast
from cuvision._core.autocast import geometry_dtype, matrix_dtype
from tests.runtime.halves import check_every_half
from tests.support.helpers import FLOATS, noise, run_python

FLOAT16, BFLOAT16, FLOAT32, FLOAT64 = FLOATS


def current():
    """What float32 operands of a matrix op are cast to."""
    return matrix_dtype("op", input=FLOAT32)


@pytest.mark.parametrize("half", ["float16", "bfloat16"])
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_sampling_and_suppression_are_the_same_under_autocast(backend, half, dtype):
    images = noise(2, 3, 5, 7, dtype=dtype)
    for op, arguments, result_dtype in [
        (cuvision.grid_sample, (images, noise(2, 4, 4, 2)), dtype),
        (cuvision.roi_align, (images, noise(2, 3, 4, high=5), 2), dtype),
        (cuvision.nms, (noise(50, 4, dtype=dtype), noise(50), 0.2), np.int64),
    ]:
        with autocast(half):
            inside = backend.call(op, *arguments)
        assert inside.dtype == result_dtype
        np.testing.assert_array_equal(inside, backend.call(op, *arguments), strict=True)


def test_geometry_widens_halves_under_autocast_alone():
    assert list(map(geometry_dtype, FLOATS)) == FLOATS
    with autocast():
        assert list(map(geometry_dtype, FLOATS)) == [FLOAT32, FLOAT32, FLOAT32, FLOAT64]


def test_matrix_operands_share_a_dtype_or_are_cast():
    with pytest.raises(TypeError, match=r"^op: .*input float32, weight float16.*autocast"):
        matrix_dtype("op", input=FLOAT32, weight=FLOAT16)
    with autocast("bfloat16"):
        assert matrix_dtype("op", input=FLOAT32, weight=FLOAT16) == BFLOAT16
        assert matrix_dtype("op", input=FLOAT64, weight=FLOAT64) == FLOAT64
        with pytest.raises(TypeError, match="input float64, weight float32"):
            matrix_dtype("op", input=FLOAT64, weight=FLOAT32)


def test_blocks_nest_and_unwind_after_an_error():
    outer = autocast(np.float16)
    with outer:
        with autocast(BFLOAT16):
            assert current() == BFLOAT16
            with autocast(enabled=False):
                assert current() == FLOAT32
            with pytest.raises(KeyError), outer:
                raise KeyError
            assert current() == BFLOAT16
        assert current() == FLOAT16
    assert current() == FLOAT32


def test_each_thread_has_its_own():
    with ThreadPoolExecutor(1) as other, autocast("bfloat16"):
        assert other.submit(current).result() == FLOAT32
        assert other.submit(autocast()(current)).result() == FLOAT16
        assert current() == BFLOAT16


def test_each_task_has_its_own():
    async def after_a_pause():
        await asyncio.sleep(0)
        return current()

    async def together():
        decorated = [autocast(half)(after_a_pause)() for half in ("float16", "bfloat16")]
        return await asyncio.gather(*decorated, after_a_pause())

    assert asyncio.run(together()) == [FLOAT16, BFLOAT16, FLOAT32]


def test_bad_arguments():
    with pytest.raises(
        ValueError, match=r"^autocast: dtype must be 'float16' or 'bfloat16', got 'cuda'"
    ):
        autocast("cuda")
    with pytest.raises(ValueError, match=r"write @autocast\(\)"):
        autocast(current)
    with pytest.raises(TypeError, match=r"^autocast: enabled must be True or False"):
        autocast(enabled="no")
    with pytest.raises(TypeError, match=r"^autocast: cannot decorate a generator"):
        autocast()(lambda: (yield))


@pytest.mark.parametrize("dtype", FLOATS[:2], ids=str)
def test_halves_convert_exactly(backend, dtype):
    check_every_half(backend, dtype)


def test_float16_converts_exactly_on_a_cpu_without_the_instructions():
    code = """
        import numpy as np, cuvision
        from tests.support.helpers import Backend
        from tests.runtime.halves import check_every_half
        check_every_half(Backend(np), np.dtype(np.float16))
        peak = np.float16([[[[0, 65504, 65504, 0]]]])
        print(cuvision.grid_sample(peak, np.zeros((1, 1, 1, 2), np.float32), "bicubic").item())
    """
    assert run_python(code, NUMBA_CPU_NAME="generic") == "inf"
