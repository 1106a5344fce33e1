"""A folder with a model, its `in.NAME.npy` and its `out.NAME.npy`, as the command and the peers run it."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

ROOT = Path(__file__).resolve().parent.parent
BINARY = ROOT / "target/release/megenginelite"
TIME_PEER = ROOT / "benches/time_peer.py"


def output_of(command: Sequence[str | Path], timeout: float | None = None) -> str:
    done = subprocess.run(command, check=False, capture_output=True, text=True, timeout=timeout)
    if done.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stderr}")
    return done.stdout


def save_arrays(folder: Path, inputs: dict[str, np.ndarray], outputs: dict[str, np.ndarray]) -> None:
    for prefix, arrays in (("in", inputs), ("out", outputs)):
        for name, array in arrays.items():
            np.save(folder / f"{prefix}.{name}.npy", array)


class Case:
    def __init__(self, folder: Path, binary: Path, device: str = "cpu") -> None:
        self.folder, self.binary, self.device = folder, binary, device
        self.model = next(folder.glob("model.*"))
        self.inputs = {path.name[3:-4]: str(path) for path in folder.glob("in.*.npy")}

    def command(self, verb: str, *flags: str) -> list[str]:
        inputs = [f"--input={name}={path}" for name, path in self.inputs.items()]
        return [str(self.binary), verb, str(self.model), f"--device={self.device}", *inputs, *flags]

    def output(self, verb: str, *flags: str) -> str:
        return output_of(self.command(verb, *flags))

    def operations(self) -> int:
        shapes = [f"--shape={name}={'x'.join(map(str, np.load(path).shape))}" for name, path in self.inputs.items()]
        info = output_of([self.binary, "info", self.model, "--device=cpu", "--json", *shapes])
        return int(json.loads(info)["operations"])

    def error(self, *flags: str) -> float:
        """As the peers' is measured: the largest difference from a stored output, relative to its largest value."""
        with tempfile.TemporaryDirectory() as scratch:
            self.output("run", *flags, f"--output={scratch}/out.npz")
            with np.load(f"{scratch}/out.npz") as results:
                pairs = [(got, np.load(self.folder / f"out.{name}.npy")) for name, got in results.items()]
        return max(float(abs(got - want).max() / abs(want).max()) for got, want in pairs)

    def bench(self, *flags: str) -> dict[str, Any]:
        return json.loads(self.output("bench", *flags, "--json"))

    def median_ms(self, threads: int, runs: int) -> float:
        return self.bench(f"--threads={threads}", f"--runs={runs}")["median_ms"]
