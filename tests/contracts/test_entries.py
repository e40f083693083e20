"""Each op's entry is complete, and agrees with its signature."""

import inspect
import pydoc
import re
from typing import Any, Literal, get_args, get_origin

import pytest

import cuvision
from cuvision import nn, typing
from cuvision._core.dispatch.entries import ENTRIES
from cuvision._core.dtypes import FLOAT32
from cuvision._diagnostics.samples import samples
from tests.support.helpers import run_python

NOT_OPS = {"autocast", "from_dlpack", "to_framework", "get_num_threads", "set_num_threads", "info"}
NOT_OPS |= {"nn", "letterbox_matrix"}
each_entry = pytest.mark.parametrize("entry", ENTRIES.values(), ids=ENTRIES)


def parts_of(annotation):
    yield annotation
    if get_origin(annotation) is not Literal:
        for argument in get_args(annotation):
            yield from parts_of(argument)


def annotations(entry):
    return {
        name: list(parts_of(hint)) for name, hint in inspect.get_annotations(entry.body).items()
    }


def test_every_public_op_has_an_entry_and_samples():
    public = {name: getattr(module, name) for module in (cuvision, nn) for name in module.__all__}
    ops = {name: op for name, op in public.items() if name.islower() and name not in NOT_OPS}
    assert {name: entry.public for name, entry in ENTRIES.items()} == ops
    assert samples(FLOAT32, "NCHW").keys() == ops.keys() - {"conv2d_algorithms"}


@each_entry
def test_an_entry_names_its_arrays_and_its_backward(entry):
    arrays = [name for name, parts in annotations(entry).items() if typing.ArrayLike in parts]
    assert list(entry.arrays) == arrays
    assert entry.backward is ENTRIES.get(f"{entry.name}_backward")
    assert bool(entry.differentiable) == bool(entry.backward)
    assert {*entry.differentiable, *entry.unbatched, *entry.array_lists} <= set(arrays)
    if len(entry.differentiable) > 1:
        signature = inspect.signature(entry.backward.public)
        assert signature.parameters["wrt"].default == entry.differentiable
        assert tuple(inspect.get_annotations(signature.return_annotation)) == entry.differentiable


@each_entry
def test_help_shows_named_types_and_literal_choices(entry):
    assert not [name for name, parts in annotations(entry).items() if Any in parts or str in parts]
    assert "typing.ArrayLike" in pydoc.render_doc(entry.public, renderer=pydoc.plaintext)


@pytest.mark.parametrize("name", samples(FLOAT32, "NCHW"))
def test_a_literal_has_the_choices_that_the_op_lists(name):
    """The error for a bad choice lists the good ones."""
    entry, (sample, *_) = ENTRIES[name], samples(FLOAT32, "NCHW")[name]
    for parameter, parts in annotations(entry).items():
        literals = [get_args(part) for part in parts if get_origin(part) is Literal]
        if literals:
            with pytest.raises(ValueError, match=parameter) as raised:
                entry.public(**entry.bind(*sample.arguments, **sample.options) | {parameter: "?"})
            listed = set(re.findall(r"'(\w+)'", str(raised.value)))
            volumes = {"NCDHW", "NDHWC"}  # which are listed only for volumes
            assert listed - volumes == set(literals[0]) - volumes, parameter


def test_a_shape_function_needs_no_memory_and_loads_no_backend():
    code = """
        import sys, numpy as np, cuvision
        from cuvision._core.dispatch.entries import ENTRIES
        from cuvision._core.dispatch.specs import ArraySpec
        images, grid = (ArraySpec((2**30, 2**20, 2**20, n), np.dtype("f2")) for n in (3, 2))
        print(ENTRIES["grid_sample"].results(images, grid, layout="NHWC", out_layout="NCHW"))
        print("numba" in sys.modules, "cupy" in sys.modules)
    """
    expected = [f"ArraySpec({2**30, 3, 2**20, 2**20}, float16)", "False False"]
    assert run_python(code).splitlines() == expected
