"""The ops' own samples as calls for the adapters, so that a new op needs no listing."""

import dataclasses
import inspect

import numpy as np

import cuvision
from cuvision._core.dispatch.entries import ENTRIES, Entry
from cuvision._core.dispatch.results import arrays_of
from cuvision._core.dtypes import FLOAT32, is_float
from cuvision._diagnostics.samples import Sample, samples
from tests.support.helpers import noise

LEFT_OUT = {"rle_encode", "conv2d_algorithms"}  # which give no arrays
DATA_DEPENDENT = {"nms", "batched_nms", "soft_nms", "merge_boxes", "remove_small_boxes"}
FORWARDS = {name for name in ENTRIES if not name.endswith("_backward")} - LEFT_OUT


def function_in(adapter, name):
    return getattr(adapter.nn if name in cuvision.nn.__all__ else adapter, name)


@dataclasses.dataclass
class SampledCall:
    op: Entry
    arrays: dict  # each a NumPy array, an NV12, or a list of those
    options: dict

    def run(self, adapter, arrays):
        return function_in(adapter, self.op.name)(**arrays, **self.options)

    def converted(self, convert):
        return Sample(self.op.public, (), self.arrays).converted(convert).options

    def plain(self, arrays=None):
        """On copies, since `batch_norm` may write to its arguments."""
        return self.op.public(**(arrays or self.converted(np.copy)), **self.options)

    @property
    def wrt(self):
        """The arguments that have a gradient in this call."""
        if self.options.get("in_fmt", "").endswith("r"):
            return []
        present = [name for name in self.op.differentiable if name in self.arrays]
        return [name for name in present if is_float(np.asarray(self.arrays[name][0]).dtype)]

    def grads(self):
        result = arrays_of(self.plain())[0]
        return noise(*result.shape).astype(result.dtype)

    def plain_gradients(self, grads, arrays=None):
        backward = self.op.backward
        options = self.options | {"wrt": self.wrt}
        options = {name: value for name, value in options.items() if name in backward.parameters}
        given = backward.public(grads, **(arrays or self.arrays), **options)
        is_record = dataclasses.is_dataclass(given)
        return {name: getattr(given, name) if is_record else given for name in self.wrt}


def _holds_arrays(value):
    first = value[0] if isinstance(value, list) else value
    return isinstance(first, np.ndarray | cuvision.NV12)


def _calls_of(name, own):
    op = ENTRIES[name]
    for sample in own:
        given = inspect.signature(op.body).bind(*sample.arguments, **sample.options).arguments
        arrays = {key: given[key] for key in op.arrays if _holds_arrays(given.get(key))}
        yield SampledCall(op, arrays, {key: given[key] for key in given.keys() - arrays.keys()})


CALLS = {
    f"{name}-{number}": call
    for name, own in samples(FLOAT32, "NCHW").items()
    if name in FORWARDS
    for number, call in enumerate(_calls_of(name, own))
}
FIRST_CALLS = {name: CALLS[f"{name}-0"] for name in sorted(FORWARDS)}


def assert_signatures(adapter, names):
    """The adapter has just these ops, each with its plain signature and docstring but for `out`."""
    assert {*adapter.__all__, *adapter.nn.__all__} == {*names, "nn"}
    for name in names:
        ours, plain = function_in(adapter, name), ENTRIES[name].public
        parameters = dict(inspect.signature(plain).parameters)
        parameters.pop("out", None)
        assert inspect.signature(ours).parameters == parameters
        assert ours.__doc__.startswith(plain.__doc__.partition("\n")[0])
