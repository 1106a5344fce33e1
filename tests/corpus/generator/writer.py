"""Writes `.mge` graphs operator by operator, to reach the parameters and operators that tracing cannot.

MegEngine Lite loads and runs these files like any other, so it is still the oracle.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import flatbuffers
import numpy as np
import xxhash
from oracle import RNG, Case

T = TypeVar("T")
DTYPES = {"float32": 0, "uint8": 1, "int8": 2, "int16": 3, "int32": 4, "float16": 9, "quint8": 11, "qint32": 12}
DTYPES |= {"qint8": 13, "quint4": 14, "qint4": 15, "bfloat16": 17, "bool": 18, "uint16": 19}
FORMAT_NAMES = (
    "NCHW NHWC NHWCD4 NCHW4 NCHW8 NCHW32 NCHW88 NCHW44 NCHW44_DOT NCHW4_NCHW32 NCHW32_NCHW4 NCHW4_NCHW NHWC_NCHW "
    "NHWC_NCHW4_IC_SMALL NCHW_NCHW4_IC_SMALL CHWN4 NCHW64 NCHW4_NHWC"
)
FORMATS = {name: number for number, name in enumerate(FORMAT_NAMES.split())}
BLOCKS = {"NCHW": 1, "NHWC": 1, "NCHW8": 8, "NCHW88": 8, "NCHW32": 32, "NCHW32_NCHW4": 32, "NCHW64": 64}
HOST_TO_DEVICE, DTYPE, EXECUTION_POLICY = 63, 67, 55


@dataclass(frozen=True)
class DType:
    name: str
    scale: float | None = None
    zero_point: int = 0


@dataclass(frozen=True)
class Items:
    """A vector of `count` scalars or structs."""

    count: int
    data: bytes


F32 = DType("float32")


def pick(*choices: T) -> T:
    return choices[RNG.randint(len(choices))]


def between(low: int, high: int) -> int:
    """Both ends included."""
    return int(RNG.randint(low, high + 1))


def several(count: int, low: int, high: int) -> list[int]:
    return [between(low, high) for _ in range(count)]


def flip() -> bool:
    return pick(False, True)


def normal(*shape: int, scale: float = 1) -> np.ndarray:
    return (RNG.standard_normal(shape) * scale).astype("float32")


def integers(low: int, high: int, *shape: int, dtype: str = "int32") -> np.ndarray:
    return RNG.randint(low, high + 1, shape).astype(dtype)


def block_of(layout: str) -> int:
    return BLOCKS.get(layout, 4)


def image_shape(layout: str, n: int, c: int, h: int, w: int) -> tuple[int, ...]:
    block = block_of(layout)
    special = {
        "NCHW": (n, c, h, w),
        "NHWC": (n, h, w, c),
        "NHWCD4": (n, h, c // 4, w, 4),
        "CHWN4": (c // 4, h, w, n, 4),
    }
    return special.get(layout, (n, c // block, h, w, block))


class Graph:
    """A graph in the first version of the format. Values are numbers."""

    def __init__(self) -> None:
        self.builder = flatbuffers.Builder()
        self.operators: list[int] = []
        self.values = 0
        # Only good enough to leave out casts that change nothing, which MegEngine refuses to load.
        self.dtypes: dict[int, DType] = {}
        self.weights = b""
        self.inputs: dict[str, np.ndarray] = {}
        self.outputs: list[int] = []

    def table(self, *fields: Any) -> int:
        """A field is None if absent, a one-element list if an offset, else a scalar of the type to store."""
        b = self.builder
        fields = tuple([self.items(f)] if isinstance(f, Items) else f for f in fields)
        scalars = {bool: b.PrependBoolSlot, int: b.PrependInt32Slot, float: b.PrependFloat32Slot}
        scalars |= {np.uint8: b.PrependUint8Slot, np.uint64: b.PrependUint64Slot, np.float64: b.PrependFloat64Slot}
        b.StartObject(len(fields))
        for slot, field in enumerate(fields):
            if isinstance(field, list):
                b.PrependUOffsetTRelativeSlot(slot, field[0], 0)
            elif field is not None:
                scalars[type(field)](slot, field, None)
        return int(b.EndObject())

    def items(self, items: Items) -> int:
        self.builder.StartVector(1, len(items.data), 4)
        self.builder.vectorNumElems = items.count
        for byte in reversed(items.data):
            self.builder.PrependUint8(byte)
        return int(self.builder.EndVector())

    def offsets(self, offsets: Sequence[int]) -> list[int]:
        self.builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            self.builder.PrependUOffsetTRelative(offset)
        return [self.builder.EndVector()]

    def dtype_fields(self, dtype: DType) -> list[Any]:
        quantized = [np.uint8(1), [self.table(dtype.scale, np.uint8(dtype.zero_point))]] if dtype.scale else []
        return [np.uint8(DTYPES[dtype.name]), *quantized]

    def tensor(self, name: str, shape: Sequence[int], dtype: DType, size: int) -> int:
        device = self.table([self.builder.CreateString("xpux")])
        kind = self.table(*self.dtype_fields(dtype))
        return self.table([self.builder.CreateString(name)], numbers(shape), [device], [kind], size)

    def multi(
        self,
        count: int,
        kind: str,
        tag: int,
        fields: Sequence[Any],
        *inputs: int,
        dtype: DType | None = None,
        tensor: int | None = None,
    ) -> list[int]:
        """An operator with `count` outputs, whose parameters are the table numbered `tag` in the union."""
        outputs = list(range(self.values, self.values + count))
        self.values += count
        self.dtypes |= dict.fromkeys(outputs, dtype or (self.dtypes[inputs[0]] if inputs else F32))
        operator = self.table(
            np.uint64(xxhash.xxh64_intdigest(f"{kind}\0".encode(), 20160701)),
            np.uint8(tag),
            [self.table(*fields)] if tag else None,
            numbers(inputs),
            None,
            self.offsets([self.builder.CreateString(f"v{value}") for value in outputs]),
            [self.table(*self.dtype_fields(dtype))] if dtype else None,
            self.offsets([tensor]) if tensor else None,
            None,
            None,
            Items(1, bytes([EXECUTION_POLICY])),
            self.offsets([self.table()]),
        )
        self.operators.append(operator)
        return outputs

    def op(self, kind: str, tag: int, fields: Sequence[Any], *inputs: int, dtype: DType | None = None) -> int:
        return self.multi(1, kind, tag, fields, *inputs, dtype=dtype)[0]

    def input(self, value: np.ndarray, dtype: DType | None = None) -> int:
        name = f"v{self.values}"
        self.inputs[name] = value
        tensor = self.tensor(name, value.shape, DType(value.dtype.name), 0)
        (x,) = self.multi(1, "Host2DeviceCopy", HOST_TO_DEVICE, [], tensor=tensor)
        self.dtypes[x] = DType(value.dtype.name)
        return self.cast(x, dtype) if dtype else x

    def stored(self, data: bytes, shape: Sequence[int], dtype: DType) -> int:
        self.weights += data
        return self.multi(1, "ImmutableTensor", 0, [], tensor=self.tensor("", shape, dtype, len(data)))[0]

    def constant(self, value: np.ndarray, dtype: DType | None = None) -> int:
        return self.stored(value.tobytes(), value.shape, dtype or DType(value.dtype.name))

    def ints(self, *values: int) -> int:
        return self.constant(np.array(values, "int32"))

    def cast(self, x: int, dtype: DType) -> int:
        if self.dtypes[x] == dtype:
            return x
        converted = self.op("TypeCvtV2", DTYPE, self.dtype_fields(dtype), x)
        self.dtypes[converted] = dtype
        return converted

    def output(self, *values: int) -> None:
        self.outputs += values

    def float_output(self, x: int) -> None:
        self.output(self.cast(x, F32))

    def finish(self) -> bytes:
        outputs = Items(len(self.outputs), b"".join(struct.pack("<II", y, y) for y in self.outputs))
        root = self.table(1, np.uint64(1), 0, self.offsets(self.operators), outputs)
        self.builder.FinishSizePrefixed(root, b"mgb1")
        return b"MGBC" + bytes(12) + struct.pack("<Q", len(self.weights)) + self.weights + self.builder.Output()


def numbers(values: Sequence[int]) -> Items:
    return Items(len(values), np.array(values, "int32").tobytes())


Family = Callable[[Graph, Any], None]
FAMILIES: list[tuple[Family, Sequence[Any], tuple[float, float]]] = []


def family(*variants: Any, tol: tuple[float, float] = (1e-4, 1e-4)) -> Callable[[Family], Family]:
    """Registers a function that adds one random operator to a graph. A case calls it once for each variant."""

    def register(build: Family) -> Family:
        FAMILIES.append((build, variants, tol))
        return build

    return register


def random_cases(seeds: Iterable[int], kernels: dict[str, str]) -> Iterator[Case]:
    def case(name: str, build: Family, variants: Sequence[Any], tol: tuple[float, float]) -> Case:
        def make() -> bytes:
            graph = Graph()
            for variant in variants:
                build(graph, variant)
            made.run_with = {name: value.copy for name, value in graph.inputs.items()}
            return graph.finish()

        made = Case(name, make, {}, tol=tol, extra=kernels)
        return made

    for seed in seeds:
        for build, variants, tol in FAMILIES:
            yield case(f"random/{build.__name__}_{seed}", build, variants, tol)
