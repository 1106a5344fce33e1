"""Writes ONNX models with their inputs and outputs, in the corpus layout."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import onnx

Feeds = dict[str, np.ndarray]
Entry = dict[str, Any]


def save_arrays(folder: Path, prefix: str, arrays: Feeds) -> dict[str, str]:
    """The files are numbered, as a name may hold a slash."""
    files = {name: f"{prefix}.{index}.npy" for index, name in enumerate(arrays)}
    for name, array in arrays.items():
        np.save(folder / files[name], array)
    return files


def save_case(folder: Path, model: onnx.ModelProto, feeds: Feeds, results: Iterable[np.ndarray]) -> Entry:
    """Returns its entry for cases.json, less the tolerances."""
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(model, folder / "model.onnx")
    outputs = dict(zip((output.name for output in model.graph.output), results, strict=True))
    return {
        "dir": folder.name,
        "inputs": save_arrays(folder, "in", feeds),
        "outputs": save_arrays(folder, "out", outputs),
    }


def save_index(root: Path, entries: list[Entry]) -> None:
    (root / "cases.json").write_text(json.dumps(entries, indent=1))
