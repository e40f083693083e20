"""Launches ``write_table.cu``."""

from cuvision._core.devices import new_array
from cuvision._core.dispatch.placeholders import derived
from cuvision._core.dtypes import UINT32, Array
from cuvision._gpu.loader import load_kernel
from cuvision._gpu.sources import constant

_SOURCE = "common/write_table"
_THREADS, _PIECE_WORDS = (constant(_SOURCE, name) for name in ("THREADS", "PIECE_WORDS"))


def write_table(table: Array, like: Array) -> Array:
    """Copy a host array or `Variable` to `like`'s device. Its elements must be 4 or 8 bytes."""
    copy = new_array(like, table.shape, table.dtype)
    words = copy.strided((copy.size * copy.itemsize // 4,), (4,), UINT32)
    for first in range(0, len(words), _PIECE_WORDS):
        target = words[first : first + _PIECE_WORDS]
        load_kernel(_SOURCE)((1,), (_THREADS,), derived(_piece, table, first), len(target), target)
    return copy


def _piece(table: Array, first: int) -> bytes:
    return bytes(table.ravel().view(UINT32)[first : first + _PIECE_WORDS].data)
