"""Builds small ONNX models with inputs, and finds the outputs that they must give."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnx.parser
import onnxruntime
from cases import Feeds
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

RANDOM = np.random.default_rng(0)
MICROSOFT, ML = "com.microsoft", "ai.onnx.ml"


class Case(NamedTuple):
    model: onnx.ModelProto
    feeds: Feeds
    expected: list[np.ndarray] | None = None  # ONNX Runtime's outputs, unless given


def run(case: Case) -> list[np.ndarray]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(case.model.SerializeToString(), options).run(None, case.feeds)


def expecting(outputs: list[np.ndarray], cases: Iterator[Case]) -> Iterator[Case]:
    return (case._replace(expected=outputs) for case in cases)


def by_reference(cases: Iterator[Case]) -> Iterator[Case]:
    for case in cases:
        outputs: Any = ReferenceEvaluator(case.model).run(None, case.feeds)
        yield case._replace(expected=outputs)


def normal(*shape: int) -> np.ndarray:
    return np.asarray(RANDOM.standard_normal(shape), np.float32)


def integers(low: int, high: int, *shape: int, dtype: Any = np.int64) -> np.ndarray:
    return np.asarray(RANDOM.integers(low, high, shape), dtype)


def f32(values: Any) -> np.ndarray:
    return np.array(values, np.float32)


def i32(values: Any) -> np.ndarray:
    return np.array(values, np.int32)


def i64(values: Any) -> np.ndarray:
    return np.array(values, np.int64)


def pick(*choices: Any) -> Any:
    return choices[RANDOM.integers(len(choices))]


def node(operator: str, opset: int | str, /, *inputs: Any, **attributes: Any) -> Iterator[Case]:
    """One node, twice: with every input fed, and with all but the first stored in the file. `outputs` names them."""
    outputs = attributes.pop("outputs", "y")
    names = ["" if array is None else f"x{index}" for index, array in enumerate(inputs)]
    arrays = {name: np.asarray(array) for name, array in zip(names, inputs) if name}
    domain, version = (opset, 17) if isinstance(opset, str) else ("", opset)
    call = helper.make_node(operator, names, outputs.split(","), domain=domain, **attributes)
    results = [helper.make_empty_tensor_value_info(name) for name in call.output if name]
    for count in sorted({min(1, len(arrays)), len(arrays)}):
        feeds = dict(list(arrays.items())[:count])
        stored = [numpy_helper.from_array(array, name) for name, array in arrays.items() if name not in feeds]
        declared = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
            for name, array in feeds.items()
        ]
        opsets = [helper.make_opsetid("", version), helper.make_opsetid(MICROSOFT, 1), helper.make_opsetid(ML, 3)]
        graph = helper.make_graph([call], operator, declared, results, stored)
        yield Case(helper.make_model(graph, opset_imports=opsets, ir_version=10), feeds)


def text(source: str, *feeds: Feeds) -> Iterator[Case]:
    header = '<ir_version: 10, opset_import: ["" : 18, "local" : 1]>'
    return (Case(onnx.parser.parse_model(header + source), feed) for feed in feeds)
