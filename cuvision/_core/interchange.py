"""Other frameworks' arrays as NumPy or CuPy views."""

import sys
from types import ModuleType
from typing import Any

import numpy as np

from cuvision._core import dlpack
from cuvision._core.dtypes import Array
from cuvision._core.frameworks import is_instance, is_tensorflows

# DLDeviceType: the CPU and pinned memory; CUDA, ROCm and CUDA's managed memory; the rest.
HOST_DEVICES = (1, 3, 11)
_GPU_DEVICES = (2, 10, 13)
_OTHER_DEVICES = {4: "OpenCL", 7: "Vulkan", 8: "Metal", 14: "oneAPI", 15: "WebGPU", 16: "Hexagon"}


def from_dlpack(array: Any) -> Array:
    """View any framework's array as a NumPy array, or as a CuPy array if it is on a GPU.

    Nothing is copied, and the view keeps the memory alive. On a GPU, CuPy's current stream
    waits for the producer's.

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


def view_array(op: str, name: str, value: Any) -> Array:
    """`from_dlpack`, with errors that name an op and its argument."""
    if is_instance(value, "cupy", "ndarray"):
        return value
    if is_instance(value, "numpy.ma", "MaskedArray"):
        raise TypeError(f"{op}: {name} has a mask, which would be ignored; pass {name}.filled(...)")
    if isinstance(value, np.ndarray):
        return np.asarray(value)
    if getattr(value, "requires_grad", False):
        raise ValueError(
            f"{op}: {name} requires a gradient, which cuvision cannot record; pass {name}.detach()"
        )
    if is_instance(value, "torch", "Tensor"):
        value = _ready_torch(op, name, value)
    elif is_instance(value, "jax.core", "Tracer"):
        raise TypeError(
            f"{op}: {name} is being traced by JAX; call this outside jit, vmap and grad, "
            "or use one of the functions in cuvision.jax"
        )
    elif is_instance(value, "jax", "Array") and value.is_deleted():
        raise ValueError(f"{op}: {name} has been deleted, or donated to a jitted function")
    elif is_tensorflows(value):
        value = _ready_tensorflow(op, name, value)
    elif is_instance(value, "onnxruntime", "OrtValue"):
        return _view_ort_value(op, name, value)
    # DLPack comes first: the other protocol cannot describe bfloat16.
    if hasattr(value, "__dlpack__"):
        return _view_dlpack(op, name, value)
    if hasattr(value, "__cuda_array_interface__"):
        return _view_cuda_interface(op, name, value)
    raise TypeError(
        f"{op}: {name} must be an array (NumPy, CuPy, or anything with __dlpack__ or "
        f"__cuda_array_interface__), got {type(value).__name__}"
    )


def _ready_torch(op: str, name: str, tensor: Any) -> Any:
    if not (tensor.is_cpu or tensor.is_cuda):  # DLPack has no number for some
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


def _view_dlpack(op: str, name: str, producer: Any) -> Array:
    try:
        device_type, device_id = producer.__dlpack_device__()
        if device_type in HOST_DEVICES:
            return dlpack.import_host(op, producer)
        if device_type in _GPU_DEVICES:
            cupy = import_cupy(op, name)
            with cupy.cuda.Device(device_id):
                return cupy.from_dlpack(producer)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise TypeError(
            f"{op}: {name} must be a dense array of integers or floats, but DLPack says: {error}"
        ) from error
    kind = _OTHER_DEVICES.get(device_type, "another kind")
    raise _device_error(op, name, f"{kind} (DLPack device type {int(device_type)})")


def _view_ort_value(op: str, name: str, value: Any) -> Array:
    # In ONNX Runtime 1.23, only the object that it wraps has the protocol.
    view = _view_dlpack(op, name, value if hasattr(value, "__dlpack__") else value._ortvalue)
    if type(view) is not np.ndarray:
        return view
    # The export neither keeps alive an array that the value wraps, nor says if it is writable.
    source, view = getattr(value, "_numpy_obj", None), dlpack.held_by(value, view)
    view.flags.writeable = source is None or source.flags.writeable
    return view


def _view_cuda_interface(op: str, name: str, producer: Any) -> Array:
    # cupy.asarray would copy from a device that is not current, and block the host.
    cupy = import_cupy(op, name)
    interface = producer.__cuda_array_interface__
    shape, dtype, pointer = interface["shape"], np.dtype(interface["typestr"]), interface["data"][0]
    if interface.get("mask") is not None or not dtype.isnative:
        raise TypeError(f"{op}: {name} must be in native byte order and have no mask")
    if 0 in shape:
        return cupy.empty(shape, dtype)
    device = cupy.cuda.runtime.pointerGetAttributes(pointer).device
    with cupy.cuda.Device(device):
        stream = interface.get("stream")
        if stream is not None:
            written = cupy.cuda.Event(disable_timing=True)
            # The protocol numbers the default stream 1, which is a handle on CUDA alone.
            cupy.cuda.runtime.eventRecord(written.ptr, 0 if stream == 1 else stream)
            cupy.cuda.get_current_stream().wait_event(written)
        memory = cupy.cuda.UnownedMemory(pointer, 0, producer, device)
        start = cupy.cuda.MemoryPointer(memory, 0)
        return cupy.ndarray(shape, dtype, start, interface.get("strides"))


def import_cupy(op: str, name: str) -> ModuleType:
    try:
        import cupy
    except ImportError as error:
        raise ImportError(
            f"{op}: {name} is on a GPU, which needs CuPy; "
            "install cuvision with its cuda12, cuda13 or rocm extra"
        ) from error
    module: ModuleType = cupy
    return module
