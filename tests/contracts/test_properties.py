"""Every op, on odd shapes, dtypes, strides and values. `make properties` runs the long share."""

import dataclasses
import itertools
import re

import numpy as np
import pytest

import cuvision
from cuvision._core.dispatch.entries import ENTRIES
from cuvision._core.dispatch.results import unpacked
from cuvision._core.dispatch.specs import ArraySpec
from cuvision._diagnostics import check
from tests.support.cases import gathered
from tests.support.draws import Call, Draws, Either
from tests.support.helpers import Backend

CASES = gathered("PROPERTIES")
each_op = pytest.mark.parametrize("name", CASES)


@pytest.fixture
def draws(request, name):
    """The quick share keeps to float32, since every other dtype has its own kernels to compile."""
    count = request.config.getoption("seeds")
    chances = zip(range(count or 4), itertools.cycle([0, 0.1, 0.1, 0.8]), strict=False)
    return [Draws(f"{name} {seed}", bool(count), chance) for seed, chance in chances]


def arrays_in(result):
    return list(check.arrays_in(result))


def describe(arguments):
    def spell(value):
        return f"{value.dtype}{list(value.shape)}" if isinstance(value, np.ndarray) else value

    return {name: spell(value) for name, value in arguments.items()}


def described(name, arguments):
    """What the op's shape function gives, when it is shown no data."""

    def spec_of(value):
        if isinstance(value, list):
            return list(map(spec_of, value))
        return ArraySpec.of(value) if isinstance(value, np.ndarray) else value

    entry = ENTRIES[name]
    arrays = {key: spec_of(value) for key, value in arguments.items() if key in entry.arrays}
    return entry.results(**arguments | arrays)


def assert_matches(result, expected, call, draw):
    ours = result.astype(np.float64)
    seems_spoilt = np.isin(ours, (0, 255)) if result.dtype == np.uint8 else ~np.isfinite(ours)
    if isinstance(expected, Either):
        is_spared = ~np.isfinite(expected.spoilt) & np.isfinite(expected.unspoilt) & ~seems_spoilt
        expected = np.where(is_spared, expected.unspoilt, expected.spoilt)
    assert result.shape == expected.shape
    expected = expected.astype(np.float64)
    # An infinity in the data may come out as NaN, by the order of the sums or by a weight of 0.
    is_excused = draw.has_special_data & ~np.isfinite(expected) & seems_spoilt
    size = np.abs(expected[np.isfinite(expected)]).max(initial=1)
    if result.dtype == np.uint8:
        expected = np.clip(np.nan_to_num(expected), 0, 255)
    is_rounded = result.dtype == np.uint8 and "dtype" in call.arguments
    bound = draw.rounding(result.dtype, np.abs(np.nan_to_num(expected)), call.real, size)
    bound = bound + call.slack * size + 0.5 * is_rounded
    is_same = is_excused | (ours == expected) | (np.isnan(ours) & np.isnan(expected))
    is_wrong = ~(is_same | (np.isfinite(expected) & (np.abs(ours - expected) <= bound)))
    assert not is_wrong.any(), (ours[is_wrong][:4], expected[is_wrong][:4])


def test_special_data_excuses_only_the_results_that_it_reaches():
    draw, call = Draws(0, False, 1), Call(None, {}, None)
    draw.data(3)
    expected = np.array([1, np.inf])
    assert_matches(np.float32([1, np.nan]), expected, call, draw)
    for wrong in ([np.nan, np.nan], [1, 2]):
        with pytest.raises(AssertionError):
            assert_matches(np.float32(wrong), expected, call, draw)


def test_every_op_is_driven():
    assert set(CASES) == ENTRIES.keys() - {"conv2d_algorithms"}  # which has no kernel


@each_op
def test_a_call_gives_the_references_result(backend, name, draws):
    for seed, draw in enumerate(draws):
        call = CASES[name](draw)
        arguments = {key: draw.viewed(value) for key, value in call.arguments.items()}
        print(seed, describe(arguments))
        results = arrays_in(backend.call(call.op, **arguments))
        with np.errstate(all="ignore"):
            for result, expected in zip(results, call.expected(), strict=True):
                if callable(expected):
                    expected(result)
                else:
                    assert_matches(result, expected, call, draw)


@each_op
def test_a_spoilt_call_is_refused_or_gives_the_same_on_both_backends(gpu, name, draws):
    def outcome(backend):
        try:
            return arrays_in(backend.call(call.op, **arguments))
        except (TypeError, ValueError) as error:
            return error

    for (seed, draw), _ in itertools.product(enumerate(draws), range(4)):
        draw.special_chance = 0  # a NaN is 0 in uint8, where the other backend may give 255
        call = CASES[name](draw)
        key = draw.choice([key for key in call.arguments if key != "training"])  # which writes
        arguments = call.arguments | {key: draw.spoilt(call.arguments[key])}
        print(seed, key, describe(arguments))
        on_cpu = outcome(Backend(np))
        # With its only array spoilt, a call has nothing that would send it to a GPU.
        has_array = any(isinstance(value, np.ndarray | list) for value in arguments.values())
        on_gpu = outcome(gpu) if has_array else on_cpu
        if isinstance(on_cpu, Exception):
            assert str(on_cpu).startswith(f"{name}: ")
            if "image index in boxes" not in str(on_cpu):  # which takes the data to see
                assert type(on_gpu) is type(on_cpu)
                if not ENTRIES[name].forward:
                    with pytest.raises(type(on_cpu), match=f"^{re.escape(str(on_cpu))}$"):
                        described(name, arguments)
        else:
            with np.errstate(all="ignore"):
                for result, expected in zip(on_gpu, on_cpu, strict=True):
                    # Each may be off by a rounding, in opposite directions.
                    slack = 2 * call.slack + draw.rounding(result.dtype, 1, call.real, 1)
                    slack += 1 / int(expected.max(initial=1)) if result.dtype == np.uint8 else 0
                    assert_matches(result, expected, dataclasses.replace(call, slack=slack), draw)


@pytest.mark.parametrize("name", [name for name in CASES if name != "rle_encode"])  # no arrays
@pytest.mark.parametrize("half", [None, "float16"])
def test_the_shape_function_describes_the_result(name, draws, half):
    for draw in draws[: 1 if half else None]:
        call = CASES[name](draw)
        with cuvision.autocast(enabled=bool(half)):
            result, specs = call.op(**call.arguments), described(name, call.arguments)
        assert type(specs) is (ArraySpec if isinstance(result, np.ndarray) else type(result))
        for array, spec in zip(unpacked(result)[0], unpacked(specs)[0], strict=True):
            if array is None:
                assert spec is None
            else:
                shape = (len(array), *spec.shape[1:]) if None in spec.shape else spec.shape
                assert (array.shape, array.dtype) == (shape, spec.dtype)
