"""Models that are published as ONNX, and the inputs that all the recipes draw on."""

import shutil
from collections.abc import Callable
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download

Feeds = dict[str, np.ndarray]
# Writes a model to the path and returns its inputs. A quantized one also writes original.onnx beside it.
Recipe = Callable[[Path], list[Feeds]]

RANDOM = np.random.default_rng(0)


def normal(*shape: int) -> np.ndarray:
    return RANDOM.standard_normal(shape, dtype=np.float32)


def tokens(batch: int, length: int) -> Feeds:
    ids = RANDOM.integers(1000, 30000, (batch, length))
    mask = np.ones_like(ids)
    mask[1:, length - 3 :] = 0
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}


def piper(path: Path) -> list[Feeds]:
    shutil.copy(hf_hub_download("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"), path)
    no_noise = np.array([0, 1, 0], np.float32)
    return [
        {"input": RANDOM.integers(1, 120, (1, length)), "input_lengths": np.array([length]), "scales": no_noise}
        for length in (15, 40, 23, 31)
    ]


def minilm_int8(path: Path) -> list[Feeds]:
    shutil.copy(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), path.with_name("original.onnx"))
    shutil.copy(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"), path)
    return [tokens(1, 128), tokens(2, 19), tokens(3, 7), tokens(4, 33)]


RECIPES: dict[str, Recipe] = {"minilm_int8": minilm_int8, "piper": piper}
