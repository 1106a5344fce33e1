"""Weights that a model stores in blocks reach the CPU's kernels in that form.

Usage: test_packed.py BINARY CASES_DIR      The cases are from tests/onnx/make_operator_cases.py
"""

import platform
import subprocess
import sys
from pathlib import Path

import onnx
from onnx import numpy_helper


def expected_method(folder: Path) -> str | None:
    """A part of the name of a kernel that the case must use."""
    graph = onnx.load(folder / "model.onnx").graph
    stored = {tensor.name: tensor for tensor in graph.initializer}
    call = graph.node[0]
    if not stored:
        return None
    if call.op_type.endswith("MoE"):
        return "Gather (in place)"
    if call.op_type == "MatMulNBits" and len(call.input) > 4:
        groups = numpy_helper.to_array(stored[call.input[4]])
        if sorted(groups) != [column // 32 for column in range(groups.size)]:
            return None
    if any(attribute.name == "accuracy_level" and attribute.i == 4 for attribute in call.attribute):
        return "(int8" if platform.machine() == "x86_64" else None
    return "(packed"


def main(binary: str, root: Path) -> None:
    for family in ("grouped_columns", "accuracy_levels", "blocked_weights", "experts", "quantized_experts"):
        methods = {folder: method for folder in root.glob(f"{family}_*") if (method := expected_method(folder))}
        assert methods, f"no case of {family}"
        for folder, method in methods.items():
            plan = subprocess.check_output([binary, "info", folder / "model.onnx", "--device", "cpu"], text=True)
            assert method in plan, f"{folder.name} has no kernel with {method}:\n{plan}"


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
