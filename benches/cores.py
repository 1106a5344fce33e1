"""Time megenginelite and ONNX Runtime in turns on a machine with many cores. Needs numpy and onnxruntime.

Each case is a folder that export.py wrote. On one thread, several cases run at once, on cores of their own.
"""

import argparse
import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from benches.case import BINARY, TIME_PEER, Case, output_of
from benches.report import table

SECONDS = 0.3


def measure(time_peer: Path, threads: int, case: Case) -> str:
    peer = output_of([sys.executable, time_peer, "onnxruntime", case.folder, str(threads), str(SECONDS)])
    theirs = json.loads(peer)["median_ms"]
    ours = case.median_ms(threads, max(5, round(SECONDS * 1e3 / theirs)))
    return f"{ours:.1f} ms, {theirs / ours:.2f}x"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", type=Path, nargs="+")
    parser.add_argument("--binary", type=Path, default=BINARY)
    parser.add_argument("--time-peer", type=Path, default=TIME_PEER)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 4, 16])
    args = parser.parse_args()
    cases = [Case(folder, args.binary) for folder in args.cases]
    columns = [[case.folder.parent.name for case in cases], [case.folder.name for case in cases]]
    for threads in args.threads:
        with ThreadPoolExecutor(max(1, len(os.sched_getaffinity(0)) // 3) if threads == 1 else 1) as pool:
            columns.append(list(pool.map(partial(measure, args.time_peer, threads), cases)))
    header = ["Model", "Batch", *(f"{threads} thread{'s' * (threads > 1)}" for threads in args.threads)]
    print(table(header, [list(cells) for cells in zip(*columns, strict=True)]))


if __name__ == "__main__":
    main()
