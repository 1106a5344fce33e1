"""Time `megenginelite serve` on MiniLM with sentences of 6 to 64 tokens: without batching, with it, and overloaded.

Needs: numpy onnx, and the client from `cargo build --release --bench serve_load`. Other flags go to `serve`.
With no --model it has seeded weights and two forms: one gives a vector for each token, and one their mean.
"""

import argparse
import re
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx
import onnx.parser

WIDTH, HEADS, HIDDEN, LAYERS = 384, 12, 1536, 6
BATCHING = ["--batch", "minilm", "--pad"]


def write_minilm(path: Path, pooled: bool) -> Path:
    random = np.random.default_rng(0)
    constants: list[onnx.TensorProto] = []
    lines: list[str] = []

    def constant(values: object, dtype: str = "f4") -> str:
        constants.append(onnx.numpy_helper.from_array(np.asarray(values, dtype), f"constant{len(constants)}"))
        return str(constants[-1].name)

    def weights(*shape: int) -> str:
        return constant(random.normal(0, 0.02, shape))

    def node(operator: str, *inputs: str) -> str:
        lines.append(f"node{len(lines)} = {operator}({', '.join(inputs)})")
        return f"node{len(lines) - 1}"

    def linear(x: str, before: int = WIDTH, after: int = WIDTH) -> str:
        return node("Add", node("MatMul", x, weights(before, after)), weights(after))

    def norm(x: str, y: str) -> str:
        return node("LayerNormalization", node("Add", x, y), constant(np.ones(WIDTH)), weights(WIDTH))

    def heads(x: str, order: list[int]) -> str:
        return node(f"Transpose<perm = {order}>", node("Reshape", linear(x), constant([0, 0, HEADS, -1], "i8")))

    length = node("Shape<start = 1>", "input_ids")
    positions = node("Slice", weights(512, WIDTH), constant([0], "i8"), length)
    words, kinds = (
        node("Gather", weights(30522, WIDTH), "input_ids"),
        node("Gather", weights(2, WIDTH), "token_type_ids"),
    )
    x, seen = norm(node("Add", words, kinds), positions), node("Cast<to = 1>", "attention_mask")
    mask = node("Mul", node("Sub", constant(1), node("Unsqueeze", seen, constant([1, 2], "i8"))), constant(-1e4))
    for _ in range(LAYERS):
        scores = node("MatMul", heads(x, [0, 2, 1, 3]), heads(x, [0, 2, 3, 1]))
        shares = node("Softmax", node("Add", node("Div", scores, constant((WIDTH // HEADS) ** 0.5)), mask))
        mixed = node("Transpose<perm = [0, 2, 1, 3]>", node("MatMul", shares, heads(x, [0, 2, 1, 3])))
        x = norm(linear(node("Reshape", mixed, constant([0, 0, WIDTH], "i8"))), x)
        x = norm(linear(node("Gelu", linear(x, after=HIDDEN)), before=HIDDEN), x)
    if pooled:
        seen, along = node("Unsqueeze", seen, constant([2], "i8")), constant([1], "i8")
        x = node("Div", *(node("ReduceSum<keepdims = 0>", part, along) for part in (node("Mul", x, seen), seen)))

    inputs = ", ".join(f"int64[batch, length] {name}" for name in ("input_ids", "attention_mask", "token_type_ids"))
    output = f"float[batch, {'' if pooled else 'length, '}{WIDTH}] {x}"
    graph = f"minilm ({inputs}) => ({output}) {{ {' '.join(lines)} }}"
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 20]> {graph}')
    model.graph.initializer.extend(constants)
    onnx.save(model, path)
    return path


@contextmanager
def serving(command: list[str]) -> Iterator[tuple[str, int]]:
    """The address and the process of a server that is ready."""
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            found = re.search(r"serving http://([\d.:]+)", server.stdout.readline() if server.stdout else "")
            if not found:
                raise SystemExit("the server did not start")
            yield found[1], server.pid
        finally:
            server.terminate()


def peak_megabytes(process: int) -> int:
    return int(re.findall(r"VmHWM:\s+(\d+)", Path(f"/proc/{process}/status").read_text())[0]) // 1024


def measure(model: Path, options: argparse.Namespace, flags: list[str]) -> None:
    def load(address: str, clients: int, pause_ms: int = 0) -> str:
        command = [options.client, address, "minilm", *map(str, (clients, options.seconds, pause_ms))]
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()

    serve = [options.command, "serve", str(model), "--name", "minilm", "--listen", "127.0.0.1:0", *flags]
    rates = []
    for name, more, rows in (("no batching", [], "1"), ("batching", BATCHING, "1..64")):
        with serving([*serve, *more, "--shape", f"input_ids={rows}x6..64"]) as (address, _):
            report = load(address, 64)
            rates.append(float(report.split()[0]))
            print(f"{model.stem}, 64 clients, {name}: {report}", flush=True)
    print(f"{model.stem}: batching serves {rates[1] / rates[0]:.1f} times as many")

    # Without batching, or the clients could not offer ten times what is served. Each pauses between its requests.
    clients, queue = 512, 64
    pause_ms = int((clients - 2 * queue) / (12 * rates[0]) * 1e3)
    with serving([*serve, "--shape", "input_ids=1x6..64", "--queue", str(queue)]) as (address, process):
        for _ in range(4):
            report = load(address, clients, pause_ms)
            print(f"{model.stem}, overloaded: {report}; at most {peak_megabytes(process)} MB so far", flush=True)


def main() -> None:
    built = [path for path in Path("target/release/deps").glob("serve_load-*") if not path.suffix]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--command", default="target/release/megenginelite")
    parser.add_argument(
        "--client", default=max(built, key=lambda path: path.stat().st_mtime, default=None), required=not built
    )
    parser.add_argument("--model", type=Path, help="one with BERT's three inputs")
    parser.add_argument("--seconds", type=float, default=5)
    options, flags = parser.parse_known_args()
    if options.model:
        return measure(options.model, options, flags)
    with tempfile.TemporaryDirectory() as folder:
        for name in ("tokens", "mean"):
            measure(write_minilm(Path(folder, f"{name}.onnx"), pooled=name == "mean"), options, flags)


if __name__ == "__main__":
    main()
