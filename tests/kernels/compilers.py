"""NVRTC and hipRTC through ctypes. Neither needs a driver or a GPU."""

import ctypes
import functools
import importlib.metadata
import importlib.util
import io
import re
from pathlib import Path
from typing import NamedTuple

from cuvision._gpu.sources import compiler_flags
from tests.support.cache import cached
from tests.support.helpers import ROOT, require, skip_unless_ci

require("elftools", "msgpack", "networkx")

import msgpack  # noqa: E402
from elftools.elf.elffile import ELFFile  # noqa: E402

HIPRTC = (ROOT / "build" / "hiprtc").resolve()
_MAX_THREADS = b"\x04\x05\x0c\x00"  # the head of that attribute in a cubin: three words follow


class Usage(NamedTuple):
    """What a compiled kernel needs."""

    registers: int
    spilled: int  # bytes of stack or scratch memory, and spills
    shared: int  # bytes
    threads: int  # its launch bound
    parked: int = 0  # on AMD, scalar registers that spill into a vector one, not into memory


class NotInstalled(Exception):
    pass


class CompileError(Exception):
    pass


def nvidia_file(pattern):
    package = importlib.util.find_spec("nvidia")
    for folder in package.submodule_search_locations if package else ():
        for path in Path(folder, "cu13").glob(pattern):
            return str(path)
    raise NotInstalled(f"{pattern} is not installed: it comes with the dev extra, on Linux")


@functools.cache
def _nvrtc():
    ctypes.CDLL(nvidia_file("lib/libnvrtc-builtins.so.*"))
    return ctypes.CDLL(nvidia_file("lib/libnvrtc.so.13"))


@functools.cache
def _hiprtc():
    if not (HIPRTC / "installed").exists():
        raise NotInstalled("hipRTC is not installed: `make hiprtc` does that, with micromamba")
    return ctypes.CDLL(str(HIPRTC / "lib" / "libhiprtc.so"))


def _compile(library, prefix, code_name, source, flags):
    """The binary and the log. The two compilers have one interface under two prefixes."""

    def fetch(what):
        size = ctypes.c_size_t()
        getattr(library, f"{prefix}Get{what}Size")(program, ctypes.byref(size))
        buffer = ctypes.create_string_buffer(size.value + 1)
        if size.value:
            getattr(library, f"{prefix}Get{what}")(program, buffer)
        return buffer.raw[: size.value]

    program = ctypes.c_void_p()
    create = getattr(library, f"{prefix}CreateProgram")
    assert create(ctypes.byref(program), source.encode(), b"kernel.cu", 0, None, None) == 0
    try:
        arguments = (ctypes.c_char_p * len(flags))(*map(str.encode, flags))
        status = getattr(library, f"{prefix}CompileProgram")(program, len(flags), arguments)
        log = fetch("ProgramLog").decode().rstrip("\0")
        if status or "warning" in log:
            raise CompileError(log)
        return fetch(code_name), log
    finally:
        getattr(library, f"{prefix}DestroyProgram")(ctypes.byref(program))


def compile_cubin(source, options, architecture):
    flags = [*compiler_flags(options, is_hip=False), f"-arch={architecture}", "--ptxas-options=-v"]
    flags += ["--device-as-default-execution-space", "-ftz=true"]  # as CuPy adds
    library, version = _nvrtc(), importlib.metadata.version("nvidia-cuda-nvrtc")
    return cached(
        lambda: _compile(library, "nvrtc", "CUBIN", source, flags), version, flags, source
    )


def compile_code_object(source, options, architecture):
    flags = [*compiler_flags(options, is_hip=True), f"--offload-arch={architecture}"]
    flags += ["-fcuda-flush-denormals-to-zero"]  # as CuPy adds
    flags += ["--hiprtc-no-builtin-header", "-D__HIPCC_RTC__"]
    # The folder is named after the compiler's version, so these flags are a whole key.
    flags += ["-include", str(HIPRTC / "hiprtc_runtime.h")]
    return cached(lambda: _compile(_hiprtc(), "hiprtc", "Code", source, flags)[0], flags, source)


def compile_and_measure(source, options, architecture):
    """The binary, and the `Usage` of each of its kernels by name."""
    if architecture.startswith("sm_"):
        binary, log = compile_cubin(source, options, architecture)
        usages = {}
        for report in log.split("Compiling entry function '")[1:]:
            name = report.partition("'")[0]
            spills = re.findall(r"(\d+) bytes (?:stack frame|spill)", report)
            usages[name] = Usage(
                int(re.search(r"Used (\d+) registers", report)[1]),
                sum(map(int, spills)),
                sum(map(int, re.findall(r"(\d+) bytes smem", report))),
                _launch_bound(binary, name),
            )
        return binary, usages
    binary = compile_code_object(source, options, architecture)
    (note,) = ELFFile(io.BytesIO(binary)).get_section_by_name(".note").iter_notes()
    return binary, {
        kernel[".name"]: Usage(
            kernel[".vgpr_count"],
            kernel[".private_segment_fixed_size"] + kernel[".vgpr_spill_count"],
            kernel[".group_segment_fixed_size"],
            kernel[".max_flat_workgroup_size"],
            kernel[".sgpr_spill_count"],
        )
        for kernel in msgpack.unpackb(note["n_descdata"])["amdhsa.kernels"]
    }


def _launch_bound(cubin, kernel):
    attributes = ELFFile(io.BytesIO(cubin)).get_section_by_name(f".nv.info.{kernel}").data()
    _, is_bounded, rest = attributes.partition(_MAX_THREADS)
    return int.from_bytes(rest[:4], "little") if is_bounded else 1024


def measure(source, options, architecture):
    return compile_and_measure(source, options, architecture)[1]


def measure_variants(source, kernels, variants, architecture):
    """`measure` for each of several variants.

    hipRTC takes far longer to start than to compile a kernel, so it gets them as one program, each
    in a namespace of its own.
    """
    if architecture.startswith("sm_") or len(variants) == 1:
        return [measure(source, options, architecture) for options in variants]
    lines = []
    for number, options in enumerate(variants):
        macros = options | {kernel: f"{kernel}_{number}" for kernel in kernels}
        lines += [f"#define {name} {value}" for name, value in macros.items()]
        lines += [f"namespace variant_{number} {{", source, "}"]
        lines += [f"#undef {name}" for name in macros]
    usages = measure("\n".join(lines), {}, architecture)
    assert len(usages) == len(kernels) * len(variants)
    return [{kernel: usages[f"{kernel}_{n}"] for kernel in kernels} for n in range(len(variants))]


def installed(measure, *arguments):
    try:
        return measure(*arguments)
    except NotInstalled as reason:
        skip_unless_ci(str(reason))
