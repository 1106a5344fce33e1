"""Show that time and memory grow in step with a model's nodes, and with its batch.

Usage: python benches/scaling.py [BINARY]      Needs numpy and onnx. Each figure is the least of three processes.
"""

import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from onnx import TensorProto, helper, numpy_helper, save

WIDTH = 32


def write_chain(path: Path, nodes: int) -> None:
    """Residual blocks of four nodes, each with weights of its own."""
    rng = np.random.default_rng(0)
    graph, weights = [], []
    for n in range(nodes // 4):
        weights.append(numpy_helper.from_array(rng.normal(0, 0.1, (WIDTH, WIDTH)).astype("f4"), f"w{n}"))
        graph += [
            helper.make_node("MatMul", [f"x{n}", f"w{n}"], [f"p{n}"]),
            helper.make_node("Relu", [f"p{n}"], [f"r{n}"]),
            helper.make_node("Add", [f"r{n}", f"x{n}"], [f"s{n}"]),
            helper.make_node("Softmax", [f"s{n}"], [f"x{n + 1}"]),
        ]
    ends = [[helper.make_tensor_value_info(f"x{n}", TensorProto.FLOAT, ["batch", WIDTH])] for n in (0, nodes // 4)]
    model = helper.make_graph(graph, "chain", ends[0], ends[1], weights)
    save(helper.make_model(model, opset_imports=[helper.make_opsetid("", 17)]), path)


def measure(binary: str, model: Path, batch: int) -> list[float]:
    command = [binary, "bench", str(model), f"--shape=x0={batch}x{WIDTH}", "--device=cpu", "--threads=1", "--runs=5"]
    with subprocess.Popen([*command, "--json"], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        assert process.stdout
        report = json.load(process.stdout)
        usage = os.wait4(process.pid, 0)[2]
    return [report["load_ms"], report["first_ms"], report["median_ms"], usage.ru_maxrss / 1024]


def main(binary: str = "target/release/megenginelite") -> None:
    print("| Nodes | Batch | Load, ms | First run, ms | Later runs, ms | Peak memory, MB |\n" + "|--:" * 6 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        for nodes, batch in ((20_000, 1), (200_000, 1), (40, 100_000), (40, 1_000_000)):
            model = Path(scratch, "chain.onnx")
            # In a child, since a process starts with the peak memory of the one that forked it.
            writer = multiprocessing.Process(target=write_chain, args=(model, nodes))
            writer.start()
            writer.join()
            least = np.min([measure(binary, model, batch) for _ in range(3)], axis=0)
            print(f"| {nodes:,} | {batch:,} | " + " | ".join(f"{figure:,.1f}" for figure in least) + " |")


if __name__ == "__main__":
    main(*sys.argv[1:])
