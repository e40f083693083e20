"""Compiled kernels on disk.

numba's own cache will not do. It raises where no folder is writable, misses a change in a helper
that lives in another file, and keeps an index that two processes can corrupt between them. Here
each variant is one checksummed file, named after all that went into it and put in place whole.
"""

import contextlib
import functools
import hashlib
import os
import pickle
import sys
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import llvmlite
import numba
from numba.core import compiler, serialize
from numba.core.caching import NullCache

_PACKAGE = Path(__file__).parents[1]
_CHECKSUM_BYTES = hashlib.sha256().digest_size

unsaved: list[str] = []  # the kernels of this process that no folder would take


def cache_folders() -> Iterator[Path]:
    """Where compiled kernels are looked for, and stored in the first that is writable."""
    if chosen := os.environ.get("CUVISION_CACHE_DIR"):
        yield Path(chosen)
        return
    if shared := os.environ.get("NUMBA_CACHE_DIR"):
        yield Path(shared, "cuvision")
    yield _PACKAGE / "_cpu" / "__pycache__"
    user = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    if os.path.isabs(user):  # with no home folder, "~" stays as it is
        yield Path(user, "cuvision")


@functools.cache
def _toolchain_digest() -> bytes:
    """A digest of the compiler and of every source that a kernel can draw on."""
    settings = (numba.config.BOUNDSCHECK, numba.config.OPT, numba.config.DEBUGINFO_DEFAULT)
    versions = (sys.implementation.cache_tag, numba.__version__, llvmlite.__version__)
    digest = hashlib.sha256(repr((settings, versions)).encode())
    for source in sorted(_PACKAGE.glob("_c*/*.py")):  # _core and _cpu
        digest.update(source.read_bytes())
    return digest.digest()


class KernelCache(NullCache):  # type: ignore[misc]
    """The cache of one function, in the form that a numba dispatcher asks for."""

    def __init__(self, function: Any) -> None:
        self._name = f"{function.__module__.rpartition('.')[2]}.{function.__name__}"

    def _file_name(self, signature: Any, codegen: Any) -> str:
        variant = repr((str(signature), codegen.magic_tuple())).encode()
        return f"{self._name}.{hashlib.sha256(_toolchain_digest() + variant).hexdigest()[:32]}.bin"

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
