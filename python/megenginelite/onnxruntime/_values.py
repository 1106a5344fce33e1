"""`OrtValue`: a tensor on any device."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Union

import numpy as np
from numpy.typing import DTypeLike

from .. import _native
from .._extensions import CPU, Device, data_type_of, set_buffer, shape_of
from ..struct import NUMPY_NAMES, LiteDataType, to_data_type
from ..tensor import LiteTensor, as_readable
from ._providers import device_named
from .capi.onnxruntime_pybind11_state import InvalidArgument

ElementType = Union[int, DTypeLike]

# By their numbers in ONNX's `TensorProto`.
_ONNX_TYPES = {
    1: LiteDataType.LITE_FLOAT,
    2: LiteDataType.LITE_UINT8,
    3: LiteDataType.LITE_INT8,
    4: LiteDataType.LITE_UINT16,
    5: LiteDataType.LITE_INT16,
    6: LiteDataType.LITE_INT,
    7: LiteDataType.LITE_INT64,
    9: LiteDataType.LITE_BOOL,
    10: LiteDataType.LITE_HALF,
    11: LiteDataType.LITE_DOUBLE,
    12: LiteDataType.LITE_UINT,
    13: LiteDataType.LITE_UINT64,
    16: LiteDataType.LITE_BFLOAT16,
}


def type_name(data_type: int | None) -> str:
    """As in `tensor(float)`."""
    name = "undefined" if data_type is None else NUMPY_NAMES[data_type]
    return f"tensor({ {'float32': 'float', 'float64': 'double'}.get(name, name) })"


def _data_type(element_type: ElementType) -> LiteDataType:
    if not isinstance(element_type, int):
        return to_data_type(element_type)
    if element_type not in _ONNX_TYPES:
        raise InvalidArgument(f"a tensor cannot hold ONNX's element type {element_type}")
    return _ONNX_TYPES[element_type]


class OrtValue(_native.BufferExporter):
    """Made by the static methods, or by a session."""

    def __init__(self, tensor: LiteTensor) -> None:
        self._tensor = tensor

    @staticmethod
    def _at(shape: Sequence[int], element_type: ElementType, device: Device, address: int | None = None) -> OrtValue:
        tensor = LiteTensor()
        set_buffer(tensor._handle, shape, _data_type(element_type), device, address)
        return OrtValue(tensor)

    @staticmethod
    def ortvalue_from_numpy(numpy_obj: np.ndarray, device_type: str = "cpu", device_id: int = 0) -> OrtValue:
        """On the CPU, it shares the memory of a contiguous array."""
        device, array = device_named(device_type, device_id), as_readable(numpy_obj)
        tensor = LiteTensor(None, *device)
        (tensor.set_data_by_share if device == CPU else tensor.set_data_by_copy)(array)
        return OrtValue(tensor)

    @staticmethod
    def ortvalue_from_numpy_with_onnx_type(data: np.ndarray, onnx_element_type: int) -> OrtValue:
        """Sees an array's bits as another type of the same size, such as `uint16` as `bfloat16`."""
        array = as_readable(data)
        value = OrtValue._at(array.shape, onnx_element_type, CPU)
        if value._tensor.nbytes != array.nbytes:
            raise InvalidArgument(f"{array.dtype} and {value.data_type()} differ in size")
        value = OrtValue._at(array.shape, onnx_element_type, CPU, array.ctypes.data)
        value._tensor._borrows_from(array, array.flags.writeable)
        return value

    @staticmethod
    def ortvalue_from_shape_and_type(
        shape: Sequence[int], element_type: ElementType, device_type: str = "cpu", device_id: int = 0
    ) -> OrtValue:
        """Zeros."""
        return OrtValue._at(shape, element_type, device_named(device_type, device_id))

    @staticmethod
    def from_dlpack(data: Any) -> OrtValue:
        return OrtValue(LiteTensor.from_dlpack(data))

    def numpy(self) -> np.ndarray:
        """It shares the memory of a value on the CPU, and copies any other."""
        return self._tensor.get_data_by_share() if self._tensor._device() == CPU else self._tensor.to_numpy()

    def update_inplace(self, data: np.ndarray | OrtValue) -> None:
        source = data if isinstance(data, OrtValue) else OrtValue.ortvalue_from_numpy(data)
        if (source.data_type(), source._tensor.nbytes) != (self.data_type(), self._tensor.nbytes):
            raise InvalidArgument(f"{self} cannot be updated from {source}")
        same_shape = OrtValue._at(self.shape(), self.element_type(), source._tensor._device(), source.data_ptr())
        self._tensor.copy_from(same_shape._tensor)

    def shape(self) -> list[int]:
        return shape_of(self._tensor._handle)

    def data_type(self) -> str:
        return type_name(data_type_of(self._tensor._handle))

    def element_type(self) -> int:
        data_type = data_type_of(self._tensor._handle)
        return next(number for number, known in _ONNX_TYPES.items() if known == data_type)

    def device_name(self) -> str:
        return "cpu" if self._tensor._device() == CPU else "cuda"

    def data_ptr(self) -> int:
        return self._tensor._address()

    def tensor_size_in_bytes(self) -> int:
        return self._tensor.nbytes

    def has_value(self) -> bool:
        return True

    def is_tensor(self) -> bool:
        return True

    def is_sparse_tensor(self) -> bool:
        return False

    def is_tensor_sequence(self) -> bool:
        return False

    def __repr__(self) -> str:
        return f"OrtValue({self.data_type()} {self.shape()}, {self.device_name()})"

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return self._tensor.__array__(dtype, copy)

    def __dlpack__(self, **options: Any) -> Any:
        return self._tensor.__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._tensor.__dlpack_device__()
