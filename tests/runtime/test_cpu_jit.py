"""Compiling CPU kernels: one form for each dtype, checked accesses, and the cache on disk."""

import io
import shutil
import sys
import threading
from typing import NamedTuple

import numba
import numpy as np
import pytest

from cuvision._core import compile_notice
from cuvision._cpu.jit import Input, Static, kernel
from cuvision._cpu.simd.memory import gather, load, load_scalar
from cuvision._cpu.simd.vectors import lane_max
from tests.support.helpers import ROOT, VIEWS, noise, run_python

# Prints a result, and whether its kernel came from the cache.
RANK = """
    import numpy as np
    from cuvision._cpu import radix_sort
    entries = radix_sort.sort_entries(np.array([2, 1]) << radix_sort.INDEX_BITS | [0, 1], 8)
    print(entries & 1, bool(radix_sort._sort_kernel.dispatcher.stats.cache_hits))
"""
COMPILED, CACHED = "[1 0] False", "[1 0] True"


class Row(NamedTuple):
    values: Input
    start: int
    lanes: Static


@pytest.fixture
def private_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CUVISION_CACHE_DIR", str(tmp_path))


@pytest.mark.usefixtures("private_cache")
def test_strided_and_read_only_arrays_share_one_variant():
    @kernel
    def corner(array: Input) -> float:
        return load_scalar(array, (2, 3))

    array = noise(3, 4)
    assert {corner(view(array)) for view in VIEWS.values()} == {array[2, 3].item()}
    assert len(corner.dispatcher.signatures) == 1


@pytest.mark.usefixtures("private_cache")
def test_each_rank_has_its_own_variant():
    @kernel
    def last_length(array: Input) -> int:
        return array.shape[-1]

    assert [last_length(noise(*shape)) for shape in [(3,), (3, 4), (5,)]] == [3, 4, 5]


@pytest.mark.usefixtures("private_cache")
def test_a_records_arrays_and_statics_pick_variants():
    @kernel
    def largest(row: Row) -> float:
        return lane_max(load(row.values, (row.start,), row.lanes))

    rows = [Row(np.arange(9, dtype=dtype), 1, lanes) for dtype in "fd" for lanes in (2, 4)]
    assert [largest(row) for row in [*rows, rows[0]._replace(start=3)]] == [2, 4, 2, 4, 4]
    assert len(largest.dispatcher.signatures) == 4


@pytest.mark.skipif(not numba.config.BOUNDSCHECK, reason="NUMBA_BOUNDSCHECK is off")
@pytest.mark.usefixtures("private_cache")
def test_the_suite_runs_with_vector_accesses_checked():
    @kernel
    def largest_of_four(array: Input, start: int) -> float:
        return lane_max(load(array, (start,), 4))

    array = np.arange(20.0)[5:15]
    assert largest_of_four(array, 6) == 14
    for start in (7, -1):
        with pytest.raises(IndexError):
            largest_of_four(array, start)


@pytest.mark.skipif(not numba.config.BOUNDSCHECK, reason="NUMBA_BOUNDSCHECK is off")
@pytest.mark.usefixtures("private_cache")
def test_every_lane_of_a_gather_is_checked():
    @kernel
    def largest_picked(array: Input, shifts: Input) -> float:
        return lane_max(gather(array, 0, load(shifts, (0,), 4), 2))

    array = np.arange(20.0)[5:15]
    assert largest_picked(array, np.int32([0, 64, 8, 16])) == 14
    for shifts in ([0, 72, 8, 16], [0, 8, -8, 16]):
        with pytest.raises(IndexError):
            largest_picked(array, np.int32(shifts))


def test_a_second_process_loads_from_the_cache_and_a_damaged_file_is_replaced(tmp_path):
    def run():
        return run_python(RANK, CUVISION_CACHE_DIR=str(tmp_path))

    assert [run(), run()] == [COMPILED, CACHED]
    (file,) = tmp_path.iterdir()
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 1
    file.write_bytes(content)
    assert [run(), run()] == [COMPILED, CACHED]
    file.write_bytes(b"")  # as a crash can leave it
    assert run() == COMPILED


@pytest.fixture
def checkout(tmp_path):
    ignore = shutil.ignore_patterns("__pycache__")
    shutil.copytree(ROOT / "cuvision", tmp_path / "cuvision", ignore=ignore)
    return tmp_path


def test_a_change_recompiles_only_the_kernels_that_can_import_it(checkout):
    def run():
        return run_python(RANK, cwd=checkout, CUVISION_CACHE_DIR=str(checkout / "cache"))

    def change(file):
        with (checkout / "cuvision" / file).open("a") as source:
            source.write("# changed\n")

    assert run() == COMPILED
    change("_ops/pooling/cpu/pool.py")
    assert run() == CACHED
    change("_cpu/simd/half.py")  # which the kernel's module imports only through others
    assert run() == COMPILED


def test_an_unwritable_install_uses_the_users_cache_or_none(checkout):
    # A file in the folder's place stops even root from writing there.
    blocked = checkout / "cuvision/_cpu/__pycache__"
    blocked.write_text("")

    def run(home):
        unset = dict.fromkeys(["CUVISION_CACHE_DIR", "NUMBA_CACHE_DIR", "XDG_CACHE_HOME"], "")
        return run_python(RANK, cwd=checkout, HOME=str(home), **unset)

    assert [run(blocked), run(checkout), run(checkout)] == [COMPILED, COMPILED, CACHED]


@pytest.mark.parametrize(
    ("stream", "lines"),
    [
        ("type('Terminal', (io.StringIO,), {'isatty': lambda self: True})()", 1),
        ("type('OutStream', (io.StringIO,), {'__module__': 'ipykernel.iostream'})()", 1),
        ("io.StringIO()", 0),
    ],
    ids=["terminal", "notebook", "pipe"],
)
def test_only_a_person_is_told_of_compiling_and_only_once(tmp_path, stream, lines):
    code = f"""
        import gc, io, sys, numpy as np, cuvision
        sys.stderr = {stream}
        for dtype in "fd":
            cuvision.box_area(np.ones((1, 4), dtype))
        print(sys.stderr.getvalue().count("This happens once"), gc.isenabled())
    """
    runs = [run_python(code, CUVISION_CACHE_DIR=str(tmp_path)) for _ in range(2)]
    assert runs == [f"{lines} True", "0 True"]


def test_a_slow_gpu_compilation_is_announced_and_a_cached_one_is_not(monkeypatch):
    written, terminal = threading.Event(), io.StringIO()
    terminal.isatty, terminal.flush = lambda: True, written.set
    monkeypatch.setattr(sys, "stderr", terminal)
    monkeypatch.setattr(compile_notice, "_unsaid", ["compiling\n"])
    monkeypatch.setattr(compile_notice, "_SLOW_SECONDS", 600)
    compile_notice.announce_if_slow(lambda: None)
    assert terminal.getvalue() == ""
    monkeypatch.setattr(compile_notice, "_SLOW_SECONDS", 0)
    compile_notice.announce_if_slow(lambda: written.wait(60))
    assert terminal.getvalue() == "compiling\n"


def test_kernels_compile_while_a_user_debugs_numba(tmp_path):
    assert run_python(RANK, CUVISION_CACHE_DIR=str(tmp_path), NUMBA_DEBUGINFO="1") == COMPILED
