"""Models that are exported from PyTorch."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
import transformers
from hub_models import RANDOM, Feeds, Recipe, normal, tokens
from onnxruntime import quantization

Axes = dict[str, dict[int, str]]

# architecture -> the second input's height and width, which attention networks cannot change
TIMM = {
    "efficientnet_b0": (160, 192),
    "mobilenetv3_small_100": (160, 192),
    "convnext_atto": (160, 192),
    "deit_tiny_patch16_224": (224, 224),
    "swin_tiny_patch4_window7_224": (224, 224),
}


class Call(torch.nn.Module):
    """Gives a model the flat signature that ONNX needs."""

    def __init__(self, model: torch.nn.Module, call: Callable[..., Any]) -> None:
        super().__init__()
        self.model, self.call = model, call

    def forward(self, *inputs: torch.Tensor) -> Any:
        return self.call(self.model, *inputs)


def export(model: Call, path: Path, feeds: Feeds, axes: Axes, dynamo: bool = False, opset: int = 17) -> None:
    inputs = tuple(torch.from_numpy(array) for array in feeds.values())
    options: dict[str, Any] = {"dynamic_axes": axes, "opset_version": opset}
    if dynamo:
        options = {"dynamic_shapes": (tuple(axes.get(name, {}) for name in feeds),), "verbose": False}
    with torch.no_grad():
        torch.onnx.export(model.eval(), inputs, path, dynamo=dynamo, input_names=list(feeds), **options)


def vision(architecture: str, dynamo: bool, path: Path) -> list[Feeds]:
    model = timm.create_model(architecture)
    for name, parameter in model.named_parameters():
        if name.endswith("gamma"):  # Layer scales start near zero, which would hide their blocks.
            parameter.data.fill_(0.5)
        elif parameter.ndim == 1:  # So would biases of 0 and gains of 1 hide a mistake in them.
            parameter.data.add_(torch.randn_like(parameter) / 10)
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = None
    with torch.no_grad():  # Settles the batch-norm statistics, so that activations keep a usual scale.
        model(torch.randn(4, 3, 224, 224))
    size = TIMM[architecture]
    feeds = [{"data": normal(2, 3, 224, 224)}, {"data": normal(1, 3, *size)}]
    axes = {0: "batch"} if size == (224, 224) else {0: "batch", 2: "height", 3: "width"}
    export(Call(model, lambda m, x: m(x)), path, feeds[0], {"data": axes}, dynamo)
    return feeds


def bert(dynamo: bool, path: Path) -> list[Feeds]:
    model = transformers.AutoModel.from_pretrained("google-bert/bert-base-uncased")
    feeds = [tokens(2, 19), tokens(1, 128)]
    axes = {name: {0: "batch", 1: "sequence"} for name in feeds[0]}
    export(Call(model, lambda m, *inputs: m(*inputs).to_tuple()), path, feeds[0], axes, dynamo, opset=14)
    return feeds


def distilgpt2(path: Path) -> list[Feeds]:
    model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2", attn_implementation="eager")

    def step(model: Any, ids: torch.Tensor, mask: torch.Tensor, positions: torch.Tensor, *past: torch.Tensor) -> Any:
        cache = transformers.DynamicCache.from_legacy_cache(tuple(zip(past[::2], past[1::2])))
        result = model(ids, attention_mask=mask, position_ids=positions, past_key_values=cache)
        return result.logits, *(tensor for layer in result.past_key_values.to_legacy_cache() for tensor in layer)

    def inputs(new: int, past: int) -> Feeds:
        feeds = {
            "input_ids": RANDOM.integers(0, 50000, (1, new)),
            "attention_mask": np.ones((1, past + new), np.int64),
            "position_ids": np.arange(past, past + new)[None],
        }
        return feeds | {f"past.{i}.{part}": normal(1, 12, past, 64) for i in range(6) for part in ("key", "value")}

    example = inputs(3, 5)
    axes = {name: {0: "batch", 2: "past"} for name in example}
    axes |= {name: {0: "batch", 1: "new"} for name in ("input_ids", "position_ids")}
    export(Call(model, step), path, example, axes | {"attention_mask": {0: "batch", 1: "total"}})
    return [inputs(9, 0), inputs(1, 9)]


def whisper(path: Path) -> list[Feeds]:
    model = transformers.WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")
    feeds = [
        {"features": normal(batch, 80, 3000) / 2, "tokens": RANDOM.integers(0, 50000, (batch, length))}
        for batch, length in ((1, 4), (2, 7))
    ]
    call = Call(model, lambda m, features, ids: m(features, decoder_input_ids=ids, use_cache=False).logits)
    export(call, path, feeds[0], {"features": {0: "batch"}, "tokens": {0: "batch", 1: "length"}})
    return feeds


def detr(path: Path) -> list[Feeds]:
    model = transformers.DetrForObjectDetection.from_pretrained(
        "facebook/detr-resnet-50", use_pretrained_backbone=False
    )
    feeds = [{"pixel_values": normal(1, 3, 256, 320)}, {"pixel_values": normal(1, 3, 300, 201)}]
    axes = {"pixel_values": {0: "batch", 2: "height", 3: "width"}}
    export(Call(model, lambda m, pixels: m(pixels).to_tuple()[:2]), path, feeds[0], axes)
    return feeds


class Calibration:
    def __init__(self) -> None:
        self.batches: Iterator[Feeds] = ({"data": normal(1, 3, 224, 224)} for _ in range(4))

    def get_next(self) -> Feeds | None:
        return next(self.batches, None)


def resnet50_int8(form: Any, path: Path) -> list[Feeds]:
    original = path.with_name("original.onnx")
    feeds = [{"data": normal(1, 3, 224, 224)}, {"data": normal(2, 3, 160, 192)}]
    model = Call(timm.create_model("resnet50.a1_in1k", pretrained=True), lambda m, x: m(x))
    export(model, original, feeds[0], {"data": {0: "batch", 2: "height", 3: "width"}})
    # Seven-bit weights, since ONNX Runtime's AVX2 kernels saturate with eight.
    options = {"per_channel": True, "reduce_range": True, "activation_type": quantization.QuantType.QUInt8}
    quantization.quantize_static(original, path, Calibration(), quant_format=form, **options)
    return feeds


UNSEEDED: dict[str, Recipe] = {
    "resnet50_int8_qdq": partial(resnet50_int8, quantization.QuantFormat.QDQ),
    "resnet50_int8_qlinear": partial(resnet50_int8, quantization.QuantFormat.QOperator),
    "detr": detr,
    "distilgpt2": distilgpt2,
    "whisper_tiny": whisper,
    "bert_base_script": partial(bert, False),
    "bert_base_dynamo": partial(bert, True),
    **{f"{name}_script": partial(vision, name, False) for name in TIMM},
    **{f"{name}_dynamo": partial(vision, name, True) for name in TIMM},
}


def seeded(recipe: Recipe, path: Path) -> list[Feeds]:
    torch.manual_seed(0)
    return recipe(path)


RECIPES: dict[str, Recipe] = {name: partial(seeded, recipe) for name, recipe in UNSEEDED.items()}
