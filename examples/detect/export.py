"""Export DETR, with its trained weights, for the detect example: FOLDER gets model.onnx and labels.txt.

Usage: python export.py FOLDER      Needs: pip install torch timm 'transformers<5' onnx
"""

import sys
from pathlib import Path

import torch
from transformers import DetrForObjectDetection


def main(folder: Path) -> None:
    model = DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50", use_pretrained_backbone=False)
    folder.mkdir(parents=True, exist_ok=True)
    names = model.config.id2label
    (folder / "labels.txt").write_text("".join(f"{names[index]}\n" for index in sorted(names)), encoding="utf-8")
    torch.onnx.export(
        model.eval(),
        (torch.zeros(1, 3, 256, 320),),
        folder / "model.onnx",
        dynamo=False,
        opset_version=17,
        input_names=["pixel_values"],
        output_names=["logits", "boxes"],
        dynamic_axes={"pixel_values": {2: "height", 3: "width"}},
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
