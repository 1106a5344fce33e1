"""ONNX Runtime's Python interface, on megenginelite's runtime.

Import it in place of `onnxruntime`, or run an application unchanged with `python -m megenginelite.onnxruntime app.py`.
"""

from ..base import set_log_level
from . import _reports, capi
from ._binding import IOBinding
from ._options import ExecutionMode, ExecutionOrder, GraphOptimizationLevel, RunOptions, SessionOptions
from ._providers import get_all_providers, get_available_providers, get_device
from ._session import InferenceSession, ModelMetadata, NodeArg
from ._values import OrtValue

__version__ = "1.23.0"
"""The release of ONNX Runtime whose interface this follows."""

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "capi",
    "disable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "get_version_string",
    "preload_dlls",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
]


def get_version_string() -> str:
    return __version__


def set_default_logger_severity(severity: int) -> None:
    """0 is verbose, 1 information, 2 warnings, 3 errors and 4 fatal errors."""
    set_log_level(min(severity, 3))
    _reports.default_severity = severity


def set_default_logger_verbosity(verbosity: int) -> None:
    """Has nothing to do: there is one level of verbose messages."""


def disable_telemetry_events() -> None:
    """Has nothing to do: there are none."""


def preload_dlls(*arguments: object, **options: object) -> None:
    """Has nothing to do: the runtime finds a GPU's libraries by itself."""
