"""The ops under `jax.jit`, `jax.vmap` and `jax.grad`.

It has every op whose result has a fixed shape, and the layers are in `cuvision.jax.nn`. Each takes
the arguments of the `cuvision` function of its name, but for `out`. Arrays may be traced, and all
else must be known when the call is. `autocast` does not apply, indices take JAX's default integer,
and records are pytrees. Asking for a gradient that an op does not have raises.

Examples
--------
>>> import jax, jax.numpy as jnp, cuvision.jax
>>> def total(image):
...     return cuvision.jax.roi_align(image, [[0, 0, 0, 2, 2]], 1, aligned=True).sum()
>>> jax.jit(jax.grad(total))(jnp.zeros((1, 1, 2, 3)))[0, 0]
Array([[0.25, 0.25, 0.  ],
       [0.25, 0.25, 0.  ]], dtype=float32)
"""

from typing import TYPE_CHECKING

try:
    import jax  # noqa: F401
except ImportError as error:
    raise ImportError("cuvision.jax needs JAX; install cuvision with its jax extra") from error

import cuvision
from cuvision._core.dispatch.adapters import adapted_ops
from cuvision._core.gather import FRAMEWORK_GATHERS
from cuvision._jax.gather import gather_if_traced
from cuvision._jax.records import register_records
from cuvision._jax.tracing import call
from cuvision.jax import nn

register_records()
FRAMEWORK_GATHERS.append(gather_if_traced)

if TYPE_CHECKING:  # an editor cannot see functions that are made at import
    from cuvision import *  # type: ignore[no-redef]  # noqa: F403
else:
    _functions = adapted_ops(cuvision.__all__, call, __name__, needs_fixed_shape=True)
    globals().update(_functions)
    __all__ = [*_functions, "nn"]
