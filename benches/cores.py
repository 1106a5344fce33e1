"""Time megenginelite and ONNX Runtime in turns on a machine with many cores. Needs numpy and onnxruntime.

Each case is a folder that export.py wrote. A cell gives our time, and the speed-up over the peer.
"""

import argparse
import json
import sys
from pathlib import Path

from case import BINARY, TIME_PEER, Case, output_of
from report import table

SECONDS = 0.3


def measure(args: argparse.Namespace, threads: int, case: Case) -> str:
    ours = theirs = float("inf")
    for _ in range(args.rounds):
        peer = output_of([sys.executable, TIME_PEER, "onnxruntime", case.folder, str(threads), str(SECONDS)])
        theirs = min(theirs, json.loads(peer)["median_ms"])
        ours = min(ours, case.median_ms(threads, max(5, round(SECONDS * 1e3 / theirs))))
    return f"{ours:.1f} ms, {theirs / ours:.2f}x"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", type=Path, nargs="+")
    parser.add_argument("--binary", type=Path, default=BINARY)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 4, 16])
    parser.add_argument("--rounds", type=int, default=3, help="each side's best counts")
    args = parser.parse_args()
    header = ["Model", "Batch", *(f"{threads} thread{'s' * (threads > 1)}" for threads in args.threads)]
    print(table(header, []))
    for folder in args.cases:
        cells = [measure(args, threads, Case(folder, args.binary)) for threads in args.threads]
        print(f"| {' | '.join([folder.parent.name, folder.name, *cells])} |", flush=True)


if __name__ == "__main__":
    main()
