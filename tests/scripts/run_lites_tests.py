"""Runs MegEngine Lite's own Python tests, unaltered, on the `megenginelite` package that is installed.

Usage: run_lites_tests.py TESTS RESOURCES      Needs: numpy pytest

TESTS is `lite/pylite/test` of github.com/MegEngine/MegEngine at v1.13.0. Its models are not published, so RESOURCES
holds small ones with the same names and shapes. Each test gets a process and a working directory of its own.
"""

import ast
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

EXPECTED = 55
# These need an NPU that Lite's public builds lack. Those marked `require_cuda` do nothing without that device.
NOT_FOR_THE_CPU = {"test_get_model_io_info", "test_set_get_memory_pair"}

CHILD = """
import importlib, sys
module, *classes, name = sys.argv[1].split("::")
owner = importlib.import_module(module)
getattr(getattr(owner, classes[0])(name) if classes else owner, name)()
print("\\nthe test returned")
"""


def cpu_tests(body: list[ast.stmt], prefix: str) -> Iterator[str]:
    for node in body:
        if isinstance(node, ast.ClassDef):
            yield from cpu_tests(node.body, f"{prefix}::{node.name}")
        elif isinstance(node, ast.FunctionDef) and node.name.startswith("test_"):
            needs_cuda = any("require_cuda" in ast.dump(decorator) for decorator in node.decorator_list)
            if not needs_cuda and node.name not in NOT_FOR_THE_CPU:
                yield f"{prefix}::{node.name}"


def complete(resources: Path, folder: Path) -> None:
    """Links the resources into `folder`, and adds a batch of pictures made from their one."""
    for file in resources.iterdir():
        (folder / file.name).symlink_to(file)
    image = np.load(resources / "input_data.npy")
    batch = [np.roll(image, 17 * row, axis=3) + np.float32(row) for row in range(3)]
    for row, picture in enumerate(batch):
        np.save(folder / f"data{row}.npy", picture)
    np.save(folder / "data_b3.npy", np.concatenate(batch))


def passes(test: str, environment: dict[str, str]) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-c", CHILD, test]
        done = subprocess.run(
            command, env=environment, cwd=folder, capture_output=True, errors="replace", timeout=300, check=False
        )
    # An assertion that fails in a callback may only be printed.
    if done.returncode or "Exception ignored" in done.stderr or "the test returned" not in done.stdout:
        print(f"{test} ended with status {done.returncode}:\n{done.stderr}")
        return False
    return True


def main() -> int:
    folder, resources = (Path(argument).resolve() for argument in sys.argv[1:])
    files = sorted(folder.glob("test_*.py"))
    tests = [test for file in files for test in cpu_tests(ast.parse(file.read_bytes()).body, file.stem)]
    with tempfile.TemporaryDirectory() as scratch:
        complete(resources, Path(scratch))
        environment = os.environ | {"LITE_TEST_RESOURCE": scratch, "PYTHONPATH": str(folder), "PYTHONOPTIMIZE": ""}
        passed = sum(passes(test, environment) for test in tests)
    print(f"{passed} passed, {len(tests) - passed} failed")
    return int(not passed == len(tests) == EXPECTED)


if __name__ == "__main__":
    sys.exit(main())
