"""One network of a session, which one thread uses at a time."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .. import _native
from .._extensions import CPU, Device, Port, data_type_of, ports, set_buffer, shape_of
from ..base import lite
from ..network import OwnedNetwork, on_main_thread
from ..struct import NUMPY_NAMES, LiteDataType, LiteTensorPhase
from ..tensor import LiteTensor, as_readable
from ._options import RunOptions
from ._values import OrtValue, type_name
from .capi.onnxruntime_pybind11_state import InvalidArgument


class Runner:
    """Between runs, the inputs point at memory that may be gone, and each output at the host or at nothing."""

    def __init__(self, network: OwnedNetwork) -> None:
        self.network = network
        self.inputs = {port.name: port for port in ports(network.handle, LiteTensorPhase.LITE_INPUT)}
        self.outputs = ports(network.handle, LiteTensorPhase.LITE_OUTPUT)
        # A GPU's outputs start in pinned memory, which is slow to allocate for every run.
        for port in self.outputs:
            _release(port, CPU)

    def run(self, feed: Mapping[str, Any], options: RunOptions | None) -> None:
        # The list keeps what is lent alive, whatever another thread does to `feed`.
        lent = []
        for name, port in self.inputs.items():
            value = feed[name]
            lent.append(value if _native.lend(port.tensor, value) else _lend_other(port, value))
        if options is None:
            return _native.run(self.network.handle, on_main_thread())
        try:
            options._begin(self.network.handle)
            _native.run(self.network.handle, on_main_thread())
        finally:
            options._end(self.network.handle)

    def run_to_arrays(
        self, feed: Mapping[str, Any], positions: Sequence[int], options: RunOptions | None
    ) -> list[np.ndarray]:
        self.run(feed, options)
        # An output may be asked for twice, but its memory can be taken only once.
        results = {position: _native.take(self.outputs[position].tensor) for position in set(positions)}
        return [results[position] for position in positions]

    def run_into(
        self, feed: Mapping[str, Any], targets: Mapping[int, OrtValue | Device], options: RunOptions | None
    ) -> list[OrtValue]:
        """`targets` has a value or a device for some outputs, by position."""
        try:
            for position, target in targets.items():
                if isinstance(target, OrtValue):
                    lite.tensor_share_memory_with(self.outputs[position].tensor, target._tensor._handle)
                else:
                    _release(self.outputs[position], target)
            self.run(feed, options)
            return [_result(self.outputs[position], target) for position, target in targets.items()]
        finally:
            for position in targets:
                _release(self.outputs[position], CPU)


def _release(port: Port, device: Device) -> None:
    set_buffer(port.tensor, [0], LiteDataType.LITE_FLOAT, device)


def _result(port: Port, target: OrtValue | Device) -> OrtValue:
    if not isinstance(target, OrtValue):
        tensor = LiteTensor()
        lite.tensor_share_memory_with(tensor._handle, port.tensor)
        return OrtValue(tensor)
    found = type_name(data_type_of(port.tensor)), shape_of(port.tensor)
    if found != (target.data_type(), target.shape()):
        raise InvalidArgument(f"the output {port.name!r} is {found[0]} {found[1]}, but is bound to {target}")
    return target


def _lend_other(port: Port, value: Any) -> object:
    """Lends what is not a plain array, and returns what holds its memory."""
    if isinstance(value, OrtValue):
        value = value._tensor
    try:
        if not isinstance(value, (LiteTensor, np.ndarray)) and hasattr(value, "__dlpack__"):
            on_cpu = value.__dlpack_device__()[0] == 1 and hasattr(value, "__array__")
            value = np.asarray(value) if on_cpu else LiteTensor.from_dlpack(value)
        if isinstance(value, LiteTensor):
            lite.tensor_share_memory_with(port.tensor, value._handle)
            return value._state.lender
        # Python's own numbers have no width, so they take the model's.
        is_plain = type(value) in (list, tuple, bool, int, float) and port.data_type is not None
        array = as_readable(np.asarray(value, NUMPY_NAMES[port.data_type or 0] if is_plain else None))
    except (TypeError, ValueError, OverflowError, BufferError) as error:
        raise InvalidArgument(f"the input {port.name!r} must be a {type_name(port.data_type)}: {error}") from None
    if not _native.lend(port.tensor, array):
        raise InvalidArgument(f"the input {port.name!r} cannot be read as {array.dtype}")
    return array
