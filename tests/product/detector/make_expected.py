"""Write the expected values with torch: python -m tests.product.detector.make_expected"""

import json

import torch
import torchvision

from tests.product.detector.model import EXPECTED, detect, seeded_arrays

tensors = {name: torch.from_numpy(array) for name, array in seeded_arrays().items()}
found = detect(torch.nn.functional, torchvision.ops, torch, tensors)
fields = {"made_with": f"torch {torch.__version__}, torchvision {torchvision.__version__}"}
for name, tensor in found.items():
    fields[name] = (tensor if name == "kept" else tensor.double().round(decimals=6)).tolist()
lines = (f"{json.dumps(name)}: {json.dumps(value)}" for name, value in fields.items())
EXPECTED.write_text("{\n" + ",\n".join(lines) + "\n}\n", "utf-8")
