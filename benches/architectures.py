"""Networks with seeded weights, and their export to ONNX. Needs: torch timm torchvision transformers onnx"""

from collections.abc import Callable
from pathlib import Path

import timm
import torch
import transformers as hf
from torch import nn


class First(nn.Module):
    """Keeps the first of a model's outputs."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        y = self.model(x)
        return next(iter(y.values())) if isinstance(y, dict) else y[0]


class Residual(nn.Sequential):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + super().forward(x)


def image_decoder() -> nn.Module:
    """The shape of a diffusion model's decoder: GroupNorm, SiLU and nearest upsampling."""

    def block(width: int) -> nn.Module:
        def half() -> list[nn.Module]:
            return [nn.GroupNorm(32, width), nn.SiLU(), nn.Conv2d(width, width, 3, padding=1)]

        return Residual(*half(), *half())

    layers: list[nn.Module] = [nn.Conv2d(4, 256, 3, padding=1)]
    for width, narrower in ((256, 256), (256, 128), (128, 64)):
        layers += [block(width), nn.Upsample(scale_factor=2), nn.Conv2d(width, narrower, 3, padding=1)]
    return nn.Sequential(*layers, block(64), nn.Conv2d(64, 3, 3, padding=1))


def vocoder() -> nn.Module:
    """The shape of a speech vocoder: transposed and dilated 1-D convolutions."""
    layers: list[nn.Module] = [nn.Conv1d(80, 256, 7, padding=3)]
    for width, rate in ((256, 8), (128, 8), (64, 4)):
        half = width // 2
        layers += [nn.LeakyReLU(0.1), nn.ConvTranspose1d(width, half, 2 * rate, rate, rate // 2)]
        layers += [Residual(nn.LeakyReLU(0.1), nn.Conv1d(half, half, 7, dilation=d, padding=3 * d)) for d in (1, 3, 5)]
    return nn.Sequential(*layers, nn.Conv1d(32, 1, 7, padding=3), nn.Tanh())


def whisper_encoder() -> nn.Module:
    sizes = {"d_model": 512, "encoder_layers": 6, "encoder_attention_heads": 8, "encoder_ffn_dim": 2048}
    return First(hf.WhisperModel(hf.WhisperConfig(**sizes, decoder_layers=1, decoder_attention_heads=8)).encoder)


def segmenter() -> nn.Module:
    import torchvision

    return First(torchvision.models.segmentation.lraspp_mobilenet_v3_large(weights_backbone=None))


def minilm() -> nn.Module:
    return First(hf.BertModel(hf.BertConfig(hidden_size=384, num_hidden_layers=6, intermediate_size=1536)))


class Gpt2(nn.Module):
    """It is handed its causal mask, as it would build one with operators that cannot be exported."""

    def __init__(self) -> None:
        super().__init__()
        self.model = hf.GPT2Model(hf.GPT2Config(use_cache=False))

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        mask = torch.full(
            (1, 1, tokens.shape[1], tokens.shape[1]), torch.finfo(torch.float32).min, device=tokens.device
        )
        return self.model(tokens, attention_mask=mask.triu(1)).last_hidden_state


# name -> (the model, the shape of one sample); a sample of one axis is tokens
OTHERS: dict[str, tuple[Callable[[], nn.Module], tuple[int, ...]]] = {
    "minilm": (minilm, (128,)),
    "bert": (lambda: First(hf.BertModel(hf.BertConfig())), (512,)),
    "gpt2": (Gpt2, (128,)),
    "whisper_encoder": (whisper_encoder, (80, 3000)),
    "image_decoder": (image_decoder, (4, 32, 32)),
    "vocoder": (vocoder, (80, 400)),
    "lstm": (lambda: First(nn.LSTM(128, 256, 2, batch_first=True, bidirectional=True)), (300, 128)),
    "segmenter": (segmenter, (3, 512, 512)),
}


def sample(name: str, batch: int) -> torch.Tensor:
    shape = OTHERS[name][1] if name in OTHERS else (3, 224, 224)
    return torch.randint(30000, (batch, *shape)) if len(shape) == 1 else torch.randn(batch, *shape)


def network(name: str, gains: tuple[float, float] = (1, 1)) -> nn.Module:
    """One of OTHERS, or any of timm's. `gains` bounds those of its batch norms, some of which would start at 0."""
    torch.manual_seed(0)
    model = OTHERS[name][0]() if name in OTHERS else timm.create_model(name)
    norms = [layer for layer in model.modules() if isinstance(layer, nn.BatchNorm2d)]
    for layer in norms:
        layer.momentum = 1.0
        nn.init.uniform_(layer.weight, *gains)
    if norms:
        with torch.no_grad():  # Settles the statistics, so that activations keep a usual scale.
            model.train()(sample(name, 4))
    return model.eval()


def export(model: nn.Module, x: torch.Tensor, path: Path, open_axes: tuple[int, ...] = ()) -> None:
    """The input is `x` and the output `y`. The batch is open, and so are the input's `open_axes`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    axes = {"x": {0: "batch"} | {axis: f"size{axis}" for axis in open_axes}, "y": {0: "batch"}}
    names = {"input_names": ["x"], "output_names": ["y"], "dynamic_axes": axes}
    torch.onnx.export(model, (x,), path, dynamo=False, opset_version=17, **names)
