"""Export networks with seeded weights, for a machine that has no model files.

Usage: export.py FOLDER NAME...      Needs: torch timm transformers onnx
A name is minilm, bert, gpt2 or one of timm's. Each becomes FOLDER/NAME/BATCH, a case for gpu.py and cores.py.
"""

import sys
from pathlib import Path

import numpy as np
import timm
import torch
import transformers

BATCHES = (1, 16, 32)
LANGUAGE = ("minilm", "bert", "gpt2")


class LastHiddenState(torch.nn.Module):
    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def mask(self, tokens: torch.Tensor) -> torch.Tensor | None:
        """GPT-2 is handed its causal mask, as it would build one with operators that cannot be exported."""
        if not isinstance(self.model, transformers.GPT2Model):
            return None
        return torch.full((1, 1, tokens.shape[1], tokens.shape[1]), torch.finfo(torch.float32).min).triu(1)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return self.model(tokens, attention_mask=self.mask(tokens)).last_hidden_state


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


def export(name: str, root: Path) -> None:
    """Writes a case for each batch size: the model, an input, and PyTorch's output. An earlier export is kept."""
    first, done = case_folder(root, name, BATCHES[0]), case_folder(root, name, BATCHES[-1]) / "out.y.npy"
    if done.exists():
        return
    first.mkdir(parents=True, exist_ok=True)
    with torch.no_grad():
        model, x = network(name), sample(name, BATCHES[-1])
        names = {"input_names": ["x"], "output_names": ["y"], "dynamic_axes": {"x": {0: "batch"}, "y": {0: "batch"}}}
        torch.onnx.export(model, (x[:2],), first / "model.onnx", dynamo=False, **names)
        y = model(x)
    for batch in BATCHES:
        folder = case_folder(root, name, batch)
        folder.mkdir(exist_ok=True)
        if not (folder / "model.onnx").exists():
            (folder / "model.onnx").hardlink_to(first / "model.onnx")
        np.save(folder / "in.x.npy", x[:batch].numpy())
        np.save(folder / "out.y.npy", y[:batch].numpy())


def case_folder(root: Path, name: str, batch: int) -> Path:
    return root / name / str(batch)


if __name__ == "__main__":
    for model_name in sys.argv[2:]:
        export(model_name, Path(sys.argv[1]))
