"""ONNX Runtime's CUDA provider and TensorRT, around a network that reshapes its input."""

from types import SimpleNamespace

import cupy
import numpy as np

from tests.interop.stand_ins.producers import ByDLPack, Library

BATCH_SHAPE, HEAD_SHAPE = (1, 3, 640, 640), (1, 12, 640 * 160)


def _run_network(batch_address, head_address, stream):
    runtime = cupy.cuda.runtime
    size = 4 * np.prod(BATCH_SHAPE)
    runtime.memcpyAsync(head_address, batch_address, size, runtime.memcpyDeviceToDevice, stream)


def onnxruntime_module():
    def new_value(shape, dtype, _device):
        library = Library()  # whose stream is not the session's, so an export orders nothing
        with library.working():
            return ByDLPack(library, cupy.empty(shape, dtype))

    class InferenceSession:
        def __init__(self, _path, providers):
            ((_, options),) = providers
            self._stream, self._values = int(options["user_compute_stream"]), {}
            self.get_inputs = lambda: [SimpleNamespace(name="batch")]
            self.get_outputs = lambda: [SimpleNamespace(name="head")]

        def io_binding(self):
            values = self._values
            return SimpleNamespace(
                bind_ortvalue_input=values.__setitem__,
                bind_output=lambda name, device: values.update(
                    {name: new_value(HEAD_SHAPE, "f4", device)}
                ),
                get_outputs=lambda: [values["head"]],
            )

        def run_with_iobinding(self, _binding):
            addresses = (self._values[name].array.data.ptr for name in ("batch", "head"))
            _run_network(*addresses, self._stream)

    values = SimpleNamespace(ortvalue_from_shape_and_type=new_value)
    return SimpleNamespace(
        InferenceSession=InferenceSession, OrtValue=type("OrtValue", (), vars(values))
    )


def tensorrt_module():
    addresses, shapes = {}, {"batch": BATCH_SHAPE, "head": HEAD_SHAPE}
    context = SimpleNamespace(
        set_tensor_address=addresses.__setitem__,
        execute_async_v3=lambda stream: _run_network(addresses["batch"], addresses["head"], stream),
    )
    engine = SimpleNamespace(
        num_io_tensors=2,
        create_execution_context=lambda: context,
        get_tensor_name=list(shapes).__getitem__,
        get_tensor_shape=shapes.__getitem__,
        get_tensor_dtype=lambda _name: "f4",
        get_tensor_mode=lambda name: name,
    )
    return SimpleNamespace(
        Logger=object,
        Runtime=lambda _logger: SimpleNamespace(deserialize_cuda_engine=lambda _bytes: engine),
        TensorIOMode=SimpleNamespace(INPUT="batch", OUTPUT="head"),
        nptype=np.dtype,
    )
