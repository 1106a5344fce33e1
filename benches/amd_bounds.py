"""Print the share of an AMD GPU's peak that our kernels' instructions allow. It is an upper bound, not a speed.

Each workload is compiled by AMD's hiprtc, and the first tile of each launch runs on the emulator of tests/hip-standin.
A launch takes at least as long as its busiest unit (vector, matrix or shared memory) needs on the compute unit that
gets the most blocks. Memory, latency and the cost of launching are ignored.
"""

import argparse
import json
import math
import os
import re
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

Launch = dict[str, Any]


class Card(NamedTuple):
    compute_units: int
    gigahertz: float
    # A compute unit's operations in a cycle, by the type multiplied.
    peak: dict[str, int]
    # Its cycles for a wave's vector instruction.
    vector_cycles: float


CARDS = {
    "gfx906": Card(60, 1.725, {"f32": 128, "f16": 256, "i8": 512}, 1),  # MI50
    "gfx942": Card(304, 2.1, {"f32": 256, "f16": 2048, "i8": 4096}, 1),  # MI300X
    "gfx1100": Card(96, 2.5, {"f32": 256, "f16": 512, "i8": 512}, 0.5),  # RX 7900 XTX
}
QUARTER_RATE = re.compile(r"v_(exp|log|rcp|rsq|sqrt|mul_(lo|hi)_[ui]32|mad_[ui]64)")
MATRIX = re.compile(r"v_(mfma|wmma)_\w32_16x16x(\d+)_?(\w+)")


def unit_cycles(launch: Launch, card: Card) -> dict[str, float]:
    """For one block."""
    vector = matrix = 0.0
    for name, count in launch["instructions"].items():
        if found := MATRIX.match(name):
            kind, depth, dtype = found.groups()
            dtype = "i8" if dtype.endswith("8") else dtype.removeprefix("b")
            cycles = 2 * 16 * 16 * int(depth) / card.peak[dtype]
            matrix += count * cycles
            # Vector instructions run beside MFMA on f16 and bytes, once it is issued, and beside nothing else.
            vector += count * (1 if kind == "mfma" and dtype != "f32" else cycles)
        elif name.startswith("v_"):
            vector += count * card.vector_cycles * (4 if QUARTER_RATE.match(name) else 1)
    blocks = launch["grid"][1]
    return {"vector": vector / blocks, "matrix": matrix / blocks, "shared": launch["shared_cycles"] / blocks}


def least_cycles(launch: Launch, card: Card) -> float:
    return math.ceil(math.prod(launch["grid"]) / card.compute_units) * max(unit_cycles(launch, card).values())


class Workload:
    def __init__(self, name: str, multiplies: str) -> None:
        self.name, self.multiplies, self.operations = name, multiplies, 0
        self.graph = helper.make_graph([], "workload", [], [])
        self.inputs: dict[str, Any] = {}
        self.options: list[str] = []

    def input(self, dtype: int, *shape: int) -> str:
        name = f"input{len(self.inputs)}"
        # How often attention rescales its sums depends on the data.
        values = np.random.default_rng(len(self.inputs)).standard_normal(shape, "float32")
        self.inputs[name] = (values if dtype != TensorProto.UINT8 else abs(values)).astype(
            helper.tensor_dtype_to_np_dtype(dtype)
        )
        self.graph.input.append(helper.make_tensor_value_info(name, dtype, shape))
        return name

    def constant(self, values: Any) -> str:
        self.graph.initializer.append(numpy_helper.from_array(values, f"constant{len(self.graph.initializer)}"))
        return str(self.graph.initializer[-1].name)

    def node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        name = f"node{len(self.graph.node)}"
        self.graph.node.append(helper.make_node(operator, inputs, [name], **attributes))
        return name

    def save(self, folder: Path) -> None:
        self.graph.output.append(helper.make_empty_tensor_value_info(self.graph.node[-1].output[0]))
        onnx.save(helper.make_model(self.graph, opset_imports=[helper.make_opsetid("", 17)]), folder / "model.onnx")
        np.savez(folder / "inputs.npz", **self.inputs)


def product(name: str, left: int, right: int, multiplies: str) -> Workload:
    work, order = Workload(f"{name} product, 4096³", multiplies), 4096
    a, b = work.input(left, order, order), work.node("Transpose", work.input(right, order, order))
    work.node("MatMulInteger" if multiplies == "i8" else "MatMul", a, b)
    work.operations = 2 * order**3
    return work


def attention(batch: int, heads: int, length: int, size: int) -> Workload:
    work = Workload(f"attention, f16, {batch} x {heads} x {length} x {size}", "f16")
    q, k, v = (
        work.node("Transpose", work.input(TensorProto.FLOAT16, batch, length, heads, size), perm=order)
        for order in ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3])
    )
    scores = work.node("Mul", work.node("MatMul", q, k), work.constant(np.array(size**-0.5, "float16")))
    work.node("Transpose", work.node("MatMul", work.node("Softmax", scores), v), perm=[0, 2, 1, 3])
    work.operations = 4 * batch * heads * length**2 * size
    return work


def resnet50(batch: int) -> Workload:
    work, random = Workload(f"ResNet-50, f16, batch {batch}", "f16"), np.random.default_rng(0)
    work.options = ["--precision", "f16"]

    def weights(pixels: int, *shape: int) -> tuple[str, str]:
        work.operations += 2 * batch * pixels * math.prod(shape)
        return work.constant(random.random(shape, "float32") / 64), work.constant(random.random(shape[0], "float32"))

    def conv(data: str, before: int, after: int, size: int, stride: int, side: int) -> str:
        filters = weights(side**2, after, before, size, size)
        return work.node("Conv", data, *filters, strides=[stride] * 2, pads=[size // 2] * 4)

    data = work.node("Relu", conv(work.input(TensorProto.FLOAT, batch, 3, 224, 224), 3, 64, 7, 2, 112))
    data, channels, side = work.node("MaxPool", data, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4), 64, 56
    for width in [64] * 3 + [128] * 4 + [256] * 6 + [512] * 3:
        stride = 2 if channels == 2 * width else 1
        body = work.node("Relu", conv(data, channels, width, 1, 1, side))
        side //= stride
        body = conv(work.node("Relu", conv(body, width, width, 3, stride, side)), width, 4 * width, 1, 1, side)
        skip = data if channels == 4 * width else conv(data, channels, 4 * width, 1, stride, side)
        data, channels = work.node("Relu", work.node("Add", body, skip)), 4 * width
    work.node("Gemm", work.node("Flatten", work.node("GlobalAveragePool", data)), *weights(1, 1000, 2048), transB=1)
    return work


def workloads() -> Iterator[Workload]:
    yield product("f16", TensorProto.FLOAT16, TensorProto.FLOAT16, "f16")
    yield product("f32", TensorProto.FLOAT, TensorProto.FLOAT, "f32")
    yield product("i8", TensorProto.INT8, TensorProto.INT8, "i8")
    yield product("u8", TensorProto.UINT8, TensorProto.INT8, "i8")
    yield resnet50(32)
    yield attention(32, 12, 512, 64)
    yield attention(1, 16, 4096, 128)


def profile(work: Workload, folder: Path, target: str, options: argparse.Namespace) -> list[Launch]:
    log = folder / f"{target}.jsonl"
    environment = os.environ | {
        "MEGENGINELITE_HIP_LIBRARY": str(options.build / "libhip_standin.so"),
        "MEGENGINELITE_HIPRTC_LIBRARY": str(options.tools / "hip6/lib/libamdhip64.so.6"),
        "HIP_STANDIN_OBJDUMP": str(options.tools / "llvm/bin/llvm-objdump"),
        "HIP_STANDIN_TARGETS": target,
        "HIP_STANDIN_PROFILE": str(log),
    }
    command = [options.build / "megenginelite", "run", folder / "model.onnx", "--input", folder / "inputs.npz"]
    command += ["--device", "hip:0", "--no-cpu-fallback", "--output", folder / "outputs.npz"]
    command += work.options
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    if done.returncode:
        raise SystemExit(done.stderr)
    launches = [json.loads(line) for line in log.read_text().splitlines()]
    # The weights are packed while loading. The last pack before any other kernel is the input's.
    while len(launches) > 1 and launches[1]["kernel"].startswith("pack"):
        del launches[0]
    return launches


def main() -> None:
    cache = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("target/debug"), help="holds the command and the stand-in")
    parser.add_argument("--tools", type=Path, default=cache / "megenginelite-ci", help="as .ci/install fills it")
    parser.add_argument("--targets", nargs="+", choices=CARDS, default=list(CARDS))
    parser.add_argument("--only", default="", help="a pattern for the workloads' names")
    parser.add_argument("--launches", action="store_true", help="also show each launch's units and instructions")
    options = parser.parse_args()

    print("| Bound, % of peak |", " | ".join(options.targets), "|\n| --- |" + " ---: |" * len(options.targets))
    for work in workloads():
        if not re.search(options.only, work.name):
            continue
        shares = []
        with tempfile.TemporaryDirectory() as folder:
            work.save(Path(folder))
            for target in options.targets:
                card, launches = CARDS[target], profile(work, Path(folder), target, options)
                cycles = sum(least_cycles(launch, card) for launch in launches)
                shares.append(100 * work.operations / (card.compute_units * card.peak[work.multiplies] * cycles))
                for launch in launches if options.launches else []:
                    least = least_cycles(launch, card) / card.gigahertz / 1e3
                    print(json.dumps({"target": target, "microseconds": least, **unit_cycles(launch, card), **launch}))
        print(f"| {work.name} |", " | ".join(f"{share:.0f}" for share in shares), "|", flush=True)


if __name__ == "__main__":
    main()
