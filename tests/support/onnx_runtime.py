"""A second opinion, in case a reference and a kernel share a misreading."""

import numpy as np

from benchmarks.runtimes import one_node_model, with_onnx_runtime


def run(operator, *inputs, result=np.float32, **attributes):
    return with_onnx_runtime(one_node_model(operator, list(inputs), [], result, **attributes))(
        *inputs
    )
