"""Seeded inputs, weights and small pieces of graphs."""

from __future__ import annotations

from typing import Any

import megengine.functional as F
import numpy as np
from megengine import Tensor
from megengine.core._imperative_rt import make_shared
from megengine.core._imperative_rt.core2 import apply
from megengine.core.ops import builtin
from megengine.core.tensor import megbrain_graph as G
from megengine.core.tensor.dtype import qint8, qint32
from oracle import (
    RNG,
    Source,
)


def f32(*shape: int, scale: float = 1) -> Source:
    return lambda: (RNG.standard_normal(shape) * scale).astype("float32")


def uniform(low: float, high: float, *shape: int, dtype: str = "float32") -> Source:
    return lambda: RNG.uniform(low, high, shape).astype(dtype)


def ints(low: int, high: int, *shape: int, dtype: str = "int32") -> Source:
    return lambda: RNG.randint(low, high, shape).astype(dtype)


def u8(*shape: int) -> Source:
    return ints(0, 256, *shape, dtype="uint8")


def given(value: Any, dtype: str = "float32") -> Source:
    return lambda: np.array(value, dtype)


def boxes(n: int, side: float, batch: int = 0) -> Source:
    """Rows of x0, y0, x1, y1, each led by an image index when `batch` is given."""

    def make() -> np.ndarray:
        corner = RNG.uniform(0, side / 2, (n, 2))
        lead = [RNG.randint(0, batch, (n, 1))] if batch else []
        return np.hstack([*lead, corner, corner + RNG.uniform(side / 5, side / 2, (n, 2))]).astype("float32")

    return make


def near_identity(batch: int, rows: int) -> Source:
    spread = np.array([[0.2, 0.2, 2], [0.2, 0.2, 2], [0.005, 0.005, 0]])
    return lambda: (np.eye(3) + RNG.standard_normal((batch, 3, 3)) * spread)[:, :rows].astype("float32")


def w(*shape: int) -> Tensor:
    """A constant weight, scaled by the fan-in of its last (up to three) trailing axes."""
    return Tensor(f32(*shape, scale=np.prod(shape[1:][-3:]) ** -0.5)())


def bias(channels: int) -> Tensor:
    return Tensor(f32(1, channels, 1, 1, scale=0.5)())


def elemwise(names: str, *xs: Tensor) -> dict[str, Tensor]:
    return {n.lower(): apply(builtin.Elemwise(mode=n), *xs)[0] for n in names.split()}


def q_elemwise(names: str, scale: float, *xs: Tensor) -> dict[str, Tensor]:
    qs = [x.astype(qint8(0.0313 + 0.0101 * i)) for i, x in enumerate(xs)]
    ops = {n.lower(): builtin.ElemwiseMultiType(mode=n, dtype=qint8(scale)) for n in names.split()}
    return {n: apply(o, *qs)[0].astype("float32") for n, o in ops.items()}


def q_conv(x: Tensor, *shape: int, **options: Any) -> Tensor:
    weight = w(*shape).astype(qint8(0.0071))
    b = bias(int(np.prod(shape[:-3]))).astype(qint32(0.0313 * 0.0071))
    y = F.quantized.conv_bias_activation(x.astype(qint8(0.0313)), weight, b, qint8(0.0297), **options)
    return y.astype("float32")


def batch_norm(x: Tensor, eps: float = 1e-5) -> Tensor:
    c = x._tuple_shape[1]
    return F.batch_norm(x, bias(c), Tensor(uniform(0.5, 2, 1, c, 1, 1)()), bias(c), bias(c), eps=eps)


def shared_weights(optimize: bool, shape: tuple[int, ...] = (2, 6, 11, 13), **options: Any) -> bytes:
    """A convolution with weights stored as in early releases; tracing now makes constants."""
    graph = G.Graph()
    x = graph.make_h2d(dtype="float32", device="xpux", shape=shape, name="x")
    k, b = (graph._wrap(make_shared(graph, t._dev_tensor())) for t in (w(5, shape[1], 3, 3), bias(5)))
    (y,) = G.apply_normal_varnode(builtin.Convolution(), x, k)
    (y,) = G.apply_normal_varnode(builtin.Elemwise(mode="add"), y, b)
    (y,) = G.optimize_for_inference([y])[0] if optimize else [y]
    return G.dump_graph({"y": y}, **options)[0]


def assign(x: Tensor, index: Any, value: Any) -> Tensor:
    y = x + 1
    y[index] = value
    return y


def i32(*xs: Tensor) -> list[Tensor]:
    return [x.astype("int32") for x in xs]
