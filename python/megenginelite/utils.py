"""Filling a batch from several threads."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from .struct import AnyDataType, LiteDataType, LiteDeviceType, LiteLayout
from .tensor import LiteTensor


class TensorBatchCollector:
    """One tensor, whose rows are filled one at a time and freed for reuse."""

    def __init__(
        self,
        shape: Sequence[int],
        dtype: AnyDataType = LiteDataType.LITE_INT8,
        device_type: int = LiteDeviceType.LITE_CUDA,
        device_id: int = 0,
        is_pinned_host: bool = False,
        tensor: LiteTensor | None = None,
    ) -> None:
        self._batch = tensor or LiteTensor(LiteLayout(shape, dtype), device_type, device_id, is_pinned_host)
        layout = self._batch.layout
        if layout.shapes != list(shape):
            raise ValueError(f"the tensor's shape is {layout.shapes}, not {list(shape)}")
        self.shape, self.dtype = layout.shapes, LiteDataType(layout.data_type)
        self._lock = threading.Lock()
        # A set that keeps its order: rows are reused in the order that they were freed.
        self._free = dict.fromkeys(range(shape[0]))

    def collect(self, array: np.ndarray | LiteTensor) -> int:
        """Copies an item into a free row, and returns the row, or -1 if there is none."""
        item = self._checked(array)
        with self._lock:
            row = next(iter(self._free), -1)
            self._free.pop(row, None)
        if row < 0:
            warnings.warn("the batch is full: free a row first", stacklevel=2)
        else:
            self._row(row).copy_from(item)
        return row

    def collect_id(self, array: np.ndarray | LiteTensor, batch_id: int) -> None:
        """Copies an item into a given row."""
        item, row = self._checked(array), self._row(batch_id)
        with self._lock:
            was_free = batch_id in self._free
            self._free.pop(batch_id, None)
        if not was_free:
            warnings.warn(f"row {batch_id} is collected again without being freed", stacklevel=2)
        row.copy_from(item)

    def collect_by_ctypes(self, data: Any, length: int) -> int:
        """Like `collect`, from an address on the host."""
        item = LiteTensor(self._item_layout())
        item.set_data_by_share(data, length)
        return self.collect(item)

    def free(self, indexes: Iterable[int]) -> None:
        with self._lock:
            for row in indexes:
                if row in self._free:
                    warnings.warn(f"row {row} is freed without being collected", stacklevel=2)
                self._free[row] = None

    def get_tensor_at(self, idx: int) -> LiteTensor:
        if idx in self._free:
            warnings.warn(f"row {idx} has not been collected", stacklevel=2)
        return self._row(idx)

    def get(self) -> LiteTensor:
        return self._batch

    def to_numpy(self) -> np.ndarray:
        return self._batch.to_numpy()

    def _row(self, row: int) -> LiteTensor:
        return self._batch.slice([row], [row + 1])

    def _item_layout(self) -> LiteLayout:
        return LiteLayout(self.shape[1:] or [1], self.dtype)

    def _checked(self, array: np.ndarray | LiteTensor) -> LiteTensor:
        if isinstance(array, LiteTensor):
            item = array
        else:
            item = LiteTensor()
            item.set_data_by_share(np.ascontiguousarray(array))
        if item.layout != self._item_layout():
            raise ValueError(f"an item must be {self._item_layout()}, not {item.layout}")
        return item
