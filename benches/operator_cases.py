"""A large case of each ONNX operator that docs/operators.md lists, and more where a dtype or an attribute picks other
kernels. A case is named after its operator, with the variant after a colon. Needs: numpy onnx
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper
from onnx.helper import make_node as node
from operator_models import (
    MICROSOFT,
    ML,
    RANDOM,
    Case,
    Stored,
    boxes,
    floats,
    integers,
    ints,
    loop,
    model,
    normal,
    one,
    recurrent,
    roi_align,
    scalar,
    uniform,
    value,
    weights,
)

Cases = Iterator[tuple[str, Callable[[], Case]]]
ANY_VALUES = 1e30
MATRIX, IMAGES, TOKENS = (1024, 1024), (1, 64, 128, 128), (4, 256, 768)


def case(name: str, *operands: Any, **options: Any) -> tuple[str, Callable[[], Case]]:
    return name, partial(one, name.partition(":")[0], *operands, **options)


def elementwise() -> Cases:
    x, y, positive, unit = normal(*MATRIX), normal(*MATRIX), uniform(1, 9, *MATRIX), uniform(-0.9, 0.9, *MATRIX)
    whole, counts = integers(-999, 999, *MATRIX), integers(1, 30, *MATRIX)
    plain = """Abs Asinh Atan Ceil Celu Cos Cosh Elu Erf Exp Floor Gelu HardSigmoid HardSwish Identity IsInf IsNaN
        LeakyRelu Mish Neg Relu Round Selu Shrink Sigmoid Sign Sin Sinh Softplus Softsign Tanh ThresholdedRelu Dropout"""
    yield from (case(name, x) for name in plain.split())
    yield from (case(name, unit) for name in ("Acos", "Asin", "Atanh", "Tan"))
    yield from (case(name, positive) for name in ("Acosh", "Log", "Reciprocal", "Sqrt"))
    yield from (case(name, unit, version=29) for name in ("Expm1", "Log1p"))
    yield from (case(name, x, y, version=29) for name in ("GeGLU", "SwiGLU"))
    yield case("Swish", x, version=24)
    yield case("Gelu:tanh", x, approximate="tanh")
    yield from (case(f"{name}:f64", positive.astype("f8")) for name in ("Exp", "Log", "Sin", "Sigmoid", "Sqrt", "Tanh"))
    yield from (case(f"{name}:i64", whole) for name in ("Abs", "Neg", "Sign"))
    binary = ("Add", "Sub", "Mul", "Div", "Max", "Min", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual")
    for name in binary:
        yield case(name, x, positive)
        yield case(f"{name}:i64", whole, counts)
    for dtype in ("f2", "f8", "i4"):
        operands = (whole.astype(dtype), counts.astype(dtype))
        yield from (case(f"{name}:{np.dtype(dtype)}", *operands) for name in ("Add", "Div", "Less"))
    yield case("Mul:channels", normal(*IMAGES), normal(64, 1, 1))
    yield case("Add:triples", normal(350_000, 3), normal(3))
    yield case("Add:pairs", normal(500_000, 2), normal(500_000, 1))
    yield from (case(name, x, y, unit) for name in ("Mean", "Sum"))
    yield case("Mod", whole, counts)
    yield case("Mod:f32", x, positive, fmod=1)
    yield case("Pow", positive, x)
    yield case("Pow:i64", counts, counts % 4)
    yield from (case(f"Pow:{power}", positive, scalar(power)) for power in (2, 3, 0.5, -1.5))
    yield case("PRelu", normal(*IMAGES), weights(64, 1, 1))
    yield case("Clip", x, scalar(0), scalar(1))
    yield case("Where", x > 0, x, y)
    yield case("Not", x > 0)
    yield from (case(name, x > 0, y > 0) for name in ("And", "Or", "Xor"))
    yield from (case(f"Bitwise{name}", whole.astype("i4"), counts.astype("i4")) for name in ("And", "Or", "Xor"))
    yield case("BitwiseNot", whole.astype("i4"))
    yield case("BitShift", whole.astype("u4"), counts.astype("u4"), direction="RIGHT")
    yield case("BitCast", x, to=TensorProto.INT32, version=26)
    yield case("CastLike", whole, x)
    for source, target in (("f4", "f2"), ("f2", "f4"), ("f4", "i8"), ("i8", "f4"), ("u1", "f4"), ("i8", "f2")):
        to = helper.np_dtype_to_tensor_dtype(np.dtype(target))
        yield case(f"Cast:{np.dtype(source)}_to_{np.dtype(target)}", counts.astype(source), to=to)
    yield from (
        case(name, x, alpha=0.7, beta=1.5, version=8) for name in ("Affine", "ParametricSoftplus", "ScaledTanh")
    )
    yield case("Scale", x, scale=2.5, version=8)
    yield case("ImageScaler", normal(1, 3, 600, 600), scale=0.5, bias=[1.0, -2.0, 3.0], version=8)


def reductions() -> Cases:
    x, images, near_one = normal(*MATRIX), normal(*IMAGES), uniform(0.999, 1.001, *MATRIX)
    for name in ["L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare"]:
        yield from (case(f"Reduce{name}:{axis}", near_one, ints(axis)) for axis in (0, 1))
    for name in ("ReduceMax", "ReduceSum"):
        yield case(f"{name}:all", near_one)
        yield case(f"{name}:short", normal(250_000, 4), ints(1))
        yield from (case(f"{name}:{np.dtype(to)}", (x * 9).astype(to), ints(1)) for to in ("f8", "i8"))
    yield case("ReduceMean:statistics", normal(8, 32, 64, 64), ints(0, 2, 3))
    for name in ("ArgMax", "ArgMin", "Hardmax", "LogSoftmax", "Softmax"):
        yield case(name, x, axis=1)
        yield case(f"{name}:channels", normal(1, 21, 256, 256), axis=1)
    yield case("ArgMax:last", x, axis=1, select_last_index=1)
    yield case("Softmax:short", normal(250_000, 4))
    yield case("Softmax:f64", x.astype("f8"))
    yield from (case(f"CumSum:{axis}", x, scalar(axis, "i8")) for axis in (0, 1))
    yield case("CumSum:reverse", x, scalar(1, "i8"), reverse=1, exclusive=1)
    yield case("CumProd", near_one, scalar(1, "i8"), version=26)
    yield case("LogCumSumExp", x, axis=1, version=29)
    for name, shape, k in (("one", MATRIX, 1), ("few", MATRIX, 10), ("long", (1, 672_000), 300), ("all", MATRIX, 1024)):
        distinct = RANDOM.permutation(shape[0] * shape[1]).reshape(shape).astype("f4")
        yield case(f"TopK:{name}", distinct, ints(k), outputs="yi")
    yield case("TopK:experts", normal(16384, 64), ints(4), outputs="yi")
    yield from (case(name, images) for name in ("GlobalAveragePool", "GlobalLpPool", "GlobalMaxPool"))
    labels = integers(0, 1024, 1024)
    yield from (case(name, x, labels) for name in ("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"))


def normalisations() -> Cases:
    images, tokens, channel, width = normal(*IMAGES), normal(*TOKENS), Stored(uniform(1, 2, 64)), weights(768)
    yield case("BatchNormalization", images, *[channel] * 4)
    yield case("InstanceNormalization", images, channel, channel)
    yield case("GroupNormalization", images, channel, channel, num_groups=8, version=21)
    yield case(f"{MICROSOFT}.GroupNorm", normal(1, 128, 128, 64), channel, channel, groups=8, activation=1)
    yield case("LayerNormalization", tokens, width, width)
    yield case("RMSNormalization", tokens, width, version=23)
    yield case("SimplifiedLayerNormalization", tokens, width, version=17)
    yield case(f"{MICROSOFT}.SkipLayerNormalization", tokens, tokens * 2, width, width)
    yield case(f"{MICROSOFT}.SkipSimplifiedLayerNormalization", tokens, tokens * 2, width)
    yield case("LpNormalization", tokens)
    yield case("MeanVarianceNormalization", images)
    yield case("LRN", images, size=5)


def layouts() -> Cases:
    x, images = normal(*MATRIX), normal(*IMAGES)
    yield case("Concat", images, images, axis=1)
    yield case("Concat:short", normal(250_000, 2), normal(250_000, 2), axis=1)
    yield case("Split", images, axis=1, num_outputs=2, outputs="ab")
    yield case("Split:short", normal(250_000, 4), axis=1, num_outputs=4, outputs="abcd")
    yield case("Slice", images, ints(8), ints(120), ints(3))
    yield case("Slice:strided", images, ints(0, 1), ints(128, 128), ints(2, 3), ints(2, 2))
    yield case("Slice:reversed", x, ints(-1), ints(-9999), ints(1), ints(-1))
    yield case("DynamicSlice", images, ints(8), ints(120), ints(3), version=9)
    yield case("Crop", images, border=[1, 2, 3, 0], version=8)
    yield case("CenterCropPad", images, ints(100, 150), axes=[2, 3])
    for mode in ("constant", "reflect", "edge", "wrap"):
        yield case(f"Pad:{mode}", images, ints(0, 0, 3, 3, 0, 0, 3, 3), mode=mode)
    yield case(f"{MICROSOFT}.Pad", images, ints(0, 0, 3, 3, 0, 0, 3, 3))
    yield case("Transpose", x)
    yield case("Transpose:heads", normal(4, 256, 12, 64), perm=[0, 2, 1, 3])
    yield case("Transpose:pixels", integers(0, 256, 1, 1024, 1024, 3, dtype="u1"), perm=[0, 3, 1, 2])
    yield from (case(f"Transpose:{np.dtype(to)}", x.astype(to)) for to in ("u1", "f2", "i8"))
    yield case("DepthToSpace", images, blocksize=2)
    yield case("DepthToSpace:crd", images, blocksize=4, mode="CRD")
    yield case("SpaceToDepth", images, blocksize=2)
    yield case("Expand", normal(1024, 1), ints(1024, 1024))
    yield case("Tile", normal(256, 256), ints(4, 4))
    yield case("Flatten", images)
    yield case("Reshape", images, ints(64, -1))
    yield case("Squeeze", images, ints(0))
    yield case("Unsqueeze", x, ints(0))
    yield case(f"{MICROSOFT}.ExpandDims", x, scalar(0, "i4"))
    yield case(f"{MICROSOFT}.UnfoldTensor", x, size=4, step=2)
    yield from (case(name, x) for name in ("Trilu", f"{MICROSOFT}.Trilu", "EyeLike"))
    yield case("ReverseSequence", normal(256, 16, 256), integers(1, 257, 16))
    yield case("OneHot", integers(0, 1024, 1024), scalar(1024, "i8"), floats(0, 1))
    yield case("ConstantOfShape", np.array(MATRIX))
    for name in ("Range", f"{MICROSOFT}.Range"):
        yield case(name, np.array(0), np.array(1 << 20), np.array(1))
    for name in ("Shape", "Size"):
        calls = [node(name, ["x"], ["s"]), node("ReduceSum", ["s"], ["t"]), node("Add", ["x", "t"], ["y"])]
        yield name, partial(model, calls, {"x": x.astype("i8")})
    constant = node("Constant", [], ["c"], value=onnx.numpy_helper.from_array(x))
    yield "Constant", partial(model, [constant, node("Add", ["x", "c"], ["y"])], {"x": x})


def indexing() -> Cases:
    x, places = normal(*MATRIX), integers(0, 1024, *MATRIX)
    distinct = RANDOM.permuted(np.tile(np.arange(1024), (1024, 1)), axis=1)
    yield case("Gather", Stored(normal(30_000, 384)), integers(0, 30_000, 8, 512))
    yield case("Gather:columns", x, places[0], axis=1)
    yield from (case(f"GatherElements:{axis}", x, places, axis=axis) for axis in (0, 1))
    for name in ("GatherND", f"{MICROSOFT}.GatherND"):
        yield case(name, x, integers(0, 1024, 500_000, 2))
    yield case("GatherND:rows", normal(8, 4096, 64), integers(0, 4096, 8, 2048, 1), batch_dims=1)
    yield case("Scatter", x, distinct, x * 2, axis=1, version=10)
    yield case("ScatterElements", x, distinct, x * 2, axis=1)
    yield case("ScatterElements:add", x, places, x * 2, reduction="add")
    yield case("ScatterND", x, np.stack(np.divmod(RANDOM.permutation(1 << 20)[:500_000], 1024), 1), normal(500_000))
    yield case("ScatterND:add", normal(4096, 128), integers(0, 4096, 16384, 1), normal(16384, 128), reduction="add")
    yield case("TensorScatter", normal(4, 8, 512, 64), normal(4, 8, 16, 64), integers(0, 400, 4), version=24)
    yield case("Compress", x, normal(1024) > 0, axis=0)
    yield case("Compress:elements", x, normal(1 << 20) > 0)
    yield case("NonZero", x > 0)
    yield case("NonZero:sparse", np.maximum(x - 2, 0))
    yield case("Unique", integers(0, 50_000, 200_000), outputs="yabc")
    limits = (ints(100), floats(0.5), floats(0.25))
    yield case("NonMaxSuppression", boxes(8400)[None], uniform(0, 1, 1, 20, 8400) ** 9, *limits)


def images_and_windows() -> Cases:
    images, small, pixels = normal(*IMAGES), normal(1, 32, 64, 64), integers(0, 256, 1, 3, 480, 640, dtype="u1")
    for name in ("AveragePool", "LpPool", "MaxPool"):
        yield case(name, images, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
        yield case(f"{name}:1d", normal(1, 64, 16384), kernel_shape=[4], strides=[4])
        yield case(f"{name}:3d", normal(1, 16, 16, 64, 64), kernel_shape=[2] * 3, strides=[2] * 3)
    yield case("MaxPool:indices", images, kernel_shape=[2, 2], strides=[2, 2], outputs="yi")
    yield case("MaxPool:wide", normal(1, 256, 40, 40), kernel_shape=[9, 9], pads=[4] * 4)
    yield case("MaxPool:plane", normal(1, 1, 1024, 1024), kernel_shape=[3, 3], pads=[1] * 4)
    places = np.arange(small.size).reshape(small.shape) * 4
    yield case("MaxUnpool", small, places, kernel_shape=[2, 2], strides=[2, 2])
    for mode in ("nearest", "linear", "cubic"):
        yield case(f"Resize:{mode}_up", small, None, floats(1, 1, 4, 4), mode=mode)
        yield case(f"Resize:{mode}_down", pixels.astype("f4") / 255, None, None, ints(1, 3, 224, 224), mode=mode)
    yield case(
        "Resize:antialias", pixels.astype("f4") / 255, None, None, ints(1, 3, 224, 224), mode="linear", antialias=1
    )
    yield case("Resize:bytes", pixels, None, None, ints(1, 3, 640, 640), mode="linear", atol=1)
    yield case("Resize:channels_last", normal(1, 64, 64, 32), None, floats(1, 4, 4, 1), mode="linear")
    yield case("Resize:3d", normal(1, 8, 16, 32, 32), None, floats(1, 1, 2, 2, 2), mode="linear")
    yield case("Upsample", small, floats(1, 1, 4, 4), version=9)
    grid = uniform(-1, 1, 1, 128, 128, 2)
    yield from (case(f"GridSample:{mode}", images, grid, mode=mode) for mode in ("linear", "nearest", "cubic"))
    yield case("GridSample:picture", normal(1, 3, 512, 512), uniform(-1, 1, 1, 512, 512, 2))
    yield case("GridSample:3d", normal(1, 8, 32, 32, 32), uniform(-1, 1, 1, 32, 32, 32, 3))
    yield case(f"{MICROSOFT}.GridSample", images, grid)
    yield case("AffineGrid", normal(2, 2, 3), ints(2, 3, 512, 512))
    yield "RoiAlign", partial(roi_align, 1000, 256)
    yield "RoiAlign:fixed", partial(roi_align, 300, 256, sampling_ratio=2)
    yield "RoiAlign:max", partial(roi_align, 300, 64, mode="max")
    regions = np.hstack([np.zeros((300, 1), "f4"), boxes(300)])
    yield case("MaxRoiPool", normal(1, 64, 100, 100), regions, pooled_shape=[7, 7])
    yield case("Col2Im", normal(1, 288, 4096), ints(64, 64), ints(3, 3), pads=[1] * 4)
    yield case("Conv", images, weights(64, 64, 3, 3), weights(64), pads=[1] * 4)
    yield case("Conv:depthwise", images, weights(64, 1, 3, 3), group=64, pads=[1] * 4)
    yield case("Conv:1d", normal(1, 128, 4096), weights(128, 128, 5))
    yield case("Conv:3d", normal(1, 16, 16, 32, 32), weights(16, 16, 3, 3, 3), pads=[1] * 6)
    yield case("Conv:fed", small, normal(32, 32, 3, 3, scale=0.05))
    yield case(f"{MICROSOFT}.FusedConv", images, weights(64, 64, 1, 1), weights(64), activation="Relu")
    yield case("ConvTranspose", small, weights(32, 32, 4, 4), strides=[2, 2], pads=[1] * 4)
    yield case("ConvTranspose:depthwise", small, weights(32, 1, 4, 4), strides=[2, 2], group=32)
    yield case("DeformConv", small, weights(32, 32, 3, 3), normal(1, 18, 64, 64), pads=[1] * 4)
    yield case("CausalConvWithState", normal(1, 1024, 1024), weights(1024, 1, 4), outputs="ys", version=27)


def products() -> Cases:
    a, b, bias = normal(256, 768), weights(768, 768), weights(768)
    yield case("MatMul", a, b)
    yield case("MatMul:fed", a, b.array)
    yield case("MatMul:vector", a[:1], weights(768, 8192))
    yield case("MatMul:small", normal(20_000, 4, 4), normal(20_000, 4, 4))
    yield from (case(f"MatMul:{np.dtype(to)}", a.astype(to), (b.array * 99).astype(to)) for to in ("f8", "i4", "i8"))
    yield case("Gemm", a, b, bias, transB=1)
    yield case("Einsum", normal(4, 128, 12, 64), normal(4, 128, 12, 64), equation="bqhd,bkhd->bhqk")
    yield case("GroupedMatMul", a, weights(8, 768, 256), integers(0, 8, 256, 2), version=29)
    yield case("Det", normal(2000, 8, 8, scale=0.3))
    yield from (case(f"{MICROSOFT}.{name}", a, b, transB=1, alpha=0.5) for name in ("FusedMatMul", "TransposeMatMul"))
    yield case(f"{MICROSOFT}.FusedGemm", a, b, bias, activation="Relu")
    yield case(f"{MICROSOFT}.CDist", normal(1024, 64), normal(1024, 64), metric="sqeuclidean")
    yield case(f"{MICROSOFT}.MatMulInteger16", (a * 99).astype("i2"), (b.array * 999).astype("i2"))
    yield from (case(f"{MICROSOFT}.{name}", normal(*TOKENS)) for name in ("Gelu", "QuickGelu"))
    yield from (case(f"{MICROSOFT}.{name}", normal(*TOKENS), bias) for name in ("BiasGelu", "FastGelu"))
    for name, gates in (("RNN", 1), ("GRU", 3), ("LSTM", 4)):
        yield name, partial(recurrent, name, gates, 200, 8)
    experts = (normal(64, 256), normal(64, 8), weights(8, 512, 256), None, weights(8, 256, 512))
    yield case(f"{MICROSOFT}.MoE", *experts, k=2, activation_type="relu")


def attention() -> Cases:
    tokens, heads, width = normal(*TOKENS), normal(4, 12, 256, 64), weights(768)
    yield case("Attention", heads, heads / 2, heads / 3, is_causal=1, version=23)
    yield case(f"{MICROSOFT}.Attention", tokens, weights(768, 2304), weights(2304), num_heads=12)
    yield case(f"{MICROSOFT}.MultiHeadAttention", tokens, tokens / 2, tokens / 3, num_heads=12)
    keys, lengths = normal(4, 256, 256), (np.full(4, 255, "i4"), np.array(256, "i4"))
    operands = (tokens, keys, keys / 2, None, None, *lengths)
    yield case(f"{MICROSOFT}.GroupQueryAttention", *operands, num_heads=12, kv_num_heads=4, outputs="ykv")
    positions, turns = integers(0, 512, 4, 256), (weights(512, 32), weights(512, 32))
    yield case("RotaryEmbedding", heads, *turns, positions, version=23)
    yield case(f"{MICROSOFT}.RotaryEmbedding", heads, positions, *turns)
    linear = [normal(1, 256, 512, scale=0.1) for _ in range(3)]
    yield case(
        "LinearAttention", *linear, q_num_heads=8, kv_num_heads=8, update_rule="linear", outputs="ys", version=27
    )
    ids, tables = integers(0, 9000, 4, 256, dtype="i4"), [weights(rows, 768) for rows in (9000, 512, 2)]
    yield case(f"{MICROSOFT}.EmbedLayerNormalization", ids, ids % 2, *tables, width, width, outputs="ym")


def quantized() -> Cases:
    """Weights stay within seven bits, since ONNX Runtime's AVX2 kernels saturate beyond."""

    def codes(*shape: int) -> np.ndarray:
        return integers(0, 256, *shape, dtype="u1")

    def signed(*shape: int) -> Stored:
        return Stored(integers(-60, 60, *shape, dtype="i1"))

    x, data, images, rows = normal(*MATRIX), codes(*MATRIX), codes(*IMAGES), codes(256, 768)
    grid, narrow, out = (
        (scalar(0.02), scalar(121, "u1")),
        (scalar(0.001), scalar(0, "i1")),
        (scalar(0.05), scalar(99, "u1")),
    )
    for domain in ("", f"{MICROSOFT}."):
        yield case(f"{domain}QuantizeLinear", x, *grid, atol=1)
        yield case(f"{domain}DequantizeLinear", data, *grid)
    per_channel = (Stored(uniform(0.01, 0.02, 64)), Stored(codes(64)))
    yield case("QuantizeLinear:channels", normal(*IMAGES), *per_channel, atol=1)
    yield case("DequantizeLinear:channels", images, *per_channel)
    yield case("DynamicQuantizeLinear", x, outputs="ysz", atol=1)
    yield case("DequantizePacked", codes(34 * 32768) % 32, format="gguf:q8_0", shape=MATRIX, version=29)
    yield case("Pack", data % 16, bits=4, version=29)
    yield case("Unpack", data, scalar(2048, "i8"), bits=4, version=29)
    matrix, filters = signed(768, 768), signed(64, 64, 3, 3)
    yield case("ConvInteger", images, Stored(codes(64, 64, 3, 3) // 2), grid[1])
    yield case("QLinearConv", images, *grid, filters, *narrow, *out, atol=1)
    yield case("QLinearConv:depthwise", images, *grid, signed(64, 1, 3, 3), *narrow, *out, group=64, atol=1)
    yield case("MatMulInteger", rows, matrix, grid[1])
    yield case("QLinearMatMul", rows, *grid, matrix, *narrow, *out, atol=1)
    contributed: dict[str, tuple[tuple[Any, ...], dict[str, Any]]] = {
        "QGemm": ((rows, *grid, matrix, *narrow, None, *out), {}),
        "DynamicQuantizeMatMul": ((normal(256, 768), matrix, *narrow), {}),
        "MatMulIntegerToFloat": ((rows, matrix, grid[0], narrow[0], grid[1]), {}),
        "QLinearAdd": ((data, *grid, codes(*MATRIX), *grid, *out), {}),
        "QLinearMul": ((data, *grid, codes(*MATRIX), *grid, *out), {}),
        "QLinearSigmoid": ((data, *grid, *out), {}),
        "QLinearLeakyRelu": ((data, *grid, *out), {}),
        "QLinearSoftmax": ((data, *grid, scalar(1 / 256), scalar(0, "u1")), {"axis": -1, "opset": 13}),
        "QLinearConcat": ((*out, images, *grid, codes(*IMAGES), *out), {"axis": 1}),
        "QLinearWhere": ((x > 0, data, *grid, codes(*MATRIX), *grid, *out), {}),
        "QLinearAveragePool": ((images, *grid, *out), {"kernel_shape": [3, 3]}),
        "QLinearGlobalAveragePool": ((images, *grid, *out), {}),
        "QAttention": (
            (codes(*TOKENS), signed(768, 2304), weights(2304), grid[0], narrow[0], None, grid[1]),
            {"num_heads": 12},
        ),
        "DynamicQuantizeLSTM": (
            (
                normal(200, 8, 64),
                signed(1, 64, 512),
                signed(1, 128, 512),
                *[None] * 5,
                *[floats(0.001), Stored(np.zeros(1, "i1"))] * 2,
            ),
            {"hidden_size": 128},
        ),
    }
    for name, (operands, attributes) in contributed.items():
        yield case(f"{MICROSOFT}.{name}", *operands, **attributes, atol=1)
    ids, tables = integers(0, 9000, 4, 256, dtype="i4"), [Stored(codes(rows, 768)) for rows in (9000, 512, 2)]
    operands = (ids, ids % 2, *tables, Stored(codes(768)), Stored(codes(768)), None, *[grid[0]] * 5, *[grid[1]] * 5)
    yield case(f"{MICROSOFT}.QEmbedLayerNormalization", *operands, outputs="ym")
    size = {"K": 768, "N": 768, "block_size": 32}
    yield case(
        f"{MICROSOFT}.MatMulNBits", normal(256, 768), Stored(codes(768, 24, 16)), weights(768 * 24), **size, bits=4
    )
    yield case(
        f"{MICROSOFT}.MatMulBnb4", normal(256, 768), Stored(codes(768 * 384)), weights(768 * 24), **size, quant_type=1
    )
    table = (Stored(codes(9000, 384)), ids.astype("i8"), weights(9000, 24))
    yield case(f"{MICROSOFT}.GatherBlockQuantized", *table, block_size=32, bits=4)
    scales = [Stored(uniform(0.005, 0.01, 8, rows)) for rows in (1024, 256)]
    layers = (Stored(codes(8, 1024, 128)), scales[0], None, Stored(codes(8, 256, 256)), scales[1])
    gated = {"activation_type": "swiglu", "swiglu_fusion": 1, "expert_weight_bits": 4, "normalize_routing_weights": 1}
    yield case(f"{MICROSOFT}.QMoE", normal(64, 256), normal(64, 8), *layers, k=2, **gated, atol=0.1)


def signals_and_noise() -> Cases:
    yield case("DFT", normal(256, 1024, 1), None, scalar(1, "i8"), onesided=1, atol=0.01)
    yield case("DFT:long", normal(1, 65536, 2, scale=0.01), None, scalar(1, "i8"), atol=0.01)
    yield case("STFT", normal(1, 160_000, 1), scalar(160, "i8"), weights(400), atol=0.01)
    yield from (case(f"{name}Window", np.array(100_000)) for name in ("Blackman", "Hamming", "Hann"))
    yield case("MelWeightMatrix", np.array(128), scalar(4096, "i8"), scalar(16000, "i8"), scalar(0), scalar(8000))
    chances = uniform(0, 1, *MATRIX)
    yield from (case(name, chances, atol=ANY_VALUES) for name in ("Bernoulli", "RandomNormalLike", "RandomUniformLike"))
    yield case("Multinomial", chances, sample_size=4, atol=ANY_VALUES)

    def noisy(name: str) -> Callable[[], Case]:
        calls = [node(name, [], ["r"], shape=MATRIX), node("Add", ["x", "r"], ["y"])]
        return lambda: model(calls, {"x": chances})._replace(atol=ANY_VALUES)

    yield from ((name, noisy(name)) for name in ("RandomNormal", "RandomUniform"))


def containers_and_control() -> Cases:
    def parsed(body: str, **operands: Any) -> Callable[[], Case]:
        return partial(model, list(onnx.parser.parse_graph(f"g () => () {{ {body} }}").node), {"x": x, **operands})

    x, at = normal(64, 16384), scalar(3, "i8")
    rows, joined = "s = SplitToSequence (x)", "y = ConcatFromSequence <axis = 0> (t)"
    yield from (
        (name, parsed(f"t = SplitToSequence (x) {joined}")) for name in ("SplitToSequence", "ConcatFromSequence")
    )
    yield "SequenceAt", parsed(f"{rows} y = SequenceAt (s, at)", at=at)
    yield "SequenceConstruct", parsed(f"t = SequenceConstruct (x, x) {joined}")
    yield from (
        (name, parsed(f"s = SequenceEmpty () t = SequenceInsert (s, x) {joined}"))
        for name in ("SequenceEmpty", "SequenceInsert")
    )
    yield "SequenceErase", parsed(f"{rows} t = SequenceErase (s, at) {joined}", at=at)
    yield "SequenceLength", parsed(f"{rows} y = SequenceLength (s)")
    yield (
        "SequenceMap",
        parsed(f"{rows} t = SequenceMap (s) <body = b (float[1, n] a) => (float[1, n] c) {{ c = Neg (a) }}> {joined}"),
    )
    yield from (
        (name, parsed("o = Optional (x) y = OptionalGetElement (o)")) for name in ("Optional", "OptionalGetElement")
    )
    yield "OptionalHasElement", parsed("o = Optional (x) h = OptionalHasElement (o) y = Where (h, x, x)")
    branches = (
        "then_branch = t () => (float[m, n] a) { a = Neg (x) }, else_branch = e () => (float[m, n] b) { b = Abs (x) }"
    )
    yield "If", parsed(f"y = If (c) <{branches}>", c=np.array(True))
    step = [node("MatMul", ["s", "w"], ["p"]), node("Tanh", ["p"], ["s2"])]
    yield "Loop", partial(loop, 1000, step, {"w": weights(256, 256)}, 256)
    calls = [node("Add", ["total", "row"], ["next"]), node("Tanh", ["next"], ["seen"])]
    body = helper.make_graph(calls, "body", [value("total"), value("row")], [value("next"), value("seen")])
    yield case("Scan", normal(256), normal(2000, 256), body=body, num_scan_inputs=1, outputs="ey")


def forest(role: str, targets: int) -> dict[str, Any]:
    """A hundred full trees of six levels over 32 features."""
    trees, nodes = np.divmod(np.arange(100 * 127), 127)
    forks = nodes < 63
    lists = {
        "nodes_treeids": trees,
        "nodes_nodeids": nodes,
        "nodes_modes": np.where(forks, "BRANCH_LEQ", "LEAF"),
        "nodes_truenodeids": (2 * nodes + 1) * forks,
        "nodes_falsenodeids": (2 * nodes + 2) * forks,
        "nodes_featureids": integers(0, 32, len(nodes)),
        "nodes_values": normal(len(nodes), scale=0.5),
        f"{role}_treeids": trees[~forks],
        f"{role}_nodeids": nodes[~forks],
        f"{role}_ids": trees[~forks] % targets,
        f"{role}_weights": normal(6400),
    }
    return {name: values.tolist() for name, values in lists.items()}


def ensemble(x: np.ndarray) -> Case:
    """The trees of `forest`, as opset 5 stores them."""
    trees, forks = np.divmod(np.arange(100 * 63), 63)
    lists = {
        "nodes_featureids": integers(0, 32, 6300),
        "tree_roots": np.arange(100) * 63,
        "leaf_targetids": np.zeros(6400, int),
    }
    for side, children in (("true", 2 * forks + 1), ("false", 2 * forks + 2)):
        lists[f"nodes_{side}leafs"] = (children >= 63).astype(int)
        lists[f"nodes_{side}nodeids"] = np.where(children >= 63, trees * 64 + children - 63, trees * 63 + children)
    tensors = {
        "nodes_modes": np.zeros(6300, "u1"),
        "nodes_splits": normal(6300, scale=0.5),
        "leaf_weights": normal(6400),
    }
    attributes: dict[str, Any] = {name: values.tolist() for name, values in lists.items()}
    attributes |= {name: onnx.numpy_helper.from_array(values) for name, values in tensors.items()}
    made = one(f"{ML}.TreeEnsemble", x, n_targets=1, **attributes)
    made.model.opset_import[-1].version = 5
    return made


def classic_learning() -> Cases:
    def numbers(count: int) -> list[float]:
        return normal(count).tolist()

    x, few, whole, labels = normal(32768, 32), normal(2000, 32), integers(0, 16, 65536), [0, 1, 2]
    yield case(f"{ML}.ArrayFeatureExtractor", x, Stored(integers(0, 32, 16)))
    yield case(f"{ML}.Binarizer", x)
    yield case(f"{ML}.FeatureVectorizer", x, x * 2, inputdimensions=[32, 32])
    yield case(f"{ML}.Imputer", x, imputed_value_floats=numbers(32), replaced_value_float=np.nan)
    yield case(f"{ML}.Normalizer", x, norm="L2")
    yield case(f"{ML}.Scaler", x, offset=numbers(32), scale=numbers(32))
    yield case(f"{ML}.LabelEncoder", whole, keys_int64s=list(range(16)), values_floats=numbers(16))
    yield case(f"{ML}.OneHotEncoder", whole, cats_int64s=list(range(16)))
    linear = {"coefficients": numbers(96), "intercepts": numbers(3)}
    yield case(f"{ML}.LinearClassifier", x, **linear, classlabels_ints=labels, post_transform="SOFTMAX", outputs="cy")
    yield case(f"{ML}.LinearRegressor", x, **linear, targets=3)
    machine: dict[str, Any] = {
        "kernel_type": "RBF",
        "kernel_params": [0.03, 0.0, 3.0],
        "support_vectors": numbers(300 * 32),
    }
    classes = {"classlabels_ints": labels, "vectors_per_class": [100] * 3}
    yield case(
        f"{ML}.SVMClassifier", few, **machine, **classes, coefficients=numbers(600), rho=numbers(3), outputs="cy"
    )
    yield case(f"{ML}.SVMRegressor", few, **machine, coefficients=numbers(300), rho=[0.1], n_supports=300)
    yield case(f"{ML}.TreeEnsembleClassifier", few, **forest("class", 3), classlabels_int64s=labels, outputs="cy")
    yield case(f"{ML}.TreeEnsembleRegressor", few, **forest("target", 1), n_targets=1)
    yield f"{ML}.TreeEnsemble", partial(ensemble, few)


def every_operator() -> Cases:
    for family in (
        elementwise,
        reductions,
        normalisations,
        layouts,
        indexing,
        images_and_windows,
        products,
        attention,
        quantized,
        signals_and_noise,
        containers_and_control,
        classic_learning,
    ):
        yield from family()
