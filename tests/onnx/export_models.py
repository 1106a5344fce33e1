"""Write real ONNX models in the corpus layout, each with ONNX Runtime's outputs at several input sizes.

Usage: export_models.py OUT_DIR [REGEX | --hub]
Needs: pip install onnx onnxruntime huggingface_hub; and unless --hub picks only the models that are published as ONNX,
torch timm transformers==4.52.4 onnxscript

All sizes of a model name the same folder in cases.json. A quantized model's stored outputs are those of its f32
original, and its cases hold `peer_error`: the root mean square error of ONNX Runtime against them.
"""

import importlib
import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from cases import save_arrays, save_index
from hub_models import RECIPES, Feeds, Recipe


def run(path: Path, feeds: Feeds) -> Feeds:
    session = onnxruntime.InferenceSession(path)
    return dict(zip((output.name for output in session.get_outputs()), session.run(None, feeds)))


def write_cases(folder: Path, recipe: Recipe) -> Iterator[dict[str, Any]]:
    folder.mkdir(parents=True, exist_ok=True)
    path, original = folder / "model.onnx", folder / "original.onnx"
    for size, feeds in enumerate(recipe(path)):
        case: dict[str, Any] = {"dir": folder.name, "rtol": 1e-3, "atol": 1e-3}
        outputs = run(path, feeds)
        if original.exists():
            exact = run(original, feeds)
            case["peer_error"] = {name: float(np.sqrt(np.mean((outputs[name] - exact[name]) ** 2))) for name in exact}
            outputs = exact
        yield case | {
            "inputs": save_arrays(folder, f"in{size}", feeds),
            "outputs": save_arrays(folder, f"out{size}", outputs),
        }
    original.unlink(missing_ok=True)
    for weights in folder.glob("model.onnx.data"):  # Tools take the first model.* in a folder for the model.
        rename_external_data(path, weights)


def rename_external_data(path: Path, weights: Path) -> None:
    name = "weights.bin".rjust(len(weights.name), "_")  # As long as the old name, so the protobuf stays valid.
    path.write_bytes(path.read_bytes().replace(weights.name.encode(), name.encode()))
    weights.rename(weights.with_name(name))


def main(root: Path, pattern: str) -> None:
    index = root / "cases.json"
    recipes = RECIPES if pattern == "--hub" else RECIPES | importlib.import_module("torch_models").RECIPES
    for name, recipe in recipes.items():
        if pattern == "--hub" or re.search(pattern, name):
            written = list(write_cases(root / name, recipe))
            others = [case for case in json.loads(index.read_text()) if case["dir"] != name] if index.exists() else []
            save_index(root, others + written)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2] if len(sys.argv) > 2 else "")
