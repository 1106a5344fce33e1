"""Writes scale.onnx: y = x * scale + 1, where the input `scale` is 2 by default. It has every kind of metadata.

scale_external.onnx is the same with its weights in another file.
"""

from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

graph = helper.make_graph(
    [helper.make_node("Mul", ["x", "scale"], ["scaled"]), helper.make_node("Add", ["scaled", "one"], ["y"])],
    "scaling",
    [
        helper.make_tensor_value_info("scale", TensorProto.FLOAT, []),
        helper.make_tensor_value_info("x", TensorProto.FLOAT, ["length"]),
    ],
    [helper.make_tensor_value_info("y", TensorProto.FLOAT, ["length"])],
    [numpy_helper.from_array(np.array(value, np.float32), name) for name, value in [("scale", 2), ("one", 1)]],
)
model = helper.make_model(
    graph,
    ir_version=8,
    opset_imports=[helper.make_opsetid("", 17)],
    producer_name="make_scale.py",
    producer_version="1.0",
    domain="org.example",
    model_version=7,
    doc_string="Scales and shifts",
)
helper.set_model_props(model, {"character": "a\nb\n字", "blank": "\0 "})
onnx.save(model, Path(__file__).with_name("scale.onnx"))
weights = Path(__file__).with_name("scale_external.bin")
weights.unlink(missing_ok=True)
onnx.save(model, weights.with_suffix(".onnx"), save_as_external_data=True, location=weights.name, size_threshold=0)
