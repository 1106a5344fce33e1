"""Export networks with seeded weights, for a machine that has no model files.

Usage: export.py FOLDER NAME...      Needs: torch timm transformers onnx
A name is one of OTHERS in architectures.py, or any of timm's.
Each becomes FOLDER/NAME/BATCH, a case for gpu.py.
"""

import sys
from pathlib import Path

import architectures
import torch
from case import save_arrays

BATCHES = (1, 16, 32)


def export(name: str, root: Path) -> None:
    """Writes a case for each batch size: the model, an input, and PyTorch's output. An earlier export is kept."""
    first, done = case_folder(root, name, BATCHES[0]), case_folder(root, name, BATCHES[-1]) / "out.y.npy"
    if done.exists():
        return
    with torch.no_grad():
        model, x = architectures.network(name), architectures.sample(name, BATCHES[-1])
        architectures.export(model, x[:2], first / "model.onnx")
        y = model(x)
    for batch in BATCHES:
        folder = case_folder(root, name, batch)
        folder.mkdir(exist_ok=True)
        if not (folder / "model.onnx").exists():
            (folder / "model.onnx").hardlink_to(first / "model.onnx")
        save_arrays(folder, {"x": x[:batch].numpy()}, {"y": y[:batch].numpy()})


def case_folder(root: Path, name: str, batch: int) -> Path:
    return root / name / str(batch)


if __name__ == "__main__":
    for model_name in sys.argv[2:]:
        export(model_name, Path(sys.argv[1]))
