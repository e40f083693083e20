"""Describe an install of cuvision, check its results, or compile its kernels ahead."""

import argparse
import sys
from collections.abc import Sequence
from concurrent.futures import BrokenExecutor

from cuvision._core.dtypes import FLOAT32, DType
from cuvision._core.images import check_result_dtype
from cuvision._diagnostics.check import TOLERANCES, check
from cuvision._diagnostics.info import Info, info
from cuvision._diagnostics.samples import samples
from cuvision._diagnostics.warmup import Step, warm_up

_LAYOUTS = ("NCHW", "NHWC")


class _CommandError(Exception):
    """A command cannot run here. The message says why."""


def main(arguments: Sequence[str] | None = None) -> int:
    parser = _parser()
    options = parser.parse_args(arguments)
    if options.command == "info":
        print(info())
        return 0
    known = samples(FLOAT32, "NCHW")
    if unknown := [name for name in options.ops if name not in known]:
        parser.error(f"no op is named {unknown[0]!r}; choose from {', '.join(known)}")
    try:
        return _check(options) if options.command == "check" else _warm_up(options)
    except _CommandError as failure:
        print(f"{options.command}: {failure}", file=sys.stderr)
        return 1
    except BrokenExecutor:
        reason = "a worker was killed; if memory is short, set CUVISION_NUM_THREADS"
        print(f"{options.command}: {reason}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m cuvision", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)

    def add_command(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary)

    add_command("info", "print the versions, backends, devices, threads and caches")
    checking = add_command("check", "compare each op on each backend with the CPU in float64")
    warming = add_command("warmup", "compile the common variants of each op into the cache")
    for command in (checking, warming):
        command.add_argument("ops", nargs="*", metavar="op", help="only these (default: all)")
        command.add_argument(
            "--backend",
            nargs="+",
            choices=("cpu", "gpu"),
            help="fail unless these can run, and use no other (default: all that can)",
        )
    checking.add_argument("--dtype", choices=TOLERANCES, default="float32")
    checking.add_argument("--layout", choices=_LAYOUTS, default="NCHW")
    dtypes = (*TOLERANCES, "float64", "uint8", "uint16")
    warming.add_argument("--dtype", nargs="+", choices=dtypes, default=["float32"])
    warming.add_argument("--layout", nargs="+", choices=_LAYOUTS, default=["NCHW"])
    return parser


def _check(options: argparse.Namespace) -> int:
    report, dtype = info(), _dtype(options.dtype)
    _require(report, ["cpu"])
    backends = _require(report, options.backend or report.backends)
    for backend, reason in report.missing.items():
        print(f"The {backend} is not checked: {reason}\n")
    return 0 if check(samples(dtype, options.layout, options.ops), backends, dtype) else 1


def _warm_up(options: argparse.Namespace) -> int:
    report = info()
    backends = _require(report, options.backend or report.backends or ["cpu"])
    for backend in backends:
        if report.cache[backend] is None:
            variable = "CUVISION_CACHE_DIR" if backend == "cpu" else "CUPY_CACHE_DIR"
            raise _CommandError(
                f"the {backend}'s kernels cannot be kept; set {variable} to a folder"
            )
    steps = [
        Step(name, dtype, layout, backend)
        for dtype in map(_dtype, options.dtype)
        for layout in options.layout
        for name in samples(dtype, layout, options.ops)
        for backend in backends
    ]
    if not steps:
        raise _CommandError("none of those ops takes integers")
    if unsaved := warm_up(steps):
        raise _CommandError(f"{len(unsaved)} kernels could not be written to {report.cache['cpu']}")
    for backend in backends:
        print(f"The {backend}'s kernels are in {report.cache[backend]}")
    return 0


def _require(report: Info, backends: Sequence[str]) -> Sequence[str]:
    for backend in backends:
        if backend in report.missing:
            raise _CommandError(f"the {backend} backend is missing: {report.missing[backend]}")
    return backends


def _dtype(name: str) -> DType:
    try:
        return check_result_dtype("--dtype", "it", name)
    except ImportError as error:
        raise _CommandError(str(error)) from error


if __name__ == "__main__":
    sys.exit(main())
