"""Cases of weights that stay quantized in blocks, and of mixtures of experts."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper
from small_models import MICROSOFT, RANDOM, Case, expecting, f32, i32, i64, integers, node, normal, run


def codes(*shape: int) -> np.ndarray:
    return integers(0, 256, *shape, dtype=np.uint8)


def unpacked(packed: np.ndarray, bits: int, count: int) -> np.ndarray:
    fields = packed[..., None] >> np.arange(0, 8, bits, dtype=np.uint8) & (2**bits - 1)
    return fields.reshape(*packed.shape[:-1], -1)[..., :count].astype(np.float32)


def grouped_columns() -> Iterator[Case]:
    """MatMulNBits with g_idx: in order, shuffled, with a short last group, and with groups of unequal sizes."""
    for bits, depth, kind in itertools.product((2, 4, 8), (96, 80), ("ordered", "shuffled", "uneven")):
        ordered = np.arange(depth) // 32
        groups = {"ordered": ordered, "shuffled": RANDOM.permutation(ordered), "uneven": integers(0, 3, depth)}[kind]
        x, weights, scales = normal(3, depth), codes(70, 3, 4 * bits), normal(70, 3) / 2**bits
        points = codes(70, -(-3 * bits // 8))
        real = (unpacked(weights.reshape(70, -1), bits, depth) - unpacked(points, bits, 3)[:, groups]) * scales[
            :, groups
        ]
        size = {"K": depth, "N": 70, "bits": bits, "block_size": 32}
        cases = node("MatMulNBits", MICROSOFT, x, weights, scales, points, i32(groups), **size)
        # With g_idx, ONNX Runtime leaves out zero points unless they are floats.
        yield from expecting([x @ real.T], cases)
        if bits == 4:
            yield from node("MatMulNBits", MICROSOFT, x, weights, scales, unpacked(points, 4, 3), i32(groups), **size)


def accuracy_levels() -> Iterator[Case]:
    """Each block of the data has an outlier, so bytes are close enough only where they hold all of it exactly."""
    for bits, level, rows in itertools.product((2, 4, 8), range(5), (1, 9)):
        x = f32(integers(-9, 10, rows, 96)) if level == 4 else normal(rows, 96)
        x[:, ::32] = 127
        weights, scales = codes(70, 3, 4 * bits), normal(70, 3) / 2**bits / 16
        real = (unpacked(weights.reshape(70, -1), bits, 96) - 2 ** (bits - 1)) * scales.repeat(32, 1)
        size = {"K": 96, "N": 70, "bits": bits, "block_size": 32, "accuracy_level": level}
        yield from expecting([x @ real.T], node("MatMulNBits", MICROSOFT, x, weights, scales, **size))


def stored(calls: list[Any], x: np.ndarray, arrays: dict[str, np.ndarray]) -> Case:
    declared = helper.make_tensor_value_info("x", helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
    weights = [numpy_helper.from_array(array, name) for name, array in arrays.items()]
    graph = helper.make_graph(calls, calls[0].op_type, [declared], [helper.make_empty_tensor_value_info("y")], weights)
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid(MICROSOFT, 1)]
    return Case(helper.make_model(graph, opset_imports=opsets, ir_version=10), {"x": x})


def blocked_weights() -> Iterator[Case]:
    kinds = {
        TensorProto.INT4: (-8, 8),
        TensorProto.UINT4: (0, 16),
        TensorProto.INT8: (-128, 128),
        TensorProto.UINT8: (0, 256),
    }
    for (kind, (low, high)), has_points, axis in itertools.product(kinds.items(), (False, True), (0, 1)):
        # Tensors of this size are widened only when they are packed.
        outputs, depth = (257, 273) if has_points else (21, 64)
        shapes = [(outputs, size) if axis else (size, outputs) for size in (depth, -(-depth // 32))]
        weights, points = (
            integers(low, high, *shape).astype(helper.tensor_dtype_to_np_dtype(kind)) for shape in shapes
        )
        arrays = {"w": weights, "s": normal(*shapes[1]) / (high - low)} | ({"z": points} if has_points else {})
        real = helper.make_node("DequantizeLinear", list(arrays), ["real"], axis=axis, block_size=32)
        yield stored([real, helper.make_node("Gemm", ["x", "real"], ["y"], transB=axis)], normal(3, depth), arrays)
        if axis and high <= 16:
            lookup = helper.make_node(
                "GatherBlockQuantized", ["w", "x", *list(arrays)[1:]], ["y"], domain=MICROSOFT, block_size=32
            )
            yield stored([lookup], i64([[0, 20], [-1, 3]]), arrays)
    for codebook, (depth, block) in itertools.product((0, 1), ((128, 64), (48, 32))):
        size = {"K": depth, "N": 7, "block_size": block, "quant_type": codebook}
        yield from node(
            "MatMulBnb4", MICROSOFT, normal(2, depth), codes(7 * depth // 2), normal(-(-7 * depth // block)), **size
        )
    for bits, has_points in itertools.product((4, 8), (False, True)):
        arrays = {"w": codes(21, 12 * bits), "s": normal(21, 3)} | (
            {"z": codes(21, -(-3 * bits // 8))} if has_points else {}
        )
        inputs = ["w", "x", *list(arrays)[1:]]
        lookup = helper.make_node("GatherBlockQuantized", inputs, ["y"], domain=MICROSOFT, block_size=32, bits=bits)
        yield stored([lookup], i64([[0, 20], [7, 3]]), arrays)


def experts() -> Iterator[Case]:
    """With 40 tokens, the rows are sorted by their experts."""
    gated = {"activation_type": "swiglu", "activation_alpha": 1.7, "activation_beta": 1.0, "swiglu_limit": 1.5}
    for tokens, normalises in itertools.product((1, 3, 40), (0, 1)):
        x, router = normal(1, tokens, 32), normal(tokens, 4) + f32([2, 0, -9 * normalises, 0])
        routing = {"k": 2, "normalize_routing_weights": normalises}
        first, last = [normal(4, 48, 32) / 6, normal(4, 48)], [normal(4, 32, 48) / 7, normal(4, 32)]
        for activation in ("relu", "gelu", "silu", "identity"):
            yield from node("MoE", MICROSOFT, x, router, *first, *last, activation_type=activation, **routing)

        # ONNX Runtime's CPU provider has only the interleaved form.
        third = [normal(4, 48, 32) / 6, normal(4, 48)]
        halves = [np.concatenate(pair, 1) for pair in zip(first, third)]
        interleaved = [np.stack(pair, 2).reshape(whole.shape) for *pair, whole in zip(first, third, halves)]
        fused = list(node("MoE", MICROSOFT, x, router, *interleaved, *last, swiglu_fusion=1, **gated, **routing))
        yield from fused
        yield from expecting(
            run(fused[0]), node("MoE", MICROSOFT, x, router, *halves, *last, swiglu_fusion=2, **gated, **routing)
        )
        yield from expecting(
            run(fused[0]), node("MoE", MICROSOFT, x, router, *first, *last, *third, **gated, **routing)
        )
        plain = node(
            "MoE", MICROSOFT, x, router, *interleaved, *last, activation_type="swiglu", swiglu_fusion=1, **routing
        )
        yield from expecting(
            run(next(plain)),
            node("MoE", MICROSOFT, x, router, *first, *last, *third, activation_type="silu", **routing),
        )


def in_floats(cases: Iterator[Case]) -> Iterator[Case]:
    """ONNX Runtime rounds the data to bytes for stored experts of 8 bits, but not for those that are fed."""
    stored_weights, fed_weights = cases
    return expecting(run(fed_weights), iter([stored_weights, fed_weights]))


def quantized_experts() -> Iterator[Case]:
    for tokens, bits, block, has_points in itertools.product((2, 40), (2, 4, 8), (None, 16), (False, True)):
        layers, points = [], []
        for outputs, depth in ((96, 32), (32, 48)):
            per_row = [outputs, depth // block] if block else [outputs]
            layers += [codes(4, outputs, depth * bits // 8), normal(4, *per_row) / 2**bits / 2, normal(4, outputs)]
            points.append(codes(4, *per_row[:-1], -(-per_row[-1] * bits // 8)) if has_points else None)
        options = {"k": 2, "activation_type": "swiglu", "swiglu_fusion": 1, "expert_weight_bits": bits}
        inputs = [normal(tokens, 32), normal(tokens, 4), *layers, None, None, None, *points]
        yield from in_floats(node("QMoE", MICROSOFT, *inputs, block_size=block, normalize_routing_weights=1, **options))
    for normalises in (0, 1):
        routing = {"block_size": 16, "normalize_routing_weights": normalises}
        yield from in_floats(node("QMoE", MICROSOFT, *inputs, None, normal(40, 4) ** 2, **routing, **options))
