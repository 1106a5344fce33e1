"""Write the corpus, with MegEngine Lite on the CPU as the oracle.

Needs Python 3.10 with megengine==1.13.0, numpy<1.24, flatbuffers, cryptography and xxhash.
A result passes when |actual - expected| <= atol + rtol * |expected| everywhere.
"""

import argparse
from pathlib import Path

import random_dense  # noqa: F401 (registers its families)
import random_tensor  # noqa: F401
import random_vision  # noqa: F401
from api_cases import api_cases
from model_cases import compressed_cases, format_cases, layout_pass_cases, net_cases
from operator_cases import algebra_cases, conv_cases, elemwise_cases, layout_cases, precision_cases
from oracle import NAIVE, write_all
from writer import random_cases


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--match", default="", help="rebuild only the cases whose folder matches this pattern")
    parser.add_argument("--sweep", type=int, help="write only random cases, this many of each family")
    parser.add_argument(
        "--optimized", action="store_true", help="sweep on MegEngine's fast kernels, not its plain ones"
    )
    args = parser.parse_args()
    if args.sweep:
        cases = list(random_cases(range(1, args.sweep + 1), {} if args.optimized else NAIVE))
    else:
        operators = (elemwise_cases, conv_cases, algebra_cases, layout_cases, precision_cases, api_cases)
        groups = (*operators, net_cases, layout_pass_cases, format_cases, compressed_cases)
        cases = [*(case for group in groups for case in group()), *random_cases(range(1), NAIVE)]
    write_all(cases, args.folder, args.match)


if __name__ == "__main__":
    main()
