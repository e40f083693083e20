"""Kernel sources and compiler options. This needs no CuPy, so any machine can compile them."""

import functools
import re
from collections.abc import Mapping
from pathlib import Path
from typing import TypeAlias

Options: TypeAlias = Mapping[str, str | int]

_PACKAGE = Path(__file__).parents[1]
# Beside the package in a checkout, and inside it in a wheel.
_INSTALLED = _PACKAGE / "raw_kernels"
FOLDER = _INSTALLED if _INSTALLED.is_dir() else _PACKAGE.parent / "raw_kernels"

_INCLUDE = re.compile(r'^#include "(.+)"$', re.MULTILINE)


@functools.cache
def read_source(name: str) -> str:
    """``<name>.cu`` with its headers written in, since CuPy's cache would miss a change in one."""
    seen = set()

    def expand(file: str) -> str:
        if file in seen:
            return ""
        seen.add(file)
        lines = [f'#line 1 "{file}"']
        for number, line in enumerate((FOLDER / file).read_text("utf-8").splitlines(), 1):
            if included := _INCLUDE.match(line):
                lines += [expand(included[1]), f'#line {number + 1} "{file}"']
            else:
                lines.append(line)
        return "\n".join(lines) + "\n"

    return expand(f"{name}.cu")


@functools.cache
def constant(name: str, identifier: str) -> int:
    """A ``constexpr int`` of a source, so that launch code need not repeat its value."""
    (value,) = re.findall(rf"^constexpr int {identifier} = (\d+);", read_source(name), re.MULTILINE)
    return int(value)


def compiler_flags(options: Options, is_hip: bool) -> tuple[str, ...]:
    # With no contraction, both backends round alike: NMS keeps the same boxes on each.
    unfused = "-ffp-contract=off" if is_hip else "--fmad=false"
    return ("--std=c++17", unfused, *(f"-D{name}={value}" for name, value in options.items()))
