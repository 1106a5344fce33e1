"""Random resizing, warping, colour and region operators."""

from __future__ import annotations

import numpy as np
from oracle import RNG
from values import boxes, near_identity
from writer import FORMATS, DType, Graph, between, block_of, family, flip, image_shape, integers, normal, pick, several

NEAREST, LINEAR, AREA, CUBIC, LANCZOS = range(5)
# Roundings of eight-bit pictures may fall either way.
LEVEL = (0, 1)


def picture(g: Graph, layout: str, dtype: str, n: int = 1, channels: int = 0) -> int:
    channels = channels or (pick(1, 3) if block_of(layout) == 1 else block_of(layout))
    shape = image_shape(layout, n, channels, *several(2, 2, 8))
    if dtype == "float32":
        return g.input(normal(*shape))
    if dtype == "qint8":
        return g.input(normal(*shape, scale=40), DType("qint8", 1.0))
    return g.input(integers(0, 255, *shape, dtype="uint8"))


def resized(g: Graph, layout: str, mode: int, dtype: str) -> None:
    g.float_output(g.op("ResizeV2", 40, [mode, FORMATS[layout]], picture(g, layout, dtype), g.ints(*several(2, 1, 9))))


RESIZES = [("NCHW", mode) for mode in (NEAREST, LINEAR, CUBIC)] + [("NHWC", mode) for mode in (*range(5), AREA)]


@family(*RESIZES, *((layout, mode) for layout in ("NCHW44", "NCHW88", "NHWCD4") for mode in (NEAREST, LINEAR)))
def resize(g: Graph, variant: tuple[str, int]) -> None:
    resized(g, *variant, "float32")


@family(*((*r, "uint8") for r in RESIZES), ("NCHW4", LINEAR, "qint8"), ("NCHW", NEAREST, "qint8"), tol=LEVEL)
def resize_bytes(g: Graph, variant: tuple[str, int, str]) -> None:
    resized(g, *variant)


@family(False, True)
def resize3d(g: Graph, aligned: bool) -> None:
    x = g.input(normal(1, 2, *several(3, 1, 4)))
    g.output(g.op("Resize3D", 96, [LINEAR, 0, aligned], x, g.ints(*several(3, 1, 5))))


def warped(g: Graph, kind: str, layout: str, mode: int, channels: int, dtype: str) -> None:
    n, border, value = between(1, 2), between(0, 4), float(between(0, 9))
    x, size = picture(g, layout, dtype, n, channels), several(2, 2, 6)
    if kind == "remap":
        where = g.input(RNG.uniform(-9, 17, (n, *size, 2)).astype("float32"))
        g.float_output(g.op("RemapV1", 68, [mode, border, FORMATS[layout], value], x, where))
    elif kind == "affine":
        matrix = g.input(near_identity(n, 2)())
        g.float_output(g.op("WarpAffineV2", 38, [mode, border, value, FORMATS[layout]], x, matrix, g.ints(*size)))
    else:
        sources = [g.input(integers(0, n - 1, 3))] if layout in ("NCHW", "NHWC") and flip() else []
        matrix, fields = g.input(near_identity(3 if sources else n, 3)()), [mode, border, FORMATS[layout], value]
        g.float_output(g.op("WarpPerspectiveV2", 13, fields, x, matrix, *sources, g.ints(*size)))


WARPS = [
    *((kind, "NHWC", mode, 0) for kind in ("affine", "perspective") for mode in (NEAREST, LINEAR, CUBIC, LANCZOS)),
    *((kind, layout, LINEAR, 4) for kind in ("affine", "perspective", "remap") for layout in ("NCHW", "NHWC")),
    *(("remap", layout, NEAREST, 0) for layout in ("NCHW", "NHWC")),
]


@family(*WARPS, *((kind, "NHWCD4", LINEAR, 4) for kind in ("affine", "perspective", "remap")))
def warp(g: Graph, variant: tuple[str, str, int, int]) -> None:
    warped(g, *variant, "float32")


@family(*((*w, "uint8") for w in WARPS), ("perspective", "NCHW4", LINEAR, 4, "qint8"), tol=LEVEL)
def warp_bytes(g: Graph, variant: tuple[str, str, int, int, str]) -> None:
    warped(g, *variant)


@family("NHWC_NCHW", "NCHW", "NHWC_NCHW4_IC_SMALL", "NCHW_NCHW4_IC_SMALL", tol=LEVEL)
def warp_converting(g: Graph, layout: str) -> None:
    x, matrix = picture(g, layout[:4], "uint8", channels=3), g.input(near_identity(1, 3)())
    dtype = DType("qint8", 1.0) if layout.endswith("SMALL") else DType("float32")
    fields = [LINEAR, between(0, 4), FORMATS[layout], 5.0]
    g.float_output(g.op("WarpPerspectiveV2", 13, fields, x, matrix, g.ints(3, 4), dtype=dtype))


@family(*((mode, "uint8") for mode in range(32)), *((mode, "float32") for mode in (0, 1, 2, 3, 8)))
def colour(g: Graph, variant: tuple[int, str]) -> None:
    mode, dtype = variant
    shape = (6, 2 * between(1, 2), 1) if mode >= 10 else (2, 3, {3: 1, 4: 4, 5: 4, 6: 4}.get(mode, 3))
    x = integers(0, 255, 1, *shape, dtype="uint8") if dtype == "uint8" else normal(1, *shape)
    g.output(g.op("CvtColor", 37, [mode], g.input(x)))


@family("float32", "float32", "uint8", "uint8")
def blur_and_rotate(g: Graph, dtype: str) -> None:
    x, sigmas = picture(g, "NHWC", dtype), [pick(0.0, 0.6, 1.1), pick(0.0, 0.8)]
    sizes = [pick(1, 3, 5, 9, 0 if sigmas[0] else 7) for _ in range(2)]
    g.output(g.op("GaussianBlur", 39, [pick(0, 1, 2, 4), *sizes, *sigmas], x), g.op("Rotate", 35, [flip()], x))


@family("whole", "masked", tol=(1e-4, 1e-3))
def dct(g: Graph, variant: str) -> None:
    x = g.input(integers(0, 255, 1, 2, 8, 16, dtype="uint8"))
    mask = [g.ints(0, 3, 5), g.constant(integers(0, 63, 5))] if variant == "masked" else []
    g.output(g.op("DctChannelSelectV1", 72, [], x, *mask))


@family("align", "align", "pool", "pool", "position_sensitive", "position_sensitive")
def regions(g: Graph, variant: str) -> None:
    x, mode, scale, size = g.input(normal(2, 2, 6, 7)), between(0, 1), pick(0.5, 0.8), several(2, 1, 3)
    where = g.input(boxes(3, 16, 2)() - np.array([0, 2, 2, 2, 2], "float32"))
    if variant == "align":
        fields = [mode, 0, scale, pick(0.0, 0.5), *size, *several(2, 1, 3)]
        g.output(*g.multi(2, "ROIAlignV1", 48, fields, x, where)[: 2 - mode][:1])
    elif variant == "pool":
        g.output(*g.multi(2, "ROIPooling", 12, [mode, scale], x, where, g.ints(*size))[: 2 - mode])
    else:
        parts = size[0]
        fields = [flip(), scale, 0.1, parts, parts, parts, between(1, 3)]
        shift = g.input(normal(3, 2, parts, parts))
        g.output(*g.multi(2, "DeformablePSROIPoolingForward", 49, fields, x, where, shift))


@family(False, True)
def correlation(g: Graph, multiply: bool) -> None:
    a, b = (g.input(normal(2, 2, 7, 8)) for _ in range(2))
    fields = [0, pick(1, 3), between(1, 2), *several(2, 1, 2), between(0, 2), multiply]
    g.output(g.op("CorrelationForward", 75, fields, a, b))


@family(*range(2))
def windows(g: Graph, _: int) -> None:
    window, stride, dilation, pad = several(2, 1, 3), several(2, 1, 3), several(2, 1, 2), several(2, 0, 1)
    size = [(k - 1) * d + between(1, 3) for k, d in zip(window, dilation)]
    fields = [*pad, *stride, *dilation, *window]
    patches = g.op("Images2Neibs", 8, fields, g.input(normal(1, 2, *size)))
    g.output(patches, g.op("SlidingWindowTranspose", 81, [*size, *fields], patches))


@family(*range(2))
def suppression(g: Graph, _: int) -> None:
    x = g.input(np.stack([boxes(12, 20)() for _ in range(2)]))
    g.output(*g.multi(2, "NMSKeepMGB", 69, [pick(0.1, 0.4), between(2, 14)], x))
