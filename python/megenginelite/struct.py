"""The enumerations and structures of Lite's C interface, under the names that its Python users know."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from ctypes import POINTER, Structure, c_char_p, c_int, c_size_t
from enum import IntEnum
from typing import Any, Union

import numpy as np
from numpy.typing import DTypeLike

MAX_DIM = 7


class LiteBackend(IntEnum):
    LITE_DEFAULT = 0


class LiteDeviceType(IntEnum):
    LITE_CPU = 0
    LITE_CUDA = 1
    LITE_ATLAS = 3
    LITE_NPU = 4
    LITE_CAMBRICON = 5
    LITE_DEVICE_DEFAULT = 7
    LITE_HIP = 100
    """An AMD GPU or a Hygon DCU."""
    LITE_AUTO = 101
    """HIP, else CUDA, else the CPU."""


class LiteDataType(IntEnum):
    LITE_FLOAT = 0
    LITE_HALF = 1
    LITE_INT = 2
    LITE_INT16 = 3
    LITE_INT8 = 4
    LITE_UINT8 = 5
    LITE_UINT = 6
    LITE_UINT16 = 7
    LITE_INT64 = 8
    LITE_BFLOAT16 = 100
    LITE_BOOL = 101
    LITE_DOUBLE = 102
    LITE_UINT64 = 103


class LiteTensorPhase(IntEnum):
    LITE_IO = 0
    LITE_INPUT = 1
    LITE_OUTPUT = 2


class LiteIOType(IntEnum):
    LITE_IO_VALUE = 0
    LITE_IO_SHAPE = 1


class LiteAlgoSelectStrategy(IntEnum):
    LITE_ALGO_HEURISTIC = 1
    LITE_ALGO_PROFILE = 2
    LITE_ALGO_REPRODUCIBLE = 4
    LITE_ALGO_OPTIMIZED = 8


class LiteLogLevel(IntEnum):
    DEBUG = 0
    INFO = 1
    WARN = 2
    ERROR = 3


class LiteErrorKind(IntEnum):
    """The values of `LiteError.kind`."""

    INVALID_MODEL = 1
    UNSUPPORTED = 2
    INVALID_ARGUMENT = 3
    IO = 4
    DEVICE = 5
    OUT_OF_MEMORY = 6
    LIMIT = 7
    CANCELLED = 8
    INTERNAL = 9


AnyDataType = Union[LiteDataType, DTypeLike]

NUMPY_NAMES: dict[int, str] = {
    LiteDataType.LITE_FLOAT: "float32",
    LiteDataType.LITE_HALF: "float16",
    LiteDataType.LITE_INT: "int32",
    LiteDataType.LITE_INT16: "int16",
    LiteDataType.LITE_INT8: "int8",
    LiteDataType.LITE_UINT8: "uint8",
    LiteDataType.LITE_UINT: "uint32",
    LiteDataType.LITE_UINT16: "uint16",
    LiteDataType.LITE_INT64: "int64",
    LiteDataType.LITE_BFLOAT16: "bfloat16",
    LiteDataType.LITE_BOOL: "bool",
    LiteDataType.LITE_DOUBLE: "float64",
    LiteDataType.LITE_UINT64: "uint64",
}
_DATA_TYPES = {name: LiteDataType(code) for code, name in NUMPY_NAMES.items()}


def to_data_type(dtype: AnyDataType | None) -> LiteDataType:
    if dtype is None:
        return LiteDataType.LITE_FLOAT
    if isinstance(dtype, int):
        return LiteDataType(dtype)
    name = dtype if isinstance(dtype, str) and dtype in _DATA_TYPES else np.dtype(dtype).name
    if name not in _DATA_TYPES:
        raise TypeError(f"a tensor cannot hold {name}")
    return _DATA_TYPES[name]


def lite_dtype_2_numpy(dtype: int) -> type[np.generic]:
    """NumPy's scalar type for a `LiteDataType`."""
    return np.dtype(NUMPY_NAMES[dtype]).type


def encode(name: str | bytes) -> bytes:
    encoded = name.encode() if isinstance(name, str) else name
    if b"\0" in encoded:
        raise ValueError(f"{name!r} holds a NUL")
    return encoded


class _Printable(Structure):
    def __repr__(self) -> str:
        names = (field[0].lstrip("_") for field in self._fields_)
        return f"{type(self).__name__}({', '.join(f'{name}={getattr(self, name)!r}' for name in names)})"


class LiteLayout(_Printable):
    """A shape and an element type. With no axes, it stands for a layout that is not known yet."""

    _fields_ = [("_shapes", c_size_t * MAX_DIM), ("ndim", c_size_t), ("data_type", c_int)]
    ndim: int
    data_type: int

    def __init__(self, shape: Iterable[int] | None = None, dtype: AnyDataType | None = None) -> None:
        self.shapes = [] if shape is None else list(shape)
        self.data_type = to_data_type(dtype)

    @property
    def shapes(self) -> list[int]:
        return self._shapes[: self.ndim]

    @shapes.setter
    def shapes(self, shape: Sequence[int]) -> None:
        if len(shape) > MAX_DIM or any(size < 0 for size in shape):
            raise ValueError(f"a layout has at most {MAX_DIM} sizes, none negative, so it cannot be {list(shape)}")
        self._shapes[: len(shape)] = shape
        self.ndim = len(shape)

    @property
    def dtype(self) -> type[np.generic]:
        return lite_dtype_2_numpy(self.data_type)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, LiteLayout) and (self.shapes, self.data_type) == (other.shapes, other.data_type)


class LiteTensorDesc(Structure):
    _fields_ = [("is_pinned_host", c_int), ("layout", LiteLayout), ("device_type", c_int), ("device_id", c_int)]


_OPTIONS = """
    weight_preprocess fuse_preprocess fake_next_exec var_sanity_check_first_run const_shape force_dynamic_alloc
    force_output_dynamic_alloc force_output_use_user_specified_memory no_profiling_on_shape_change jit_level
    comp_node_seq_record_level graph_opt_level async_exec_level
    enable_nchw44 enable_nchw44_dot enable_nchw88 enable_nhwcd4 enable_nchw4 enable_nchw32 enable_nchw64
"""


class LiteOptions(_Printable):
    """Tuning for MegEngine's own runtime. Only `force_output_use_user_specified_memory` acts here."""

    _fields_ = [(name, c_int) for name in _OPTIONS.split()]

    def __init__(self) -> None:
        super().__init__(var_sanity_check_first_run=1, graph_opt_level=2, async_exec_level=1)


class LiteConfig(_Printable):
    """Where a network runs, and how its file is read."""

    _fields_ = [
        *((name, c_int) for name in ("has_compression", "device_id", "device_type", "backend")),
        ("_bare_model_cryption_name", c_char_p),
        ("options", LiteOptions),
        ("auto_optimize_inference", c_int),
        ("discrete_input_name", c_char_p),
    ]
    device_type: int
    device_id: int
    options: LiteOptions
    discrete_input_name: bytes

    def __init__(self, device_type: int = LiteDeviceType.LITE_CPU, option: LiteOptions | None = None) -> None:
        super().__init__(device_type=device_type, options=option or LiteOptions(), discrete_input_name=b"")
        self.bare_model_cryption_name = ""

    @property
    def bare_model_cryption_name(self) -> str:
        return self._bare_model_cryption_name.decode()

    @bare_model_cryption_name.setter
    def bare_model_cryption_name(self, name: str | bytes) -> None:
        self._bare_model_cryption_name = encode(name)


class LiteExtraConfig(_Printable):
    _fields_ = [("disable_configure_by_model_info", c_int)]

    def __init__(self, disable_model_config: bool = False) -> None:
        super().__init__(disable_model_config)


class LiteIO(_Printable):
    """The settings of one input or output. `is_host=False` keeps it in the memory of the network's device."""

    _fields_ = [("_name", c_char_p), ("is_host", c_int), ("io_type", c_int), ("config_layout", LiteLayout)]
    is_host: int
    io_type: int
    config_layout: LiteLayout

    def __init__(
        self,
        name: str | bytes,
        is_host: int = True,
        io_type: int = LiteIOType.LITE_IO_VALUE,
        layout: LiteLayout | None = None,
    ) -> None:
        super().__init__(encode(name), is_host, io_type, layout or LiteLayout())

    @property
    def name(self) -> str:
        return self._name.decode()

    @name.setter
    def name(self, name: str | bytes) -> None:
        self._name = encode(name)

    def __hash__(self) -> int:
        return hash(self._name)

    def _copy(self) -> LiteIO:
        """One that does not point into the library's memory."""
        return LiteIO(self._name, self.is_host, self.io_type, self.config_layout)


class CNetworkIO(Structure):
    _fields_ = [
        *((name, POINTER(LiteIO)) for name in ("inputs", "outputs")),
        *((name, c_size_t) for name in ("input_size", "output_size")),
    ]


class LiteNetworkIO:
    """Settings for some inputs and outputs. Each is a `LiteIO`, or a list of the arguments of one."""

    def __init__(
        self,
        inputs: Iterable[LiteIO | Sequence[Any]] | None = None,
        outputs: Iterable[LiteIO | Sequence[Any]] | None = None,
    ) -> None:
        self.inputs = [io if isinstance(io, LiteIO) else LiteIO(*io) for io in inputs or ()]
        self.outputs = [io if isinstance(io, LiteIO) else LiteIO(*io) for io in outputs or ()]

    def add_input(
        self,
        obj: LiteIO | str,
        is_host: bool = True,
        io_type: int = LiteIOType.LITE_IO_VALUE,
        layout: LiteLayout | None = None,
    ) -> None:
        self.inputs.append(obj if isinstance(obj, LiteIO) else LiteIO(obj, is_host, io_type, layout))

    def add_output(
        self,
        obj: LiteIO | str,
        is_host: bool = True,
        io_type: int = LiteIOType.LITE_IO_VALUE,
        layout: LiteLayout | None = None,
    ) -> None:
        self.outputs.append(obj if isinstance(obj, LiteIO) else LiteIO(obj, is_host, io_type, layout))

    def _create_network_io(self) -> CNetworkIO:
        arrays = ((LiteIO * len(items))(*items) for items in (self.inputs, self.outputs))
        return CNetworkIO(*arrays, len(self.inputs), len(self.outputs))

    def __repr__(self) -> str:
        return f"LiteNetworkIO(inputs={self.inputs}, outputs={self.outputs})"
