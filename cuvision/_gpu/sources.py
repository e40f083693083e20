"""Kernel sources and compiler options. This needs no CuPy, so any machine can compile them.

A source is named by its path under ``raw_kernels`` without ``.cu``, such as "sampling/warp". Two
kinds of line are expanded before a compiler sees it:

    #include "common/images.cuh"
    #pragma import cuvision._ops.boxes.formats: XYXY, XYWH

The second defines a macro for each Python constant, so that the two languages share one definition.
"""

import functools
import importlib
import re
from collections.abc import Mapping
from pathlib import Path
from typing import TypeAlias

Options: TypeAlias = Mapping[str, str | int]

_PACKAGE = Path(__file__).parents[1]
# Beside the package in a checkout, and inside it in a wheel.
_INSTALLED = _PACKAGE / "raw_kernels"
FOLDER = _INSTALLED if _INSTALLED.is_dir() else _PACKAGE.parent / "raw_kernels"

INCLUDE = re.compile(r'^#include "(.+)"$', re.MULTILINE)
IMPORT = re.compile(r"^#pragma import ([\w.]+): (.+)$", re.MULTILINE)


def source_names() -> list[str]:
    return sorted(f"{path.parent.name}/{path.stem}" for path in FOLDER.glob("*/*.cu"))


@functools.cache
def read_source(name: str) -> str:
    """The source with its headers inlined, since CuPy's cache would miss a change in a header."""
    seen = set()

    def expand(file: str) -> str:
        if file in seen:
            return ""
        seen.add(file)
        lines = [f'#line 1 "{file}"']
        for number, line in enumerate((FOLDER / file).read_text("utf-8").splitlines(), 1):
            if included := INCLUDE.match(line):
                lines += [expand(included[1]), f'#line {number + 1} "{file}"']
            elif imported := IMPORT.match(line):
                lines += [*_macros(*imported.groups()), f'#line {number + 1} "{file}"']
            else:
                lines.append(line)
        return "\n".join(lines) + "\n"

    return expand(f"{name}.cu")


def _macros(module: str, names: str) -> list[str]:
    constants = importlib.import_module(module)
    return [f"#define {name} ({getattr(constants, name)!r})" for name in names.split(", ")]


def integer_constants(source: str) -> dict[str, int]:
    """The source's ``constexpr int``s and imported integers that are plain numbers."""
    found = re.findall(r"^constexpr int (\w+) = (\d+);", source, re.MULTILINE)
    found += re.findall(r"^#define (\w+) \((\d+)\)$", source, re.MULTILINE)
    return {name: int(value) for name, value in found}


@functools.cache
def constant(name: str, identifier: str) -> int:
    """A ``constexpr int`` of a source, so that launch code need not repeat its value."""
    return integer_constants(read_source(name))[identifier]


def compiler_flags(options: Options, is_hip: bool) -> tuple[str, ...]:
    # With no contraction, both backends round alike: NMS keeps the same boxes on each.
    unfused = "-ffp-contract=off" if is_hip else "--fmad=false"
    return ("--std=c++17", unfused, *(f"-D{name}={value}" for name, value in options.items()))
