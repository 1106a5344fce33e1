"""Write small ONNX models with ONNX Runtime's outputs in the corpus layout, for what ONNX's own cases leave out:
old opsets, com.microsoft operators, control flow on data, and seeded combinations of attributes. What ONNX Runtime
cannot run has the outputs of an equivalent model, or of ONNX's reference evaluator.

Usage: make_operator_cases.py OUT_DIR      Needs: pip install onnx onnxruntime
"""

import itertools
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.parser
import onnxruntime
from cases import save_case, save_index
from ml_cases import feature_operators, linear_models, support_vector_machines, tree_ensembles
from packed_cases import accuracy_levels, blocked_weights, experts, grouped_columns, quantized_experts
from rare_cases import batch_statistics, packed_formats, precursors, retired, small_floats
from small_models import (
    MICROSOFT,
    Case,
    by_reference,
    expecting,
    f32,
    i32,
    i64,
    integers,
    node,
    normal,
    pick,
    run,
    text,
)


def old_opsets() -> Iterator[Case]:
    x = normal(2, 3, 4, 5)
    for operator, axis in itertools.product(("Softmax", "LogSoftmax", "Hardmax"), (None, 0, 2, -1)):
        yield from node(operator, 11, x, axis=axis)
    for operator in ("Sum", "Mean", "Max", "Min", "Prod", "L1", "L2", "LogSumExp", "SumSquare"):
        yield from node(f"Reduce{operator}", 11, x, axes=pick([1], [0, 2], [-1, -2], None), keepdims=pick(0, 1))
        if operator != "LogSumExp":  # ONNX Runtime truncates each of its steps.
            yield from node(f"Reduce{operator}", 18, integers(0, 3, 2, 3, 4, dtype=np.int32), i64([0, 2]))
    yield from node("Clip", 7, x, min=-0.5)
    yield from node("Clip", 10, x, min=0.0, max=6.0)
    yield from node("Slice", 9, x, starts=[1, -3], ends=[2**63 - 1, -1], axes=[1, 3])
    yield from node("Slice", 11, x, i64([-1, 9]), i64([-(2**63), -9]), i64([1, 3]), i64([-1, -2]))
    yield from node("Slice", 11, x, i32([3]), i32([1]), i32([2]))
    yield from node("Squeeze", 11, normal(1, 3, 1, 2), axes=[-2])
    yield from node("Squeeze", 11, normal(1, 3, 1, 2))
    yield from node("Unsqueeze", 11, x, axes=[-1, 0])
    yield from node("Split", 11, x, split=[1, 0, 4], axis=-1, outputs="a,b,c")
    yield from node("Split", 7, x, axis=2, outputs="a,b")
    yield from node("TopK", 9, x, k=2, axis=2, outputs="a,b")
    yield from node("TopK", 11, integers(0, 3, 4, 9), i64([4]), largest=1, outputs="a,b")
    yield from node("Dropout", 10, x, ratio=0.3)
    yield from node("Gemm", 7, normal(4, 3), normal(5, 4), normal(3, 1), transA=1, transB=1, alpha=0.5, beta=2.0)
    yield from node("PRelu", 9, x, normal(3, 1, 1))
    yield from node("BatchNormalization", 9, x, normal(3), normal(3), normal(3), normal(3) ** 2, momentum=0.8)
    per_element = [normal(3, 4, 5) ** 2 for _ in range(4)]
    yield from node("BatchNormalization", 7, x, *per_element, spatial=0)
    yield from node("GroupNormalization", 21, normal(2, 6, 5), normal(6), normal(6), num_groups=3)
    yield from node("GlobalLpPool", 11, x, p=3)
    yield from node("LRN", 13, x, size=3, alpha=0.5)
    yield from node(
        "MaxRoiPool",
        11,
        normal(2, 3, 9, 9),
        f32([[1, 1, 2, 14, 11], [0, 4, 4, 4, 30]]),
        pooled_shape=[2, 3],
        spatial_scale=0.5,
    )
    for mode in ("constant", "reflect", "edge"):
        yield from node("Pad", 10, x, pads=[0, 0, 1, 2, 0, 0, 3, 0], mode=mode, value=1.5)
        yield from node("Pad", 11, x, i64([0, 0, -1, 2, 0, 0, 1, -1]), mode=mode)
    for mode, scales in itertools.product(("nearest", "linear"), ([1.0, 1.0, 2.0, 3.0], [1.0, 1.0, 1.5, 1.3])):
        yield from node("Upsample", 7, x, mode=mode, scales=scales)
        yield from node("Resize", 10, x, f32(scales), mode=mode)
        yield from node("Resize", 10, x, 1 / f32(scales), mode=mode)


def new_opsets() -> Iterator[Case]:
    x = normal(2, 3, 4, 5)
    yield from by_reference(node("SwiGLU", 28, x, normal(*x.shape), alpha=0.7))
    for approximate in ("none", "tanh"):
        yield from by_reference(node("GeGLU", 29, x, normal(*x.shape), approximate=approximate))
    for left in (normal(4), x):
        yield from by_reference(node("Gemm", 29, left, normal(6, 4), normal(6), transA=1, transB=1, beta=0.5))
    standard = (x - x.mean()) / (x.std() + np.float32(0.5))
    for case in expecting([standard], node("MeanVarianceNormalization", 29, x, epsilon=0.5)):
        case.model.graph.node[0].attribute.add(name="axes", type=onnx.AttributeProto.INTS)
        yield case
    for data, updates in ((normal(4, 2), normal(3, 2)), (integers(-9, 9, 4, 2), integers(-9, 9, 3, 2))):
        yield from by_reference(node("ScatterND", 29, data, i32([[1], [-3], [2]]), updates, reduction="mean"))
        yield from by_reference(node("ScatterElements", 29, data, integers(0, 2, 3, 2), updates, reduction="mean"))


def empty_tensors() -> Iterator[Case]:
    yield from node("MatMul", 13, normal(3, 0), normal(0, 4))
    yield from node("Concat", 13, normal(2, 0), normal(2, 3), axis=1)
    yield from node("Gather", 13, normal(4, 2), integers(0, 1, 0, 3))
    yield from node("Conv", 13, normal(0, 2, 5, 5), normal(3, 2, 3, 3))
    yield from node("Softmax", 13, normal(0, 4))
    yield from node("NonZero", 13, np.zeros((2, 3), np.float32))
    yield from node("Expand", 13, normal(1, 3), i64([0, 1]))
    yield from node("Tile", 13, normal(2, 3), i64([0, 2]))
    yield from node("ScatterND", 13, normal(4, 2), integers(0, 1, 0, 1), normal(0, 2))
    yield from node("RoiAlign", 16, normal(1, 2, 5, 5), normal(0, 4), integers(0, 1, 0))
    yield from node("NonMaxSuppression", 11, normal(1, 0, 4), normal(1, 1, 0), i64([5]))
    for values in (f32([-1.5, 0.0, np.inf, -2.0, -0.0, -np.inf, 1e-40, -1.5]), i64([2**62 + 1, -(2**63), 2**62, -1])):
        yield from node("Unique", 11, values, outputs="y,first,inverse,counts")


def windows() -> Iterator[Case]:
    for _ in range(24):
        rank, group = pick(1, 2, 2, 3), pick(1, 1, 2, 4)
        x, kernel = normal(2, 4, *integers(7, 11, rank)), integers(2, 4, rank).tolist()
        window = {"strides": integers(1, 3, rank).tolist(), "kernel_shape": kernel}
        if pick(0, 1):
            window |= {"pads": integers(0, 2, 2 * rank).tolist(), "dilations": integers(1, 3, rank).tolist()}
        else:
            window |= {"auto_pad": pick("SAME_UPPER", "SAME_LOWER", "VALID")}
        yield from node("Conv", 11, x, normal(8, 4 // group, *kernel), normal(8), group=group, **window)
        yield from node("ConvTranspose", 11, x, normal(4, 3, *kernel), normal(3 * group), group=group, **window)
        window["ceil_mode"] = pick(0, 1) if "pads" in window else 0
        yield from node("MaxPool", 12, x, **window)
        # Rounded, so that most windows have a tie.
        yield from node("MaxPool", 12, x.round(), outputs="y,at", storage_order=pick(0, 1), **window)
        yield from node("AveragePool", 19, x, count_include_pad=pick(0, 1), **window)
        yield from node("LpPool", 18, x, p=pick(1, 2, 3), **window)
    x = normal(2, 3, 4, 5)
    for operator, opset in itertools.product(("MaxPool", "AveragePool", "LpPool"), (11, 19)):
        yield from node(operator, opset, x, kernel_shape=[5, 2], strides=[3, 2])
        if (operator, opset) != ("LpPool", 11):
            yield from node(operator, opset, x, kernel_shape=[3, 2], strides=[2, 2], auto_pad="VALID", ceil_mode=1)


def resampling() -> Iterator[Case]:
    x = normal(2, 3, 7, 6)
    transforms = ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric", "half_pixel_symmetric")
    for mode, transform in itertools.product(("nearest", "linear", "cubic"), transforms):
        options = {"mode": mode, "coordinate_transformation_mode": transform}
        options["nearest_mode"] = pick("floor", "ceil", "round_prefer_floor", "round_prefer_ceil")
        yield from node("Resize", 19, x, None, f32([1, 1, pick(2, 0.6, 1.7), pick(2, 4, 0.5)]), **options)
        yield from node("Resize", 19, x, None, None, i64([2, 3, pick(1, 5, 13), pick(3, 11)]), **options)
    for mode, (length, to) in itertools.product(
        ("round_prefer_floor", "round_prefer_ceil"), ((20, 6), (26, 11), (14, 9))
    ):
        yield from node("Resize", 13, normal(length), None, None, i64([to]), nearest_mode=mode)
    for mode in ("linear", "cubic"):
        yield from node("Resize", 18, x, None, None, i64([2, 3, 3, 11]), mode=mode, antialias=1)
    yield from node("Resize", 11, x, f32([]), f32([1, 1, 2, 2]), coordinate_transformation_mode="tf_half_pixel_for_nn")
    yield from node("Resize", 11, x, f32([]), f32([]), i64([2, 3, 9, 9]), mode="linear")
    yield from node("Resize", 13, integers(0, 255, 1, 2, 3, 4, dtype=np.uint8), None, f32([1, 1, 2, 2]))
    for mode, padding in itertools.product(("bilinear", "nearest", "bicubic"), ("zeros", "border", "reflection")):
        grid = np.clip(normal(2, 4, 5, 2), -1, 1) if mode == "bicubic" else normal(2, 4, 5, 2)
        yield from node("GridSample", 16, x, grid, mode=mode, padding_mode=padding, align_corners=pick(0, 1))
    boxes = f32([[0.5, 1, 5, 6], [-3, 2, 2.2, 12], [3, 3, 3.1, 3.1]])
    for opset, mode, ratio in itertools.product((10, 16), ("avg", "max"), (0, 2)):
        size = {"output_height": 2, "output_width": 3, "sampling_ratio": ratio, "spatial_scale": 0.9}
        yield from node("RoiAlign", opset, x, boxes, i64([1, 0, 1]), mode=mode, **size)
    for strides, dilations in itertools.product(([1, 1], [2, 3], [4, 2]), ([1, 1], [2, 2], [3, 1])):
        sizes, kernel, pads = np.array([11, 9]), np.array([3, 4]), [2, 0, 1, 3]
        counts = (sizes + 3 - (kernel - 1) * dilations - 1) // strides + 1
        window = {"strides": strides, "dilations": dilations, "pads": pads}
        yield from node("Col2Im", 18, normal(2, 24, counts.prod()), i64(sizes), i64(kernel), **window)
    yield from node("NonZero", 13, integers(0, 2, 2, 1, 3, 70) * integers(0, 2, 2, 1, 3, 1))
    yield from node("NonMaxSuppression", 11, normal(1, 9, 4), normal(1, 2, 9), i64([9]), f32([0.1]), center_point_box=1)


def recurrent() -> Iterator[Case]:
    cells = {"RNN": 1, "GRU": 3, "LSTM": 4}
    for (operator, gates), direction in itertools.product(cells.items(), ("forward", "reverse", "bidirectional")):
        for lengths in (None, i32([5, 2, 3]), i32([4, 0, 1])):
            count = 1 + (direction == "bidirectional")
            inputs = [normal(5, 3, 4), normal(count, gates * 6, 4), normal(count, gates * 6, 6) / 3]
            inputs += [normal(count, gates * 12), lengths, normal(count, 3, 6)]
            options = {"hidden_size": 6, "direction": direction, "clip": pick(None, 1.0), "outputs": "y,h"}
            if operator == "LSTM":
                inputs += [normal(count, 3, 6), pick(None, normal(count, 18))]
                options |= {"outputs": "y,h,c", "input_forget": pick(0, 1)}
            if operator == "GRU":
                options["linear_before_reset"] = pick(0, 1)
            yield from node(operator, 14, *inputs, **options)
    inputs = [normal(4, 1, 3), normal(1, 6, 3), normal(1, 6, 2)]
    functions = {"activations": ["HardSigmoid", "LeakyRelu"], "activation_alpha": [0.3, 0.1], "activation_beta": [0.4]}
    yield from node("GRU", 7, *inputs, hidden_size=2, outputs=",h", **functions)


def algebra() -> Iterator[Case]:
    sizes = {"a": 2, "b": 3, "c": 4, "d": 5, "e": 2, ".": 2}
    for equation in ("abc,adc->adb", "ab,bc,cd", "aab->b", "...b,...cb->...c", "ab,cd->cadb", "abc,c->", "ba"):
        terms = equation.split("->")[0].replace("...", "..").split(",")
        yield from node(
            "Einsum", 12, *(normal(*(sizes[letter] for letter in term)) for term in terms), equation=equation
        )
    for left, right in (((4,), (4,)), ((4,), (2, 4, 3)), ((2, 1, 3, 4), (5, 4, 2)), ((2, 3, 4), (4,))):
        yield from node("MatMul", 13, normal(*left), normal(*right))
    yield from node("MatMul", 13, integers(-9, 9, 3, 4), integers(-9, 9, 4, 2))
    yield from node("Det", 11, normal(3, 5, 5))
    for length in (None, i64(6), i64(16)):
        yield from node("DFT", 17, normal(2, 9, pick(1, 2)), length, inverse=pick(0, 1))
    yield from node("STFT", 17, normal(2, 70, 1), i64(7), normal(16), i64(16))
    yield from node("STFT", 17, normal(1, 40, 1), i64(5), None, i64(10), onesided=0)
    yield from node("Div", 14, integers(-50, 50, 40), i64([7, -3] * 20))
    yield from node("Range", 11, i64(2**53 + 1), i64(2**53 + 9), i64(3))
    for bounds in ((0, 0.3, 0.1), (1, 2.2, 0.3), (0, 1, 0.04), (0.1, 1.1, 0.25), (0.7, -0.2, -0.1)):
        yield from node("Range", 11, *map(f32, bounds))
    for reduction in ("add", "mul"):
        yield from node("ScatterElements", 18, normal(9) > 0, integers(0, 9, 9), normal(9) > 0, reduction=reduction)
    yield from node("Cast", 13, normal(20) * 9, to=onnx.TensorProto.INT32)
    yield from node("GatherND", 12, normal(2, 3, 4, 2), integers(-3, 3, 2, 5, 2), batch_dims=1)
    yield from node("GatherElements", 13, normal(4, 5), integers(-5, 5, 3, 7), axis=1)
    yield from node("Softplus", 13, f32([-200, -20, 0, 20, 200]))


def quantized() -> Iterator[Case]:
    # Weights stay within seven bits, since ONNX Runtime's AVX2 kernels saturate beyond.
    image, rows = integers(0, 256, 2, 4, 6, 6, dtype=np.uint8), integers(0, 256, 2, 5, 16, dtype=np.uint8)
    filters, matrix = integers(-60, 60, 6, 2, 3, 3, dtype=np.int8), integers(-60, 60, 16, 6, dtype=np.int8)
    scale, zero, scales, zeros = f32(0.0213), np.uint8(121), normal(6) ** 2 / 99 + 0.001, np.zeros(6, np.int8)
    bias, out = integers(-999, 999, 6, dtype=np.int32), (f32(0.0571), np.uint8(99))
    yield from node("QLinearConv", 10, image, scale, zero, filters, scales, zeros, *out, bias, group=2, pads=[1] * 4)
    yield from node("ConvInteger", 10, image, filters.view(np.uint8), zero, np.uint8(7), group=2, pads=[1, 0, 2, 1])
    yield from node("QLinearMatMul", 10, rows, scale, zero, matrix, scales, zeros, *out)
    yield from node("MatMulInteger", 10, rows, matrix, zero, integers(-3, 3, 6, dtype=np.int8))
    yield from node("MatMulInteger", 10, rows, matrix.view(np.uint8), zero, np.uint8(140))
    yield from node("DynamicQuantizeLinear", 11, np.zeros(4, np.float32), outputs="y,scale,zero")
    yield from node("DequantizeLinear", 13, bias, scales, axis=0)
    yield from node("QGemm", MICROSOFT, rows[0], scale, zero, matrix.T.copy(), scales, zeros, bias, *out, transB=1)
    yield from node("QGemm", MICROSOFT, rows[0], scale, zero, matrix, scale, np.int8(2), alpha=0.5)
    yield from node("DynamicQuantizeMatMul", MICROSOFT, normal(2, 5, 16), matrix, scales, zeros, normal(6))
    yield from node("MatMulIntegerToFloat", MICROSOFT, rows, matrix, scale, scales, zero, zeros, normal(6))
    for operator in ("QLinearAdd", "QLinearMul"):
        yield from node(operator, MICROSOFT, rows, scale, zero, rows[1], f32(0.0317), np.uint8(3), *out)
    yield from node("QLinearSigmoid", MICROSOFT, rows, scale, zero, *out)
    yield from node("QLinearLeakyRelu", MICROSOFT, rows, scale, zero, *out, alpha=0.2)
    yield from node("QLinearSoftmax", MICROSOFT, rows, scale, zero, f32(1 / 256), np.uint8(0), axis=-1, opset=13)
    yield from node("QLinearConcat", MICROSOFT, *out, rows, scale, zero, rows, *out, axis=1)
    yield from node("QLinearWhere", MICROSOFT, normal(5, 16) > 0, rows, scale, zero, rows[1], f32(0.0317), zero, *out)
    ids = integers(0, 9, 2, 5, dtype=np.int32)
    tables = [integers(0, 256, *shape, dtype=np.uint8) for shape in ((9, 16), (8, 16), (2, 16), (16,), (16,))]
    parameters = [*scales[:5], *integers(99, 150, 5, dtype=np.uint8)]
    yield from node(
        "QEmbedLayerNormalization",
        MICROSOFT,
        ids,
        ids % 2,
        *tables,
        i32([[1] * 5, [1, 1, 0, 0, 0]]),
        *parameters,
        outputs="y,lengths",
    )
    for last in (0, 1):
        yield from node("QLinearGlobalAveragePool", MICROSOFT, image, scale, zero, *out, channels_last=last)
        yield from node(
            "QLinearAveragePool", MICROSOFT, image, scale, zero, *out, kernel_shape=[3, 3], channels_last=last
        )
    for bits, kind in itertools.product((4, 8), ("none", "packed", "float")):
        if (bits, kind) != (8, "float"):
            weights = integers(0, 256, 6, 3, 2 * bits, dtype=np.uint8)
            points = {
                "none": None,
                "packed": integers(0, 256, 6 * -(-3 * bits // 8), dtype=np.uint8),
                "float": normal(18),
            }
            size = {"K": 40, "N": 6, "bits": bits, "block_size": 16}
            yield from node(
                "MatMulNBits",
                MICROSOFT,
                normal(2, 3, 40),
                weights,
                normal(18) / 9,
                points[kind],
                None,
                normal(6),
                **size,
            )
    for codebook in (0, 1):
        size = {"K": 21, "N": 7, "block_size": 16, "quant_type": codebook}
        yield from node(
            "MatMulBnb4", MICROSOFT, normal(2, 3, 21), integers(0, 256, 74, dtype=np.uint8), normal(10), **size
        )
    table = integers(0, 256, 7, 16, dtype=np.uint8)
    for point in (None, integers(0, 256, 7, 1, dtype=np.uint8)):
        yield from node(
            "GatherBlockQuantized", MICROSOFT, table, i64([[1, 6], [0, 1]]), normal(7, 2), point, block_size=16, bits=4
        )


def dynamic_lstm() -> Iterator[Case]:
    """Compared with LSTM, since ONNX Runtime also rounds the data and the states to bytes."""
    options = {"hidden_size": 6, "direction": "bidirectional", "outputs": "y,h,c"}
    for shape in ((2,), (2, 24)):
        x, others = normal(5, 3, 4), [normal(2, 48), i32([5, 2, 3]), normal(2, 3, 6), normal(2, 3, 6), normal(2, 18)]
        stored, parameters, real = [], [], []
        for depth in (4, 6):
            stored.append(integers(-60, 60, 2, depth, 24, dtype=np.int8))
            scale, zero = normal(*shape) ** 2 / 200 + 0.005, integers(-3, 3, *shape, dtype=np.int8)
            parameters += [scale, zero]
            real.append(((stored[-1] - zero.reshape(2, 1, -1)) * scale.reshape(2, 1, -1)).transpose(0, 2, 1))
        outputs = run(next(node("LSTM", 14, x, *real, *others, **options)))
        yield from expecting(
            outputs, node("DynamicQuantizeLSTM", MICROSOFT, x, *stored, *others, *parameters, **options)
        )


def fused() -> Iterator[Case]:
    x, weight, bias = normal(2, 5, 16), normal(16), normal(16)
    yield from node("Gelu", MICROSOFT, x)
    yield from node("QuickGelu", MICROSOFT, x)
    yield from node("BiasGelu", MICROSOFT, x, bias)
    yield from node("FastGelu", MICROSOFT, x, bias)
    yield from node("SimplifiedLayerNormalization", 17, x, weight, epsilon=1e-6, axis=-1, stash_type=1)
    yield from node(
        "SkipLayerNormalization", MICROSOFT, x, normal(2, 5, 16), weight, bias, normal(16), outputs="y,,,sum"
    )
    yield from node("SkipSimplifiedLayerNormalization", MICROSOFT, x, normal(5, 16), weight, outputs="y,,,sum")
    ids, mask = integers(0, 9, 2, 5, dtype=np.int32), i32([[1, 1, 1, 1, 1], [1, 1, 1, 0, 0]])
    tables = (normal(9, 16), normal(8, 16), normal(2, 16))
    yield from node(
        "EmbedLayerNormalization", MICROSOFT, ids, ids % 2, *tables, weight, bias, mask, outputs="y,lengths,sum"
    )
    yield from node("FusedMatMul", MICROSOFT, x, normal(2, 3, 16), transB=1, alpha=0.3)
    yield from node("FusedMatMul", MICROSOFT, normal(4, 2, 3), normal(4, 2, 5), transA=1, transBatchA=1, transBatchB=1)
    yield from node(
        "FusedGemm", MICROSOFT, x[0], normal(16, 4), normal(4), activation="LeakyRelu", activation_alpha=0.2
    )
    yield from node(
        "FusedGemm", MICROSOFT, x[0], normal(16, 4), activation="Selu", activation_alpha=1.5, activation_gamma=1.1
    )
    yield from node("TransposeMatMul", MICROSOFT, x, normal(2, 3, 16), transB=1, alpha=0.3)
    planes = normal(2, 16, 3, 5)
    [grouped] = run(next(node("GroupNormalization", 21, planes, weight, bias, num_groups=4)))
    for silu, last in itertools.product((0, 1), (0, 1)):
        data, result = (np.moveaxis(array, 1, 3 if last else 1).copy() for array in (planes, grouped))
        cases = node("GroupNorm", MICROSOFT, data, weight, bias, groups=4, activation=silu, channels_last=last)
        yield from expecting([result / (1 + np.exp(-result)) if silu else result], cases)
    image, filters = normal(1, 3, 5, 5), normal(4, 3, 3, 3)
    yield from node("FusedConv", MICROSOFT, image, filters, normal(4), normal(1, 4, 3, 3), activation="Relu")
    yield from node("FusedConv", MICROSOFT, image, filters, activation="Clip", activation_params=[0.0, 2.0])


def attention() -> Iterator[Case]:
    x, packed, bias = normal(2, 5, 16), normal(16, 48) / 4, normal(48)
    mask = i32([[1, 1, 1, 1, 1], [1, 1, 1, 0, 0]])
    for keys in (None, mask, i32([5, 2]), i32([5, 4, 0, 1]), np.tril(np.ones((2, 5, 5), np.int32))):
        yield from node("Attention", MICROSOFT, x, packed, bias, keys, num_heads=2)
    yield from node(
        "Attention",
        MICROSOFT,
        x,
        packed,
        bias,
        None,
        normal(2, 2, 2, 3, 8),
        num_heads=2,
        unidirectional=1,
        outputs="y,present",
    )
    yield from node(
        "Attention",
        MICROSOFT,
        x,
        packed,
        bias,
        mask,
        None,
        normal(1, 2, 5, 5),
        num_heads=2,
        qkv_hidden_sizes=[12, 12, 24],
        scale=0.4,
    )
    operands = [integers(0, 256, 2, 5, 16, dtype=np.uint8), integers(-60, 60, 16, 48, dtype=np.int8), bias, f32(0.01)]
    for keys, causal in itertools.product((None, mask, i32([5, 2])), (0, 1)):
        rest = (normal(48) ** 2 / 99, keys, np.uint8(120), integers(-3, 3, 48, dtype=np.int8))
        yield from node("QAttention", MICROSOFT, *operands, *rest, num_heads=2, unidirectional=causal)
    with_past = [f32(0.01), None, None, None, normal(2, 2, 2, 3, 8)]
    yield from node("QAttention", MICROSOFT, *operands, *with_past, num_heads=2, unidirectional=1, outputs="y,present")
    yield from node("MultiHeadAttention", MICROSOFT, x, normal(2, 5, 16), normal(2, 5, 16), bias, mask, num_heads=4)
    yield from node("MultiHeadAttention", MICROSOFT, x, normal(2, 4, 7, 4), normal(2, 4, 7, 4), num_heads=4)
    past = (normal(2, 4, 3, 4), normal(2, 4, 3, 4))
    yield from node(
        "MultiHeadAttention",
        MICROSOFT,
        x,
        x * 2,
        x + 1,
        None,
        None,
        normal(2, 4, 5, 8),
        *past,
        num_heads=4,
        unidirectional=1,
        outputs="y,k,v",
    )
    cos, sin = normal(12, 8), normal(12, 8)
    for interleaved, positions in itertools.product((0, 1), (i64([3]), integers(0, 12, 2, 5))):
        yield from node("RotaryEmbedding", MICROSOFT, normal(2, 5, 32), positions, cos, sin, interleaved=interleaved)
    yield from node(
        "RotaryEmbedding", MICROSOFT, normal(2, 3, 5, 20), i64([0]), cos, sin, rotary_embedding_dim=16, num_heads=3
    )
    for (batch, new, old), rotary in itertools.product(((2, 5, 0), (2, 1, 6), (1, 3, 4)), (0, 1)):
        inputs: list[Any] = [normal(batch, new, 64), normal(batch, new, 32), normal(batch, new, 32)]
        if pick(0, 1):
            inputs = [np.concatenate(inputs, -1), None, None]
        inputs += [normal(batch, 2, old, 16), normal(batch, 2, old, 16), i32([old + new - 1] * batch), i32(old + new)]
        options = {"do_rotary": rotary, "softcap": pick(0.0, 2.0), "local_window_size": pick(-1, 2), "outputs": "y,k,v"}
        yield from node(
            "GroupQueryAttention", MICROSOFT, *inputs, *[cos, sin] * rotary, num_heads=4, kv_num_heads=2, **options
        )
    # ONNX Runtime's optimiser writes out every default.
    heads = {"num_heads": 4, "kv_num_heads": 2, "k_quant_type": "NONE", "v_quant_type": "NONE"}
    heads |= {"qk_norm_epsilon": 1e-6, "sliding_window_cache": 0, "qk_output": 0}
    for new, old in ((5, 0), (1, 4)):
        inputs = [normal(2, new, 64), normal(2, new, 32), normal(2, new, 32)]
        inputs += [
            normal(2, 2, old, 16) * (np.arange(old)[:, None] < i32([4, 2]).reshape(2, 1, 1, 1)) for _ in range(2)
        ]
        inputs += [i32([4, 2]), i32(old + new)]
        for option in ({}, {"causal": 0}, {"smooth_softmax": 1}):
            yield from node("GroupQueryAttention", MICROSOFT, *inputs, **heads, **option, outputs="y,k,v")
        yield from node("GroupQueryAttention", MICROSOFT, *inputs, *[None] * 4, normal(4), **heads, outputs="y,k,v")
        at = integers(1, 7, 2, new)
        yield from node("GroupQueryAttention", MICROSOFT, *inputs, cos, sin, at, do_rotary=1, **heads, outputs="y,k,v")
    # Caches of a fixed size, filled to a different length in each batch entry.
    inputs = [normal(2, 1, 64), normal(2, 1, 32), normal(2, 1, 32)]
    inputs += [normal(2, 2, 9, 16) * (np.arange(9)[:, None] < i32([5, 2]).reshape(2, 1, 1, 1)) for _ in range(2)]
    yield from node(
        "GroupQueryAttention",
        MICROSOFT,
        *inputs,
        i32([5, 2]),
        i32(6),
        cos,
        sin,
        num_heads=4,
        kv_num_heads=2,
        do_rotary=1,
        outputs="y,k,v",
    )


def control_flow() -> Iterator[Case]:
    vectors = [{"x": f32([1, 2, 3])}, {"x": f32([-90, 2])}, {"x": f32([500])}]
    yield from text(
        """branch (float[n] x) => (float[m] y) {
            zero = Constant <value_float = 0.0> ()
            total = ReduceSum <keepdims = 0> (x)
            positive = Greater (total, zero)
            y = If (positive) <then_branch = t () => (float[m] z) { z = Concat <axis = 0> (x, x) },
                               else_branch = e () => (float[m] z) { z = Neg (x) }> }""",
        *vectors,
    )
    yield from text(
        """until (float[n] x) => (float[n] last, float[n] other, float[t, n] all) {
            go = Constant <value = bool {1}> ()
            limit = Constant <value_float = 100.0> ()
            last, other, all = Loop ("", go, x, x) <body = b (int64 i, bool c, float[n] p, float[n] q)
                                                        => (bool again, float[n] sum, float[n] old, float[n] seen) {
                sum = Add (p, q)
                old = Identity (p)
                seen = Identity (q)
                size = ReduceL1 <keepdims = 0> (sum)
                again = Less (size, limit) }> }""",
        *vectors,
    )
    yield from text(
        """counted (int64 trips, float[2] x) => (float[2] y, float[t, 2] all) {
            y, all = Loop (trips, "", x) <body = b (int64 i, bool c, float[2] p) => (bool again, float[2] q, float[2] seen) {
                again = Identity (c)
                step = Cast <to = 1> (i)
                q = Add (p, step)
                seen = Mul (q, x) }> }""",
        *({"trips": i64(trips), "x": f32([1, 2])} for trips in (0, 1, 40)),
    )
    yield from text(
        """vectors (int64 trips, float[1] x) => (float[1] y, int64[t, 1] numbers) {
            y, numbers = Loop (trips, "", x) <body = b (int64[1] i, bool[1] c, float[1] p)
                                                   => (bool[1] again, float[1] q, int64[1] number) {
                again = Identity (c)
                q = Neg (p)
                number = Identity (i) }> }""",
        {"trips": i64(3), "x": normal(1)},
    )
    yield from text(
        """scan (float[2] start, float[2, t] x) => (float[2] end, float[2, t] sums) {
            end, sums = Scan (start, x) <num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
                                         scan_output_axes = [-1], scan_output_directions = [1],
                body = b (float[2] total, float[2] item) => (float[2] next, float[2] seen) {
                    next = Add (total, item)
                    seen = Identity (next) }> }""",
        {"start": normal(2), "x": normal(2, 5)},
    )
    # A swap, a captured value and a row that is only passed on; then a body that needs data, so that it has to loop.
    for body in ("next = Add (other, scaled)", "at = NonZero (item) count = Size (at) next = CastLike (count, total)"):
        yield from text(
            f"""scans (float start, float[t] x) => (float end, float last, float[t] sums, float[t] items) {{
                gain = ReduceMax <keepdims = 0> (x)
                end, last, sums, items = Scan (start, gain, x) <num_scan_inputs = 1,
                    body = b (float total, float other, float item) => (float next, float old, float seen, float same) {{
                        scaled = Mul (item, gain)
                        {body}
                        old = Identity (total)
                        seen = Neg (next)
                        same = Identity (item) }}> }}""",
            *({"start": f32(0.5), "x": f32(x)} for x in ([1, 0, -2, 3], [4])),
        )
    yield from text(
        """lists (float[n, 2] x) => (float[a, 2] joined, float[b, 2] stacked, int64 count) {
            one = Constant <value_int = 1> ()
            last = Constant <value_int = -1> ()
            rows = SplitToSequence <keepdims = 0> (x)
            row = SequenceAt (rows, last)
            more = SequenceInsert (rows, row, one)
            fewer = SequenceErase (more)
            count = SequenceLength (fewer)
            scaled = SequenceMap (fewer, row) <body = m (float[2] a, float[2] b) => (float[2] c) { c = Mul (a, b) }>
            stacked = ConcatFromSequence <axis = 0, new_axis = 1> (scaled)
            none = SequenceEmpty ()
            grown = Loop (count, "", none) <body = b (int64 i, bool c, seq(float[n, 2]) s) => (bool d, seq(float[n, 2]) t) {
                d = Identity (c)
                t = SequenceInsert (s, x) }>
            joined = ConcatFromSequence <axis = 0> (grown) }""",
        {"x": normal(3, 2)},
    )
    yield from text(
        """calls (float[n] x) => (float[n] y, float[n] z) {
            y = local.twice <slope = 0.5> (x)
            z = local.leak (x) }
        <domain: "local", opset_import: ["" : 18, "local" : 1]>
        twice <slope> (a) => (c) { b = local.leak <alpha: float = @slope> (a)
                                   c = local.leak <alpha: float = @slope> (b) }
        <domain: "local", opset_import: ["" : 18]>
        leak <alpha: float = 0.25> (a) => (b) { b = LeakyRelu <alpha: float = @alpha> (a) }""",
        vectors[1],
    )


def main(root: Path) -> None:
    cases = []
    onnxruntime.set_default_logger_severity(3)
    families = (
        old_opsets,
        new_opsets,
        empty_tensors,
        windows,
        resampling,
        recurrent,
        algebra,
        quantized,
        dynamic_lstm,
        fused,
        attention,
        control_flow,
        retired,
        precursors,
        batch_statistics,
        small_floats,
        packed_formats,
        feature_operators,
        linear_models,
        support_vector_machines,
        tree_ensembles,
        grouped_columns,
        accuracy_levels,
        blocked_weights,
        experts,
        quantized_experts,
    )
    for family in families:
        for index, case in enumerate(family()):
            model, feeds, expected = case
            folder = root / f"{family.__name__}_{index}_{model.graph.name}"
            cases.append(save_case(folder, model, feeds, expected or run(case)) | {"rtol": 1e-3, "atol": 1e-4})
    save_index(root, cases)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
