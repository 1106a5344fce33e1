"""Runs a Python program with `import onnxruntime` giving this package.

usage: python -m megenginelite.onnxruntime (SCRIPT | -m MODULE | -c CODE) [ARGUMENT ...]
"""

import os
import sys
from pathlib import Path


def main() -> None:
    if sys.argv[1:] in ([], ["-h"], ["--help"]):
        print(__doc__.strip(), file=sys.stdout if sys.argv[1:] else sys.stderr)
        sys.exit(0 if sys.argv[1:] else 2)
    # Through the environment, so that the program's child processes get it too.
    folders = [str(Path(__file__).with_name("_shim")), os.environ.get("PYTHONPATH")]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, folders))
    os.execv(sys.executable, [sys.executable, *sys.argv[1:]])


if __name__ == "__main__":
    main()
