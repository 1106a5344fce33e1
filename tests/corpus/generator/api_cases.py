"""Cases for less common options of MegEngine's Python functions, and for empty tensors."""

from __future__ import annotations

from collections.abc import Iterator

import megengine.functional as F
import megengine.module as M
import numpy as np
from megengine import Tensor
from megengine.core.tensor.dtype import qint8, quint8
from networks import quantized
from operator_cases import layer, op
from oracle import FUSE, IO16, RAW, V1, Case
from values import assign, boxes, f32, given, i32, ints, near_identity, q_conv, u8, uniform, w


def api_cases() -> Iterator[Case]:
    x, image, sequence = f32(3, 5, 7), f32(2, 4, 7, 9), f32(2, 5, 8)
    yield op("empty_slices", lambda x: [x[2:2], F.concat([x[:0], x]), x[:0].reshape(0, 35)], x=x)
    yield op("empty_matmul", lambda a, b: [a[:, :0] @ b[:0], a[:0] @ b], a=f32(3, 4), b=f32(4, 2))
    yield op("empty_selection", lambda x: [x[x[:, 0, 0] > 99] * 2, assign(x, x > 99, 1.0)], x=x)
    yield Case(
        "ops/empty_batch",
        lambda: lambda x: F.max_pool2d(F.conv2d(x, w(3, 4, 3, 3)), 2),
        {"x": image},
        run_with={"x": f32(0, 4, 7, 9)},
    )
    picks = lambda x, i: [
        x[None, i, ..., None],
        x[1, i],
        x[i, :, 2],
        x[[0, 2], ::-1],
        x[-1, -1, -1],
        x[i[0]],
        x[:, i][..., i],
    ]
    yield op("index_mixed", picks, x=x, i=given([2, 0], "int32"))
    sets = lambda x, v, i: [
        assign(x, np.s_[::-1, 1], v),
        assign(x, np.s_[i, 1:3], v),
        assign(x, np.s_[..., :], v),
        assign(x, i[0], v),
    ]
    yield op("index_set_broadcast", sets, x=x, v=f32(7), i=given([2, 0], "int32"))
    yield op(
        "index_bool_data", lambda x: i32((x > 0)[1:, ::2], F.concat([x > 0, x < 1]), (x > 0).transpose(2, 0, 1)), x=x
    )
    yield op("where_broadcast", lambda a, b: F.where(F.broadcast_to(b > 0, a.shape), a, -a), a=x, b=f32(7))
    yield op("sort_vector", lambda x: [*F.sort(x, True), *F.topk(x, 2, True), F.argmin(x), F.cumsum(x, 0)], x=f32(9))
    yield op("topk_one", lambda x: [*F.topk(x, 1, True), *F.topk(x, 1, False)], x=ints(0, 3, 4, 6, dtype="float32"))
    yield op(
        "clip_and_powers",
        lambda x, p: [F.clip(x, -1, 0.5), 2**x, p**x, x // 0.7, x % 0.7, 1 / p],
        x=x,
        p=uniform(1, 2, 7),
    )
    yield op(
        "losses",
        lambda a, b: [F.nn.l1_loss(a, b), F.nn.cross_entropy(a, F.argmax(b, 1)), F.nn.hinge_loss(a, b)],
        a=f32(4, 6),
        b=f32(4, 6),
    )
    yield op(
        "pixel_unshuffle_pad",
        lambda x: F.pad(F.pixel_shuffle(x, 2), ((1, 0), (0, 0), (0, 3), (2, 2)), "reflect"),
        x=image,
    )
    yield op("pool_adaptive_larger", lambda x: F.adaptive_avg_pool2d(x, (7, 2)), V1, x=image)
    fractional = lambda x: [
        F.vision.interpolate(x, scale_factor=s, mode=m) for s in (0.5, 1.7) for m in ("nearest", "bilinear")
    ]
    yield op("resize_fractional", fractional, tol=(1e-4, 1e-4), x=image)
    yield op("nms_all", lambda b, s: b[F.vision.nms(b, s, 0.2)], b=boxes(12, 30), s=uniform(0, 1, 12))
    yield layer("batch_norm_1d", lambda: M.BatchNorm1d(5), dump=RAW, x=x)
    yield layer("conv_reflect_padding", lambda: M.Conv2d(4, 3, 3, padding=1, padding_mode="reflect"), x=image)
    yield layer(
        "deconv3d_output_padding", lambda: M.ConvTranspose3d(2, 3, 3, 2, 1, output_padding=1), x=f32(1, 2, 2, 3, 3)
    )
    yield layer(
        "lstm_batch_first", lambda: M.LSTM(8, 3, 2, bias=False, batch_first=True), lambda m, x: m(x)[0], x=sequence
    )
    yield layer("rnn_deep_relu", lambda: M.RNN(8, 3, 2, nonlinearity="relu", bidirectional=True), x=sequence)
    attend = lambda **options: lambda m, x, mask: [y for y in m(x, x, x, attn_mask=mask, **options) if y is not None]
    yield layer(
        "attention_masked", lambda: M.MultiHeadAttention(8, 2), attend(need_weights=True), x=sequence, mask=f32(5, 5)
    )
    halves = lambda x: [
        F.softmax(x, 1),
        F.layer_norm(x, [9], False),
        F.vision.interpolate(x, (5, 11)),
        F.gelu(x),
        x.sum(2),
    ]
    yield op("f16_assorted", halves, IO16, (1e-2, 1e-2), x=image)
    yield op(
        "u8_pool_pad",
        lambda x: [F.pad(x, ((0, 0), (1, 1)), constant_value=7), x.max(2), x[..., ::-1] + 200],
        x=u8(1, 2, 4, 5),
    )
    q = lambda x: x.astype(qint8(0.0297))
    moved = lambda x: [
        y.astype("float32")
        for y in (F.concat([q(x), q(-x)], 1), q(x).transpose(0, 2, 3, 1), F.adaptive_avg_pool2d(q(x), 2))
    ]
    yield op("q_layout", moved, tol=(0, 0.03), x=image)
    transposed = lambda: quantized([M.ConvTranspose2d(4, 4, 3, 2, 1, output_padding=1, bias=False)], image)
    yield Case("ops/q_module_deconv_output_padding", transposed, {"x": image}, tol=(0, 0.06))

    def preprocess(x: Tensor, matrix: Tensor) -> Tensor:
        warped = F.warp_perspective(x.astype("float32").astype(quint8(0.0313, 128)), matrix, (6, 8), format="NHWC")
        return q_conv(warped.transpose(0, 3, 1, 2).astype("float32"), 4, 3, 3, 3)

    dump = FUSE | {"enable_fuse_preprocess": True, "enable_nchw4": True}
    yield op("q_fused_preprocess", preprocess, dump, (0, 0.06), x=f32(1, 7, 9, 3), matrix=near_identity(1, 3))
