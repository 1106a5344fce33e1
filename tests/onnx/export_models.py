"""Write real ONNX models in the corpus layout, each with ONNX Runtime's outputs at two input sizes.

Usage: export_models.py OUT_DIR [REGEX]
Needs: pip install torch timm transformers==4.52.4 onnx onnxscript onnxruntime huggingface_hub

Both sizes of a model name the same folder in cases.json. A quantized model's stored outputs are those of its f32
original, and its cases hold `peer_error`: the root mean square error of ONNX Runtime against them.
"""

import json
import re
import shutil
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import timm
import torch
import transformers
from huggingface_hub import hf_hub_download
from onnxruntime import quantization

Feeds = dict[str, np.ndarray]
Axes = dict[str, dict[int, str]]
# Writes a model to the path and returns its inputs. A quantized one also writes original.onnx beside it.
Recipe = Callable[[Path], list[Feeds]]

# architecture -> the second input's height and width, which attention networks cannot change
TIMM = {
    "efficientnet_b0": (160, 192),
    "mobilenetv3_small_100": (160, 192),
    "convnext_atto": (160, 192),
    "deit_tiny_patch16_224": (224, 224),
    "swin_tiny_patch4_window7_224": (224, 224),
}
RANDOM = np.random.default_rng(0)


def normal(*shape: int) -> np.ndarray:
    return RANDOM.standard_normal(shape, dtype=np.float32)


def tokens(batch: int, length: int) -> Feeds:
    ids = RANDOM.integers(1000, 30000, (batch, length))
    mask = np.ones_like(ids)
    mask[1:, length - 3 :] = 0
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}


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


def piper(path: Path) -> list[Feeds]:
    shutil.copy(hf_hub_download("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"), path)
    no_noise = np.array([0, 1, 0], np.float32)
    return [
        {"input": RANDOM.integers(1, 120, (1, length)), "input_lengths": np.array([length]), "scales": no_noise}
        for length in (15, 40)
    ]


def minilm_int8(path: Path) -> list[Feeds]:
    shutil.copy(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), path.with_name("original.onnx"))
    shutil.copy(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"), path)
    return [tokens(1, 128), tokens(2, 19)]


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


RECIPES: dict[str, Recipe] = {
    "minilm_int8": minilm_int8,
    "resnet50_int8_qdq": partial(resnet50_int8, quantization.QuantFormat.QDQ),
    "resnet50_int8_qlinear": partial(resnet50_int8, quantization.QuantFormat.QOperator),
    "piper": piper,
    "detr": detr,
    "distilgpt2": distilgpt2,
    "whisper_tiny": whisper,
    "bert_base_script": partial(bert, False),
    "bert_base_dynamo": partial(bert, True),
    **{f"{name}_script": partial(vision, name, False) for name in TIMM},
    **{f"{name}_dynamo": partial(vision, name, True) for name in TIMM},
}


def run(path: Path, feeds: Feeds) -> Feeds:
    session = onnxruntime.InferenceSession(path)
    return dict(zip((output.name for output in session.get_outputs()), session.run(None, feeds)))


def save(folder: Path, prefix: str, arrays: Feeds) -> dict[str, str]:
    files = {name: f"{prefix}.{index}.npy" for index, name in enumerate(arrays)}
    for name, array in arrays.items():
        np.save(folder / files[name], array)
    return files


def write_cases(folder: Path, recipe: Recipe) -> Iterator[dict[str, Any]]:
    folder.mkdir(parents=True, exist_ok=True)
    path, original = folder / "model.onnx", folder / "original.onnx"
    torch.manual_seed(0)
    for size, feeds in enumerate(recipe(path)):
        case: dict[str, Any] = {"dir": folder.name, "rtol": 1e-3, "atol": 1e-3}
        outputs = run(path, feeds)
        if original.exists():
            exact = run(original, feeds)
            case["peer_error"] = {name: float(np.sqrt(np.mean((outputs[name] - exact[name]) ** 2))) for name in exact}
            outputs = exact
        yield case | {"inputs": save(folder, f"in{size}", feeds), "outputs": save(folder, f"out{size}", outputs)}
    original.unlink(missing_ok=True)
    for weights in folder.glob("model.onnx.data"):  # Tools take the first model.* in a folder for the model.
        rename_external_data(path, weights)


def rename_external_data(path: Path, weights: Path) -> None:
    name = "weights.bin".rjust(len(weights.name), "_")  # As long as the old name, so the protobuf stays valid.
    path.write_bytes(path.read_bytes().replace(weights.name.encode(), name.encode()))
    weights.rename(weights.with_name(name))


def main(root: Path, pattern: str) -> None:
    index = root / "cases.json"
    for name, recipe in RECIPES.items():
        if re.search(pattern, name):
            written = list(write_cases(root / name, recipe))
            others = [case for case in json.loads(index.read_text()) if case["dir"] != name] if index.exists() else []
            index.write_text(json.dumps(others + written, indent=1))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2] if len(sys.argv) > 2 else "")
