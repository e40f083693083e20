"""The sm_90 instructions that kernels spend around their loads."""

import networkx

from cuvision._gpu import sources
from tests.kernels import compilers
from tests.kernels.audit.listings import disassemble, inner_loops
from tests.kernels.audit.machine_code import split_vectors

COLUMNS = "Kernel", "Variant", "To the first load", "To the first store", "Tightest loop"

_PLANES = {"DATA": "float32", "INDEX": "int", "VECTORED": 0}
_HALF_VECTORS = _PLANES | {"DATA": "float16", "VECTORED": 1}
_LOOPS_OVER_TAPS = ("roi_forward", "conv2d_direct")
_ROWS = [
    ("sampling/grid_sample", _PLANES | {"TAPS": 2, "DIMS": 2}),
    ("sampling/warp", _PLANES | {"DATA": "uint8", "TAPS": 2}),
    ("regions/roi_forward", _PLANES | {"METHOD": 0, "LEVELS": 1}),
    ("normalization/batch_norm", _PLANES | {"WITH_GRADS": 0}),
    ("normalization/batch_norm", _HALF_VECTORS | {"WITH_GRADS": 0}),
    ("convolution/conv2d_direct", _PLANES | {"DEPTHWISE": 0}),
    ("convolution/conv2d_direct", _HALF_VECTORS | {"DEPTHWISE": 1}),
]


def rows(_gpu):
    for source, options in _ROWS:
        kernel = source.rpartition("/")[2]
        binary, _ = compilers.compile_cubin(sources.read_source(source), options, "sm_90")
        instructions = disassemble(binary, "sm_90")[kernel]
        assert list(split_vectors(each.text for each in instructions)) == []
        graph = networkx.DiGraph({at: each.successors for at, each in enumerate(instructions)})
        loads, stores = (
            {at for at, each in enumerate(instructions) if name in each.text}
            for name in ("LDG", "STG")
        )
        # Loads that come before a kernel's loops are of its grid, boxes or bias.
        looped = [loop for loop in networkx.strongly_connected_components(graph) if len(loop) > 1]
        to_load = _shortest(graph, 0, loads & set().union(*looped) or loads)
        to_store = to_load + _shortest(graph, to_load[-1], stores)[1:]
        loops = [(len(loop), _loads_in(loop)) for loop in inner_loops(instructions)]
        # A loop over pixels has a load for each of four rows or channels, at the least.
        loops = [loop for loop in loops if loop[1] >= 4 and kernel in _LOOPS_OVER_TAPS]
        tightest = min(loops, key=lambda loop: loop[0] / loop[1], default=None)
        yield (
            f"`{kernel}`",
            f"{options['DATA']}{', channels last' * options['VECTORED']}",
            str(len(to_load) - 1),
            str(len(to_store) - 1),
            "{} for {} loads".format(*tightest) if tightest else "",
        )


def _shortest(graph, start, ends):
    paths = networkx.single_source_shortest_path(graph, start)
    return min((paths[end] for end in ends if end in paths), key=len)


def _loads_in(texts):
    return sum("LDG" in text for text in texts)
