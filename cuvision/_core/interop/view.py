"""Other frameworks' arrays as NumPy or CuPy views."""

import sys
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from cuvision import typing
from cuvision._core.dispatch.entries import ENTRIES
from cuvision._core.dtypes import Array
from cuvision._core.interop import dlpack
from cuvision._core.interop.export import is_instance, is_tensorflow_array, untraced
from cuvision._core.loading import load

# DLDeviceType: the CPU and pinned memory; CUDA, ROCm and CUDA's managed memory; the rest.
HOST_DEVICES = (1, 3, 11)
_GPU_DEVICES = (2, 10, 13)
_OTHER_DEVICES = {4: "OpenCL", 7: "Vulkan", 8: "Metal", 14: "oneAPI", 15: "WebGPU", 16: "Hexagon"}


class SharedView(NamedTuple):
    """A view of another library's array, with the facts that a CuPy array cannot record."""

    view: Array
    is_writable: bool = True
    stream: int | None = None  # the owner's stream, if known; nothing has waited for it yet


@untraced
def from_dlpack(array: typing.ArrayLike) -> typing.Array:
    """View any framework's array as a NumPy array, or as a CuPy array if it is on a GPU.

    Nothing is copied, and the view keeps the memory alive. On a GPU, CuPy's current stream
    waits once for the producer's stream. The ops then treat the view as a CuPy array and do no
    more stream ordering, which saves a sync if both libraries use the same stream.

    Parameters
    ----------
    array
        Anything with ``__dlpack__`` or ``__cuda_array_interface__``.

    Examples
    --------
    >>> import numpy as np, cuvision
    >>> scores = np.zeros(3)
    >>> np.shares_memory(cuvision.from_dlpack(scores), scores)
    True
    """
    return view_array("from_dlpack", "array", array)


def is_array(value: Any) -> bool:
    return hasattr(value, "__dlpack__") or hasattr(value, "__cuda_array_interface__")


def is_on_gpu(op: str, name: str, array: Any) -> bool:
    """Whether an array is on a GPU, without the cost of viewing it. If so, this imports CuPy."""
    if is_instance(array, "torch", "Tensor"):
        is_there = array.is_cuda
    elif not hasattr(array, "__dlpack__"):
        is_there = True  # it has __cuda_array_interface__
    else:
        try:
            is_there = array.__dlpack_device__()[0] in _GPU_DEVICES
        except Exception:  # traced, deleted or sharded: viewing it will say which
            return False
    return bool(is_there and import_cupy(op, name))


def view_array(op: str, name: str, value: Any) -> Array:
    """`from_dlpack`, with errors that name an op and its argument."""
    view, _, stream = share_array(op, name, value)
    if stream is not None:
        order = load("cuvision._gpu.streams").order
        with view.device:
            order(stream, sys.modules["cupy"].cuda.get_current_stream().ptr)
    return view


def share_array(op: str, name: str, value: Any) -> SharedView:
    if is_instance(value, "cupy", "ndarray"):
        return SharedView(value)
    if is_instance(value, "numpy.ma", "MaskedArray"):
        raise TypeError(f"{op}: {name} has a mask, which would be ignored; pass {name}.filled(...)")
    if isinstance(value, np.ndarray):
        return SharedView(np.asarray(value))
    if is_instance(value, "torch", "Tensor"):
        value = ready_torch(op, name, value)
    elif getattr(value, "requires_grad", False):
        _refuse_gradient(op, name)
    elif is_instance(value, "jax.core", "Tracer"):
        raise TypeError(
            f"{op}: {name} is being traced by JAX; call this outside jit, vmap and grad, "
            "or use one of the functions in cuvision.jax"
        )
    elif is_instance(value, "jax", "Array") and value.is_deleted():
        raise ValueError(f"{op}: {name} has been deleted, or donated to a jitted function")
    elif is_tensorflow_array(value):
        value = _ready_tensorflow(op, name, value)
    # DLPack comes first: __cuda_array_interface__ cannot describe bfloat16.
    if hasattr(value, "__dlpack__"):
        is_ort = is_instance(value, "onnxruntime", "OrtValue")
        return (_view_ort_value if is_ort else _view_dlpack)(op, name, value)
    if hasattr(value, "__cuda_array_interface__"):
        return _view_cuda_interface(op, name, value)
    kind = type(value).__name__
    remedy = "; upgrade ONNX Runtime to 1.26 or later" if kind == "OrtValue" else ""
    raise TypeError(
        f"{op}: {name} must be an array (NumPy, CuPy, or anything with __dlpack__ or "
        f"__cuda_array_interface__), got {kind}{remedy}"
    )


def _refuse_gradient(op: str, name: str) -> None:
    if op not in ENTRIES or not ENTRIES[op].gives_indices:
        raise ValueError(
            f"{op}: {name} requires a gradient, which the plain functions cannot record; to "
            "train, import cuvision.torch and call the function of that name there. For inference, "
            f"call this under torch.no_grad() or pass {name}.detach(). Either cuts the gradient, "
            "so that nothing is trained through this call"
        )


def ready_torch(op: str, name: str, tensor: Any) -> Any:
    if tensor.requires_grad:
        if sys.modules["torch"].is_grad_enabled():
            _refuse_gradient(op, name)
        tensor = tensor.detach()
    if not (tensor.is_cpu or tensor.is_cuda):  # DLPack has no code for some of torch's devices
        raise _device_error(op, name, f"torch's {tensor.device}")
    return tensor.resolve_neg()  # torch exports a lazily negated view without its sign


def _ready_tensorflow(op: str, name: str, value: Any) -> Any:
    tensorflow = sys.modules["tensorflow"]
    tensor = tensorflow.convert_to_tensor(value)
    if tensorflow.is_symbolic_tensor(tensor):
        raise TypeError(
            f"{op}: {name} is being traced by TensorFlow; inside tf.function, use tf.py_function"
        )
    dtype = tensor.dtype
    if dtype.is_quantized or not (dtype.is_numeric or dtype.is_bool):  # exporting may abort
        raise TypeError(f"{op}: {name} must hold integers or floats, got {dtype.name}")
    return tensor


def _device_error(op: str, name: str, device: str) -> ValueError:
    return ValueError(
        f"{op}: {name} must be on the CPU or on a CUDA or ROCm GPU, got {device}; "
        "move it to one of those"
    )


def dense_array_error(op: str, name: str, reason: str) -> TypeError:
    return TypeError(f"{op}: {name} must be a dense array of integers or floats, but {reason}")


def _view_dlpack(op: str, name: str, producer: Any) -> SharedView:
    try:
        device_type, device_id = producer.__dlpack_device__()
        if device_type in HOST_DEVICES:
            return SharedView(dlpack.import_host(op, producer))
        if device_type in _GPU_DEVICES:
            cupy, proxy = import_cupy(op, name), dlpack.ProducerProxy(producer)
            with cupy.cuda.Device(device_id):
                return SharedView(cupy.from_dlpack(proxy), not proxy.is_read_only)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise dense_array_error(op, name, f"DLPack says: {error}") from error
    kind = _OTHER_DEVICES.get(device_type, "another kind")
    raise _device_error(op, name, f"{kind} (DLPack device type {int(device_type)})")


def _view_ort_value(op: str, name: str, value: Any) -> SharedView:
    shared = _view_dlpack(op, name, value)
    if type(shared.view) is not np.ndarray:
        return shared
    # An OrtValue may wrap a NumPy array. Its export does not keep that array alive, or say whether
    # the array is writable.
    source, view = getattr(value, "_numpy_obj", None), dlpack.held_by(value, shared.view)
    view.flags.writeable = source is None or source.flags.writeable
    return SharedView(view)


def _view_cuda_interface(op: str, name: str, producer: Any) -> SharedView:
    # cupy.asarray would copy from a device that is not current, and block the host.
    cupy = import_cupy(op, name)
    interface = producer.__cuda_array_interface__
    shape, dtype = interface["shape"], np.dtype(interface["typestr"])
    pointer, is_read_only = interface["data"]
    if interface.get("mask") is not None or not dtype.isnative:
        raise TypeError(f"{op}: {name} must be in native byte order and have no mask")
    if 0 in shape:
        return SharedView(cupy.empty(shape, dtype), not is_read_only)
    device = cupy.cuda.runtime.pointerGetAttributes(pointer).device
    start = cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(pointer, 0, producer, device), 0)
    view, stream = (
        cupy.ndarray(shape, dtype, start, interface.get("strides")),
        interface.get("stream"),
    )
    # The protocol calls the default stream 1, which is a valid handle only on CUDA.
    return SharedView(view, not is_read_only, 0 if stream == 1 else stream)


def import_cupy(op: str, name: str) -> ModuleType:
    try:
        cupy: ModuleType = load("cupy")
    except ImportError as error:
        raise ImportError(
            f"{op}: {name} is on a GPU, which needs CuPy; "
            "install cuvision with its cuda12, cuda13 or rocm extra"
        ) from error
    return cupy
