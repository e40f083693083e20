"""The layout of the source: what may import what, and how large a folder or a kernel may grow."""

import ast
import collections
import re

import pytest

from cuvision._cpu.cache import imported_modules
from cuvision._gpu.signatures import find_kernels
from cuvision._gpu.sources import FOLDER, IMPORT, INCLUDE, read_source, source_names
from tests.support.helpers import ROOT

USES_FAMILY = {
    "suppression": {"boxes"},
    "losses": {"boxes"},
    "convolution": {"sampling"},
    "frames": {"sampling", "regions"},
}
# A family has a layer of public functions and records, "ops", and one for each backend.
USES_LAYER = {
    "_core": set(),
    "_cpu": {"_core"},
    "_gpu": {"_core"},
    "ops": {"_core"},
    "cpu": {"_core", "_cpu", "ops"},
    "gpu": {"_core", "_gpu", "ops"},
    "_jax": {"_core"},
    "_torch": {"_core"},
    "_diagnostics": {"_core", "_cpu"},
}
USES_NUMBA = re.compile(r"cuvision\._cpu\.(jit|compiler|lowering|cache|simd\.\w+)")


def modules_in(folder):
    return {
        ".".join(path.relative_to(ROOT).with_suffix("").parts): path.read_text("utf-8")
        for path in sorted((ROOT / folder).rglob("*.py"))
    }


def imports_in(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def place_of(module):
    """Its family or None, and its layer."""
    _, package, *rest = module.split(".")
    if package != "_ops":
        return None, package
    return rest[0], rest[1] if rest[1:2] in (["cpu"], ["gpu"]) else "ops"


def may_import(module, other):
    (family, layer), (other_family, other_layer) = place_of(module), place_of(other)
    if other_layer == "typing" or layer not in USES_LAYER:  # the public modules gather the rest
        return True
    is_related = other_family in {None, family, *USES_FAMILY.get(family, ())}
    return is_related and other_layer in {layer, *USES_LAYER[layer]}


MODULES = modules_in("cuvision")
IMPORTS = [(module, other) for module, source in MODULES.items() for other in imports_in(source)]


def test_imports_keep_to_their_families_and_layers():
    own = [(module, other) for module, other in IMPORTS if other.startswith("cuvision.")]
    assert [pair for pair in own if not may_import(*pair)] == []


@pytest.mark.parametrize(
    ("module", "other"),
    [
        ("_cpu.row_bands", "_ops.pooling.params"),
        ("_core.arrays", "_gpu.loader"),
        ("_ops.boxes.box_iou", "_ops.boxes.cpu.box_iou"),
        ("_ops.boxes.gpu.box_iou", "_cpu.threads"),
        ("_ops.boxes.cpu.box_iou", "_ops.suppression.params"),
        ("_ops.convolution.cpu.direct", "_ops.sampling.gpu.taps"),
    ],
)
def test_a_stray_import_would_be_noticed(module, other):
    assert not may_import(f"cuvision.{module}", f"cuvision.{other}")


def test_cuda_sources_keep_to_their_families():
    for path in FOLDER.glob("*/*"):
        family, source = path.parent.name, path.read_text("utf-8")
        used = {header.partition("/")[0] for header in INCLUDE.findall(source)}
        used |= {place_of(module)[0] or "common" for module, _ in IMPORT.findall(source)}
        assert used <= {"common", family, *USES_FAMILY.get(family, ())}, path


def test_numba_and_cupy_stay_in_their_layers():
    users = collections.defaultdict(set)
    for module, other in IMPORTS:
        users[other.partition(".")[0]].add(module)
    assert all(map(USES_NUMBA.fullmatch, users["numba"] | users["llvmlite"]))
    assert {place_of(module)[1] for module in users["cupy"]} == {"_gpu", "gpu"}


def test_a_kernels_cache_key_covers_all_that_it_imports():
    for module in MODULES:
        if place_of(module)[1] in ("_cpu", "cpu"):
            covered = imported_modules(module)
            for name in {other for user, other in IMPORTS if user in covered}:
                assert {name, name.rpartition(".")[0]} & MODULES.keys() <= set(covered), module


def test_no_test_module_imports_another():
    for module, source in modules_in("tests").items():
        assert not re.search(r"\b(from|import) tests\.[\w.]*(\.| import )test_", source), module


def test_no_folder_is_crowded():
    files = [path for top in ("cuvision", "tests") for path in (ROOT / top).rglob("[!_]*.py")]
    counts = collections.Counter(path.parent for path in [*files, *FOLDER.glob("*/*")])
    assert {folder: count for folder, count in counts.items() if count > 20} == {}


def test_no_kernel_takes_a_dozen_arguments():
    counts = {
        f"{module}.{node.name}": len(node.args.args)
        for module, source in MODULES.items()
        for node in ast.parse(source).body
        if "kernel" in map(ast.unparse, getattr(node, "decorator_list", ()))
    }
    for source in source_names():
        for name, head in find_kernels(read_source(source)).items():
            counts[f"{source}: {name}"] = len(head.parameters)
    assert len(counts) > 50
    assert {name: count for name, count in counts.items() if count >= 12} == {}
