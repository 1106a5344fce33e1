"""Write the operator cases that come with the `onnx` package, in the corpus layout.

Usage: make_standard_cases.py OUT_DIR      Needs: pip install onnx
"""

import re
import sys
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from cases import save_case, save_index
from onnx import TensorProto, numpy_helper
from onnx.backend.test.case.node import collect_testcases

# Patterns for the names of cases that are left out, each with why.
LEFT_OUT = {
    "^(adagrad|adam|momentum|nesterov_momentum|training_dropout)": "training",
    "^bernoulli": "the outputs are one draw of random numbers",
    "^(image_decoder|tfidfvectorizer|flexattention)": "not supported",
    "^linear_attention_(state_trajectory|compact_value_heads)": "not supported",
    "^causal_conv_with_state_dilated_d2_l0_k3$|^constant_pad_negative_pads$": "not supported",
    "^averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True$": "ONNX Runtime disagrees with it too",
}


def as_array(value: Any) -> np.ndarray | None:
    """None for what a .npy file cannot hold, or a model cannot take: sequences, strings, bf16 and narrower types."""
    array = numpy_helper.to_array(value) if isinstance(value, TensorProto) else value
    is_plain = isinstance(array, np.ndarray | np.generic) and array.dtype.kind in "biuf" and array.dtype.isbuiltin == 1
    return np.asarray(array) if is_plain else None


def tolerance(name: str, results: list[np.ndarray]) -> dict[str, float]:
    if any(result.dtype == np.float16 for result in results):
        return {"rtol": 2e-3, "atol": 1e-3}
    # A spectrum's small bins carry the rounding of its large ones.
    return {"rtol": 1e-3, "atol": 1e-3 if name.startswith(("dft", "stft")) else 1e-5}


def main(root: Path) -> None:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Some cases overflow or divide by zero on purpose.
        everything: list[Any] = collect_testcases()
    entries = []
    for case in everything:
        name, (inputs, outputs) = case.name.removeprefix("test_"), case.data_sets[0]
        arrays = [array for array in map(as_array, [*inputs, *outputs]) if array is not None]
        if len(arrays) < len(inputs) + len(outputs) or any(re.search(pattern, name) for pattern in LEFT_OUT):
            continue
        feeds = dict(zip((port.name for port in case.model.graph.input), arrays[: len(inputs)]))
        results = arrays[len(inputs) :]
        entries.append(save_case(root / name, case.model, feeds, results) | tolerance(name, results))
    save_index(root, entries)
    print(f"{len(entries)} of ONNX's {len(everything)} cases")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
