"""Writes linear.mge, the model of the documentation's examples: x = [a, b] gives y = [a, b, a + b].

Needs MegEngine 1.13.
"""

from pathlib import Path

import megengine as mge
import megengine.functional as F
import numpy as np
from megengine.jit import trace

WEIGHTS = mge.Tensor(np.array([[1, 0, 1], [0, 1, 1]], np.float32))


@trace(symbolic=True, capture_as_const=True)
def linear(x: mge.Tensor) -> mge.Tensor:
    return F.matmul(x, WEIGHTS)


linear(mge.Tensor(np.zeros((1, 2), np.float32)))
linear.dump(str(Path(__file__).with_name("linear.mge")), arg_names=["x"], output_names=["y"])
