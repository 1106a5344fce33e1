"""Random elementwise, reducing, indexing and layout operators."""

from __future__ import annotations

import struct

import numpy as np
from oracle import RNG
from writer import DTYPES, DType, Graph, Items, between, family, flip, integers, normal, pick, several

ELEMWISE, MULTI_TYPE, INDEX_MASKS = 17, 18, 66
INTEGER_MODES = {
    1: (0, 1, 11, 78, 84, 85),
    2: (15, 16, 17, 18, 19, 20, 21, 23, 24, 25, 26, 29, 30, 31, 32, 33, 37, 43, 73),
}
INTEGER_MODES |= {3: (34, 35, 60, 74)}


@family("int8", "uint8", "int16", "int32", tol=(0, 0))
def elemwise_integers(g: Graph, dtype: str) -> None:
    x, z = (g.input(integers(-120, 120, 6, dtype=dtype)) for _ in range(2))
    y = g.input(integers(1, 6, 6, dtype=dtype))
    results = [g.op("Elemwise", ELEMWISE, [m], *(x, y, z)[:n]) for n, modes in INTEGER_MODES.items() for m in modes]
    g.output(g.op("Concat", 2, [0], *results))


@family(*range(3), tol=(0, 0.0501))
def elemwise_quantized(g: Graph, variant: int) -> None:
    """Every quantized mode, on values inside all of their domains."""
    kinds = [DType("qint8", 0.0113), DType("quint8", 0.0097, 31), DType("qint32", 0.0007)]
    x, y, z = (g.input(RNG.uniform(0.1, 0.9, 5).astype("float32"), kinds[variant]) for _ in range(3))
    unary = [*range(15, 20), *range(21, 37), 51]
    binary = [*range(6, 15), *range(37, 50), 52, 53]
    modes = [(1, unary), (2, binary), (3, [20, 50, 57])] if variant < 2 else [(1, [15, 17, 19]), (2, [6, 7])]
    result = DType("quint8", 0.05, 100) if variant == 1 else DType("qint8", 0.05)
    results = [g.op("ElemwiseMultiType", MULTI_TYPE, [m], *(x, y, z)[:n], dtype=result) for n, ms in modes for m in ms]
    g.float_output(g.op("Concat", 2, [0], *results))


@family(0, 1, 2, 3, 4, 5, 54, 55, 56)
def elemwise_mixed(g: Graph, mode: int) -> None:
    def whole(dtype: str, limit: int, *shape: int) -> int:
        return g.input(integers(-limit, limit, *shape, dtype=dtype))

    def byte(value: int) -> int:
        return g.constant(np.array([value], "int8"))

    if mode == 0:
        inputs = [whole("int16", 999, 2, 3, 4), whole("int32", 999, 1, 3, 1), whole("int32", 999, 1, 3, 1)]
    elif mode == 1:
        inputs = [whole("int32", 99, 3, 4), g.input(normal(1, 4)), g.input(normal(1, 4))]
    elif mode in (2, 5):
        inputs = [whole("int32", 999, 3, 4), byte(between(0, 4))]
    elif mode in (3, 4):
        dtype, most = ("int16", 2**14) if mode == 3 else ("int32", 2**30)
        inputs = [whole(dtype, 999, 2, 3, 4), whole(dtype, 99, 1, 3, 1), whole(dtype, most, 1)]
        inputs += [byte(between(0, 3)), byte(-100), byte(90)]
    else:
        inputs = [whole("uint8" if mode == 56 else "int16", 99, 2, 3, 4)]
        inputs += [g.input(normal(1, 3, 1)) for _ in range(1 if mode == 55 else 2)]
    g.output(g.op("ElemwiseMultiType", MULTI_TYPE, [mode], *inputs))


@family(*range(12))
def casts(g: Graph, _: int) -> None:
    def dtype() -> DType:
        scale = float(np.float32(RNG.uniform(0.3, 2)))
        quantized = [DType("qint8", scale), DType("quint8", scale, between(0, 99)), DType("qint32", scale)]
        return pick(*quantized, *map(DType, ("float32", "float16", "bfloat16", "int32", "int16", "uint8")))

    x = g.input(RNG.uniform(0, 120, 8).astype("float32"))
    g.float_output(g.cast(g.cast(x, dtype()), dtype()))


@family(
    "float32", "float32", "int32", "uint8", "int8", "float16", "shape", "shape", "qint8", "quint8", tol=(2e-3, 1e-4)
)
def reduce(g: Graph, variant: str) -> None:
    shape = several(3, 1, 4)
    if variant == "shape":
        target = pick([1], [pick(1, n) for n in shape])
        g.output(g.op("ReduceV2", 23, [between(0, 5)], g.input(normal(*shape)), g.ints(*target)))
    elif variant.startswith("q"):
        x = g.input(normal(*shape), DType(variant, 0.05, 99 * (variant == "quint8")))
        g.float_output(g.op("ReduceV2", 23, [pick(3, 4, 5), between(0, 2)], x))
    else:
        x = g.input(normal(*shape).astype(variant) if "float" in variant else integers(-9, 9, *shape, dtype=variant))
        wider = pick(2, 3) if variant == "float16" else 0
        g.output(g.op("ReduceV2", 23, [between(0, 5), between(-3, 2), wider], x))


@family("float32", "int32")
def ordering(g: Graph, dtype: str) -> None:
    x, k = g.input(integers(-4, 4, 3, 7, dtype=dtype)), g.ints(pick(-9, -3, -1, 1, 4, 9))
    g.output(*g.multi(2, "Argsort", 26, [between(0, 1)], x), *g.multi(2, "TopK", 44, [2], x, k))
    g.output(g.op("TopK", 44, [0], x, g.ints(pick(-7, -2, 1, 5))))
    g.output(g.op(pick("Argmax", "Argmin"), 2, [between(0, 1)], x))
    g.output(g.op("CumsumV1", 24, [between(0, 1), flip(), flip()], x))
    g.output(*g.multi(2, "CondTake", 25, [between(0, 5), 1.0], g.input(normal(3, 7)), x))


def index(g: Graph, shape: list[int], kind: str) -> tuple[Items, list[int], list[int]]:
    """Random masks and bounds for `x[...]`, with the shape of the result."""
    masks, inputs, key = [], [], []
    vectors = RNG.permutation(len(shape))[: between(1, 2) * (kind == "vectors")]
    for axis, n in enumerate(shape):
        form = "vector" if axis in vectors else pick("all", "slice", "slice", "scalar" if axis else "all")
        if form == "slice":
            step = pick(None, 2, -1, -2)
            low, high = sorted(several(2, 0, n - 1))
            ends = (high, low - 1 if low else None) if (step or 1) < 0 else (pick(low, low - n), pick(high + 1, 99))
            bounds = [pick(None, end) for end in ends] + [step]
            key.append(slice(*bounds))
            if any(bound is not None for bound in bounds):
                masks.append([axis, *(bound is not None for bound in bounds), False])
                inputs += [g.ints(bound) for bound in bounds if bound is not None]
        elif form == "all":
            key.append(slice(None))
        else:
            picks = (RNG.permutation(n)[:2] - pick(0, n)).astype("int32")[: 2 if form == "vector" else 1]
            key.append(picks if form == "vector" or kind == "vectors" else int(picks[0]))  # type: ignore[arg-type]
            masks.append([axis, False, False, False, True])
            inputs.append(g.input(picks) if form == "vector" else g.constant(picks))
    if not masks:
        return index(g, shape, kind)
    packed = Items(len(masks), b"".join(struct.pack("b????", *mask) for mask in masks))
    return packed, inputs, list(np.zeros(shape)[tuple(key)].shape)


@family(*["slices", "vectors"] * 4)
def indexing(g: Graph, kind: str) -> None:
    shape = several(between(1, 4), 2, 4)
    masks, inputs, result = index(g, shape, kind)
    x, value = g.input(normal(*shape)), g.input(normal(*result))
    name = "{}Subtensor" if kind == "slices" else "Indexing{}MultiAxisVec"
    g.output(g.op(name.format(""), INDEX_MASKS, [masks], x, *inputs))
    g.output(g.op(name.format(pick("Set", "Incr")), INDEX_MASKS, [masks], x, value, *inputs))


@family("", "", "Batched", "Batched")
def mesh_indexing(g: Graph, batched: str) -> None:
    shape, axes = several(3, 2, 4), pick([1], [2], [1, 2])
    masks = Items(len(axes), b"".join(struct.pack("b????", axis, False, False, False, True) for axis in axes))
    rows = [np.stack([RNG.permutation(shape[axis])[:2] for _ in range(shape[0])]).astype("int32") for axis in axes]
    inputs = [g.input(row if batched else row[0]) for row in rows]
    x, value = g.input(normal(*shape)), g.input(normal(*(2 if a in axes else n for a, n in enumerate(shape))))
    g.output(g.op(f"{batched}MeshIndexing", INDEX_MASKS, [masks], x, *inputs))
    g.output(g.op(f"{batched}{pick('Set', 'Incr')}MeshIndexing", INDEX_MASKS, [masks], x, value, *inputs))


@family(*range(2))
def assorted(g: Graph, _: int) -> None:
    shape = several(3, 2, 4)
    x, axis = g.input(normal(*shape)), between(0, 2)
    front, back = ([between(0, n - 1) for n in shape] + [0] * 4 for _ in range(2))
    g.output(g.op("Padding", 82, [*front, *back, 1.5, between(0, 2)], x))
    mask = g.input(integers(0, 1, *shape[: between(1, 3)]), DType("bool"))
    g.output(g.op("MaskedFill", 93, [2.5], x, mask))
    hot = g.input(integers(0, shape[axis] - 1, *shape[:axis], *shape[axis + 1 :]))
    taken = g.op("IndexingOneHot", 2, [axis], x, hot)
    g.output(taken, g.op("IndexingSetOneHot", 2, [axis], g.input(normal(*shape)), hot, taken))
    g.output(g.op("Diag", 91, [between(-1, 1)], g.input(normal(*shape[: between(1, 2)]))))
    g.output(
        g.op("Eye", 31, [between(-2, 2), np.uint8(DTYPES[pick("float32", "int32")])], g.ints(*shape[: between(1, 2)]))
    )
    g.output(g.op("Linspace", 29, [flip()], g.input(normal(1)), g.input(normal(1)), g.ints(between(1, 5))))
    g.output(g.op("PowC", 19, [pick(-3.0, -2.0, 4.0, 5.0)], x))
    g.output(g.op("Dot", 1, [], g.input(normal(3)), g.input(normal(pick(1, 3)))))
    scale, zero, limits = g.constant(np.array([0.3], "float32")), g.constant(np.array([1], "float32")), [-3, 4]
    g.output(g.op("TQT", 74, limits, x, scale), g.op("LSQ", 76, limits, x, scale, zero, scale))
    g.output(g.op("FakeQuant", 73, limits, x, scale, zero))
    g.output(g.multi(2, "Dropout", 86, [0.0], g.op("MarkDynamicVar", 1, [], x))[0])
    g.output(g.multi(3, "SVD", 22, [False, True], x)[1])
    g.output(g.op("IndexingRemap", 27, [], x, g.input(integers(0, 1, 2, 3, 3))))


RELAYOUTS = {
    0: (1, 2, 3, 8), 1: (1, 2, 2, 3, 4), 3: (1, 8, 2, 3), 6: (1, 2, 2, 3, 4), 7: (8, 4, 2, 1), 9: (2, 4, 4, 1, 2),
    11: (8, 1, 1, 2, 3), 15: (2, 2, 1, 3, 4), 16: (2, 1, 3, 2, 4), 17: (8, 3, 1, 2), 18: (5, 1, 1, 2, 2),
    19: (2, 8, 3, 1, 2), 20: (1, 11, 2, 2), 21: (1, 2, 2, 1, 8), 22: (2, 3, 2, 2), 23: (4, 3, 2, 1), 24: (1, 6, 2, 2),
    25: (1, 2, 2, 3, 4), 26: (3, 5, 1, 2), 29: (1, 2, 3, 4), 30: (1, 2, 3, 4),
}  # fmt: skip


@family(*RELAYOUTS)
def relayout(g: Graph, mode: int) -> None:
    groups = pick(1, 2) if mode in (24, 25) else 1
    y = g.op("RelayoutFormatV1", 45, [mode, pick(0, 6) * (mode == 25), groups], g.input(normal(*RELAYOUTS[mode])))
    # Lite has no outputs of rank 7.
    g.output(g.op("ReshapeV1", 54, [0], y, g.ints(-1)) if mode == 19 else y)


@family(*range(2))
def draws(g: Graph, _: int) -> None:
    seed, size = np.uint64(between(0, 999)), g.ints(between(1, 3), 5)
    g.output(g.op("UniformRNGV1", 32, [seed], size), g.op("GaussianRNGV1", 33, [seed, 1.5, 0.5], size))
    g.output(
        g.op("PermutationRNG", 79, [seed], g.ints(7)), *g.multi(2, "ShuffleRNG", 83, [seed], g.input(normal(5, 2)))
    )
    a, b = (g.input(RNG.uniform(0.2, 2, 12).astype("float32")) for _ in range(2))
    g.output(g.op("GammaRNG", 77, [seed], a, b), g.op("BetaRNG", 80, [seed], a, b))
    g.output(g.op("PoissonRNG", 78, [seed], g.input(RNG.uniform(0, 30, 12).astype("float32"))))
    g.output(g.multi(2, "Dropout", 86, [0.3, seed], a)[0])
