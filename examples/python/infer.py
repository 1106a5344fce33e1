"""Classify a digit through Lite's Python interface. Needs: pip install . pillow

It also runs with MegEngine's own client on this project's library (pip install megengine==1.13.0 'numpy<2' pillow):

    cargo build --release --workspace
    LITE_LIB_PATH=target/release/liblite_shared.so python examples/python/infer.py
"""

from pathlib import Path

import numpy as np
from PIL import Image

from megenginelite import LiteNetwork

MODELS = Path(__file__).parents[1] / "models"


def main() -> None:
    network = LiteNetwork()
    network.load(str(MODELS / "digits.mge"))
    image = np.asarray(Image.open(MODELS / "digit.png"), np.float32)[None, None] / 255
    network.get_io_tensor("image").set_data_by_copy(image)
    network.forward()
    network.wait()
    probabilities = network.get_io_tensor("probabilities").to_numpy()[0]
    print(f"answer  {probabilities.argmax()} ({probabilities.max():.1%})")


if __name__ == "__main__":
    main()
