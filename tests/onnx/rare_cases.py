"""Cases of operators, attributes and types that few models have."""

import itertools
from collections.abc import Iterator

import numpy as np
from onnx import TensorProto
from onnx.reference.ops.op_dequantize_packed import GGUF_BLOCK_SIZES, GGUF_FORMATS
from small_models import MICROSOFT, Case, by_reference, f32, i32, i64, integers, node, normal, text

WITH_CODEBOOKS = ("gguf:iq1", "gguf:iq2", "gguf:iq3")


def retired() -> Iterator[Case]:
    x = normal(2, 3, 5, 6)
    for operator in ("Affine", "ParametricSoftplus", "ScaledTanh"):
        yield from node(operator, 8, x, alpha=0.7, beta=-1.5)
    yield from node("Scale", 8, x, scale=2.5)
    yield from node("ImageScaler", 8, x, scale=0.5, bias=[1.0, -2.0, 3.0])
    yield from node("Crop", 8, x, border=[1, 2, 3, 0])
    yield from node("Crop", 8, x, border=[1, 2, 0, 0], scale=[2, 4])
    yield from node("DynamicSlice", 9, x, i64([1, -3]), i64([9, -1]), i64([1, 3]))
    for across, divides in itertools.product((0, 1), repeat=2):
        yield from node("MeanVarianceNormalization", 8, x, across_channels=across, normalize_variance=divides)


def precursors() -> Iterator[Case]:
    x = normal(2, 3, 5, 6)
    for mode in ("bilinear", "nearest", "bicubic"):
        yield from node("GridSample", MICROSOFT, x, normal(2, 4, 3, 2), mode=mode, padding_mode="border")
    yield from node("Trilu", MICROSOFT, x, i64(1), upper=0)
    yield from node("GatherND", MICROSOFT, x, i64([[1, 2], [0, 1]]))
    yield from node("GatherND", MICROSOFT, x, i32([[1], [0]]))
    yield from node("ExpandDims", MICROSOFT, x, i32(-2))
    yield from node("Range", MICROSOFT, f32(1), f32(9), f32(1.5))
    yield from node("Pad", MICROSOFT, x, i64([[0, 0, 1, 2, 0, 1, 0, 3]]), f32([7]))
    words = [integers(-9999, 9999, *shape, dtype=np.int16) for shape in ((3, 4), (4, 2))]
    yield from node("MatMulInteger16", MICROSOFT, *words)
    for metric in ("euclidean", "sqeuclidean"):
        yield from node("CDist", MICROSOFT, normal(4, 3), normal(5, 3), metric=metric)
    yield from node("UnfoldTensor", MICROSOFT, x, dim=2, size=2, step=2)
    yield from node("UnfoldTensor", MICROSOFT, x, size=3)
    # Without do_rotary, the attribute does nothing.
    projection = (normal(1, 4, 64), normal(64, 192) / 8, normal(192))
    yield from node("Attention", MICROSOFT, *projection, num_heads=2, rotary_embedding_dim=32)
    # One query sees every key, causal or not.
    qkv = (normal(2, 1, 16), normal(2, 5, 16), normal(2, 5, 16))
    yield from node("MultiHeadAttention", MICROSOFT, *qkv, num_heads=4, unidirectional=1)


def batch_statistics() -> Iterator[Case]:
    for shape in ((1, 4, 27), (5, 4), (2, 4, 3, 3)):
        inputs = (normal(*shape) + 2, normal(4), normal(4), normal(4), normal(4) ** 2)
        yield from node("BatchNormalization", 15, *inputs, training_mode=1, momentum=0.7, outputs="y,m,v")
        yield from node("BatchNormalization", 11, *inputs, outputs="y,m,v,own_mean,own_scale")


def small_floats() -> Iterator[Case]:
    """Every f16 that could be a value or a tie, and its neighbours in f32."""
    grid = (np.arange(1 << 10, dtype=np.uint16) << 6).view(np.float16).astype("f4")
    grid = grid[np.isfinite(grid)]
    x = np.concatenate([grid, np.nextafter(grid, f32(9e9)), np.nextafter(grid, f32(-9e9)), f32([np.nan, 1e20])])
    for name, saturate in itertools.product(("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz"), (0, 1)):
        element = TensorProto.DataType.Value(f"FLOAT8{name.upper()}")
        source = f"""small (float[n] x) => (float[n] y, float[n] z) <float s = {{0.25}}, float8{name} zero = {{0}}> {{
            q = QuantizeLinear <saturate = {saturate}> (x, s, zero)
            y = DequantizeLinear (q, s, zero)
            c = Cast <to = {element}, saturate = {saturate}> (x)
            z = Cast <to = 1> (c) }}"""
        for case in text(source, {"x": x}):
            case.model.opset_import[0].version = 21
            yield from by_reference(iter([case]))


def packed_formats() -> Iterator[Case]:
    for name, kind in GGUF_FORMATS.items():
        if not name.startswith(WITH_CODEBOOKS):
            elements, size = GGUF_BLOCK_SIZES[kind]
            blocks = integers(0, 256, 6 * size, dtype=np.uint8)
            with np.errstate(all="ignore"):  # Some scales are not finite.
                cases = list(by_reference(node("DequantizePacked", 29, blocks, format=name, shape=[3, 2 * elements])))
            yield from cases
    for rows in (1, 7):
        inputs = (normal(rows, 4), normal(5, 4, 3), integers(0, 5, rows, 2), normal(5, 3))
        yield from by_reference(node("GroupedMatMul", 29, *inputs))
