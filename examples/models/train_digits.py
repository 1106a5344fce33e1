"""Train digits.mge, and write digit.png, a held-out sample, beside it.

Usage: python train_digits.py
Needs Python 3.10 with megengine==1.13.0, numpy<1.24, scikit-learn and opencv-python.
"""

from pathlib import Path

import cv2
import megengine as mge
import megengine.functional as F
import megengine.module as M
import numpy as np
from megengine import autodiff, jit, optimizer
from sklearn.datasets import load_digits

HERE = Path(__file__).parent
HELD_OUT = 360
EPOCHS = 20
BATCH = 32


class Digits(M.Module):
    """A small residual network from [n, 1, 8, 8] ink densities in 0..1 to ten scores."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = M.ConvBnRelu2d(1, 16, 3, padding=1, bias=False)
        self.block = M.Sequential(
            M.ConvBnRelu2d(16, 16, 3, padding=1, bias=False), M.ConvBn2d(16, 16, 3, padding=1, bias=False)
        )
        self.widen = M.ConvBnRelu2d(16, 32, 3, padding=1, bias=False)
        self.classify = M.Linear(32 * 2 * 2, 10)

    def forward(self, image: mge.Tensor) -> mge.Tensor:
        features = self.stem(image)
        features = F.max_pool2d(F.relu(features + self.block(features)), 2)
        return self.classify(F.flatten(F.max_pool2d(self.widen(features), 2), 1))


def train(model: Digits, images: np.ndarray, labels: np.ndarray) -> None:
    gradients = autodiff.GradManager().attach(model.parameters())
    descent = optimizer.SGD(model.parameters(), lr=0.05, momentum=0.9, weight_decay=5e-4)
    for epoch in range(EPOCHS):
        descent.param_groups[0]["lr"] = 0.05 * (1 - epoch / EPOCHS)
        for batch in np.array_split(np.random.permutation(len(images)), len(images) // BATCH):
            with gradients:
                scores = model(mge.Tensor(images[batch]))
                gradients.backward(F.nn.cross_entropy(scores, mge.Tensor(labels[batch])))
            descent.step().clear_grad()
    model.eval()


def main() -> None:
    np.random.seed(0)
    mge.random.seed(0)
    digits = load_digits()
    images, labels = (digits.images[:, None] / 16).astype("float32"), digits.target.astype("int32")
    model = Digits()
    train(model, images[:-HELD_OUT], labels[:-HELD_OUT])
    right = model(mge.Tensor(images[-HELD_OUT:])).numpy().argmax(1) == labels[-HELD_OUT:]
    print(f"{right.sum()} of {HELD_OUT} held-out digits are right ({right.mean():.1%})")

    @jit.trace(symbolic=True, capture_as_const=True)
    def classify(image: mge.Tensor) -> mge.Tensor:
        return F.softmax(model(image), 1)

    sample = images[-HELD_OUT]
    classify(mge.Tensor(sample[None]))
    classify.dump(str(HERE / "digits.mge"), arg_names=["image"], output_names=["probabilities"])
    cv2.imwrite(str(HERE / "digit.png"), np.rint(sample[0] * 255).astype("uint8"))
    print(f"digit.png is a {labels[-HELD_OUT]}")


if __name__ == "__main__":
    main()
