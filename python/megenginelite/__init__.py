"""Runs .mge and ONNX models on AMD GPUs, Hygon DCUs, NVIDIA GPUs and CPUs.

This module has MegEngine Lite's interface, and `megenginelite.onnxruntime` has ONNX Runtime's.
"""

from ._native import LiteError
from .base import get_log_level, set_log_level, version
from .global_setting import LiteGlobal, decryption_func
from .network import LiteNetwork, get_model_io_info
from .state import LiteState
from .struct import (
    LiteAlgoSelectStrategy,
    LiteBackend,
    LiteConfig,
    LiteDataType,
    LiteDeviceType,
    LiteErrorKind,
    LiteExtraConfig,
    LiteIO,
    LiteIOType,
    LiteLayout,
    LiteLogLevel,
    LiteNetworkIO,
    LiteOptions,
    LiteTensorPhase,
    lite_dtype_2_numpy,
)
from .tensor import LiteTensor, LiteTensorConcat
from .utils import TensorBatchCollector

__version__ = version

__all__ = [
    "LiteAlgoSelectStrategy",
    "LiteBackend",
    "LiteConfig",
    "LiteDataType",
    "LiteDeviceType",
    "LiteError",
    "LiteErrorKind",
    "LiteExtraConfig",
    "LiteGlobal",
    "LiteIO",
    "LiteIOType",
    "LiteLayout",
    "LiteLogLevel",
    "LiteNetwork",
    "LiteNetworkIO",
    "LiteOptions",
    "LiteState",
    "LiteTensor",
    "LiteTensorConcat",
    "LiteTensorPhase",
    "TensorBatchCollector",
    "decryption_func",
    "get_log_level",
    "get_model_io_info",
    "lite_dtype_2_numpy",
    "set_log_level",
    "version",
]
