"""g++ in the place of hipRTC, and the argument checks that a real launch leaves out."""

import ctypes
import functools
import hashlib
import os
import subprocess
import tempfile
from pathlib import Path

import cupy
import numpy as np

from cuvision._gpu.signatures import find_kernels

FOLDER = Path(os.environ["CUVISION_EMULATOR"])
_KERNELS = FOLDER / "kernels"  # a link into the cache that checkouts share
_COMPILER = os.environ.get("EMULATOR_CXX", "g++")
INCLUDE = Path(__file__).with_name("include")

_FLAGS = ["-std=c++17", "-shared", "-fPIC", "-O1", "-mf16c", "-ffp-contract=off", "-w"]
_FLAGS += ["-fvisibility=hidden", "-fno-gnu-unique", "-fno-strict-aliasing", "-fno-exceptions"]
# The hooks are those of runtime/sanitizer.cpp, so the sanitizers' own libraries stay out.
_CHECKS = [
    "-DEMULATOR_STRICT",  # votes and shuffles need whole warps, as their masks on CUDA say
    "-fsanitize=thread,alignment,bounds-strict,signed-integer-overflow,shift",
    "-fsanitize=integer-divide-by-zero,float-cast-overflow",
    "-fno-sanitize-recover=all",
    "--param=tsan-instrument-func-entry-exit=0",
]
_LIBRARIES = ["-nodefaultlibs", str(FOLDER / "lib/libamdhip64.so.7"), "-lm", "-lc", "-lgcc"]


class _Kernel(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("run_thread", ctypes.c_void_p),
        ("most_threads", ctypes.c_int),
        ("parameter_count", ctypes.c_int),
        ("kinds", ctypes.c_char_p),
        ("sizes", ctypes.POINTER(ctypes.c_int)),
    )


class CheckedFunction(cupy.cuda.function.Function):
    def __call__(self, grid, block, args, *more, **options):
        kernel = ctypes.POINTER(_Kernel).from_address(self.ptr).contents
        name = kernel.name.decode()
        if len(args) != kernel.parameter_count:
            raise TypeError(f"{name} takes {kernel.parameter_count} arguments, got {len(args)}")
        if not all(grid):
            raise ValueError(f"{name}: CuPy would run the empty grid {grid} as one block")
        for position, argument in enumerate(args):
            given, wanted = (
                _describe(argument),
                (chr(kernel.kinds[position]), kernel.sizes[position]),
            )
            if given != wanted:
                raise TypeError(
                    f"{name}: argument {position} is {_spell(*given)}, "
                    f"but the parameter is {_spell(*wanted)}"
                )
        return super().__call__(grid, block, args, *more, **options)


class CheckedModule(cupy.cuda.function.Module):
    def get_function(self, name):
        return CheckedFunction(self, name)


def _describe(argument):
    if argument is None or isinstance(argument, cupy.ndarray | cupy.cuda.MemoryPointer):
        return "p", 8
    dtype = np.asarray(argument).dtype
    return "i" if dtype.kind in "iub" else "f" if dtype.char in "fd" else "r", dtype.itemsize


def _spell(kind, size):
    return f"{dict(p='a pointer', i='an integer', f='a float', r='a record')[kind]} of {size} bytes"


@functools.cache
def _toolchain_digest():
    version = subprocess.check_output([_COMPILER, "--version"])
    headers = map(Path.read_bytes, sorted(INCLUDE.rglob("*.h")))
    return hashlib.sha256(version + b"".join(headers)).hexdigest()


def compile_module(source, options=(), **_settings):
    """Stands in for ``cupy.cuda.compiler._compile_module_with_cache``."""
    if any(option.startswith("--fmad") for option in options):
        raise ValueError("hipRTC has no --fmad option")
    # CuPy's own kernels count on wrapping integers and on warps that move in step.
    is_cupys = "cupy/carray.cuh" in source
    flags = (*_FLAGS, *(["-fwrapv", "-fpermissive"] if is_cupys else _CHECKS))
    own = [option for option in options if option.startswith(("-D", "-I"))]
    source += "".join(
        f"\nEMULATOR_EXPORT({name}, {head.bounds})" for name, head in find_kernels(source).items()
    )
    library = _KERNELS / f"{_digest(source, flags, [*map(_in_cache, own)])}.so"
    if not library.exists():
        header = [f"-I{_precompiled_header(flags).parent}", f"-I{INCLUDE}", "-include", "device.h"]
        _compile(
            [*flags, *own, *header, "-x", "c++", "-", "-x", "none", *_LIBRARIES], library, source
        )
    module = cupy.cuda.function.Module() if is_cupys else CheckedModule()
    module.load(bytes(library))
    return module


def _in_cache(option):
    """CuPy's own headers, by a path that is the same from every checkout."""
    return os.path.realpath(option[2:]) if option.startswith("-I") else option


def _digest(*facts):
    return hashlib.sha256(repr((facts, _toolchain_digest())).encode()).hexdigest()[:32]


def _precompiled_header(flags):
    """Parsing the standard headers would be half of a kernel's time."""
    header = _KERNELS / _digest(flags) / "device.h.gch"
    if not header.exists():
        _compile([*flags, "-c", "-x", "c++-header", INCLUDE / "device.h"], header)
    return header


def _compile(arguments, target, source=""):
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
        draft = Path(scratch, target.name)
        command = [_COMPILER, *arguments, "-o", draft]
        done = subprocess.run(command, input=source, capture_output=True, text=True)
        if done.returncode:
            raise cupy.cuda.compiler.CompileException(
                done.stderr, source, "kernel", arguments, "g++"
            )
        draft.replace(target)
