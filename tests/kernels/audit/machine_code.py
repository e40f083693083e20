"""What the compilers make of the float32 kernels, for sm_90 and gfx942."""

import re
from typing import NamedTuple

from cuvision._gpu.sources import read_source
from tests.kernels import compilers
from tests.kernels.audit.listings import disassemble, inner_loops
from tests.support.cases import gathered

KERNELS = gathered("KERNELS")
ARCHITECTURES = ("sm_90", "gfx942")
COLUMNS = ("Kernel", "Variant", "sm_90 registers", "Occupancy", "Widest load")
COLUMNS += ("gfx942 registers", "Occupancy", "Widest load")

_FLOAT64 = re.compile(r"\bD(ADD|MUL|FMA|SETP|MNMX)\b|\.F64|64H|_f64")
# Neither card divides integers. These start the sequences that stand in, or call one.
_DIVISION = re.compile(r"I2F\S*\.RP|_(div|rem)_[su]\d|v_rcp_iflag|0x5f7ffffc")
_LOAD = re.compile(r"\bLDG?\.E(?:\.(\d+))?|(?:global|flat)_load_dword(?:x(\d))?")
# With no predicate: loads that each have their own were never one.
_NARROW_LOAD = re.compile(
    r"LDG\.E(?:\.[US]?(8|16|64))?(?:\.CONSTANT)? .*\[(R\d+)\.64(?:\+(\w+))?\]"
)

# A few of their threads find matrices, or a tile's windows, in float64 on purpose.
MAY_USE_FLOAT64 = {"common/prepare_matrices", "frames/fit_matrix", "frames/resize"}
# Its rows of six floats start on 8 bytes, so a load of 16 is not possible.
READS_UNALIGNED_ROWS = {"sum_blocks"}

_PLAIN = {"DIMS": 2, "TAPS": 2, "METHOD": 0, "LEVELS": 1, "EXACT": 0, "WIDTH": 4, "LABELLED": 0}
_PLAIN |= {"GAUSSIAN": 0}
HOT_SOURCES = (
    *(f"suppression/{name}" for name in ("nms", "find_candidates", "multiclass_nms")),
    *("regions/roi_forward", "regions/roi_backward"),
    *(f"sampling/grid_sample{part}" for part in ("", "_backward_input", "_backward_grid")),
    *("sampling/ms_deform_attn", "convolution/deform_conv2d", "frames/resize"),
    *("masks/stretch_masks", "masks/mask_iou"),
)


class Findings(NamedTuple):
    registers: int
    occupancy: float
    widest_load: int  # in bytes
    float64_instructions: list[str]
    divisions_in_loops: list[str]
    split_vectors: list[str]


def narrow_variants(source):
    """Those that compute in float32 and index with 32 bits."""
    return [
        each for each in KERNELS[source].variants if "64" not in "".join(map(str, each.values()))
    ]


def plain_variants(source):
    return [
        options
        for options in narrow_variants(source)
        if all(options.get(name, value) == value for name, value in _PLAIN.items())
        and not {"float16", "bfloat16", "uint8", "uint16"} & set(options.values())
    ]


def examine(code, options, architecture):
    """`Findings` for each kernel of a source."""
    binary, usages = compilers.compile_and_measure(code, options, architecture)
    findings = {}
    for name, instructions in disassemble(binary, architecture).items():
        texts = [instruction.text for instruction in instructions]
        loads = [match.groups() for match in map(_LOAD.search, texts) if match]
        findings[name] = Findings(
            usages[name].registers,
            _occupancy(usages[name], architecture),
            max((int(bits or 0) // 8 or 4 * int(words or 1) for bits, words in loads), default=0),
            list(filter(_FLOAT64.search, texts)),
            [text for loop in inner_loops(instructions) for text in loop if _DIVISION.search(text)],
            list(split_vectors(texts)),
        )
    return findings


def split_vectors(texts):
    """Each run of narrow loads that together take 16 adjacent bytes from one address register."""
    runs = {}
    for text in texts:
        load = _NARROW_LOAD.match(text)
        if load:
            width, register, offset = load.groups()
            start, covered = int(offset or "0", 16), runs.setdefault(register, set())
            covered.update(range(start, start + int(width or 32) // 8))
            if covered >= set(range(start // 16 * 16, start // 16 * 16 + 16)):
                yield text
        if written := re.match(r"(?:@\S+ )?\S+ (R\d+)", text):
            runs.pop(written[1], None)


def _occupancy(usage, architecture):
    """The share of a multiprocessor's 2,048 threads that its registers and shared memory allow."""
    if architecture == "sm_90":
        registers, shared, reserved = 65_536, 228 * 1024, 1024
    else:
        registers, shared, reserved = 4 * 64 * 512, 64 * 1024, 0
    by_registers = registers // (-(-usage.registers // 8) * 8 * usage.threads)
    by_shared = shared // max(usage.shared + reserved, 1)
    return min(by_registers, by_shared, 2048 // usage.threads) * usage.threads / 2048


def faults(source, options, findings):
    for kernel, found in findings.items():
        if found.float64_instructions and source not in MAY_USE_FLOAT64:
            yield kernel, options, found.float64_instructions[0]
        if found.divisions_in_loops:
            yield kernel, options, found.divisions_in_loops[0]
        if found.split_vectors and kernel not in READS_UNALIGNED_ROWS:
            yield kernel, options, found.split_vectors[0]
        if options.get("VECTORED") and found.widest_load < 16:
            yield kernel, options, "no load of 16 bytes"


def rows(_gpu):
    for source in HOT_SOURCES:
        for options in plain_variants(source):
            by_card = [examine(read_source(source), options, card) for card in ARCHITECTURES]
            assert [fault for found in by_card for fault in faults(source, options, found)] == []
            for kernel in sorted(by_card[0]):
                cells = [
                    cell
                    for registers, occupancy, load, *_ in (found[kernel] for found in by_card)
                    for cell in (str(registers), f"{occupancy:.0%}", f"{load} B")
                ]
                file = source.rpartition("/")[2]
                name = file if kernel == file else f"{file}: {kernel}"
                yield f"`{name}`", "channels last" * options.get("VECTORED", 0), *cells
