"""Handing one thread's floating-point mode to another.

XLA's threads flush denormals, as does one that has asked torch to, and a thread starts in the mode
of the one that made it. So a pool's threads would each keep that of some earlier caller.
"""

import ctypes
import functools
import sys
from collections.abc import Callable

_ENVIRONMENT_WORDS = 16  # a fenv_t takes 32 bytes on x86-64, and less on Arm

# The interpreter links the C maths library. These calls are too short to let go of the GIL for.
_maths = ctypes.PyDLL("ucrtbase" if sys.platform == "win32" else None)


def capture_float_mode() -> Callable[[], object]:
    """A function that puts the thread that calls it in this thread's mode."""
    environment = (ctypes.c_uint64 * _ENVIRONMENT_WORDS)()
    _maths.fegetenv(environment)
    return functools.partial(_maths.fesetenv, environment)
