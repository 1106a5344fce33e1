"""The runtime's failures as ONNX Runtime's exceptions, and warnings about options."""

from __future__ import annotations

import warnings

from .._native import LiteError
from ..struct import LiteErrorKind
from .capi import onnxruntime_pybind11_state as errors

_EXCEPTIONS: dict[int, type[Exception]] = {
    LiteErrorKind.INVALID_MODEL: errors.InvalidProtobuf,
    LiteErrorKind.UNSUPPORTED: errors.NotImplemented,
    LiteErrorKind.INVALID_ARGUMENT: errors.InvalidArgument,
    LiteErrorKind.IO: errors.NoSuchFile,
    LiteErrorKind.DEVICE: errors.EPFail,
    LiteErrorKind.OUT_OF_MEMORY: errors.RuntimeException,
    LiteErrorKind.LIMIT: errors.RuntimeException,
}
WARNING = 2

_warned: set[str] = set()
default_severity = WARNING


def translate(error: LiteError) -> Exception:
    return _EXCEPTIONS.get(error.kind, errors.Fail)(str(error))


def refusal(what: str) -> Exception:
    return errors.NotImplemented(f"megenginelite does not support {what}, and ignoring it could change the results")


def warn_once(message: str) -> None:
    if message not in _warned:
        _warned.add(message)
        warnings.warn(message, stacklevel=2)


def warn_ignored(option: str, severity: int) -> None:
    """`severity` is a session's `log_severity_level`, which may silence this."""
    if (severity if severity >= 0 else default_severity) <= WARNING:
        warn_once(f"megenginelite ignores {option}, which does not affect the results")
