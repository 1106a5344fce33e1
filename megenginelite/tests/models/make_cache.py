"""Writes cache.onnx: `present` is `past` with `x` appended along axis 2, and `sum` is its sum along that axis."""

from pathlib import Path

import onnx
import onnx.parser

MODEL = """
<ir_version: 8, opset_import: ["": 17]>
cache (float[batch, 2, new, 2] x, float[batch, 2, length, 2] past)
    => (float[batch, 2, 2] sum, float[batch, 2, total, 2] present) <int64[1] axes = {2}> {
    present = Concat <axis = 2> (past, x)
    sum = ReduceSum <keepdims = 0> (present, axes)
}
"""
onnx.save(onnx.parser.parse_model(MODEL), Path(__file__).with_name("cache.onnx"))
