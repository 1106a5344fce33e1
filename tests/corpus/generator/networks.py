"""Small versions of common architectures."""

from __future__ import annotations

from functools import partial
from typing import Any

import megengine.functional as F
import megengine.module as M
from megengine import Tensor
from megengine.quantization import min_max_fakequant_qconfig
from megengine.quantization.quantize import quantize, quantize_qat
from oracle import (
    Fn,
    Source,
)
from values import (
    f32,
    uniform,
    w,
)


class Block(M.Module):
    """A module made of named children and a function of (self, *inputs)."""

    def __init__(self, fn: Fn, **children: Any) -> None:
        super().__init__()
        self.fn = fn
        for name, child in children.items():
            setattr(self, name, child)

    def forward(self, *xs: Tensor) -> Any:
        return self.fn(self, *xs)


def seeded(module: M.Module, *samples: Source, gain: float = 1) -> M.Module:
    """Draw the weights, then take the batch norms' statistics from `samples`.

    `gain` scales the norms; deep SiLU networks blow up unless it is well above 1.
    """
    for name, p in module.named_parameters():
        shape = p._tuple_shape
        if "bias" in name:
            p[...] = f32(*shape, scale=0.2)()
        elif len(shape) == 1 or shape == (1, p.size, 1, 1):
            p[...] = uniform(0.6 * gain, 1.2 * gain, *shape)()
        else:
            p[...] = w(*shape)
    if samples:
        for m in module.modules():
            if isinstance(m, M.BatchNorm2d):
                m.momentum = 0.0
        module(*(Tensor(s()) for s in samples))
    module.eval()
    return module


def conv_bn(i: int, o: int, k: int = 1, s: int = 1, g: int = 1, act: Fn | None = F.relu) -> Block:
    conv = M.Conv2d(i, o, k, s, k // 2, groups=g, bias=False)
    return Block(lambda m, x: (act or (lambda y: y))(m.bn(m.conv(x))), conv=conv, bn=M.BatchNorm2d(o))


def residual(body: M.Module, skip: M.Module | None = None, act: Fn = lambda y: y) -> Block:
    return Block(lambda m, x: act(m.body(x) + m.skip(x)), body=body, skip=skip or M.Identity())


def classifier(layers: list[M.Module], channels: int, classes: int) -> Block:
    return Block(
        lambda m, x: m.fc(F.flatten(F.adaptive_avg_pool2d(m.features(x), 1), 1)),
        features=M.Sequential(*layers),
        fc=M.Linear(channels, classes),
    )


def resnet(width: int, depths: list[int], classes: int, bottleneck: bool = False) -> Block:
    layers, c = [conv_bn(3, width, 7, 2), M.MaxPool2d(3, 2, 1)], width
    for stage, depth in enumerate(depths):
        for n in range(depth):
            mid, s = width << stage, 2 if stage and not n else 1
            out = mid * 4 if bottleneck else mid
            if bottleneck:
                body = [conv_bn(c, mid), conv_bn(mid, mid, 3, s), conv_bn(mid, out, act=None)]
            else:
                body = [conv_bn(c, mid, 3, s), conv_bn(mid, out, 3, act=None)]
            skip = conv_bn(c, out, 1, s, act=None) if (c, s) != (out, 1) else None
            layers.append(residual(M.Sequential(*body), skip, F.relu))
            c = out
    return classifier(layers, c, classes)


def shuffle_unit(m: Block, x: Tensor) -> Tensor:
    a, b = (m.left(x), x) if m.left else F.split(x, 2, axis=1)
    y = F.concat([a, m.right(b)], 1)
    n, c, h, wide = y.shape
    return y.reshape(n, 2, c // 2, h, wide).transpose(0, 2, 1, 3, 4).reshape(n, c, h, wide)


def shufflenet_v2(widths: list[int], depths: list[int], classes: int) -> Block:
    c = widths[0]
    layers = [conv_bn(3, c, 3, 2), M.MaxPool2d(3, 2, 1)]
    for out, depth in zip(widths[1:], depths):
        for n in range(depth):
            h = out // 2
            left = None if n else M.Sequential(conv_bn(c, c, 3, 2, c, None), conv_bn(c, h))
            right = M.Sequential(conv_bn(h if n else c, h), conv_bn(h, h, 3, 1 if n else 2, h, None), conv_bn(h, h))
            layers.append(Block(shuffle_unit, left=left, right=right))
        c = out
    return classifier([*layers, conv_bn(c, widths[-1])], widths[-1], classes)


def squeeze_excite(c: int, gate: Fn = F.hsigmoid) -> Block:
    return Block(
        lambda m, x: x * gate(m.up(F.relu(m.down(x.mean((2, 3), keepdims=True))))),
        down=M.Conv2d(c, c // 4, 1),
        up=M.Conv2d(c // 4, c, 1),
    )


def mobilenet(c: int, rows: list[tuple[int, ...]], last: int, classes: int, act: Fn, se: bool) -> Block:
    """`rows` holds (expansion, channels, repeats, stride, kernel) for each stage."""
    layers = [conv_bn(3, c, 3, 2, act=act)]
    for expansion, out, repeats, stride, k in rows:
        for s in [stride] + [1] * (repeats - 1):
            mid = c * expansion
            body = [conv_bn(c, mid, act=act)] if expansion > 1 else []
            body += [conv_bn(mid, mid, k, s, mid, act), *([squeeze_excite(mid)] if se else [])]
            block = M.Sequential(*body, conv_bn(mid, out, act=None))
            layers.append(residual(block) if (c, s) == (out, 1) else block)
            c = out
    return classifier([*layers, conv_bn(c, last, act=act)], last, classes)


def yolox(c: int, classes: int, depth: int = 1) -> Block:
    conv = partial(conv_bn, act=F.silu)

    def csp(i: int, o: int, n: int, shortcut: bool = False) -> Block:
        units = [M.Sequential(conv(o // 2, o // 2), conv(o // 2, o // 2, 3)) for _ in range(n)]
        main = M.Sequential(conv(i, o // 2), *(map(residual, units) if shortcut else units))
        join = lambda m, x: m.out(F.concat([m.main(x), m.side(x)], 1))
        return Block(join, main=main, side=conv(i, o // 2), out=conv(o, o))

    def spp(m: Block, x: Tensor) -> Tensor:
        x = m.a(x)
        return m.b(F.concat([x, *(F.max_pool2d(x, k, 1, k // 2) for k in (5, 9, 13))], 1))

    def decode(m: Block, x: Tensor) -> Tensor:
        x = m.stem(x)
        reg = m.reg(x)
        y = F.concat([m.box(reg) / 4, F.sigmoid(m.obj(reg)), F.sigmoid(m.cls(x))], 1)
        h, wide = y.shape[2], y.shape[3]
        gx = F.broadcast_to(F.arange(0, wide).reshape(1, -1), (h, wide))
        gy = F.broadcast_to(F.arange(0, h).reshape(-1, 1), (h, wide))
        y = F.flatten(y, 2).transpose(0, 2, 1)
        y[..., :2] = (y[..., :2] + F.stack([gx, gy], 2).reshape(1, -1, 2)) * m.stride
        y[..., 2:4] = F.exp(y[..., 2:4]) * m.stride
        return y

    def head(i: int, stride: int) -> Block:
        h = 4 * c
        cls = M.Sequential(conv(h, h, 3), conv(h, h, 3), M.Conv2d(h, classes, 1))
        reg = M.Sequential(conv(h, h, 3), conv(h, h, 3))
        return Block(
            decode, stride=stride, stem=conv(i, h), cls=cls, reg=reg, box=M.Conv2d(h, 4, 1), obj=M.Conv2d(h, 1, 1)
        )

    def forward(m: Block, x: Tensor) -> Tensor:
        up = partial(F.vision.interpolate, scale_factor=2, mode="nearest")
        c3 = m.dark3(F.concat([x[..., i::2, j::2] for j in (0, 1) for i in (0, 1)], 1))
        c4 = m.dark4(c3)
        t5 = m.dark5(c4)
        t4 = m.top4(F.concat([up(t5), c4], 1))
        p3 = m.top3(F.concat([up(t4), c3], 1))
        p4 = m.pan4(F.concat([m.down3(p3), t4], 1))
        p5 = m.pan5(F.concat([m.down4(p4), t5], 1))
        return F.concat([h(p) for h, p in zip(m.heads, (p3, p4, p5))], 1)

    stage = lambda i, n: M.Sequential(conv(i, 2 * i, 3, 2), csp(2 * i, 2 * i, n, True))
    pyramid = Block(spp, a=conv(16 * c, 8 * c), b=conv(32 * c, 16 * c))
    return Block(
        forward,
        dark3=M.Sequential(conv(12, c, 3), stage(c, depth), stage(2 * c, 3 * depth)),
        dark4=stage(4 * c, 3 * depth),
        dark5=M.Sequential(conv(8 * c, 16 * c, 3, 2), pyramid, csp(16 * c, 16 * c, depth), conv(16 * c, 8 * c)),
        top4=M.Sequential(csp(16 * c, 8 * c, depth), conv(8 * c, 4 * c)),
        top3=csp(8 * c, 4 * c, depth),
        down3=conv(4 * c, 4 * c, 3, 2),
        pan4=csp(8 * c, 8 * c, depth),
        down4=conv(8 * c, 8 * c, 3, 2),
        pan5=csp(16 * c, 16 * c, depth),
        heads=[head(4 * c, 8), head(8 * c, 16), head(16 * c, 32)],
    )


def unet(i: int, c: int, levels: int) -> M.Module:
    """Maps `i` channels to `c`; odd levels go up by deconvolution, even ones bilinearly."""
    encode = M.Sequential(conv_bn(i, c, 3), conv_bn(c, c, 3))
    if not levels:
        return encode
    bilinear = Block(lambda m, x: F.vision.interpolate(m.conv(x), scale_factor=2), conv=conv_bn(2 * c, c))
    up = M.ConvTranspose2d(2 * c, c, 2, 2) if levels % 2 else bilinear
    inner = M.Sequential(M.MaxPool2d(2), unet(c, 2 * c, levels - 1), up)
    skip = Block(lambda m, x: F.concat([x, m.inner(x)], 1), inner=inner)
    return M.Sequential(encode, skip, conv_bn(2 * c, c, 3))


def encoder_layer(dim: int, heads: int, hidden: int, eps: float = 1e-12) -> Block:
    def forward(m: Block, x: Tensor, mask: Tensor) -> Tensor:
        n, t = x.shape[0], x.shape[1]
        q, k, v = (p(x).reshape(n, t, heads, dim // heads).transpose(0, 2, 1, 3) for p in (m.q, m.k, m.v))
        scores = F.softmax(F.matmul(q, k, transpose_b=True) * (dim // heads) ** -0.5 + mask, -1)
        x = m.norm1(x + m.o(F.matmul(scores, v).transpose(0, 2, 1, 3).reshape(n, t, dim)))
        return m.norm2(x + m.down(F.gelu(m.up(x))))

    linears = {n: M.Linear(dim, dim) for n in "qkvo"} | {"up": M.Linear(dim, hidden), "down": M.Linear(hidden, dim)}
    return Block(forward, norm1=M.LayerNorm(dim, eps), norm2=M.LayerNorm(dim, eps), **linears)


def bert(vocab: int, positions: int, dim: int, heads: int, hidden: int, depth: int) -> Block:
    def forward(m: Block, ids: Tensor, mask: Tensor) -> dict[str, Tensor]:
        keep = F.expand_dims(mask.astype("float32"), 2)
        x = m.norm(m.word(ids) + m.position.weight[: ids.shape[1]] + m.segment.weight[0])
        for layer in m.layers:
            x = layer(x, F.expand_dims((keep - 1).transpose(0, 2, 1), 1) * 1e4)
        return {"hidden": x, "embedding": F.normalize((x * keep).sum(1) / keep.sum(1), axis=1)}

    tables = {n: M.Embedding(size, dim) for n, size in (("word", vocab), ("position", positions), ("segment", 2))}
    layers = [encoder_layer(dim, heads, hidden) for _ in range(depth)]
    return Block(forward, norm=M.LayerNorm(dim, 1e-12), layers=layers, **tables)


def quantized(layers: list[M.Module], sample: Source) -> M.Module:
    """The usual route to int8: float module, then QAT with observers, then quantize."""
    module = seeded(M.Sequential(M.QuantStub(), *layers, M.DequantStub()), sample)
    module = quantize_qat(module, qconfig=min_max_fakequant_qconfig)
    for m in module.modules():
        m.training = not isinstance(m, (M.BatchNorm2d, M.qat.ConvBn2d, M.qat.ConvBnRelu2d))
    module(Tensor(sample()))
    module = quantize(module)
    module.eval()
    return module


def q_residual(c: int, groups: int = 1) -> Block:
    body = M.Sequential(M.ConvBnRelu2d(c, c, 3, 1, 1, groups=groups, bias=False), M.ConvBn2d(c, c, 1, bias=False))
    return Block(lambda m, x: m.add(m.body(x), x), body=body, add=M.Elemwise("fuse_add_relu"))
