"""`Detections.gather`, for arrays that JAX is tracing."""

import jax.numpy as jnp
from jax.core import Tracer

from cuvision._core.dtypes import Array
from cuvision._core.gather import prepare_picks


def gather_if_traced(array: Array, indices: Array) -> Array | None:
    if not (isinstance(array, Tracer) or isinstance(indices, Tracer)):
        return None
    rows, axis, picks, exists = prepare_picks(jnp.asarray(array), jnp.asarray(indices))
    return jnp.where(exists, jnp.take_along_axis(rows, picks, axis), jnp.zeros((), rows.dtype))
