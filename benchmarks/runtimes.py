"""Single ONNX operators, run by ONNX Runtime and OpenVINO."""

import os
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx

from cuvision import get_num_threads

os.environ["ORT_DISABLE_TELEMETRY"] = "1"


def one_node_model(
    operator: str,
    inputs: list[Any],
    constants: list[Any],
    result: Any,
    opset: int = 16,
    **attributes: Any,
) -> bytes:
    """A model of one operator, for arguments shaped as `inputs` followed by `constants`."""
    kind = onnx.helper.np_dtype_to_tensor_dtype
    names = [f"x{position}" for position in range(len(inputs) + len(constants))]
    graph = onnx.helper.make_graph(
        [onnx.helper.make_node(operator, names, ["y"], **attributes)],
        operator,
        [
            onnx.helper.make_tensor_value_info(name, kind(array.dtype), array.shape)
            for name, array in zip(names, inputs, strict=False)
        ],
        [onnx.helper.make_tensor_value_info("y", kind(np.dtype(result)), None)],
        list(map(onnx.numpy_helper.from_array, constants, names[len(inputs) :])),
    )
    opsets = [onnx.helper.make_opsetid("", opset)]
    return onnx.helper.make_model(graph, opset_imports=opsets, ir_version=8).SerializeToString()


def with_onnx_runtime(model: bytes) -> Callable[..., Any]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = get_num_threads()
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return lambda *inputs: session.run(None, {f"x{i}": x for i, x in enumerate(inputs)})[0]


def run_openvino(model: Any) -> Callable[..., Any]:
    """OpenVINO at its fastest: it reads inputs in place and reuses its outputs' memory."""
    import openvino

    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": get_num_threads()}
    request = openvino.Core().compile_model(model, "CPU", settings).create_infer_request()
    return lambda *inputs: request.infer(inputs, share_inputs=True, share_outputs=True)


def with_openvino(model: bytes) -> Callable[..., Any]:
    import openvino

    run = run_openvino(openvino.Core().read_model(model))
    return lambda *inputs: run(*inputs)[0]


RUNTIMES = {"ONNX Runtime": with_onnx_runtime, "OpenVINO": with_openvino}
