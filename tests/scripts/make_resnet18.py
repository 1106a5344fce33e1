"""Write ResNet-18, with seeded weights, as an ONNX file.

Usage: make_resnet18.py OUT.onnx
"""

import sys
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

random = np.random.default_rng(0)
nodes: list[onnx.NodeProto] = []
weights: list[onnx.TensorProto] = []


def node(operator: str, *inputs: str, **attributes: Any) -> str:
    name = f"{operator}_{len(nodes)}"
    nodes.append(helper.make_node(operator, inputs, [name], name, **attributes))
    return name


def weight(*shape: int) -> str:
    values = random.standard_normal(shape, "float32") / float(np.prod(shape[1:])) ** 0.5
    weights.append(numpy_helper.from_array(values, f"weight_{len(weights)}"))
    return weights[-1].name


def conv(data: str, before: int, after: int, size: int, stride: int) -> str:
    filters, bias = weight(after, before, size, size), weight(after)
    return node("Conv", data, filters, bias, strides=[stride] * 2, pads=[size // 2] * 4)


def resnet18(data: str) -> str:
    data = node("Relu", conv(data, 3, 64, 7, 2))
    data = node("MaxPool", data, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    before = 64
    for after in (64, 64, 128, 128, 256, 256, 512, 512):
        stride = after // before
        skip = data if stride == 1 else conv(data, before, after, 1, stride)
        body = conv(node("Relu", conv(data, before, after, 3, stride)), after, after, 3, 1)
        data, before = node("Relu", node("Add", body, skip)), after
    return node("Gemm", node("Flatten", node("GlobalAveragePool", data)), weight(1000, 512), weight(1000), transB=1)


if __name__ == "__main__":
    scores = helper.make_tensor_value_info(resnet18("data"), onnx.TensorProto.FLOAT, [1, 1000])
    image = helper.make_tensor_value_info("data", onnx.TensorProto.FLOAT, [1, 3, 224, 224])
    graph = helper.make_graph(nodes, "resnet18", [image], [scores], weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), sys.argv[1])
