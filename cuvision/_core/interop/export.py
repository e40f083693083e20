"""Recognising other frameworks' arrays, and converting results to those frameworks."""

import functools
import sys
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

from cuvision import typing
from cuvision._core.allocation import address_of
from cuvision._core.dtypes import Array
from cuvision._core.interop import dlpack

Function = TypeVar("Function", bound=Callable[..., Any])


_compiler: Any = None  # torch.compiler, once it may be tracing


def _find_compiler() -> bool:
    global _compiler
    if _compiler is None and "torch._dynamo" in sys.modules:
        _compiler = sys.modules["torch"].compiler
    return _compiler is not None


# As `torch.compiler.assume_constant_result` does, so that it is run and not traced. Tracing
# `sys.modules` visits every module, and fails if a lazy one imports another meanwhile.
_find_compiler._dynamo_marked_constant = True  # type: ignore[attr-defined]


def untraced(function: Function) -> Function:
    """Make `torch.compile` break its graph at a function, and not trace what that calls."""
    disabled = functools.cache(lambda: _compiler.disable(function))

    def call(*args: Any, **kwargs: Any) -> Any:
        if not _find_compiler():
            return function(*args, **kwargs)
        if _compiler.is_compiling():  # tracing through functools.cache would give a warning
            return _compiler.disable(function)(*args, **kwargs)
        # torch.compile may run this frame uncompiled, and still trace the frames that it calls.
        return disabled()(*args, **kwargs)

    # Give each wrapper its own code object: torch.compile warns if it compiles one many times.
    call.__code__ = call.__code__.replace(co_name=function.__name__)
    return cast(Function, functools.wraps(function)(call))


@untraced
def to_framework(array: typing.Array, like: object) -> typing.Array:
    """Convert a NumPy or CuPy array to the framework of `like`. The array stays on its device.

    The memory is shared where the framework allows it.

    Parameters
    ----------
    array : numpy.ndarray or cupy.ndarray
    like
        A torch, JAX or TensorFlow array. For anything else, `array` is returned as it is.

    Examples
    --------
    >>> import numpy as np, cuvision
    >>> cuvision.to_framework(np.arange(3), like=np.zeros(1))
    array([0, 1, 2])
    """
    if not isinstance(array, np.ndarray) and not is_instance(array, "cupy", "ndarray"):
        raise TypeError(
            f"to_framework: array must be a NumPy or CuPy array, got {type(array).__name__}; "
            "call cuvision.from_dlpack on it first"
        )
    if type(like) is type(array):
        return array
    if isinstance(array, np.ndarray):
        return _export(array, like, on_gpu=False)
    with array.device:  # CuPy orders an export after the current device's stream
        return _export(array, like, on_gpu=True)


def _export(array: Array, like: Any, on_gpu: bool) -> Any:
    is_torch = is_instance(like, "torch", "Tensor")
    if not is_torch and not is_immutable(like):
        return array
    if not on_gpu and not (array.dtype.isnative and array.flags.aligned):
        array = array.astype(array.dtype.newbyteorder("="))
    if is_torch:
        is_reversed = any(stride < 0 for stride in array.strides)  # torch has no negative strides
        shareable = array.copy() if is_reversed else array
        return sys.modules["torch"].from_dlpack(dlpack.exportable(shareable))
    if is_instance(like, "jax", "Array"):
        jax = sys.modules["jax"]
        if on_gpu:
            return jax.dlpack.from_dlpack(array if array.flags.c_contiguous else array.copy())
        cpus, device = jax.devices("cpu"), getattr(like, "device", None)
        return jax.device_put(array, device if device in cpus else cpus[0], may_alias=True)
    return _export_to_tensorflow(array, on_gpu)


def _export_to_tensorflow(array: Array, on_gpu: bool) -> Any:
    tensorflow = sys.modules["tensorflow"]
    # TensorFlow aborts the process on imported memory that is not aligned to 64 bytes.
    is_shareable = array.flags.c_contiguous and array.size and address_of(array) % 64 == 0
    if on_gpu:
        array = array if is_shareable else array.copy()
        # TensorFlow takes a bare capsule, so it cannot name a stream to order the export on.
        sys.modules["cupy"].cuda.get_current_stream().synchronize()
    elif not (is_shareable and array.flags.writeable):
        with tensorflow.device("CPU"):
            return tensorflow.convert_to_tensor(array)
    return tensorflow.experimental.dlpack.from_dlpack(dlpack.exportable(array).__dlpack__())


def with_refused_gradient(op: str, result: Any, arguments: list[Any]) -> Any:
    """Make a TensorFlow result raise if a tape needs its gradient, which would otherwise be 0."""
    tensorflow = sys.modules["tensorflow"]

    def refuse(_: Any) -> None:
        raise ValueError(
            f"{op}: cuvision cannot record a gradient on a GradientTape; tf.stop_gradient on the "
            "result cuts the gradient, so pass that only if nothing should be trained through it"
        )

    inputs = filter(is_tensorflow_array, tensorflow.nest.flatten(arguments))
    tensors = list(map(tensorflow.convert_to_tensor, inputs))
    with tensorflow.device(result.device):
        return tensorflow.custom_gradient(lambda *_: (result, refuse))(*tensors)


def is_immutable(value: Any) -> bool:
    """Whether an array belongs to a framework that assumes that arrays never change."""
    return is_instance(value, "jax", "Array") or is_tensorflow_array(value)


def is_tensorflow_array(value: Any) -> bool:
    return any(is_instance(value, "tensorflow", name) for name in ("Tensor", "Variable"))


def is_instance(value: Any, module: str, name: str) -> bool:
    """isinstance with no import: a library that is not loaded has made no arrays."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))
