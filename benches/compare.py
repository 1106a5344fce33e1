"""Time megenginelite and its CPU peers in turns, and write the tables and the chart of docs/benchmarks.md.

Run it on an idle machine, after `cargo build --release`, with a Python that has numpy, onnxruntime and openvino.
Each zoo is a folder of cases: a model, its `in.NAME.npy` and its `out.NAME.npy`. A zoo that is left out is skipped.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from case import BINARY, ROOT, TIME_PEER, Case, output_of
from report import Row, Start, write

US = "megenginelite"

# The time from creating a session to its first result, and the memory that this adds to the interpreter's.
ONNXRUNTIME_START = """
import json, resource, sys, time, numpy, onnxruntime
peak = lambda: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
feeds = {name: numpy.load(path) for name, path in json.loads(sys.argv[2]).items()}
before, start = peak(), time.perf_counter()
onnxruntime.InferenceSession(sys.argv[1]).run(None, feeds)
print(json.dumps({"ms": (time.perf_counter() - start) * 1e3, "bytes": peak() - before}))
"""


def measure(args: argparse.Namespace, zoo: str, case: Case, peers: list[str], threads: int) -> Row:
    """A peer that hangs, as MegEngine Lite with nchw88 does on some AMD processors, is taken out of `peers`.

    Lite at its defaults then takes its place.
    """
    python = args.lite_python if zoo == "mge" else sys.executable
    times: dict[str, list[float]] = defaultdict(list)
    errors = {US: case.error(f"--threads={threads}")}
    for _ in range(args.close_rounds if zoo == "onnx" else args.rounds):
        for peer in (waiting := list(peers)):
            command = [python, TIME_PEER, peer, case.folder, str(threads), str(args.seconds)]
            try:
                result = json.loads(output_of(command, args.timeout).splitlines()[-1])
            except subprocess.TimeoutExpired:
                print(f"{peer} gave no answer on {case.folder} in {args.timeout} s, and is not asked again")
                peers.remove(peer)
                if peer == "lite-nchw88":
                    peers.append("lite")
                    waiting.append("lite")
                continue
            times[peer].append(result["median_ms"])
            errors[peer] = result["error"]
        if not peers:
            sys.exit("no peer is left to compare with")
        runs = max(5, round(args.seconds * 1e3 / min(times[US] or times[peers[0]])))
        times[US].append(case.median_ms(threads, runs))
    best = {name: min(values) for name, values in times.items()}
    row = Row(zoo, case.folder.name, threads, best.pop(US), best, case.operations(), errors.pop(US), errors)
    print(f"{zoo} {row.model}, {threads} thread(s): {row.ms:.2f} ms, {row.speedup:.2f}x {row.peers}", flush=True)
    return row


def measure_start(case: Case) -> Start:
    ours, theirs = [], []
    for _ in range(9):
        start = time.perf_counter()
        process = subprocess.Popen(case.command("run"), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit(f"{case.model} did not run")
        ours.append({"ms": (time.perf_counter() - start) * 1e3, "bytes": usage.ru_maxrss * 1024})
        theirs.append(
            json.loads(output_of([sys.executable, "-c", ONNXRUNTIME_START, case.model, json.dumps(case.inputs)]))
        )

    def median(results: list[Any], key: str) -> float:
        return float(np.median([result[key] for result in results]))

    size = case.model.stat().st_size
    return Start(median(ours, "ms"), median(theirs, "ms"), median(ours, "bytes") / size, median(theirs, "bytes") / size)


def peak_gflops() -> float:
    with tempfile.TemporaryDirectory() as scratch:
        output_of(["rustc", "-O", "--edition=2024", ROOT / "benches/peak.rs", "-o", f"{scratch}/peak"])
        return float(output_of([f"{scratch}/peak"]))


def describe(args: argparse.Namespace, peak: float) -> str:
    processor = next(line for line in Path("/proc/cpuinfo").read_text().splitlines() if line.startswith("model name"))
    arch = next(
        it["arch"] for it in json.loads(output_of([args.binary, "devices", "--json"])) if it["id"].startswith("cpu")
    )
    version = "import sys, importlib.metadata as m; print(', '.join(f'{p} {m.version(p)}' for p in sys.argv[1:]))"
    versions = [output_of([sys.executable, "-c", version, "onnxruntime", "openvino"]).strip()]
    if args.mge_zoo:
        versions.append(output_of([args.lite_python, "-c", version, "megengine"]).strip())
    return (
        f"{processor.partition(':')[2].strip()}, {len(os.sched_getaffinity(0))} cores, {arch}; one core's measured "
        f"FMA peak is {peak:.0f} GFLOP/s. Peers: {', '.join(versions)}."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--onnx-zoo", type=Path, help="from make_onnx_zoo.py")
    parser.add_argument("--mge-zoo", type=Path, help="from tests/corpus/generator/make_zoo.py")
    parser.add_argument("--int8-zoo", type=Path, help="from make_onnx_zoo.py")
    parser.add_argument("--lite-python", default=sys.executable, help="a Python that has megengine")
    parser.add_argument("--binary", type=Path, default=BINARY)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--rounds", type=int, default=4)
    parser.add_argument("--close-rounds", type=int, default=10, help="for the ONNX zoo, where noise can hide the lead")
    parser.add_argument("--seconds", type=float, default=0.5, help="of each turn")
    parser.add_argument("--timeout", type=float, default=25, help="seconds after which a peer has hung")
    parser.add_argument("--docs", type=Path, default=ROOT / "docs", help="where benchmarks.md is")
    args = parser.parse_args()

    zoos = [
        ("onnx", args.onnx_zoo, ["onnxruntime", "openvino"]),
        ("mge", args.mge_zoo, ["lite-nchw88"]),
        ("int8", args.int8_zoo, ["onnxruntime"]),
    ]
    cases = [
        (zoo, Case(model.parent, args.binary), peers)
        for zoo, folder, peers in zoos
        for model in (sorted(folder.rglob("model.*")) if folder else [])
    ]
    if not cases:
        parser.error("no zoo with a model in it was given")
    peak = peak_gflops()
    machine = describe(args, peak)
    rows = [measure(args, *case, threads) for case in cases for threads in args.threads]
    starts = [measure_start(case) for zoo, case, _ in cases if (zoo, case.folder.name) == ("onnx", "resnet50")]
    print(write(args.docs, machine, peak, rows, starts))


if __name__ == "__main__":
    main()
