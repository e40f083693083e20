"""The machine code of compiled kernels, and its loops."""

import ctypes
import functools
import importlib.metadata
import io
import re
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

import networkx

from tests.kernels import compilers
from tests.support.cache import cached


class Instruction(NamedTuple):
    text: str
    successors: tuple[int, ...]  # by their places in the kernel's list


def disassemble(binary, architecture):
    """Each kernel's instructions, by its name."""
    return (_read_cubin if architecture.startswith("sm_") else _read_code_object)(binary)


def inner_loops(instructions):
    """The instructions of each loop that has no other inside it."""

    def innermost(graph):
        for loop in networkx.strongly_connected_components(graph):
            if len(loop) > 1:
                body = graph.subgraph(loop).copy()
                entries = [at for at in loop if set(whole.predecessors(at)) - loop] or [min(loop)]
                body.remove_edges_from(list(body.in_edges(entries)))
                yield from list(innermost(body)) or [[instructions[at].text for at in sorted(loop)]]

    whole = networkx.DiGraph({at: each.successors for at, each in enumerate(instructions)})
    return list(innermost(whole))


def _read_cubin(binary):
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(binary)
        command = [compilers.nvidia_file("bin/nvdisasm"), "--print-code", file.name]
        version = importlib.metadata.version("nvidia-cuda-nvdisasm")
        listing = cached(lambda: subprocess.check_output(command, text=True), version, binary)
    kernels = {}
    for name, section in re.findall(r"^\.text\.(\w+):$(.*?)(?=^//---|\Z)", listing, re.M | re.S):
        texts, labels = [], {}
        for label, text in re.findall(r"^(\S+):$|^\s+/\*\w+\*/\s+(.*?) ?;", section, re.M):
            if label:
                labels[label] = len(texts)
            else:
                texts.append(text)
        kernels[name] = [
            Instruction(text, _successors_in_sass(text, at, labels))
            for at, text in enumerate(texts)
        ]
    return kernels


def _successors_in_sass(text, at, labels):
    # A branch may have its predicate before it or as its first operand.
    always_leaves = re.match(r"(BRA(\.U)? `|BRX|EXIT|RET)", text)
    targets = re.findall(r"\.L_x_\d+", text) if re.search(r"\bBR[AX]", text) else []
    return (*(labels[target] for target in targets), *(() if always_leaves else (at + 1,)))


@functools.cache
def _amd_disassembler():
    llvm = ctypes.CDLL(str(next((compilers.HIPRTC / "lib").glob("libLLVM.so.*"))))
    for part in ("TargetInfo", "TargetMC", "Disassembler"):
        getattr(llvm, f"LLVMInitializeAMDGPU{part}")()
    llvm.LLVMCreateDisasmCPU.restype = ctypes.c_void_p
    context = llvm.LLVMCreateDisasmCPU(b"amdgcn-amd-amdhsa", b"gfx942", None, 0, None, None)
    return functools.partial(llvm.LLVMDisasmInstruction, ctypes.c_void_p(context))


def _read_code_object(binary):
    file, kernels = compilers.ELFFile(io.BytesIO(binary)), {}
    section, line = file.get_section_by_name(".text"), ctypes.create_string_buffer(256)
    for symbol in file.get_section_by_name(".symtab").iter_symbols():
        if symbol["st_info"]["type"] != "STT_FUNC":
            continue
        code = section.data()[symbol["st_value"] - section["sh_addr"] :][: symbol["st_size"]]
        texts, address = {}, 0
        while address < len(code):
            window = code[address : address + 16]
            sizes = [ctypes.c_uint64(number) for number in (len(window), address, len(line))]
            length = _amd_disassembler()(window, *sizes[:2], line, sizes[2])
            assert length, f"{symbol.name} has no instruction at {address}"
            texts[address] = line.value.decode().strip()
            address += length
        places = {address: at for at, address in enumerate(texts)}
        kernels[symbol.name] = [
            Instruction(text, _successors_in_gcn(text, address, places))
            for address, text in texts.items()
        ]
    return kernels


def _successors_in_gcn(text, address, places):
    successors = [] if text.startswith(("s_branch", "s_endpgm")) else [places[address] + 1]
    if branch := re.match(r"s_c?branch\w* (\d+)", text):
        words = ctypes.c_int16(int(branch[1])).value
        successors.append(places[address + 4 + 4 * words])
    return tuple(successors)
