"""Tensors: a layout over memory that is the tensor's own, another's, or the caller's."""

from __future__ import annotations

from collections.abc import Sequence
from ctypes import c_int, c_size_t, c_void_p
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from . import _native
from ._extensions import CPU, Device
from .base import c_sizes, lite, query
from .struct import AnyDataType, LiteDeviceType, LiteLayout, LiteTensorDesc, to_data_type

_DLPACK_CPU = 1
_DLPACK_GPUS: dict[int, int] = {LiteDeviceType.LITE_CUDA: 2, LiteDeviceType.LITE_HIP: 10}
# How DLPack numbers the default stream.
_DEFAULT_STREAMS = {2: (LiteDeviceType.LITE_CUDA, 1), 10: (LiteDeviceType.LITE_HIP, 0)}


class TensorState:
    """What goes with a C tensor. A network keeps this for each of its own, so that it outlives any `LiteTensor`."""

    def __init__(self) -> None:
        # Keeps borrowed memory alive.
        self.lender: object = None
        self.writable = True
        # Whether anything may have written the elements.
        self.is_set = False


class _OwnedTensor:
    """Destroys a C tensor with its last user."""

    def __init__(self, handle: int) -> None:
        self._handle, self._destroy = handle, lite.destroy_tensor

    def __del__(self) -> None:
        self._destroy(self._handle)


class LiteTensor(_native.BufferExporter):
    """A tensor on the host or on a GPU. `memoryview`, `numpy.asarray` and any `from_dlpack` share its memory."""

    def __init__(
        self,
        layout: LiteLayout | None = None,
        device_type: int = LiteDeviceType.LITE_CPU,
        device_id: int = 0,
        is_pinned_host: bool = False,
        shapes: Sequence[int] | None = None,
        dtype: AnyDataType | None = None,
    ) -> None:
        description = LiteTensorDesc(is_pinned_host, layout or LiteLayout(shapes, dtype), device_type, device_id)
        self._handle: int = query(lite.make_tensor, c_void_p, description)
        self._owner: object = _OwnedTensor(self._handle)
        self._state = TensorState()

    @classmethod
    def _wrap(cls, handle: int, owner: object, state: TensorState) -> LiteTensor:
        tensor = cls.__new__(cls)
        tensor._handle, tensor._owner, tensor._state = handle, owner, state
        return tensor

    @classmethod
    def from_dlpack(cls, source: Any) -> LiteTensor:
        """Shares the memory of a contiguous tensor of PyTorch, CuPy, NumPy or the like, or of a DLPack capsule."""
        tensor = cls()
        imported = _native.from_dlpack(tensor._handle, _capsule(source) if hasattr(source, "__dlpack__") else source)
        tensor._borrows_from(imported, imported.writable)
        return tensor

    def __reduce__(self) -> Any:
        raise TypeError("a LiteTensor cannot be pickled or copied; use to_numpy or copy_from")

    def __repr__(self) -> str:
        return f"LiteTensor({self.layout}, {self.device_type.name}, {self.device_id})"

    @property
    def layout(self) -> LiteLayout:
        return query(lite.get_tensor_layout, LiteLayout, self._handle)

    @layout.setter
    def layout(self, layout: LiteLayout | Sequence[int]) -> None:
        if not isinstance(layout, LiteLayout):
            layout = LiteLayout(layout, self.layout.data_type)  # type: ignore[arg-type]
        before = self._address() if self._state.is_set and self.nbytes else None
        lite.set_tensor_layout(self._handle, layout)
        if before and layout.ndim and self._address() != before:
            self._borrows_from(None)
            self._state.is_set = False

    @property
    def device_type(self) -> LiteDeviceType:
        """`LITE_CPU` for pinned memory."""
        return LiteDeviceType(query(lite.get_tensor_device_type, c_int, self._handle))

    @property
    def device_id(self) -> int:
        return query(lite.get_tensor_device_id, c_int, self._handle)

    @property
    def is_pinned_host(self) -> bool:
        return bool(query(lite.is_pinned_host, c_int, self._handle))

    @property
    def is_continue(self) -> bool:
        """Whether the elements are in row-major order, with no gaps."""
        return bool(query(lite.is_memory_continue, c_int, self._handle))

    @property
    def nbytes(self) -> int:
        return query(lite.get_tensor_total_size_in_byte, c_size_t, self._handle)

    def update(self) -> None:
        """Does nothing: every property is read from the tensor itself."""

    def reshape(self, shape: Sequence[int]) -> None:
        """Keeps the elements. One size may be -1."""
        lite.tensor_reshape(self._handle, (c_int * len(shape))(*shape), len(shape))

    def slice(self, start: Sequence[int], end: Sequence[int], step: Sequence[int] | None = None) -> LiteTensor:
        """A view of a range of each leading axis."""
        step = step or [1] * len(start)
        if not len(start) == len(end) == len(step):
            raise ValueError("start, end and step must be equally long")
        handle = query(lite.tensor_slice, c_void_p, self._handle, *map(c_sizes, (start, end, step)), len(start))
        part = self._wrap(handle, _OwnedTensor(handle), TensorState())
        part._borrows_from(*self._expose())
        return part

    def fill_zero(self) -> None:
        self._check_writable()
        lite.tensor_fill_zero(self._handle)
        self._state.is_set = True

    def copy_from(self, src_tensor: LiteTensor) -> None:
        """Takes the elements of a tensor on any device, and its layout unless this is a slice with gaps."""
        self._check_writable()
        lite.tensor_copy(self._handle, src_tensor._handle)
        self._state.is_set = True

    def share_memory_with(self, src_tensor: LiteTensor) -> None:
        """Takes the layout and the memory of another tensor."""
        lite.tensor_share_memory_with(self._handle, src_tensor._handle)
        self._borrows_from(*src_tensor._expose())

    def set_data_by_copy(self, data: Any, data_length: int = 0, layout: LiteLayout | None = None) -> None:
        """Copies an array or other buffer, with its shape and type; a list; or `data_length` bytes at an address."""
        self._check_writable()
        if layout is not None:
            self.layout = layout
        if not isinstance(data, np.ndarray):
            if _is_address(data, data_length, layout):
                source = LiteTensor(self.layout)
                source.set_data_by_share(data, data_length)
                return self.copy_from(source)
            data = self._from_list(data) if isinstance(data, (list, tuple)) else self._from_buffer(data)
        _require_contiguous(data)
        if not _native.copy_in(self._handle, data):
            _native.copy_in(self._handle, as_readable(data))
        self._state.is_set = True

    def set_data_by_share(self, data: Any, length: int = 0, layout: LiteLayout | None = None) -> None:
        """Uses the memory of an array, a buffer, a DLPack tensor, or `length` bytes at an address, with no copy.

        The tensor takes the array's shape and type, except that it keeps its shape if only the rank differs.
        """
        if _is_address(data, length, layout):
            self._share_address(data, length, layout or self.layout)
        elif not isinstance(data, np.ndarray) and hasattr(data, "__dlpack__"):
            self.share_memory_with(LiteTensor.from_dlpack(data))
        else:
            self._share_array(data if isinstance(data, np.ndarray) else self._from_buffer(data), length, layout)

    def get_data_by_share(self) -> np.ndarray:
        """An array on the tensor's memory, which stays valid. The next run overwrites an output's in place."""
        return _native.view(self._handle, *self._expose())

    def get_ctypes_memory(self) -> c_void_p:
        """The address of the first element, which may be on a device."""
        self._expose()
        return c_void_p(self._address())

    def to_numpy(self) -> np.ndarray:
        """A copy, from any device."""
        try:
            return _native.copy_out(self._handle)
        except _native.LiteError:
            if self.layout.ndim:
                raise
            return np.empty(0, self.layout.dtype)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        array = self.to_numpy() if copy else self.get_data_by_share()
        return array if dtype is None else array.astype(dtype, copy=False)

    def __dlpack_device__(self) -> tuple[int, int]:
        device = self._device()
        return (_DLPACK_CPU, 0) if device == CPU else (_DLPACK_GPUS[device.type], device.id)

    def __dlpack__(
        self,
        *,
        stream: object = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        # A run's work is over when it returns, so `stream` has nothing to wait for.
        if copy or (dl_device is not None and tuple(dl_device) != self.__dlpack_device__()):
            raise BufferError("a tensor is exported only in place")
        return _native.to_dlpack(self._handle, *self._expose(), max_version is not None and max_version[0] >= 1)

    def _device(self) -> Device:
        kind = self.device_type
        return CPU if kind == LiteDeviceType.LITE_CPU else Device(kind, self.device_id)

    def _address(self) -> int:
        return query(lite.get_tensor_memory, c_void_p, self._handle)

    def _expose(self) -> tuple[object, bool]:
        """What a view of the memory needs. The tensor counts as set from now on, as the view may be written."""
        self._state.is_set = True
        return self._state.lender, self._state.writable

    def _borrows_from(self, lender: object, writable: bool = True) -> None:
        self._state.lender, self._state.writable, self._state.is_set = lender, writable, True

    def _check_writable(self) -> None:
        if not self._state.writable:
            raise ValueError("the tensor shares memory that is read-only")

    def _from_list(self, values: Sequence[Any]) -> np.ndarray:
        layout = self.layout
        array = np.array(values, layout.dtype)
        return array.reshape(layout.shapes) if layout.ndim else array

    def _from_buffer(self, buffer: Any) -> np.ndarray:
        """Plain bytes have no type or shape to give, so they take the tensor's."""
        array, layout = np.asarray(memoryview(buffer)), self.layout
        if array.ndim == 1 and array.dtype.char in "BcS" and array.nbytes == self.nbytes:
            return array.view(layout.dtype).reshape(layout.shapes)
        return array

    def _share_address(self, address: Any, length: int, layout: LiteLayout) -> None:
        size = LiteTensor(layout).nbytes
        if length not in (0, size):
            raise ValueError(f"the layout needs {size} bytes, not {length}")
        lite.reset_tensor(self._handle, layout, address)
        self._borrows_from(address)

    def _share_array(self, array: np.ndarray, length: int, layout: LiteLayout | None) -> None:
        _require_contiguous(array)
        if self._device() != CPU:
            raise ValueError("a tensor on a GPU cannot share an array's memory; use set_data_by_copy")
        if length not in (0, array.nbytes):
            raise ValueError(f"the array has {array.nbytes} bytes, not {length}")
        if layout is not None:
            array = array.reshape(-1).view(layout.dtype).reshape(layout.shapes)
        elif array.nbytes == self.nbytes and (own := self.layout).ndim not in (0, array.ndim):
            array = array.reshape(own.shapes) if array.dtype == own.dtype else array
        if not _native.lend(self._handle, array):
            raise ValueError(f"an array that is not aligned, or holds {array.dtype}, cannot be shared")
        self._borrows_from(array, array.flags.writeable)


def LiteTensorConcat(
    tensors: Sequence[LiteTensor], dim: int, device_type: int = LiteDeviceType.LITE_DEVICE_DEFAULT, device_id: int = -1
) -> LiteTensor:
    """Joins tensors along an axis, by default on the device of the first."""
    parts = (c_void_p * len(tensors))(*(tensor._handle for tensor in tensors))
    handle = query(lite.tensor_concat, c_void_p, parts, len(tensors), dim, device_type, device_id)
    return LiteTensor._wrap(handle, _OwnedTensor(handle), TensorState())


def as_readable(array: np.ndarray) -> np.ndarray:
    """The array, copied if need be into the order, alignment and byte order that the runtime reads."""
    to_data_type(array.dtype)
    return np.require(array, array.dtype if array.dtype.isnative else array.dtype.newbyteorder(), ["C", "A"])


def _require_contiguous(array: np.ndarray) -> None:
    # Lite's users catch this type.
    if not array.flags.c_contiguous:
        raise AssertionError("the array is not contiguous; pass it through numpy.ascontiguousarray")


def _is_address(data: object, length: int, layout: LiteLayout | None) -> bool:
    is_pointer = isinstance(data, c_void_p) or hasattr(type(data), "contents")
    # With no size beside it, a number is far more likely a value that was meant for the tensor.
    if isinstance(data, int) and not length and layout is None:
        raise TypeError("an address needs a length or a layout")
    return is_pointer or isinstance(data, int)


def _capsule(source: Any) -> object:
    """Asks for the tensor on the default stream, and waits for that stream."""
    kind, index = source.__dlpack_device__()
    device_type, stream = _DEFAULT_STREAMS.get(kind, (LiteDeviceType.LITE_CPU, None))
    try:
        capsule = source.__dlpack__(stream=stream, max_version=(1, 0))
    except TypeError:
        capsule = source.__dlpack__(stream=stream)
    _native.wait_for_default_stream(device_type, index)
    return capsule
