"""Cases for whole networks and for each container."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import megengine.functional as F
import megengine.module as M
import numpy as np
from containers import CIPHERS, pack
from networks import (
    Block,
    bert,
    classifier,
    conv_bn,
    mobilenet,
    q_residual,
    quantized,
    residual,
    resnet,
    seeded,
    shufflenet_v2,
    unet,
    yolox,
)
from oracle import (
    FUSE,
    IO16,
    IOC16,
    NAIVE,
    RAW,
    RNG,
    UNNAMED,
    V1,
    Case,
)
from values import (
    f32,
    given,
    ints,
)
from writer import F32, Graph


def net_cases() -> Iterator[Case]:
    def net(
        name: str, make: Callable[[], M.Module], *shape: int, tol: tuple[float, float] = (1e-3, 1e-4), **rest: Any
    ) -> Case:
        return Case(f"nets/{name}", lambda: seeded(make(), f32(4, *shape[1:])), {"data": f32(*shape)}, tol=tol, **rest)

    basic = lambda: resnet(6, [2, 1, 1], 10)
    shuffle = lambda: shufflenet_v2([12, 22, 44, 58], [2, 3], 10)
    mobile = lambda: mobilenet(8, [(1, 8, 1, 1, 3), (3, 12, 2, 2, 3), (3, 20, 2, 2, 5)], 40, 10, F.hswish, True)
    yield net("resnet", basic, 2, 3, 45, 51)
    yield net("resnet_unoptimized_v1", basic, 1, 3, 45, 51, dump=RAW | V1)
    yield net("resnet_bottleneck_fused", lambda: resnet(4, [1, 2, 1], 10, True), 1, 3, 64, 64, dump=FUSE)
    yield net("resnet_resized", basic, 1, 3, 32, 32, dump=FUSE, run_with={"data": f32(3, 3, 41, 37)})
    yield net("resnet_io16xc32", basic, 1, 3, 45, 51, dump=IO16, tol=(1e-2, 1e-2), extra=NAIVE)
    yield net("mobilenet_ioc16", mobile, 1, 3, 33, 33, dump=IOC16, tol=(3e-2, 3e-2))
    yield net("shufflenet_v2", shuffle, 1, 3, 64, 64, dump=FUSE)
    yield net("shufflenet_v2_resized_v1", shuffle, 1, 3, 32, 32, dump=V1, run_with={"data": f32(2, 3, 47, 39)})
    yield net("mobilenet_se_hswish", mobile, 2, 3, 41, 41, dump=FUSE)
    detector = lambda: seeded(yolox(4, 3), f32(16, 3, 64, 96), gain=4)
    yield Case("nets/yolox", detector, {"data": f32(1, 3, 64, 96)}, FUSE, tol=(5e-3, 1e-2))
    yield Case(
        "nets/yolox_resized",
        detector,
        {"data": f32(1, 3, 96, 32)},
        run_with={"data": f32(2, 3, 64, 96)},
        tol=(5e-3, 1e-2),
    )
    yield net("unet", lambda: M.Sequential(unet(3, 5, 2), M.Conv2d(5, 3, 1), M.Softmax(1)), 1, 3, 28, 36)
    text = lambda *lengths: {
        "input_ids": ints(0, 97, len(lengths), max(lengths)),
        "attention_mask": given([np.arange(max(lengths)) < n for n in lengths], "int32"),
    }
    encoder = lambda: seeded(bert(97, 32, 36, 3, 70, 2))
    yield Case("nets/transformer", encoder, text(13, 9), tol=(1e-3, 1e-4))
    yield Case("nets/transformer_unoptimized_v1", encoder, text(13, 9), RAW | V1, tol=(1e-3, 1e-4))
    yield Case("nets/transformer_resized", encoder, text(8), run_with=text(5, 21, 17), tol=(1e-3, 1e-4))
    int8 = lambda: quantized(
        [M.ConvBnRelu2d(3, 12, 3, 2, 1), q_residual(12), M.MaxPool2d(2), q_residual(12, 12), M.Conv2d(12, 10, 1)],
        f32(4, 3, 33, 37),
    )
    yield Case("nets/int8_convnet", int8, {"data": f32(2, 3, 33, 37)}, tol=(0, 0.15))
    yield Case("nets/int8_convnet_fused_v1", int8, {"data": f32(1, 3, 33, 37)}, FUSE | V1, tol=(0, 0.15))


def format_cases() -> Iterator[Case]:
    def make() -> M.Module:
        layers = [
            conv_bn(3, 8, 3, 2),
            residual(conv_bn(8, 8, 3, act=None), act=F.relu),
            conv_bn(8, 8, 3, 1, 8),
            M.MaxPool2d(2),
        ]
        return seeded(M.Sequential(classifier(layers, 8, 5), M.Softmax(1)), f32(4, 3, 15, 17))

    def case(name: str, dump: dict[str, Any], **rest: Any) -> Case:
        return Case(f"formats/{name}", make, {"data": f32(1, 3, 15, 17)}, dump, seed="formats", **rest)

    tests = {"input_data": ["#rand(-1,1)", "#rand(0,2)"]}
    past_header = {"skip_bytes": 12}  # Lite itself rejects the "mgbtest0" header
    variants: dict[str, dict[str, Any]] = {
        "default": {},
        "unoptimized": RAW,
        "fused": FUSE,
        "user_info": {"user_info": {"labels": list("abcde"), "revision": 3}},
        "no_metadata": {"enable_metadata": False},
        "kept_names": RAW
        | {"keep_var_name": 2, "keep_opr_name": True, "keep_param_name": True, "keep_opr_priority": True},
    }
    for version, base in (("v1", V1), ("v2", {})):
        for name, dump in variants.items():
            yield case(f"{version}_{name}", base | dump)
        yield case(f"{version}_no_names", base | {"keep_var_name": 0}, extra=UNNAMED)
        yield case(f"{version}_testcases", base | tests | {"no_assert": True}, extra=past_header)
    yield case(
        "v2_testcases_assert",
        {"input_data": ["#rand(-1,1)"], "maxerr": 10.0},
        run_with={"y:expect": given([[0.2] * 5])},
        extra=past_header,
    )
    yield case("v2_two_graphs", {}, wrap=lambda model: model * 2)
    for layout in ("nchw44", "nchw88"):
        yield case(f"v2_{layout}", FUSE | {f"enable_{layout}": True})
    shape = {f"dim{i}": n for i, n in enumerate((1, 3, 15, 17))}
    info = {
        "name": "tiny",
        "valid": True,
        "version": "8.9999.0",
        "has_compression": False,
        "device": {"type": "CPU", "device_id": 0, "number_threads": 2},
        "options": {"weight_preprocess": True, "var_sanity_check_first_run": False},
        "IO": {"inputs": [{"name": "data", "io_type": "value", "is_host": True, "dtype": "float32", "shape": shape}]},
        "extra_info": {"labels": list("abcde")},
    }
    for name, cipher in (("aes", "AES_default"), ("rc4", "RC4_default"), ("fast_rc4", "SIMPLE_FAST_RC4_default")):
        yield case(f"encrypted_{name}", {}, wrap=CIPHERS[cipher], extra={"cryption": cipher})
    for name, ciphers in (
        ("plain", ("NONE", "NONE")),
        ("aes", ("AES_default",) * 2),
        ("rc4_model", ("RC4_default", "NONE")),
    ):
        yield case(f"packed_{name}", FUSE, wrap=lambda m, c=ciphers: pack(m, info, *c), extra={"packed_info": info})


def layout_pass_cases() -> Iterator[Case]:
    """Networks as MegEngine's layout passes rewrite them for other processors."""
    sample = f32(2, 3, 13, 15)

    def plain() -> M.Module:
        up = Block(lambda m, x: F.vision.interpolate(x, scale_factor=2, mode="nearest"))
        layers = [conv_bn(3, 16, 3, 2), residual(conv_bn(16, 16, 3, g=2)), conv_bn(16, 16, 3, g=16), M.MaxPool2d(2), up]
        return seeded(M.Sequential(*layers, M.ConvTranspose2d(16, 8, 2, 2), conv_bn(8, 4, 3, 3)), sample)

    def int8() -> M.Module:
        layers = [M.ConvBnRelu2d(3, 32, 3, 2, 1), q_residual(32), M.MaxPool2d(2), M.Conv2d(32, 8, 1)]
        return quantized(layers, sample)

    for layout in ("nchw44", "nchw88", "hwcd4"):
        dump = FUSE | {f"enable_{layout}": True}
        yield Case(f"layouts/f32_{layout}", plain, {"data": sample}, dump, tol=(1e-3, 1e-4), extra=NAIVE)
    for layout in ("nchw4", "nchw32", "nchw44", "nchw44_dot", "nchw64", "chwn4", "fuse_conv_bias_with_z"):
        dump = FUSE | {f"enable_{layout}": True}
        yield Case(f"layouts/int8_{layout}", int8, {"data": sample}, dump, tol=(0, 0.15), extra=NAIVE)


def compressed_cases() -> Iterator[Case]:
    """Weights in each of Lite's compressed forms. The package's info asks for them to be decompressed."""

    def model(compressed: bool) -> bytes:
        g = Graph()
        x = g.input(np.zeros((2, 3), "float32"))
        for method, dtype in enumerate(("float32", "uint8", "uint16")):
            codes = RNG.randint(0, 256 << 4 * (method == 2), (2, 3)).astype(dtype)
            header = bytes([method]) + (struct.pack("<ff", 0.01, -1.5) if method else b"")
            weight = (
                g.stored(header + codes.tobytes(), codes.shape, F32)
                if compressed
                else g.constant(codes.astype("float32"))
            )
            g.output(g.op("Elemwise", 17, [16], x, weight))
        return g.finish()

    info = {"name": "small", "valid": True, "version": "8.9999.0", "has_compression": True}
    yield Case(
        "formats/packed_compressed", partial(model, False), {"v0": f32(2, 3)}, wrap=lambda _: pack(model(True), info)
    )
