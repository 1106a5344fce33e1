"""What a network carries from one run to the next."""

from __future__ import annotations

from ctypes import POINTER, byref, c_char_p, c_size_t
from typing import TYPE_CHECKING

import numpy as np

from .base import c_size, lite, query
from .struct import encode
from .tensor import LiteTensor, as_readable

if TYPE_CHECKING:
    from .network import OwnedNetwork


class LiteState:
    """The tensors that a network keeps on its device between runs, each named after the input that it feeds.

    A run that fails or is interrupted leaves them as they were. Every call here waits for a run in progress.
    """

    def __init__(self, network: OwnedNetwork) -> None:
        self._network = network

    @property
    def names(self) -> list[str]:
        return self._describe()[0]

    @property
    def positions(self) -> int:
        """How many the longest cache holds."""
        return self._describe()[1]

    def reset(self) -> None:
        """Makes it as it was after loading. The next run may have another batch size."""
        lite.ext_reset_state(self._network.handle)

    def truncate(self, positions: int) -> None:
        """Cuts every cache back to its first positions. A recurrent state cannot go back, and makes this an error."""
        lite.ext_truncate_state(self._network.handle, c_size(positions))

    def read(self, name: str) -> np.ndarray:
        """A copy of one state, in the form that the model's input has."""
        tensor = LiteTensor()
        lite.ext_read_state(self._network.handle, encode(name), tensor._handle)
        return tensor.to_numpy()

    def write(self, name: str, value: np.ndarray | LiteTensor) -> None:
        """Replaces one state by a copy of `value`."""
        if not isinstance(value, LiteTensor):
            array, value = as_readable(np.asarray(value)), LiteTensor()
            value.set_data_by_share(array)
        lite.ext_write_state(self._network.handle, encode(name), value._handle)

    def _describe(self) -> tuple[list[str], int]:
        names, count = POINTER(c_char_p)(), c_size_t()
        positions = query(lite.ext_get_states, c_size_t, self._network.handle, byref(names), byref(count))
        return [name.decode() for name in names[: count.value]], positions
