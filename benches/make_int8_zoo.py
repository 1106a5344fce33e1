"""Write the int8 benchmark models, with the inputs and the f32 outputs of the models that they come from.

Usage: make_int8_zoo.py ONNX_ZOO OUT_DIR      Needs: pip install onnx onnxruntime huggingface_hub
ResNet-50 is quantized by ONNX Runtime in the QDQ form that it runs fastest (u8 data, i8 weights), calibrated on the
stored input. MiniLM is the dynamically quantized file of Xenova/all-MiniLM-L6-v2.
"""

import shutil
import sys
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from onnxruntime import quantization


class OneInput(quantization.CalibrationDataReader):
    def __init__(self, case: Path) -> None:
        self.feeds = iter([{"data": np.load(case / "in.data.npy")}])

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self.feeds, None)


def copy_case(source: Path, root: Path) -> Path:
    target = root / f"{source.name}_int8"
    shutil.copytree(source, target, ignore=shutil.ignore_patterns("model.*"), dirs_exist_ok=True)
    return target / "model.onnx"


def main(zoo: Path, root: Path) -> None:
    resnet = zoo / "resnet50"
    target, unsigned = copy_case(resnet, root), quantization.QuantType.QUInt8
    quantization.quantize_static(
        resnet / "model.onnx", target, OneInput(resnet), per_channel=True, activation_type=unsigned
    )
    minilm = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx")
    shutil.copy(minilm, copy_case(zoo / "minilm", root))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
