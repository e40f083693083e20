"""Compiled kernels on disk.

numba's own cache will not do. It raises where no folder is writable, misses a change in a helper
that lives in another file, and keeps an index that two processes can corrupt between them. Here
each variant is one checksummed file, named by a hash of all its inputs and written atomically.
"""

import contextlib
import functools
import hashlib
import os
import pickle
import re
import sys
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import llvmlite
import numba
from numba.core import compiler, serialize
from numba.core.caching import NullCache

_PACKAGE = Path(__file__).parents[1]
_CHECKSUM_BYTES = hashlib.sha256().digest_size
# A regex, since parsing every source would add tens of milliseconds to a program's start.
_IMPORT = re.compile(r"^from (cuvision[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)

unsaved: list[str] = []  # the kernels of this process that could not be written to any folder


def cache_folders() -> Iterator[Path]:
    """The folders to search for compiled kernels. New kernels go to the first writable one."""
    if chosen := os.environ.get("CUVISION_CACHE_DIR"):
        yield Path(chosen)
        return
    if shared := os.environ.get("NUMBA_CACHE_DIR"):
        yield Path(shared, "cuvision")
    yield _PACKAGE / "_cpu" / "__pycache__"
    user = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    if os.path.isabs(user):  # with no home folder, "~" stays as it is
        yield Path(user, "cuvision")


def imported_modules(module: str) -> list[str]:
    """A module, and all the package's modules that it imports, directly or not."""
    found, waiting = set(), [module]
    while waiting:
        if (name := waiting.pop()) not in found and _path_of(name).is_file():
            found.add(name)
            waiting += _read_module(name).imports
    return sorted(found)


class _ModuleInfo(NamedTuple):
    digest: bytes
    imports: list[str]  # some of these name functions or constants, and so have no file


def _path_of(module: str) -> Path:
    return _PACKAGE.parent.joinpath(*module.split(".")).with_suffix(".py")


@functools.cache
def _read_module(name: str) -> _ModuleInfo:
    text, imports = _path_of(name).read_text("utf-8"), []
    for source, names in _IMPORT.findall(text):
        imports.append(source)
        if not _path_of(source).is_file():  # a package, from which modules are imported
            imports += [f"{source}.{member}" for member in re.findall(r"\w+", names)]
    return _ModuleInfo(hashlib.sha256(text.encode()).digest(), imports)


@functools.cache
def _inputs_digest(module: str) -> bytes:
    """A digest of the compiler and of every source that the module's kernels can draw on."""
    settings = (numba.config.BOUNDSCHECK, numba.config.OPT)
    versions = (sys.implementation.cache_tag, numba.__version__, llvmlite.__version__)
    digests = [_read_module(name).digest for name in imported_modules(module)]
    return hashlib.sha256(repr((settings, versions, digests)).encode()).digest()


class KernelCache(NullCache):  # type: ignore[misc]
    """The cache of one function, in the form that a numba dispatcher asks for."""

    def __init__(self, function: Any) -> None:
        self._module, self._function = function.__module__, function.__name__

    def _file_name(self, signature: Any, codegen: Any) -> str:
        variant = repr((str(signature), codegen.magic_tuple())).encode()
        key = hashlib.sha256(_inputs_digest(self._module) + variant).hexdigest()[:32]
        return f"{self._module}.{self._function}.{key}.bin"

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        name = self._file_name(signature, target_context.codegen())
        for folder in cache_folders():
            try:
                content = (folder / name).read_bytes()
            except OSError:
                continue
            checksum, payload = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
            if hashlib.sha256(payload).digest() == checksum:
                target_context.refresh()
                return compiler.CompileResult._rebuild(target_context, *pickle.loads(payload))
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        name = self._file_name(signature, compiled.codegen)
        payload = serialize.dumps(compiled._reduce())
        for folder in cache_folders():
            draft = folder / f"{name}.{uuid.uuid4().hex}"
            try:
                folder.mkdir(parents=True, exist_ok=True)
                draft.write_bytes(hashlib.sha256(payload).digest() + payload)
                draft.replace(folder / name)
                return
            except OSError:  # read-only or full: the kernel works all the same
                continue
            finally:
                with contextlib.suppress(OSError):
                    draft.unlink()
        unsaved.append(name)
