"""Check cases against their stored outputs on a GPU, and time them there.

Each case is a folder with a model, its `in.NAME.npy` and its `out.NAME.npy`, as export.py writes. A row gives the
median time with the data on the device, the largest error as a share of the largest stored output, and the time that a
whole `run` process takes on an empty and on a warm kernel cache. No operator may run on the CPU.
"""

import argparse
import os
import tempfile
import time
from pathlib import Path

from case import BINARY, Case


def measure(case: Case, precision: str) -> str:
    flags = [f"--precision={precision}", "--no-cpu-fallback"]
    with tempfile.TemporaryDirectory() as cache:
        os.environ["MEGENGINELITE_CACHE_DIR"] = cache
        starts = []
        for _ in ("empty cache", "warm cache"):
            start = time.perf_counter()
            error = case.error(*flags)
            starts.append(time.perf_counter() - start)
        median = case.bench(*flags, "--resident", "--runs=200")["median_ms"]
    return f"{median:.3f} ms, error {error:.1e}, first result {starts[0]:.1f} s cold, {starts[1]:.1f} s warm"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", type=Path, nargs="+")
    parser.add_argument("--binary", type=Path, default=BINARY)
    parser.add_argument("--device", default="cuda:0")
    parser.add_argument("--precisions", nargs="+", default=["f16"])
    args = parser.parse_args()
    for folder in args.cases:
        for precision in args.precisions:
            print(f"{folder} {precision}: {measure(Case(folder, args.binary, args.device), precision)}", flush=True)


if __name__ == "__main__":
    main()
