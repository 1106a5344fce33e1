"""Lite's C functions, called through `ctypes`, and the library's version and log level."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from ctypes import CFUNCTYPE, Array, byref, c_double, c_int, c_size_t, c_uint, c_uint64, c_void_p
from typing import Any, Union

from . import _native
from .struct import CNetworkIO, LiteConfig, LiteExtraConfig, LiteLayout, LiteLogLevel, LiteTensorDesc, encode

Path = Union[str, bytes, "os.PathLike[str]"]

_BY_VALUE: dict[str, Any] = {
    "usize": c_size_t,
    "u64": c_uint64,
    "f64": c_double,
    "c_int": c_int,
    "c_uint": c_uint,
    "LiteConfig": LiteConfig,
    "LiteExtraConfig": LiteExtraConfig,
    "LiteLayout": LiteLayout,
    "LiteNetworkIO": CNetworkIO,
    "LiteTensorDesc": LiteTensorDesc,
}
# The other names are enumerations.
_POINTER_ENDINGS = ("LiteNetwork", "LiteTensor", "Callback", "Func")


def _ctype(rust_type: str) -> Any:
    if rust_type.startswith("*") or rust_type.endswith(_POINTER_ENDINGS):
        return c_void_p
    return _BY_VALUE.get(rust_type.rpartition(":")[2].strip(), c_int)


def _check(status: int) -> None:
    if status:
        raise _native.last_error()


class _Functions:
    """`lite.forward` is `LITE_forward`. Each call releases the GIL, and raises `LiteError` if it fails."""

    def __init__(self) -> None:
        self._table = dict(_native.functions())

    def __getattr__(self, name: str) -> Callable[..., None]:
        if f"LITE_{name}" not in self._table:
            raise AttributeError(name)
        address, parameters = self._table[f"LITE_{name}"]
        function = CFUNCTYPE(c_int, *map(_ctype, parameters))(address)
        function.restype = _check
        setattr(self, name, function)
        return function


lite = _Functions()


def query(function: Callable[..., None], result_type: Any, *arguments: object) -> Any:
    """Calls a function whose last parameter receives the result."""
    result = result_type()
    function(*arguments, byref(result))
    return getattr(result, "value", result)


def c_path(path: Path) -> bytes:
    return encode(os.fsencode(path))


def c_size(size: int) -> int:
    """`ctypes` would wrap a number that does not fit."""
    if c_size_t(size).value != size:
        raise ValueError(f"{size} is not a size")
    return size


def c_sizes(sizes: Sequence[int]) -> Array[c_size_t]:
    if any(size < 0 for size in sizes):
        raise ValueError(f"{list(sizes)} holds a negative size")
    return (c_size_t * len(sizes))(*sizes)


def set_log_level(level: int) -> None:
    """Sets the least severe `LiteLogLevel` that the runtime prints on stderr."""
    lite.set_log_level(level)


def get_log_level() -> LiteLogLevel:
    return LiteLogLevel(query(lite.get_log_level, c_int))


def _lite_version() -> str:
    parts = [c_int() for _ in range(3)]
    lite.get_version(*map(byref, parts))
    return ".".join(str(part.value) for part in parts)


version = _lite_version()
"""The version of Lite whose interface this is."""
