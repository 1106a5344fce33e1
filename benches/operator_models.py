"""Builds models of one operator, or a few, with seeded inputs. Needs: numpy onnx"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

Arrays = dict[str, np.ndarray]
RANDOM = np.random.default_rng(0)
MICROSOFT, ML = "com.microsoft", "ai.onnx.ml"


class Case(NamedTuple):
    model: onnx.ModelProto
    inputs: Arrays
    atol: float = 1e-3


class Stored(NamedTuple):
    """An operand that is in the file rather than fed."""

    array: Any


def normal(*shape: int, scale: float = 1.0) -> np.ndarray:
    return np.asarray(RANDOM.standard_normal(shape, dtype=np.float32) * np.float32(scale))


def uniform(low: float, high: float, *shape: int) -> np.ndarray:
    return np.asarray(RANDOM.uniform(low, high, shape), np.float32)


def integers(low: int, high: int, *shape: int, dtype: str = "i8") -> np.ndarray:
    return np.asarray(RANDOM.integers(low, high, shape), dtype)


def weights(*shape: int) -> Stored:
    return Stored(normal(*shape, scale=0.05))


def ints(*values: int) -> Stored:
    return Stored(np.array(values, np.int64))


def floats(*values: float) -> Stored:
    return Stored(np.array(values, np.float32))


def scalar(number: float, dtype: str = "f4") -> Stored:
    return Stored(np.array(number, dtype))


def value(name: str, dtype: int = TensorProto.FLOAT, shape: Any = None) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, dtype, shape)


def model(nodes: list[onnx.NodeProto], operands: dict[str, Any], outputs: Sequence[str] = "y", opset: int = 20) -> Case:
    """Every input axis is left open."""
    inputs = {name: x for name, x in operands.items() if not isinstance(x, Stored)}
    ports = [value(name, helper.np_dtype_to_tensor_dtype(x.dtype), [None] * x.ndim) for name, x in inputs.items()]
    stored = [numpy_helper.from_array(np.asarray(x.array), name) for name, x in operands.items() if name not in inputs]
    results = [helper.make_empty_tensor_value_info(name) for name in outputs if name]
    opsets = [helper.make_opsetid(*pair) for pair in (("", opset), (MICROSOFT, 1), (ML, 3))]
    graph = helper.make_graph(nodes, "g", ports, results, stored)
    return Case(helper.make_model(graph, opset_imports=opsets, ir_version=10), inputs)


def one(
    name: str, *operands: Any, outputs: str = "y", version: int = 20, atol: float = 1e-3, **attributes: Any
) -> Case:
    """One node. `name` may start with a domain; an operand that is left out is None."""
    domain, _, operator = name.rpartition(".")
    names = ["" if operand is None else f"x{index}" for index, operand in enumerate(operands)]
    call = helper.make_node(operator, names, list(outputs), domain=domain, **attributes)
    given = {name: operand for name, operand in zip(names, operands, strict=True) if name}
    return model([call], given, outputs, version)._replace(atol=atol)


def loop(trips: int, body: list[onnx.NodeProto], stored: dict[str, Stored], width: int = 16) -> Case:
    """`body` turns the state `s` into `s2`; `i` is the trip."""
    ports = [value("i", TensorProto.INT64, []), value("c", TensorProto.BOOL, []), value("s")]
    results = [value("c2", TensorProto.BOOL, []), value("s2")]
    graph = helper.make_graph([helper.make_node("Identity", ["c"], ["c2"]), *body], "body", ports, results)
    operands = {"n": np.array(trips), "x": normal(1, width), "true": Stored(True), **stored}
    return model([helper.make_node("Loop", ["n", "true", "x"], ["y"], body=graph)], operands)


def recurrent(operator: str, gates: int, length: int, batch: int = 1) -> Case:
    return one(
        operator, normal(length, batch, 64), weights(1, gates * 128, 64), weights(1, gates * 128, 128), hidden_size=128
    )


def boxes(count: int) -> np.ndarray:
    """Within an image of 100 by 100."""
    corner = uniform(0, 60, count, 2)
    return np.hstack([corner, corner + uniform(2, 40, count, 2)])


def roi_align(count: int, channels: int, **attributes: Any) -> Case:
    operands = (normal(1, channels, 100, 100), boxes(count), np.zeros(count, np.int64))
    return one("RoiAlign", *operands, output_height=7, output_width=7, **attributes)
