"""Write prepare.mge, which turns [n, 32, 32, 3] bytes of dark writing on white into the input of digits.mge.

Usage: python make_prepare.py      Needs Python 3.10 with megengine==1.13.0 and numpy<1.24.
"""

from pathlib import Path

import megengine as mge
import megengine.functional as F
import numpy as np
from megengine import jit


@jit.trace(symbolic=True, capture_as_const=True)
def prepare(scan: mge.Tensor) -> mge.Tensor:
    grey = scan.astype("float32").transpose(0, 3, 1, 2).mean(axis=1, keepdims=True)
    return 1 - F.avg_pool2d(grey, 4) / 255


if __name__ == "__main__":
    prepare(mge.Tensor(np.zeros((1, 32, 32, 3), "uint8")))
    prepare.dump(str(Path(__file__).with_name("prepare.mge")), arg_names=["scan"], output_names=["ink"])
