"""The ops under `jax.jit`, `jax.vmap` and `jax.grad`.

Each takes the arguments of the `cuvision` function of its name, but for `out`. Arrays may be
traced, and all else must be known when the call is. `autocast` does not apply, indices take JAX's
default integer, and records are pytrees. Differentiating through boxes raises.

Examples
--------
>>> import jax, jax.numpy as jnp, cuvision.jax
>>> def total(image):
...     return cuvision.jax.roi_align(image, [[0, 0, 0, 2, 2]], 1, aligned=True).sum()
>>> jax.jit(jax.grad(total))(jnp.zeros((1, 1, 2, 3)))[0, 0]
Array([[0.25, 0.25, 0.  ],
       [0.25, 0.25, 0.  ]], dtype=float32)
"""

import dataclasses
from typing import TYPE_CHECKING

try:
    import jax
except ImportError as error:
    raise ImportError("cuvision.jax needs JAX; install cuvision with its jax extra") from error

from typing import Any

from cuvision._core import gradients
from cuvision._core.detections import Detections
from cuvision._core.dispatch.entries import ENTRIES
from cuvision._jax.tracing import jax_function

_records: list[Any] = [Detections, *filter(dataclasses.is_dataclass, vars(gradients).values())]
for _record in _records:
    jax.tree_util.register_dataclass(_record)

if TYPE_CHECKING:  # an editor cannot see functions that are made at import
    from cuvision import *  # noqa: F403
else:
    __all__ = sorted(name for name, entry in ENTRIES.items() if entry.batching)
    globals().update({name: jax_function(ENTRIES[name]) for name in __all__})
