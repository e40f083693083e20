"""For the API page: parameters that share a description stay on one line, as in the docstring."""

import itertools
from typing import Any

import griffe


class SharedParameters(griffe.Extension):
    def on_function(self, *, func: griffe.Function, **_: Any) -> None:
        for section in func.docstring.parsed if func.docstring else []:
            if isinstance(section, griffe.DocstringSectionParameters):
                groups = itertools.groupby(section.value, lambda parameter: parameter.description)
                section.value = [_joined(func, list(group)) for _, group in groups]


def _joined(
    function: griffe.Function, parameters: list[griffe.DocstringParameter]
) -> griffe.DocstringParameter:
    if len(parameters) == 1:
        return parameters[0]
    first, names = parameters[0], ", ".join(parameter.name for parameter in parameters)
    # Where the docstring gives no type, griffe has lent them all the first one's annotation.
    is_lent = first.name in function.parameters and (
        first.annotation is function.parameters[first.name].annotation
    )
    annotation = None if is_lent else first.annotation
    return griffe.DocstringParameter(names, description=first.description, annotation=annotation)
