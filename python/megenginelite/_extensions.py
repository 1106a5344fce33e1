"""The structures and calls of `vendor/lite-c/ext_c.h`, which both interfaces use."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from ctypes import POINTER, Structure, byref, c_char_p, c_int, c_int64, c_size_t, c_void_p, string_at
from typing import NamedTuple, Union

from .base import c_sizes, lite, query
from .struct import LiteDataType, LiteDeviceType, LiteTensorPhase, encode

ShapeRanges = Mapping[str, Sequence[Union[int, range]]]

OPTION_PRECISION, OPTION_CPU_FALLBACK = range(2)
OPTION_STATE_CAPACITY = 9
_OPTION_TF32 = 10
_PRECISIONS = {"f32": LiteDataType.LITE_FLOAT, "f16": LiteDataType.LITE_HALF, "bf16": LiteDataType.LITE_BFLOAT16}
_PRECISIONS["tf32"] = LiteDataType.LITE_FLOAT


class Device(NamedTuple):
    type: int
    id: int


CPU = Device(LiteDeviceType.LITE_CPU, 0)


class Port(NamedTuple):
    """An input or output as the model declares it. An open size is its name, or None."""

    name: str
    tensor: int
    data_type: int | None
    shape: list[int | str | None] | None


class _Buffer(Structure):
    _fields_ = [
        ("data", c_void_p),
        ("shape", POINTER(c_size_t)),
        ("ndim", c_size_t),
        *((name, c_int) for name in ("data_type", "device_type", "device_id", "is_pinned_host")),
    ]


class _Dim(Structure):
    _fields_ = [("size", c_int64), ("name", c_char_p)]


class _IO(Structure):
    _fields_ = [("name", c_char_p), ("tensor", c_void_p), ("dims", POINTER(_Dim)), ("ndim", c_int), ("type", c_int)]


class _Range(Structure):
    _fields_ = [("name", c_char_p), ("least", POINTER(c_size_t)), ("most", POINTER(c_size_t)), ("ndim", c_size_t)]


class _Property(Structure):
    _fields_ = [("key", c_char_p), ("value", c_void_p), ("value_size", c_size_t)]


class Metadata(Structure):
    _fields_ = [
        *((name, c_char_p) for name in ("producer_name", "producer_version", "domain", "description", "graph_name")),
        ("version", c_int64),
        ("_properties", POINTER(_Property)),
        ("_property_count", c_size_t),
        ("_defaults", POINTER(c_char_p)),
        ("_default_count", c_size_t),
    ]

    def properties(self) -> dict[str, str]:
        items = self._properties[: self._property_count]
        return {item.key.decode(): string_at(item.value, item.value_size).decode() for item in items}

    def inputs_with_defaults(self) -> list[str]:
        return [name.decode() for name in self._defaults[: self._default_count]]


def metadata(network: int) -> Metadata:
    """It points into the network."""
    return query(lite.ext_get_metadata, POINTER(Metadata), network).contents


def ports(network: int, phase: LiteTensorPhase) -> list[Port]:
    items = POINTER(_IO)()
    count = query(lite.ext_get_io, c_size_t, network, phase, byref(items))

    def describe(io: _IO) -> Port:
        sizes = [dim.size if dim.size >= 0 else dim.name and dim.name.decode() for dim in io.dims[: max(io.ndim, 0)]]
        return Port(io.name.decode(), io.tensor, io.type if io.type >= 0 else None, sizes if io.ndim >= 0 else None)

    return [describe(io) for io in items[:count]]


def missing_devices() -> str:
    """Why each GPU interface that has no device has none."""
    return query(lite.ext_get_devices, c_char_p, byref(c_void_p()), byref(c_size_t())).decode()


def set_precision(network: int, precision: str) -> None:
    if precision not in _PRECISIONS:
        raise ValueError(f"{precision!r} is not a precision; use f32, tf32, f16 or bf16")
    lite.ext_set_option(network, OPTION_PRECISION, _PRECISIONS[precision])
    lite.ext_set_option(network, _OPTION_TF32, int(precision == "tf32"))


def prepare(network: int, shapes: ShapeRanges) -> None:
    def describe(name: str, axes: Sequence[int | range]) -> _Range:
        lengths = [axis if isinstance(axis, range) else range(axis, axis + 1) for axis in axes]
        if not all(lengths):
            raise ValueError(f"a range of {name!r} is empty")
        least, most = ([end(axis[0], axis[-1]) for axis in lengths] for end in (min, max))
        return _Range(encode(name), c_sizes(least), c_sizes(most), len(axes))

    ranges = (_Range * len(shapes))(*(describe(name, axes) for name, axes in shapes.items()))
    lite.ext_prepare(network, ranges, len(shapes))


def shape_of(tensor: int) -> list[int]:
    """Unlike a layout's, it may have any rank."""
    buffer = query(lite.ext_get_buffer, _Buffer, tensor)
    return buffer.shape[: buffer.ndim]


def data_type_of(tensor: int) -> int:
    return query(lite.ext_get_buffer, _Buffer, tensor).data_type


def set_buffer(tensor: int, shape: Sequence[int], data_type: int, device: Device, address: int | None = None) -> None:
    """With no address, the tensor drops its memory and allocates anew when it needs some."""
    lite.ext_set_buffer(tensor, byref(_Buffer(address, c_sizes(shape), len(shape), data_type, *device)))
