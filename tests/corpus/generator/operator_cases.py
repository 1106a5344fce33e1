"""Cases for single operators, traced from Python."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import megengine.functional as F
import megengine.module as M
import numpy as np
from megengine import Tensor
from megengine.core._imperative_rt.core2 import apply
from megengine.core.ops import builtin
from megengine.core.tensor.dtype import qint8, quint8
from networks import (
    Block,
    quantized,
    seeded,
)
from oracle import (
    FUSE,
    IO16,
    IOC16,
    NAIVE,
    NATIVE,
    RAW,
    V1,
    Case,
    Fn,
    Source,
)
from values import (
    assign,
    batch_norm,
    bias,
    boxes,
    elemwise,
    f32,
    given,
    i32,
    ints,
    near_identity,
    q_conv,
    q_elemwise,
    shared_weights,
    u8,
    uniform,
    w,
)


def op(
    name: str, fn: Fn, dump: dict[str, Any] | None = None, tol: tuple[float, float] | None = None, **inputs: Any
) -> Case:
    return Case(f"ops/{name}", lambda: fn, inputs, dump or {}, tol=tol)


def layer(name: str, make: Callable[[], M.Module], fn: Fn = lambda m, *xs: m(*xs), **rest: Any) -> Case:
    case = op(name, fn, **rest)
    case.make = lambda: partial(fn, seeded(make()))
    return case


def elemwise_cases() -> Iterator[Case]:
    x, wide, unit, positive = (
        f32(3, 5, 7),
        f32(3, 5, 7, scale=3),
        uniform(-0.95, 0.95, 3, 5, 7),
        uniform(0.1, 5, 3, 5, 7),
    )
    halves = lambda: np.arange(-14, 15, dtype="float32") / 4
    families: dict[str, tuple[str, dict[str, Source]]] = {
        "basic": ("ABS NEGATE RELU EXP EXPM1 SIN COS", {"x": x}),
        "rounding": ("CEIL FLOOR ROUND", {"x": halves}),
        "activations": ("SIGMOID TANH FAST_TANH H_SWISH SILU GELU ERF ERFC", {"x": wide}),
        "saturation": (
            "SIGMOID TANH SILU GELU H_SWISH ERF",
            {"x": given([-200, -90, -20, -1e-6, 0, 1e-6, 20, 90, 200])},
        ),
        "inverse": ("ASIN ACOS ERFINV LOG1P", {"x": unit}),
        "positive": ("LOG ERFCINV", {"x": uniform(0.05, 1.9, 3, 5, 7)}),
        "binary": ("ADD SUB MUL MAX MIN ATAN2 LOG_SUM_EXP SWITCH_GT0", {"a": x, "b": x}),
        "division": ("TRUE_DIV FLOOR_DIV MOD", {"a": wide, "b": given([-2.5, -1.25, -0.7, 0.3, 0.9, 1.5, 3])}),
        "pow": ("POW", {"a": positive, "b": x}),
        "compare": ("EQ LT LEQ", {"a": ints(-2, 3, 5, 7, dtype="float32"), "b": ints(-2, 3, 7, dtype="float32")}),
        "broadcast": ("ADD SUB MUL", {"a": f32(2, 1, 5, 1), "b": f32(3, 1, 7)}),
        "fused_add": ("FUSE_ADD_RELU FUSE_ADD_SIGMOID FUSE_ADD_TANH FUSE_ADD_H_SWISH", {"a": wide, "b": f32(1, 5, 1)}),
        "ternary": ("FUSE_MUL_ADD3 COND_LEQ_MOV", {"a": x, "b": f32(1, 5, 1), "c": x}),
        "mul_add4": ("FUSE_MUL_ADD4", {"a": x, "b": f32(1, 5, 1), "c": x, "d": f32(1, 5, 1)}),
        "gradients": (
            "ABS_GRAD SIGMOID_GRAD TANH_GRAD FAST_TANH_GRAD H_SWISH_GRAD SILU_GRAD GELU_GRAD",
            {"a": wide, "b": x},
        ),
        "i32": (
            "ADD SUB MUL MAX MIN FLOOR_DIV MOD EQ LT LEQ",
            {"a": ints(-20, 20, 9, 6), "b": given([-7, -2, -1, 1, 3, 5], "int32")},
        ),
        "i32_unary": ("ABS NEGATE RELU", {"x": ints(-99, 99, 17)}),
        "i32_shift": ("SHL SHR", {"a": ints(-999, 999, 17), "b": ints(0, 9, 17)}),
        "i32_rmulh": ("RMULH", {"a": ints(-(2**30), 2**30, 17), "b": ints(-(2**30), 2**30, 17)}),
        "u8": ("ADD SUB MUL MAX MIN", {"a": u8(5, 7), "b": u8(5, 7)}),
        "i8": ("ADD SUB MAX", {"a": ints(-60, 60, 5, 7, dtype="int8"), "b": ints(-60, 60, 7, dtype="int8")}),
    }
    for name, (names, inputs) in families.items():
        yield op(f"elemwise_{name}", partial(elemwise, names), RAW, **inputs)
    newer = lambda x, u, p: (
        elemwise("SINH COSH ASINH SQUARE SIGN SOFTPLUS RELU6 HSIGMOID LOGSIGMOID", x)
        | elemwise("TAN ATANH", u) | elemwise("SQRT", p) | elemwise("ACOSH", p + 1) | elemwise("PRELU", x, u)
        | elemwise("CLIP", x, -p, p) | elemwise("COND_LT_MOV", x, u, p)
    )  # fmt: skip
    for name, dump in (("", {}), ("_v1", V1), ("_native", NATIVE)):
        yield op(f"elemwise_newer{name}", newer, dump, (1e-4, 1e-4), x=f32(3, 5, 7, scale=2), u=unit, p=positive)
    grads = "ASINH_GRAD SOFTPLUS_GRAD RELU6_GRAD HSIGMOID_GRAD"
    newer_grads = lambda x, u, p: (
        elemwise(grads, x, u)
        | elemwise("ACOSH_GRAD", p + 1, x)
        | elemwise("ATANH_GRAD", u, x)
        | elemwise("PRELU_GRAD", x, u, p)
    )
    yield op("elemwise_newer_gradients", newer_grads, NATIVE, x=wide, u=unit, p=positive)
    yield op(
        "elemwise_api",
        lambda x: [F.leaky_relu(x, 0.1), F.minimum(F.maximum(x, -1), 2), F.atan(x), F.hsigmoid(x), F.relu6(x)],
        x=wide,
    )
    yield op("elemwise_auto_fused", lambda a, b: [F.relu(a + b), a * b + a * 3, F.tanh(a - b) * 2 + 1], a=x, b=x)
    yield op("pow_constant", lambda x, p: [x**2, x**3, p**0.5, p**-0.5, p**-1, p**1.7], x=x, p=positive)
    pair: dict[str, Any] = families["compare"][1]
    for name, dump in (("", {}), ("_v1", V1), ("_native", NATIVE)):
        yield op(f"bool_compare{name}", lambda a, b: i32(a == b, a != b, a < b, a <= b, a > b, a >= b), dump, **pair)
    yield op(
        "bool_logic", lambda a, b: i32((a > 0) & (b > 0), (a > 0) | (b > 0), (a > 0) ^ (b > 0), ~(a > b)), a=x, b=x
    )
    for name, dump in (("", {}), ("_native", NATIVE)):
        special = given([0, np.nan, np.inf, -np.inf, 3e38, -1])
        yield op(f"bool_isnan_isinf{name}", lambda x: i32(F.isnan(x), F.isinf(x)), dump, x=special)
    yield op("where", lambda a, b: F.where(a > b, a * 2, b), a=x, b=x)
    cast = lambda types: lambda x: {t: x.astype(t) for t in types.split()}
    yield op("typecvt_from_f32", cast("int32 int16 int8 float16"), tol=(0, 0), x=uniform(-120, 120, 5, 7))
    yield op("typecvt_from_u8", cast("float32 int32 float16"), tol=(0, 0), x=u8(5, 7))
    yield op("typecvt_from_i32", cast("float32 uint8 int8 int16"), tol=(0, 0), x=ints(-999, 999, 5, 7))
    yield op("typecvt_from_f16", cast("float32 int32 uint8"), tol=(0, 0), x=uniform(0, 250, 5, 7, dtype="float16"))
    yield op("typecvt_bool", lambda x: x.astype("bool").astype("float32"), tol=(0, 0), x=halves)


def conv_cases() -> Iterator[Case]:
    x = f32(2, 6, 11, 13)
    convs: dict[str, tuple[tuple[int, ...], dict[str, Any]]] = {
        "1x1": ((7, 6, 1, 1), {}),
        "3x3": ((5, 6, 3, 3), {"padding": 1}),
        "7x7_stride2": ((5, 6, 7, 7), {"stride": 2, "padding": 3}),
        "rectangular": ((5, 6, 2, 5), {"stride": (1, 3), "padding": (0, 2)}),
        "dilated": ((5, 6, 3, 3), {"dilation": (2, 3), "padding": 2}),
        "grouped": ((2, 5, 3, 3, 3), {"groups": 2, "padding": 1}),
        "depthwise": ((6, 1, 1, 3, 3), {"groups": 6, "padding": 1}),
        "depthwise_multiplier": ((6, 2, 1, 5, 5), {"groups": 6, "stride": 2, "padding": 2}),
    }
    for name, (shape, options) in convs.items():
        yield op(f"conv_{name}", lambda x, s=shape, o=options: F.conv2d(x, w(*s), **o), x=x)
    yield op("conv_runtime_weight", lambda x, k: F.conv2d(x, k), tol=(1e-4, 1e-4), x=x, k=f32(3, 6, 3, 3))
    yield op("conv_flipped", lambda x: apply(builtin.Convolution(mode="convolution"), x, w(5, 6, 3, 2))[0], x=x)
    for name, act in {"identity": lambda y: y, "relu": F.relu, "hswish": F.hswish, "sigmoid": F.sigmoid}.items():
        yield op(f"conv_bias_{name}", lambda x, a=act: a(F.conv2d(x, w(5, 6, 3, 3), bias(5), 2, 1)), FUSE, x=x)
    with_z = builtin.ConvBias(nonlineMode="relu", pad_h=1, pad_w=1, dtype="float32")
    yield Case(
        "ops/conv_bias_z", lambda: lambda x: apply(with_z, x, w(6, 6, 3, 3), bias(6), x)[0], {"x": x}, extra=NAIVE
    )
    yield Case("ops/shared_weights", partial(shared_weights, False), {"x": x})
    yield Case("ops/shared_weights_merged", partial(shared_weights, True), {"x": x})
    yield Case("ops/shared_weights_merged_v1", partial(shared_weights, True, dump_format="FBS"), {"x": x})
    yield layer("conv1d", lambda: M.Conv1d(3, 5, 3, 2, 1), x=f32(2, 3, 17))
    yield layer("conv3d", lambda: M.Conv3d(2, 3, 3, (1, 2, 1), 1), x=f32(1, 2, 4, 7, 5))
    small = f32(2, 6, 5, 7)
    yield layer("deconv", lambda: M.ConvTranspose2d(6, 5, 4, 2, 1), x=small)
    yield layer("deconv_output_padding", lambda: M.ConvTranspose2d(6, 3, 3, 2, 1, output_padding=1), x=small)
    yield layer("deconv_grouped_dilated", lambda: M.ConvTranspose2d(6, 4, 3, (2, 1), 1, dilation=2, groups=2), x=small)
    yield layer("deconv3d", lambda: M.ConvTranspose3d(2, 3, 2, 2), x=f32(1, 2, 3, 4, 5))
    yield layer("local_conv", lambda: M.LocalConv2d(6, 4, 5, 7, 3, padding=1, groups=2), x=small)
    deformable: dict[str, Any] = {"x": f32(1, 3, 7, 9), "offset": f32(1, 18, 5, 7), "mask": uniform(0, 1, 1, 9, 5, 7)}
    yield layer("deformable_conv", lambda: M.DeformableConv2d(3, 4, 3), **deformable)
    yield op(
        "pool_max",
        lambda x: [F.max_pool2d(x, 2), F.max_pool2d(x, 3, 2, 1), F.max_pool2d(x, (2, 5), (3, 1), (0, 2))],
        x=x,
    )
    yield op("pool_average", lambda x: F.avg_pool2d(x, 3, 2, 1, mode="average"), x=x)
    yield op("pool_average_exclude_padding", lambda x: [F.avg_pool2d(x, 3, 2, 1), F.avg_pool2d(x, (11, 13))], x=x)
    yield op("pool_adaptive_average", lambda x: [F.adaptive_avg_pool2d(x, s) for s in (1, (3, 5), (4, 7))], x=x)
    yield op("pool_adaptive_max", lambda x: [F.adaptive_max_pool2d(x, s) for s in (1, (4, 5))], x=x)
    yield op("sliding_window", lambda x: F.sliding_window(x, (3, 2), 1, 2, (1, 2)), x=small)
    yield op(
        "sliding_window_transpose", lambda x: F.sliding_window_transpose(x, (5, 7), 3, 1, 2), x=f32(1, 2, 3, 4, 3, 3)
    )
    yield op("batch_norm", batch_norm, RAW, x=small)
    yield op("batch_norm_v1", partial(batch_norm, eps=1e-2), RAW | V1, x=small)
    yield op("batch_norm_folded", batch_norm, x=small)
    yield op("lrn", lambda x: F.local_response_norm(x, 3, 2.0, 0.1, 0.75), x=small)
    yield layer("group_norm_lowered", lambda: M.GroupNorm(3, 6, affine=False), x=small)
    yield layer("instance_norm_native", lambda: M.InstanceNorm(6), dump=NATIVE, x=small)
    for name, dump in (("_v1", V1), ("_native", NATIVE)):
        yield layer(f"group_norm{name}", lambda: M.GroupNorm(3, 6), dump=dump, x=small)
    for name, dump in (("", {}), ("_v1", V1)):
        yield layer(f"layer_norm{name}", lambda: M.LayerNorm(7), dump=dump, x=small)
        yield op(f"softmax{name}", lambda x: [F.softmax(x, 1), F.softmax(x * 30, -1)], dump, x=small)
    yield layer("layer_norm_plain_2d", lambda: M.LayerNorm((5, 7), affine=False), x=small)
    yield layer("general_norm", lambda: M.GeneralNorm([5], [2]), x=small)
    yield op("log_softmax", lambda x: [F.logsoftmax(x, 1), F.logsumexp(x, (2, 3)), F.normalize(x, axis=1)], x=small)
    yield layer("prelu", lambda: M.PReLU(6), x=small)
    yield op("copy_identity", lambda x: F.copy(F.copy(x), "cpu0") * 2, RAW, x=small)


def algebra_cases() -> Iterator[Case]:
    x = f32(3, 5, 7)
    yield op("matmul", F.matmul, a=f32(5, 19), b=f32(19, 7))
    turned = lambda a, b: [F.matmul(a, a, True), F.matmul(a, a, False, True), F.matmul(a, b, True, True)]
    yield op("matmul_transposed", turned, a=f32(5, 9), b=f32(7, 5))
    yield op("matmul_batched", F.matmul, a=x, b=f32(3, 7, 9))
    yield op("matmul_batched_transposed", turned, a=f32(3, 5, 9), b=f32(3, 7, 5))
    yield op("matmul_broadcast", lambda a, b, v: [a @ b, a @ v], a=f32(2, 3, 5, 7), b=f32(3, 7, 4), v=f32(7))
    yield op("dot", F.dot, a=f32(37), b=f32(37))
    yield op("matrix_inverse", F.matinv, tol=(1e-3, 1e-4), x=near_identity(4, 3))
    yield layer("linear", lambda: M.Linear(7, 11), x=x)
    yield layer("embedding", lambda: M.Embedding(23, 5), ids=ints(0, 23, 2, 9))
    yield op("reduce_axis", lambda x: [x.sum(0), x.mean(1), x.max(2), x.min(1, keepdims=True), x.prod(-1)], x=x)
    yield op("reduce_all", lambda x: [x.sum(), x.mean(), x.max(), x.sum((0, 2))], x=x)
    yield op("reduce_moments", lambda x: [F.var(x, 1), F.std(x, 2), F.norm(x, axis=0), (x * x).sum(1)], x=x)
    yield op("reduce_sum_sqr", lambda x: apply(builtin.Reduce(mode="sum_sqr", axis=1), x)[0], x=x)
    yield op("reduce_to_shape", lambda x: apply(builtin.Reduce(mode="sum"), x, Tensor([1, 5, 1]))[0], RAW, x=x)
    yield op("reduce_i32", lambda x: [x.sum(1), x.max(0), x.min(), x.mean(1)], x=ints(-50, 50, 5, 7))
    yield op("reduce_bool", lambda x: i32((x > 0).sum(1), (x > 1).max(2), (x > -1).min(0)), x=x)
    yield op("argmax_argmin", lambda x: [F.argmax(x, 1), F.argmin(x, 2, keepdims=True), F.argmax(x)], x=x)
    ties = ints(0, 4, 3, 11, dtype="float32")
    yield op("argmax_ties", lambda x: [F.argmax(x, 1), F.argmin(x, 1)], x=ties)
    yield op("argsort", lambda x: [*F.sort(x), F.argsort(x, descending=True)], x=f32(3, 19))
    yield op("argsort_ties", lambda x: [F.argsort(x), F.argsort(x, descending=True)], x=ties)
    yield op("topk", lambda x: [*F.topk(x, 4, descending=True), *F.topk(x, 3, descending=False)], x=f32(3, 19))
    yield op("topk_kth_only", lambda x: F.topk(x, 4, kth_only=True, no_sort=True)[0], x=f32(3, 19))
    exclusive = builtin.Cumsum(axis=2, exclusive=True, reverse=True)
    yield op("cumsum", lambda x: [F.cumsum(x, 1), apply(exclusive, x)[0]], x=x)
    yield op("cond_take", lambda x: F.cond_take(x > 0.3, x), x=x)
    yield op("cond_take_empty", lambda x: F.cond_take(x > 99, x), x=x)
    yield op("linspace_arange", lambda x: [x + F.linspace(-1, 2, x.shape[2]), x * F.arange(1, 15, 2)], RAW, x=x)
    yield op("eye_diag", lambda x: [x + F.eye(5, 7, device=x.device), F.diag(x, 1), F.diag(x[0], -1)], RAW, x=f32(5, 7))
    yield op("fill", lambda x: [F.zeros_like(x) + x, F.full(x.shape, 2.5) * x, F.ones((5, 1)) - x], RAW, x=x)
    sequence = f32(5, 2, 7)

    def lstm(m: M.Module, x: Tensor) -> list[Tensor]:
        y, state = m(x)
        return [y, *state]

    yield layer("lstm", lambda: M.LSTM(7, 6), lstm, x=sequence)
    yield layer("lstm_deep_bidirectional", lambda: M.LSTM(7, 6, 2, bidirectional=True), lstm, x=sequence)
    yield layer(
        "lstm_cell", lambda: M.LSTMCell(7, 6), lambda m, x, h, c: m(x, (h, c)), x=f32(2, 7), h=f32(2, 6), c=f32(2, 6)
    )
    yield layer("rnn", lambda: M.RNN(7, 6), x=sequence)
    yield layer("rnn_cell", lambda: M.RNNCell(7, 6, nonlinearity="relu"), x=f32(2, 7), h=f32(2, 6))
    yield layer("multi_head_attention", lambda: M.MultiHeadAttention(8, 2), lambda m, x: m(x, x, x)[0], x=f32(2, 5, 8))


def layout_cases() -> Iterator[Case]:
    x, image = f32(3, 5, 7), f32(2, 3, 9, 11)
    yield op("subtensor", lambda x: [x[1], x[:, 1:4], x[..., ::2], x[-1, -3:, 2], x[:, :99, 1:-1:3]], x=x)
    yield op("subtensor_reversed", lambda x: [x[::-1] + 1, x[:, 3:0:-2, ::-3] + 1], x=x)
    yield op("subtensor_runtime_bounds", lambda x, i: x[i[0] : i[1], :, i[2]], x=x, i=given([1, 3, -2], "int32"))
    yield op(
        "set_subtensor", lambda x, v: [assign(x, np.s_[:, 1:5:2], v), assign(x, np.s_[1, :, -1], 0.5)], x=x, v=f32(2, 7)
    )
    yield op(
        "incr_subtensor",
        lambda x, v: apply(builtin.IncrSubtensor([(1, True, True, False, False)]), x, v, Tensor(1), Tensor(3))[0],
        x=x,
        v=f32(3, 2, 7),
    )
    picks: dict[str, Any] = {"i": given([2, 0, -1, 1], "int32"), "j": given([4, -2, 0, 3], "int32")}
    yield op("index_vectors", lambda x, i, j: [x[i], x[:, j], x[i, j], x[i, 1:4, j], x[:, i, j]], x=x, **picks)
    yield op("index_matrix", lambda x, i: x[:, i], x=x, i=ints(0, 5, 2, 3))
    yield op("index_mask", lambda x: x[x[:, 0] > 0], x=f32(11, 3))
    yield op("index_set", lambda x, v, i, j: assign(x, (i, j), v), x=x, v=f32(4, 7), **picks)
    yield op("index_set_mask", lambda x: assign(x, x > 0, -1.0), x=x)
    yield op("gather", lambda x, i: F.gather(x, 1, i), x=x, i=ints(0, 5, 3, 2, 7))
    yield op(
        "scatter",
        lambda x, i, v: F.scatter(x + 1, 0, i, v),
        x=f32(3, 4),
        i=given([[0, 2, 1, 0], [2, 1, 0, 1]], "int32"),
        v=f32(2, 4),
    )
    yield op("one_hot", lambda x, i: [F.one_hot(i, 5), F.indexing_one_hot(x, i, 1)], x=x, i=ints(0, 5, 3, 7))
    yield op(
        "concat_stack",
        lambda a, b: [F.concat([a, b, a], 1), F.concat([a, a * 2], -1), F.stack([a, -a], 2)],
        a=x,
        b=f32(3, 2, 7),
    )
    yield op("split", lambda x: [*F.split(x, [2, 3], 2), *F.split(x, 2, 1)], x=x)
    yield op("reshape", lambda x: [x.reshape(7, -1), F.flatten(x, 1), x.reshape(x.shape[0] * x.shape[1], 1, -1)], x=x)
    yield op(
        "dimshuffle",
        lambda x: [x.transpose(2, 0, 1), F.transpose(x, (1, "x", 0, 2)), x.transpose(1, 0, 2).reshape(-1)],
        x=x,
    )
    yield op(
        "broadcast",
        lambda x: [F.broadcast_to(x, (2, 3, 5, 7)), F.tile(x, (2, 1, 2)), F.repeat(x, 2, 2)],
        x=f32(3, 1, 7),
    )
    yield op("axis_add_remove", lambda x: [F.expand_dims(x, (0, 3)), F.squeeze(x, 1), F.squeeze(x[:1])], x=f32(3, 1, 7))
    shapes = lambda x: [x.shape * 1, x.reshape(x.shape[0], -1, x.shape[2] // 2), x[:, : x.shape[1] - 1] / x.shape[2]]
    yield Case("ops/get_var_shape_resized", lambda: shapes, {"x": f32(3, 5, 4)}, run_with={"x": f32(2, 7, 6)})
    yield op("roll_meshgrid", lambda x: [F.roll(x, (1, -2), (0, 2)), *F.meshgrid(x[0, 0], x[1, :, 0])], x=x)
    yield op("pixel_shuffle", lambda x: F.pixel_shuffle(x, 2), x=f32(1, 8, 3, 5))
    for mode in ("constant", "reflect", "replicate"):
        yield op(f"pad_{mode}", lambda x, m=mode: F.pad(x, ((0, 0), (1, 2), (3, 0)), m, 1.5), x=x)
    resize, near = F.vision.interpolate, (1e-4, 1e-4)
    for mode in ("nearest", "bilinear", "bicubic"):
        both = lambda x, m=mode: [
            resize(x, (13, 17), mode=m),
            resize(x, (4, 7), mode=m),
            resize(x, scale_factor=2, mode=m),
        ]
        yield op(f"resize_{mode}", both, tol=near, x=f32(1, 2, 9, 11))
    yield op("resize_align_corners", lambda x: resize(x, (13, 17), align_corners=True), tol=near, x=image)
    yield op("resize_linear_1d", lambda x: resize(x, 12, mode="linear"), tol=near, x=x)
    yield op("resize_trilinear", lambda x: resize(x, (4, 7, 5), mode="trilinear"), tol=near, x=f32(1, 2, 3, 4, 7))
    yield op("resize_u8", lambda x: resize(x, (13, 7)), tol=(0, 1), x=u8(1, 3, 9, 11))
    borders = ("replicate", "reflect", "reflect_101", "wrap", "constant")
    warp = lambda x, m: {b: F.warp_perspective(x, m, (7, 13), border_mode=b, border_val=0.5) for b in borders}
    yield op("warp_perspective", warp, tol=near, x=image, m=near_identity(2, 3))
    crops = lambda x, m, i: F.warp_perspective(x, m, (5, 7), i)
    yield op("warp_perspective_mat_idx", crops, tol=near, x=image, m=near_identity(3, 3), i=given([1, 0, 1], "int32"))
    nhwc = lambda x, m: F.warp_perspective(x, m, (7, 13), format="NHWC")
    yield op("warp_perspective_u8_nhwc", nhwc, tol=(0, 1), x=u8(1, 9, 11, 3), m=near_identity(1, 3))
    affine = lambda x, m: {i: F.warp_affine(x, m, (7, 13), "constant", 0.5, "NHWC", i) for i in ("linear", "nearest")}
    yield op("warp_affine_nhwc", affine, tol=near, x=f32(2, 9, 11, 3), m=near_identity(2, 2))
    yield op(
        "warp_affine_nchw",
        lambda x, m: F.warp_affine(x, m, (7, 13), format="NCHW"),
        tol=near,
        x=image,
        m=near_identity(2, 2),
    )
    remap = lambda x, xy: [
        F.remap(x, xy),
        F.remap(x, xy, "constant", 0.5),
        F.remap(x, xy, "reflect", interp_mode="nearest"),
    ]
    yield op("remap", remap, tol=near, x=image, xy=uniform(-2, 12, 2, 5, 7, 2))
    align = lambda x, r: [
        F.vision.roi_align(x, r, (3, 4), spatial_scale=0.5),
        F.vision.roi_align(x, r, 2, "max", 0.5, 3, False),
    ]
    yield op("roi_align", align, x=image, r=boxes(5, 20, 2))
    yield op(
        "roi_pooling",
        lambda x, r: [F.vision.roi_pooling(x, r, (3, 2), m, 0.5) for m in ("max", "average")],
        x=image,
        r=boxes(5, 20, 2),
    )
    yield op("nms", lambda b, s: F.vision.nms(b, s, 0.3, 20), b=boxes(20, 50), s=uniform(0, 1, 20))
    yield op("nms_truncated", lambda b, s: F.vision.nms(b, s, 0.6, 5), b=boxes(31, 50), s=uniform(0, 1, 31))
    yield op(
        "correlation", lambda a, b: F.vision.correlation(a, b, 1, 2, 1, 1, 2), a=f32(1, 3, 5, 7), b=f32(1, 3, 5, 7)
    )
    colours = lambda names: lambda x: {m.lower(): F.vision.cvt_color(x, m) for m in names.split()}
    yield op("cvt_color_f32", colours("RGB2GRAY RGB2YUV"), x=uniform(0, 1, 1, 5, 7, 3))
    yield op("cvt_color_u8", colours("RGB2GRAY RGB2BGR RGB2YUV"), tol=(0, 1), x=u8(1, 5, 7, 3))


def precision_cases() -> Iterator[Case]:
    x, half, step = f32(2, 8, 7, 9), (1e-2, 1e-2), (0, 0.03)
    conv = lambda x: F.avg_pool2d(F.relu(F.conv2d(x, w(5, 8, 3, 3), bias(5), 1, 1)), 2)
    dense = lambda x: F.sigmoid(F.linear(x, w(5, 9), w(5))).mean(1) * 3
    for name, dump in (("io16xc32", IO16), ("ioc16", IOC16)):
        yield op(f"f16_conv_{name}", conv, dump, half, x=x)
        yield op(f"f16_matmul_reduce_{name}", dense, dump, half, x=f32(7, 9))
    halves = uniform(-3, 3, 5, 7, dtype="float16")
    yield op(
        "f16_elemwise",
        lambda a, b: elemwise("ADD MUL MAX", a, b) | elemwise("TANH", a),
        tol=(2e-3, 2e-3),
        a=halves,
        b=halves,
    )
    yield Case(
        "ops/f16_pool_max", lambda: lambda x: F.max_pool2d(x, 3, 2, 1), {"x": x}, IO16, tol=(1e-3, 1e-3), extra=NAIVE
    )
    prepare = lambda x: (x.astype("float32").transpose(0, 3, 1, 2) - bias(3) - 120) / 58
    yield op("u8_preprocess", prepare, x=u8(1, 7, 9, 3))
    back = lambda x: [x.astype(qint8(0.0173)).astype("float32"), x.astype(quint8(0.0173, 100)).astype("float32")]
    yield op("q_typecvt", back, x=f32(7, 9, scale=1.5))
    yield op(
        "q_typecvt_halfway",
        lambda x: x.astype(qint8(0.5)).astype("float32"),
        x=lambda: np.arange(-20, 21, dtype="float32") / 4,
    )
    nchw4 = lambda x: q_conv(x, 8, 8, 3, 3, padding=1)
    yield op("q_conv_nchw4", nchw4, {"enable_nchw4": True}, step, x=x)
    yield op(
        "q_requantize", lambda x: (x.astype(qint8(0.0313))[:, ::2]).astype(qint8(0.0171)).astype("float32"), RAW, x=x
    )
    for mode in ("identity", "relu", "h_swish"):
        yield op(f"q_conv_{mode}", lambda x, m=mode: q_conv(x, 5, 8, 3, 3, padding=1, nonlinear_mode=m), tol=step, x=x)
    yield op("q_conv_depthwise", lambda x: q_conv(x, 8, 1, 1, 3, 3, stride=2, groups=8), tol=step, x=x)
    q = lambda x: x.astype(qint8(0.0297))
    yield op(
        "q_pool", lambda x: [p(q(x), 3, 2, 1).astype("float32") for p in (F.max_pool2d, F.avg_pool2d)], tol=step, x=x
    )
    yield op("q_resize", lambda x: F.vision.interpolate(q(x), (9, 5)).astype("float32"), tol=step, x=x)
    binary = "QADD QSUB QMUL QMAX QMIN QFUSE_ADD_RELU QFUSE_ADD_SIGMOID QFUSE_ADD_TANH QFUSE_ADD_H_SWISH"
    yield op("q_elemwise_binary", partial(q_elemwise, binary, 0.0297), tol=step, a=f32(3, 5, 7), b=f32(1, 5, 1))
    yield op(
        "q_elemwise_unary",
        partial(q_elemwise, "QRELU QABS QNEGATE QSIGMOID QTANH QH_SWISH", 0.0297),
        tol=step,
        x=f32(5, 7),
    )
    modules: dict[str, Callable[[], M.Module]] = {
        "linear": lambda: Block(lambda m, x: m.fc(F.flatten(x, 1)), fc=M.Linear(504, 5)),
        "deconv": lambda: M.ConvTranspose2d(8, 4, 2, 2, bias=False),
        "concat": lambda: Block(lambda m, x: m.cat([x, m.conv(x)], 1), conv=M.ConvRelu2d(8, 3, 1), cat=M.Concat()),
    }
    for name, make in modules.items():
        yield Case(f"ops/q_module_{name}", partial(lambda m: quantized([m()], x), make), {"x": x}, tol=(0, 0.06))
    fake = lambda x: apply(builtin.FakeQuant(qmin=-128, qmax=127), x, Tensor([0.0313]), Tensor([0.0]))[0]
    yield op("fake_quant", fake, x=f32(7, 9, scale=2))
