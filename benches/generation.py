"""Time decoding on a GPU for a decoder with the shape of Llama 2 7B, in 4 bits with seeded bytes.

Usage: generation.py BINARY FOLDER [LAYERS]      Needs: numpy onnx; nvidia-smi for the memory
The model is written as ONNX Runtime's model builder would: MatMulNBits in blocks of 32, GroupQueryAttention, and f16.
Its speed is set against the copy bandwidth that `selftest` reports.
"""

import json
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import onnx
from onnx import TensorProto, helper

WIDTH, HEADS, SIZE, HIDDEN, VOCABULARY, BLOCK, POSITIONS = 4096, 32, 128, 11008, 32000, 32, 4096
PROMPT, TOKENS = 128, 128


class Writer:
    def __init__(self, weights: BinaryIO) -> None:
        self.weights, self.random = weights, np.random.default_rng(0)
        self.nodes: list[onnx.NodeProto] = []
        self.tensors: list[TensorProto] = []
        self.bytes_per_token = 0

    def constant(self, array: np.ndarray) -> str:
        tensor = TensorProto(name=f"w{len(self.tensors)}", dims=array.shape, data_location=TensorProto.EXTERNAL)
        tensor.data_type = helper.np_dtype_to_tensor_dtype(array.dtype)
        for key, value in ("location", "weights.bin"), ("offset", self.weights.tell()), ("length", array.nbytes):
            tensor.external_data.add(key=key, value=str(value))
        self.weights.write(array.data)
        self.tensors.append(tensor)
        return tensor.name

    def node(self, operator: str, inputs: list[str], outputs: list[str] | None = None, **attributes: Any) -> str:
        domain, _, operator = operator.rpartition(".")
        outputs = outputs or [f"t{len(self.nodes)}"]
        self.nodes.append(helper.make_node(operator, inputs, outputs, domain=domain, **attributes))
        return outputs[0]

    def linear(self, x: str, depth: int, columns: int, output: list[str] | None = None) -> str:
        codes = self.random.integers(2**63, size=columns * depth // 16).view("u1").reshape(columns, -1, BLOCK // 2)
        scales = (self.random.standard_normal(columns * depth // BLOCK, "f4") / 5 / depth**0.5).astype("f2")
        self.bytes_per_token += codes.nbytes + scales.nbytes
        inputs = [x, self.constant(codes), self.constant(scales)]
        return self.node("com.microsoft.MatMulNBits", inputs, output, K=depth, N=columns, bits=4, block_size=BLOCK)

    def norm(self, x: str) -> str:
        return self.node("SimplifiedLayerNormalization", [x, self.constant(np.ones(WIDTH, "f2"))], epsilon=1e-5)

    def layer(self, x: str, number: int, shared: list[str]) -> str:
        past, present = ([f"{name}.{number}.{kind}" for kind in ("key", "value")] for name in CACHES)
        inputs = [self.linear(self.norm(x), WIDTH, 3 * WIDTH), "", "", *past, *shared]
        options = {"num_heads": HEADS, "kv_num_heads": HEADS, "do_rotary": 1}
        mixed = self.node("com.microsoft.GroupQueryAttention", inputs, [f"mixed{number}", *present], **options)
        x = self.node("Add", [x, self.linear(mixed, WIDTH, WIDTH)])
        normed = self.norm(x)
        gate, up = self.linear(normed, WIDTH, HIDDEN), self.linear(normed, WIDTH, HIDDEN)
        hidden = self.node("Mul", [self.node("Mul", [gate, self.node("Sigmoid", [gate])]), up])
        return self.node("Add", [x, self.linear(hidden, HIDDEN, WIDTH)])


CACHES = ("past_key_values", "present")


def write(folder: Path, layers: int) -> int:
    """Returns the bytes of weights that a token reads."""
    with (folder / "weights.bin").open("wb") as weights:
        model = Writer(weights)
        one = model.node("Constant", [], value_ints=[1])
        last = model.node("Sub", [model.node("ReduceSum", ["attention_mask", one]), one])
        total = model.node("Gather", [model.node("Shape", ["attention_mask"]), model.node("Constant", [], value_int=1)])
        angles = np.outer(np.arange(POSITIONS), 1e4 ** -(np.arange(SIZE // 2) / (SIZE // 2)))
        shared = [model.node("Cast", [length], to=TensorProto.INT32) for length in (last, total)]
        shared += [model.constant(turn(angles).astype("f2")) for turn in (np.cos, np.sin)]
        table = model.constant(model.random.standard_normal((VOCABULARY, WIDTH), "f4").astype("f2"))
        x = model.node("Gather", [table, "input_ids"])
        for number in range(layers):
            x = model.layer(x, number, shared)
        model.linear(model.norm(x), WIDTH, VOCABULARY, ["logits"])

    port, half = helper.make_tensor_value_info, TensorProto.FLOAT16
    inputs = [port("input_ids", TensorProto.INT64, ["batch", "new"])]
    inputs += [port("attention_mask", TensorProto.INT64, ["batch", "total"])]
    outputs = [port("logits", half, ["batch", "new", VOCABULARY])]
    for slot in [f"{number}.{kind}" for number in range(layers) for kind in ("key", "value")]:
        for ports, name, length in zip((inputs, outputs), CACHES, ("past", "total")):
            ports.append(port(f"{name}.{slot}", half, ["batch", HEADS, length, SIZE]))
    graph = helper.make_graph(model.nodes, "decoder", inputs, outputs, model.tensors)
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
    (folder / "model.onnx").write_bytes(helper.make_model(graph, opset_imports=opsets).SerializeToString())
    return model.bytes_per_token


def device_megabytes() -> float:
    query = ["nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
    return int(subprocess.check_output(query).split()[0]) * 2**20 / 1e6


def run_watching_memory(command: list[str]) -> tuple[Any, float]:
    with subprocess.Popen([*command, "--device", "cuda:0", "--json"], stdout=subprocess.PIPE) as process:
        peak = 0.0
        while process.poll() is None:
            peak = max(peak, device_megabytes())
            time.sleep(0.02)
        return json.loads(process.communicate()[0]), peak


def main(binary: str, folder: Path, layers: int) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    read = write(folder, layers)
    report, _ = run_watching_memory([binary, "selftest", "--filter", "copy"])
    copy = report["tests"][0]["bytes"] / report["tests"][0]["ms"] / 1e6
    bench = [binary, "bench", str(folder / "model.onnx"), "--prompt", str(PROMPT), "--generate", str(TOKENS)]
    _, context = run_watching_memory([binary, "bench", str(Path(__file__).parents[1] / "examples/models/digits.mge")])
    _, peak = run_watching_memory(bench)
    times = json.loads(subprocess.check_output([*bench, "--device", "cuda:0", "--json"]))
    rate, file = read / times["token_ms"] / 1e6, (folder / "weights.bin").stat().st_size / 1e6
    cache = 2 * layers * (PROMPT + TOKENS) * WIDTH * 2 / 1e6
    print(
        f"prompt {times['prefill_ms']:.1f} ms, token {times['token_ms']:.3f} ms (slowest {times['token_max_ms']:.3f})"
    )
    print(f"{read / 1e6:.0f} MB a token at {rate:.0f} GB/s, {rate / copy:.0%} of a copy's {copy:.0f} GB/s")
    print(f"the GPU holds at most {peak:.0f} MB: {context:.0f} as for any model, {cache:.0f} of cache,", end=" ")
    print(f"and {(peak - context - cache) / file:.2f} times the file's {file:.0f}")


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]) if len(sys.argv) > 3 else 32)
