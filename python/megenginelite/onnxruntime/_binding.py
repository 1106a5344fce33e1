"""`IOBinding`: runs that read and write the caller's own memory, on any device."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from .. import _native
from .._extensions import Device
from ._providers import device_named
from ._values import ElementType, OrtValue
from .capi.onnxruntime_pybind11_state import InvalidArgument

if TYPE_CHECKING:
    from ._session import InferenceSession


class IOBinding:
    def __init__(self, session: InferenceSession) -> None:
        self._session = session
        self._inputs: dict[str, OrtValue] = {}
        # A value to write into, or the device to allocate one on.
        self._outputs: dict[str, OrtValue | Device] = {}
        self._results: dict[str, OrtValue] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: np.ndarray) -> None:
        self.bind_ortvalue_input(name, OrtValue.ortvalue_from_numpy(arr_on_cpu))

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: ElementType,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        """The memory at `buffer_ptr` must last for as long as it is bound."""
        if not buffer_ptr and 0 not in shape:
            raise InvalidArgument(f"the input {name!r} is bound to a null address")
        device = device_named(device_type, device_id)
        self.bind_ortvalue_input(name, OrtValue._at(shape, element_type, device, buffer_ptr))

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._session._check_input_names([name])
        self._inputs[name] = ortvalue

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: ElementType | None = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """With no `buffer_ptr`, each run allocates the output on that device."""
        device = device_named(device_type, device_id)
        if not buffer_ptr:
            return self._bind_output(name, device)
        if element_type is None or shape is None:
            raise ValueError("an output that is bound to memory needs its element_type and shape")
        self._bind_output(name, OrtValue._at(shape, element_type, device, buffer_ptr))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        ortvalue._tensor._check_writable()
        self._bind_output(name, ortvalue)

    def _bind_output(self, name: str, target: OrtValue | Device) -> None:
        self._session._output_positions([name])
        self._outputs[name] = target
        self._results.pop(name, None)
        if isinstance(target, OrtValue):
            self._results[name] = target

    def get_outputs(self) -> list[OrtValue]:
        """In the order that they were bound."""
        if len(self._results) != len(self._outputs):
            raise RuntimeError("the outputs have no values until a run succeeds")
        return [self._results[name] for name in self._outputs]

    get_outputs_as_ortvaluevector = get_outputs

    def copy_outputs_to_cpu(self) -> list[np.ndarray]:
        return [value._tensor.to_numpy() for value in self.get_outputs()]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs.clear()
        self._results.clear()

    def synchronize_inputs(self) -> None:
        """Waits for the GPU's default stream, where other libraries may still be writing the inputs."""
        _native.wait_for_default_stream(*self._session._choice.device)

    def synchronize_outputs(self) -> None:
        """Has nothing to wait for: a run's work is over when it returns."""
