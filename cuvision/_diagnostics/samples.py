"""The samples of every op, as calls that are ready to run."""

from collections.abc import Callable, Collection, Iterator
from typing import Any, NamedTuple

import numpy as np

from cuvision._core.dispatch.entries import ENTRIES, ArrayRecord, Entry
from cuvision._core.dispatch.samples import SampleData
from cuvision._core.dtypes import PIXEL_INTEGERS, Array, DType


class Sample(NamedTuple):
    op: Callable[..., Any]
    arguments: tuple[Any, ...]
    options: dict[str, Any]

    def converted(self, convert: Callable[[Array], Array]) -> "Sample":
        def each(value: Any) -> Any:
            if isinstance(value, list):
                return list(map(each, value))
            if isinstance(value, ArrayRecord):
                return value.map_arrays(convert)
            return convert(value) if isinstance(value, np.ndarray) else value

        options = {name: each(value) for name, value in self.options.items()}
        return Sample(self.op, tuple(map(each, self.arguments)), options)

    def run(self) -> Any:
        return self.op(*self.arguments, **self.options)


def samples(dtype: DType, layout: str, ops: Collection[str] = ()) -> dict[str, list[Sample]]:
    """The samples of `ops`, or else of every op, by the op's name and in order of family."""
    entries = sorted(ENTRIES.values(), key=lambda entry: entry.body.__module__)
    return {
        entry.name: calls
        for entry in entries
        if entry.name in ops or not ops
        if dtype not in PIXEL_INTEGERS or entry.takes_integers
        if (calls := list(_samples_of(entry, SampleData(dtype, layout))))
    }


def _samples_of(entry: Entry, data: SampleData) -> Iterator[Sample]:
    forward = entry.forward
    generate = entry.samples or (forward and forward.samples)
    for args, kwargs in generate(data) if generate else ():
        if forward:
            shared = {name: value for name, value in kwargs.items() if name in forward.parameters}
            result = forward.results(*args, **shared)
            args = data.values(*result.shape).astype(result.dtype), *args
        yield Sample(entry.public, args, kwargs)
