"""Random convolutions, matrix products, pooling, normalisation and recurrent layers."""

from __future__ import annotations

import numpy as np
from oracle import RNG
from writer import (
    F32,
    FORMATS,
    DType,
    Graph,
    between,
    block_of,
    family,
    flip,
    image_shape,
    integers,
    normal,
    pick,
    several,
)

# One step of the quantized results here, whose roundings may fall either way.
STEP = (0, 0.0401)
DATA, WEIGHT, RESULT = DType("qint8", 0.0313), DType("qint8", 0.0071), DType("qint8", 0.04)
BIAS = DType("qint32", 0.0313 * 0.0071)
SCALARS = {"float32": F32, "float16": DType("float16"), "qint8": DATA, "quint8": DType("quint8", 0.0313, 120)}


class Convolution:
    """A random geometry. `kind` is dense, group, depthwise or first (blocked results from plain data)."""

    def __init__(self, layout: str, kind: str, dilates: bool = True, strides: bool = True) -> None:
        self.layout, self.kind, self.block = layout, kind, block_of(layout)
        block, few = self.block, 1 if self.block > 4 else 2
        self.groups = {"group": 2, "depthwise": block * few}.get(kind, 1)
        self.i: int = 1 if kind == "depthwise" else block * between(1, few)
        self.o: int = 1 if kind == "depthwise" else block * between(1, few)
        self.i = between(1, 3) if kind == "first" else self.i
        self.o = {"NCHW4_NCHW32": 32, "NCHW4_NHWC": 8}.get(layout, self.o)
        self.kernel = several(2, 1, 3 if block <= 8 else 2)
        self.stride, self.pad = several(2, 1, 1 + strides), [between(0, k - 1) for k in self.kernel]
        self.dilation = several(2, 1, 2 if dilates and layout in ("NCHW", "NHWC", "NHWCD4") else 1)
        spans = [(k - 1) * d + 1 for k, d in zip(self.kernel, self.dilation)]
        self.n, self.size = between(1, few), [span + between(0, 2) for span in spans]
        self.out = [(x + 2 * p - span) // s + 1 for x, p, span, s in zip(self.size, self.pad, spans, self.stride)]
        self.flipped, self.sparse = between(0, layout != "NHWCD4"), int(kind in ("group", "depthwise"))

    def data_shape(self) -> tuple[int, ...]:
        return image_shape("NCHW" if self.kind == "first" else self.layout, self.n, self.i * self.groups, *self.size)

    def result_shape(self, whole: bool = True) -> tuple[int, ...]:
        layout = self.layout if self.layout.endswith("DOT") else self.layout.split("_")[-1]
        n, (h, w) = (self.n, self.out) if whole else (1, (1, 1))
        return image_shape(layout, n, self.o * self.groups, h, w)

    def weight_shape(self, quantized: bool = False) -> tuple[int, ...]:
        o, i, b, k = self.o, self.i, self.block, self.kernel
        lead = (self.groups,) * self.sparse
        if self.layout == "NHWCD4":
            if self.kind == "depthwise":
                return (self.groups // 4, 1, *k, 4)
            return (*lead, o // 4, *k, *((i // 4, 4, 4) if quantized else (i, 4)))
        if self.layout in ("NCHW44", "NCHW88", "NCHW44_DOT"):
            special = {"first": (o // b, *k, i, b), "depthwise": (self.groups // b, 1, 1, *k, b)}
            return special.get(self.kind, (*lead, o // b, i // b, *k, b, b))
        return (*lead, *image_shape(self.layout, o, i, *k))

    def weight(self) -> np.ndarray:
        return normal(*self.weight_shape(), scale=0.3)

    def fields(self) -> list[int]:
        return [self.flipped, *self.pad, *self.stride, *self.dilation, self.sparse, FORMATS[self.layout]]

    def bias_fields(self, activation: int) -> list[int]:
        return [activation, self.flipped, self.sparse, FORMATS[self.layout], *self.pad, *self.stride, *self.dilation]


def variants(layouts: str, kinds: str) -> list[tuple[str, str]]:
    return [(layout, kind) for layout in layouts.split() for kind in kinds.split()]


@family(*variants("NCHW NHWC NCHW44 NCHW88 NHWCD4", "dense group depthwise"), *variants("NCHW44 NCHW88", "first"))
def conv(g: Graph, variant: tuple[str, str]) -> None:
    c = Convolution(*variant)
    x, weight = g.input(normal(*c.data_shape())), g.constant(c.weight())
    extra = [g.constant(normal(*c.result_shape(flip()))), g.constant(normal(*c.result_shape()))][: between(0, 2)]
    if extra:
        g.output(g.op("ConvBiasForwardV4", 6, c.bias_fields(between(0, 3)), x, weight, *extra))
    else:
        g.output(g.op("ConvolutionV2", 3, c.fields(), x, weight))


@family(
    *variants("NCHW NHWC NCHW4 NCHW44 NCHW44_DOT NHWCD4", "dense group"),
    *variants("NCHW44 NCHW44_DOT", "first depthwise"),
    *variants("NCHW8 NCHW32 NCHW64 CHWN4 NCHW4_NCHW32 NCHW32_NCHW4 NCHW4_NHWC", "dense"),
    tol=STEP,
)
def conv_qint8(g: Graph, variant: tuple[str, str]) -> None:
    c = Convolution(*variant)
    x = g.input(normal(*c.data_shape()), DATA)
    weight = g.constant(integers(-50, 50, *c.weight_shape(True), dtype="int8"), WEIGHT)
    bias = g.constant(integers(-3000, 3000, *c.result_shape(False)), BIAS)
    z = [g.constant(integers(-50, 50, *c.result_shape(), dtype="int8"), DType("qint8", 0.021))]
    z = z[: flip() and c.layout not in ("NCHW4_NCHW32", "NCHW32_NCHW4")]
    g.float_output(g.op("ConvBiasForwardV4", 6, c.bias_fields(pick(0, 1, 3)), x, weight, bias, *z, dtype=RESULT))


@family("quint8", "int32", "int16", "qint32", "float", "batch", tol=STEP)
def conv_other_integers(g: Graph, variant: str) -> None:
    c = Convolution({"float": "NCHW4_NCHW", "batch": "NCHW4"}.get(variant, "NCHW"), "dense")
    weight = integers(-50, 50, *c.weight_shape(), dtype="int8")
    bias = g.constant(integers(-3000, 3000, *c.result_shape(False)), BIAS)
    if variant == "quint8":
        x = g.input(normal(*c.data_shape()), SCALARS["quint8"])
        shifted = g.constant((weight.astype(int) + 99).astype("uint8"), DType("quint8", 0.0071, 99))
        result = DType("quint8", 0.04, 70)
        g.float_output(g.op("ConvBiasForwardV4", 6, c.bias_fields(pick(0, 1)), x, shifted, bias, dtype=result))
    elif variant in ("int32", "int16"):
        x = g.input(integers(-20, 20, *c.data_shape(), dtype="int8"))
        g.output(g.op("ConvolutionV2", 3, c.fields(), x, g.constant(weight), dtype=DType(variant)))
    elif variant == "qint32":
        x = g.input(normal(*c.data_shape()), DATA)
        g.float_output(g.op("ConvolutionV2", 3, c.fields(), x, g.constant(weight, WEIGHT)))
    elif variant == "float":
        x, bias = g.input(normal(*c.data_shape()), DATA), g.constant(normal(*c.result_shape(False)))
        g.output(
            g.op("ConvBiasForwardV4", 6, c.bias_fields(pick(0, 1)), x, g.constant(weight, WEIGHT), bias, dtype=F32)
        )
    else:
        x = g.input(normal(*c.data_shape()), DATA)
        each = g.constant(integers(-50, 50, c.n, *c.weight_shape(), dtype="int8"), WEIGHT)
        c.flipped = 0
        g.float_output(g.op("BatchConvBiasForwardV1", 50, [pick(0, 1), *c.fields()], x, each, bias, dtype=RESULT))


@family("qint4", "quint4", tol=(0, 0.301))
def conv_four_bits(g: Graph, variant: str) -> None:
    c = Convolution("NCHW", "dense", dilates=False)
    dtype = DType(variant, 0.3, 7 * (variant == "quint4"))
    x = g.input(normal(*c.data_shape()), dtype)
    shape = c.weight_shape()
    packed = RNG.bytes(int(np.prod(shape[:-1])) * ((shape[-1] + 1) // 2))
    weight = g.stored(packed, shape, DType("qint4", 0.1))
    bias = g.constant(integers(-20, 20, *c.result_shape(False)), DType("qint32", 0.03))
    g.float_output(g.op("ConvBiasForwardV4", 6, c.bias_fields(pick(0, 1)), x, weight, bias, dtype=dtype))


@family(*variants("NCHW NHWC NCHW44", "dense group depthwise"))
def deconv(g: Graph, variant: tuple[str, str]) -> None:
    c = Convolution(*variant)
    inputs = [g.constant(c.weight()), g.input(normal(*c.result_shape()))]
    shaped = [g.constant(np.zeros(c.data_shape(), "float32"))] if flip() or max(c.pad) else []
    g.output(g.op("ConvolutionBackwardDataV2", 3, c.fields(), *inputs, *shaped))


@family(*variants("NCHW NHWC NCHW4", "dense"), ("NCHW", "group"), tol=STEP)
def deconv_qint8(g: Graph, variant: tuple[str, str]) -> None:
    c = Convolution(*variant)
    weight = g.constant(integers(-50, 50, *c.weight_shape(), dtype="int8"), WEIGHT)
    x, like = g.input(normal(*c.result_shape()), DATA), g.constant(np.zeros(c.data_shape(), "int8"), RESULT)
    g.float_output(g.op("ConvolutionBackwardDataV2", 3, c.fields(), weight, x, like, dtype=RESULT))


@family(*variants("NCHW", "dense group"), ("NHWC", "dense"))
def conv_backward_filter(g: Graph, variant: tuple[str, str]) -> None:
    c = Convolution(*variant)
    x, gradient = g.input(normal(*c.data_shape())), g.input(normal(*c.result_shape()))
    g.output(g.op("ConvolutionBackwardFilterV2", 3, c.fields(), x, gradient, g.constant(c.weight())))


@family("forward", "grouped", "channels_last", "transposed", "transposed_grouped")
def conv3d(g: Graph, variant: str) -> None:
    groups, i, o = (2,) * variant.endswith("grouped"), between(1, 2), between(1, 3)
    kernel, stride, dilation = several(3, 1, 3), several(3, 1, 2), several(3, 1, 2)
    pad, last = [between(0, (k - 1) // 2) for k in kernel], variant == "channels_last"
    size = [(k - 1) * d + between(1, 2) for k, d in zip(kernel, dilation)]
    fields = [between(0, 1), *pad, *stride, *dilation, len(groups), 0, int(last)]
    weight = g.constant(normal(o, *kernel, i) if last else normal(*groups, o, i, *kernel))
    if variant.startswith("transposed"):
        x = g.input(normal(1, o << len(groups), *several(3, 1, 2)))
        g.output(g.op("Convolution3DBackwardData", 41, fields, weight, x))
    else:
        x = g.input(normal(2, *size, i) if last else normal(2, i << len(groups), *size))
        g.output(g.op("Convolution3D", 41, fields, x, weight))


@family("local", "group_local", "share", "group_share", "mask", "region", "deformable", "deformable_grouped")
def conv_relatives(g: Graph, variant: str) -> None:
    kind = "group" if "group" in variant else "dense"
    c = Convolution("NCHW", kind, dilates=variant.startswith(("deformable", "region")), strides=variant != "region")
    x, lead = g.input(normal(*c.data_shape())), (c.groups,) * c.sparse
    if variant.endswith("local"):
        weight = g.constant(normal(*lead, *c.out, c.i, *c.kernel, c.o))
        c.flipped, c.sparse = c.flipped * (not lead), 0
        g.output(g.op("GroupLocalV2" if lead else "LocalV2", 3, c.fields(), x, weight))
    elif variant.endswith("share"):
        cells = [pick(*(n for n in range(1, size + 1) if size % n == 0)) for size in c.out]
        weight = g.constant(normal(*lead, *cells, c.i, *c.kernel, c.o))
        g.output(g.op("LocalShareForwardV1", 47, [0, *c.fields()[1:7], *cells, c.sparse], x, weight))
    elif variant == "mask":
        g.output(g.op("MaskConvolutionV2", 3, c.fields(), x, g.constant(c.weight()), g.input(integers(0, 1, *c.out))))
        g.output(g.op("MaskPropagate", 4, [*c.pad, *c.stride, *c.kernel, 1, 1], g.input(integers(0, 1, *c.size))))
    elif variant == "region":
        regions = (g.input(integers(0, 2, c.n, *size)) for size in (c.size, c.out))
        g.output(g.op("RegionRestrictedConvolution", 3, c.fields(), x, g.constant(c.weight()), *regions))
    else:
        taps, c.flipped = c.kernel[0] * c.kernel[1] * pick(1, c.groups), 0
        offset, mask = (g.input(normal(c.n, k * taps, *c.out)) for k in (2, 1))
        g.output(g.op("DeformableConvForwardV1", 3, c.fields(), x, g.constant(c.weight()), offset, mask))


def pool(g: Graph, layout: str, x_dtype: str) -> None:
    window = several(2, 1, 3)
    shape = image_shape(layout, between(1, 2), block_of(layout), *(k + between(0, 3) for k in window))
    x = (
        g.input(integers(-99, 99, *shape, dtype="int8"))
        if x_dtype == "int8"
        else g.input(normal(*shape), SCALARS[x_dtype])
    )
    fields = [between(0, 2), *(between(0, k - 1) for k in window), *several(2, 1, 3), *window, FORMATS[layout]]
    g.float_output(g.op("PoolingV1", 9, fields, x))


@family(*variants("NCHW NHWC NCHW44 NCHW88 NHWCD4", "float32"), *variants("NCHW NCHW NHWC NCHW44", "int8 qint8 quint8"))
def pooling(g: Graph, variant: tuple[str, str]) -> None:
    pool(g, *variant)


@family("NCHW4", "NCHW32", "CHWN4")
def pooling_blocked_qint8(g: Graph, layout: str) -> None:
    pool(g, layout, "qint8")


@family("NCHW", "NHWC", "NCHW44", "NCHW88")
def adaptive_pooling(g: Graph, layout: str) -> None:
    size = several(2, 2, 7)
    x = g.input(normal(*image_shape(layout, 1, block_of(layout), *size)))
    g.output(g.op("AdaptivePoolingV1", 70, [between(0, 2), FORMATS[layout]], x, g.ints(*(between(1, n) for n in size))))


@family("float32", "int8", "qint8", "quint8", "batched", "batched_qint8")
def matmul(g: Graph, variant: str) -> None:
    (m, k, n), turned, lead = several(3, 1, 4), [flip(), flip()], (2,) * variant.startswith("batched")
    shapes = [(*lead, *((k, m) if turned[0] else (m, k))), (*lead, *((n, k) if turned[1] else (k, n)))]
    if variant == "int8":
        a, b = (g.input(integers(-99, 99, *shape, dtype="int8")) for shape in shapes)
    else:
        a, b = (g.input(normal(*shape), SCALARS.get(variant.split("_")[-1])) for shape in shapes)
    g.float_output(g.op("BatchedMatrixMulV2" if lead else "MatrixMulV2", 20, turned, a, b))


@family("batch", "batch", "batch", "layer", "general", "group", "instance", "local_response", "softmax")
def norm(g: Graph, variant: str) -> None:
    shape = [2, 2 * between(1, 3), *several(2, 2, 3)]
    x, affine, eps = g.input(normal(*shape)), flip(), pick(1e-5, 0.1)

    def scales(*shape: int) -> list[int]:
        return [g.constant(normal(*shape)) for _ in range(2 * affine)]

    if variant == "batch":
        kind, affine = between(1, 3), True
        each = [(1, 1, *shape[2:]), (1, *shape[1:]), (1, shape[1], 1, 1), (1, 1, 1, shape[3])][kind]
        stored = [g.constant(normal(*each)), g.constant(np.abs(normal(*each)))] if flip() else []
        g.output(
            g.multi(4, "BatchNormV1", 11, [kind, int(bool(stored)), np.float64(eps)], x, *scales(*each), *stored)[3]
        )
    elif variant == "layer":
        tail = shape[between(1, 3) :]
        fields = [affine, eps, np.uint64(len(tail)), np.uint64(np.prod(tail))]
        g.output(*g.multi(3, "LayerNorm", 85, fields, x, *scales(*tail)))
    elif variant == "general":
        start = between(0, 3)
        end = between(start + 1, min(start + 2, 4))
        fields = [affine, eps, np.uint64(start), np.uint64(end)]
        g.output(g.multi(3, "GeneralNorm", 94, fields, x, *scales(*shape[start:end]))[0])
    elif variant in ("group", "instance"):
        g.output(*g.multi(3, f"{variant.title()}Norm", 92, [affine, eps, pick(1, 2)], x, *scales(shape[1]))[:2])
    elif variant == "softmax":
        g.output(g.op("Softmax", 90, [between(-4, 3)], x))
    else:
        g.output(g.op("LRN", 10, [pick(1, 3, 5), 1.5, 0.3, pick(0.5, 0.75)], x))


@family("RNN", "RNN", "LSTM", "LSTM", "RNNCell", "LSTMCell")
def recurrent(g: Graph, variant: str) -> None:
    steps, n, width, hidden = several(4, 1, 3)
    states, rows = (2, 4 * hidden) if "LSTM" in variant else (1, hidden)
    if variant.endswith("Cell"):
        shapes = [(n, width), (rows, width), (1, rows), (n, hidden), (rows, hidden), (1, rows), (n, hidden)]
        inputs = [g.input(normal(*shape)) for shape in shapes[: 5 + states]]
        count, tag, fields = (3, 1, []) if states == 2 else (1, 87, [between(0, 2)])
        g.output(*g.multi(count, f"{variant}Forward", tag, fields, *inputs)[:states])
        return
    layers, ways, bias = between(1, 2), between(1, 2), flip()
    columns = sum(ways * ((ways * hidden if layer else width) + hidden + 2 * bias) for layer in range(layers))
    inputs = [g.input(normal(steps, n, width)), *(g.input(normal(layers * ways, n, hidden)) for _ in range(states))]
    tag, rest = (89, [0, 0.0, 1]) if states == 2 else (88, [0.0, between(1, 2), 1])
    weights = g.constant(normal(rows, columns, scale=0.5))
    g.output(
        *g.multi(states + 2, f"{variant}Forward", tag, [layers, ways == 2, bias, hidden, *rest], *inputs, weights)[:-1]
    )


@family(*range(4))
def attention(g: Graph, _: int) -> None:
    heads, n, queries, keys, head = several(5, 1, 3)
    projected = [flip(), flip(), flip()]
    projected[between(0, 2)] = True
    q_size, k_size = several(2, 2, 4) if projected[0] else (head, head)
    v_size, inner = between(2, 4), heads * head
    sizes = [inner * projected[0], inner * projected[0], inner * projected[1], 5 * projected[2]]
    rows = [q_size, k_size, v_size, sizes[2] or v_size * heads]
    biases, masked = [flip() and size > 0 for size in sizes], flip()
    count = sum(size * (row + bias) for size, row, bias in zip(sizes, rows, biases))
    inputs = [g.input(normal(n, *shape)) for shape in ((queries, q_size), (keys, k_size), (keys, v_size))]
    inputs += [g.constant(normal(count, scale=0.5))]
    inputs += [g.input(normal(*pick((), (n * heads,)), queries, keys))] if masked else []
    fields = [
        heads,
        q_size,
        k_size,
        v_size,
        *sizes,
        *biases,
        0.7,
        0,
        3 * masked,
        int(masked),
        False,
        True,
        False,
        False,
    ]
    g.output(*g.multi(4, "MultiHeadAttn", 95, fields, *inputs)[:2])
