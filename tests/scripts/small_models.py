"""Writes small ONNX models for the tests of the Python package and of the server.

Usage: small_models.py FOLDER
"""

import sys
from pathlib import Path

import onnx
import onnx.parser

TABLE = ", ".join(str(value) for value in range(1, 21))
DIAGONAL = ", ".join("0" if position % 17 else "1.0001" for position in range(256))
TEXTS = {
    # For each token its row of a table of ten, and for each sentence the sum of the rows that the mask lets through.
    "embed": f"""
        (int64[batch, length] ids, float[batch, length] mask) => (float[a, b, 2] tokens, float[c, 2] total)
        <float[10, 2] table = {{{TABLE}}}, int64[1] one = {{1}}, int64[1] two = {{2}}> {{
            tokens = Gather(table, ids)
            weights = Unsqueeze(mask, two)
            kept = Mul(tokens, weights)
            total = ReduceSum<keepdims = 0>(kept, one)
        }}""",
    # Takes as long as `trips` says. Each trip adds one.
    "count": """
        (int64 trips, float[n] x) => (float[n] y) <bool always = {1}> {
            y = Loop(trips, always, x) <body = step (int64 i, bool go, float[n] a) => (bool again, float[n] b) {
                again = Identity(go)
                one = Constant<value = float {1}>()
                b = Add(a, one)
            }>
        }""",
    "divide": """
        (float[batch, 2] x, float[batch, 2] y) => (float[batch, 2] quotient, float16[batch, 2] half) {
            quotient = Div(x, y)
            half = Cast<to = 10>(quotient)
        }""",
    # `scale` has a default, and is one for a whole batch.
    "scale": "(float[batch, 2] x, float scale) => (float[batch, 2] y) <float scale = {2}> { y = Mul(x, scale) }",
    "offset": "(float[batch, 2] x, float offset) => (float[batch, 2] y) { y = Add(x, offset) }",
    "one_row": "(float[1, 2] x) => (float[1, 2] y) { y = Relu(x) }",
    "doubled_length": "(float[batch, n] x) => (float[batch, m] y) { y = Concat<axis = 1>(x, x) }",
    "softmax": "(float[batch, n] x) => (float[batch, n] y) { y = Softmax(x) }",
    "product": f"(float[n, 16] x) => (float[n, 16] y) <float[16, 16] w = {{{DIAGONAL}}}> {{ y = MatMul(x, w) }}",
    # The running sums of all that `x` has held.
    "cache": """
        (float[batch, new, 2] x, float[batch, length, 2] past) => (float[batch, all, 2] y, float[batch, all, 2] present)
        <int64 one = {1}> {
            present = Concat<axis = 1>(past, x)
            y = CumSum(present, one)
        }""",
    "recurrence": """
        (float[batch, 2] x, float[batch, 2] before) => (float[batch, 2] y, float[batch, 2] after) {
            after = Add(before, x)
            y = Neg(after)
        }""",
    "any_shape": "(bool[] x) => (bool[] y) { y = Not(x) }",
}


def write_all(folder: Path) -> None:
    for name, text in TEXTS.items():
        model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 18]> {name} {text}')
        model.producer_name, model.model_version = "tests", 3
        model.metadata_props.add(key="labels", value="α\nβ")
        onnx.save(model, folder / f"{name}.onnx")


if __name__ == "__main__":
    write_all(Path(sys.argv[1]))
