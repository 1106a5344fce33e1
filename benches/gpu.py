"""Export networks with seeded weights, check them against PyTorch on a GPU, and time them there.

Usage: gpu.py BINARY FOLDER [--device cuda:0] [--models NAME ...]      Needs: torch timm transformers onnx
Each row gives the largest error as a share of the largest output of PyTorch in f32, the median time with the
data on the device, and the time that a whole `run` process takes on an empty and on a warm kernel cache.
"""

import argparse
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import timm
import torch
import transformers

LANGUAGE = ("minilm", "bert", "gpt2")


class LastHiddenState(torch.nn.Module):
    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return self.model(tokens).last_hidden_state


def network(name: str) -> torch.nn.Module:
    torch.manual_seed(0)
    if name not in LANGUAGE:
        model = timm.create_model(name, **({"zero_init_last": False} if "resnet" in name else {}))
        for _ in range(2):  # Settle the batch-norm statistics, so that activations keep a usual scale.
            for layer in model.modules():
                if isinstance(layer, torch.nn.BatchNorm2d):
                    layer.momentum = 1.0
            model(sample(name, 4))
        return model.eval()
    if name == "gpt2":
        return LastHiddenState(transformers.GPT2Model(transformers.GPT2Config(use_cache=False))).eval()
    sizes = {"hidden_size": 384, "num_hidden_layers": 6, "intermediate_size": 1536} if name == "minilm" else {}
    return LastHiddenState(transformers.BertModel(transformers.BertConfig(**sizes))).eval()


def sample(name: str, batch: int) -> torch.Tensor:
    return torch.randint(30000, (batch, 128)) if name in LANGUAGE else torch.randn(batch, 3, 224, 224)


def export(name: str, folder: Path) -> None:
    """Write the model, and for each batch size an input and PyTorch's output. An earlier export is kept."""
    if (folder / "out32.npy").exists():
        return
    folder.mkdir(parents=True, exist_ok=True)
    model = network(name)
    path, axes = folder / "model.onnx", {"x": {0: "batch"}}
    torch.onnx.export(model, (sample(name, 2),), path, dynamo=False, input_names=["x"], dynamic_axes=axes)
    for batch in (1, 32):
        x = sample(name, batch)
        np.save(folder / f"in{batch}.npy", x.numpy())
        np.save(folder / f"out{batch}.npy", model(x).numpy())


def measure(binary: str, folder: Path, device: str, batch: int, precision: str) -> str:
    common = [str(folder / "model.onnx"), f"--input=x={folder}/in{batch}.npy", f"--device={device}"]
    common += [f"--precision={precision}", "--no-cpu-fallback"]
    with tempfile.TemporaryDirectory() as scratch:
        starts = []
        for _ in ("empty cache", "warm cache"):
            start = time.perf_counter()
            environment = os.environ | {"MEGENGINELITE_CACHE_DIR": scratch}
            command = [binary, "run", *common, f"--output={scratch}/out.npz"]
            subprocess.run(command, check=True, capture_output=True, env=environment)
            starts.append(time.perf_counter() - start)
        got, want = next(iter(np.load(f"{scratch}/out.npz").values())), np.load(folder / f"out{batch}.npy")
        command = [binary, "bench", *common, "--resident", "--runs=200", "--json"]
        times = json.loads(subprocess.run(command, check=True, capture_output=True, env=environment).stdout)
    error = np.abs(got - want).max() / np.abs(want).max()
    return (
        f"{times['median_ms']:.3f} ms, error {error:.1e}, first result {starts[0]:.1f} s cold, {starts[1]:.1f} s warm"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--device", default="cuda:0")
    parser.add_argument("--models", nargs="+", default=["resnet50", "minilm"], help=f"{LANGUAGE}, or timm's names")
    parser.add_argument("--precisions", nargs="*", default=["f16"], help="none only exports")
    parser.add_argument("--batches", nargs="+", type=int, default=[1, 32], choices=[1, 32])
    args = parser.parse_args()
    torch.set_grad_enabled(False)
    for name in args.models:
        export(name, args.folder / name)
        for precision in args.precisions:
            for batch in args.batches:
                row = measure(args.binary, args.folder / name, args.device, batch, precision)
                print(f"{name} {precision} batch {batch}: {row}", flush=True)


if __name__ == "__main__":
    main()
