"""The layers of `cuvision.nn`, as `cuvision.jax` gives the other ops."""

from typing import TYPE_CHECKING

from cuvision import nn
from cuvision._core.dispatch.adapters import adapted_ops
from cuvision._jax.tracing import call

if TYPE_CHECKING:  # an editor cannot see functions that are made at import
    from cuvision.nn import *  # noqa: F403
else:
    _functions = adapted_ops(nn.__all__, call, __name__, needs_fixed_shape=True)
    globals().update(_functions)
    __all__ = list(_functions)
