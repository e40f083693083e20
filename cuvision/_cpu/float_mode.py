"""Copying one thread's floating-point mode to another.

XLA's threads flush denormals, as does a thread that has asked torch to, and a new thread inherits
its creator's mode. So each pool thread would otherwise keep the mode of some earlier caller.
"""

import ctypes
import functools
import sys
from collections.abc import Callable

_ENVIRONMENT_WORDS = 16  # a fenv_t takes 32 bytes on x86-64, and less on Arm

# The interpreter links the C maths library. PyDLL keeps the GIL, as these calls are very short.
_maths = ctypes.PyDLL("ucrtbase" if sys.platform == "win32" else None)


def capture_float_mode() -> Callable[[], object]:
    """Capture this thread's floating-point mode. Return a function that sets it in any thread."""
    environment = (ctypes.c_uint64 * _ENVIRONMENT_WORDS)()
    _maths.fegetenv(environment)
    return functools.partial(_maths.fesetenv, environment)
