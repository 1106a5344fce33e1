"""Networks: configured, loaded once, and then run."""

from __future__ import annotations

import weakref
from collections import defaultdict
from collections.abc import Callable
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_int, c_size_t, c_void_p
from threading import get_ident, main_thread
from time import perf_counter
from typing import IO, Any

from . import _extensions, _native
from .base import Path, c_path, c_size, lite, query
from .state import LiteState
from .struct import (
    CNetworkIO,
    LiteConfig,
    LiteDeviceType,
    LiteExtraConfig,
    LiteIO,
    LiteNetworkIO,
    LiteTensorPhase,
    encode,
)
from .tensor import LiteTensor, TensorState

Observer = Callable[[dict[LiteIO, LiteTensor]], object]

_CompletionFunction = CFUNCTYPE(c_int)
_ObserverFunction = CFUNCTYPE(c_int, POINTER(LiteIO), POINTER(c_void_p), c_size_t)
# A run this short gains nothing from a worker thread, which can take as long to wake.
_BRIEF_SECONDS = 3e-4


def on_main_thread() -> bool:
    return get_ident() == main_thread().ident


class OwnedNetwork:
    """A C network and all that it points to. The network and each of its tensors keep this alive."""

    handle = 0

    def __init__(self, config: LiteConfig, io: LiteNetworkIO) -> None:
        _native.log_to_stderr()
        self.states: defaultdict[int, TensorState] = defaultdict(TensorState)
        self.callbacks: list[object] = []
        self.callback_error: BaseException | None = None
        self._set_cancelled, self._destroy = lite.ext_set_cancelled, lite.destroy_network
        self.handle = query(lambda result: lite.make_network(result, config, io._create_network_io()), c_void_p)

    def __del__(self) -> None:
        if self.handle:
            self._set_cancelled(self.handle, True)
            self._destroy(self.handle)

    def tensor(self, handle: int) -> LiteTensor:
        return LiteTensor._wrap(handle, self, self.states[handle])

    def callback(self, signature: Any, call: Callable[..., object]) -> object:
        """A C function that passes this object and its arguments on, and keeps any exception for the caller."""
        reference = weakref.ref(self)

        def guarded(*arguments: object) -> int:
            if (network := reference()) is not None:
                try:
                    call(network, *arguments)
                except BaseException as error:  # noqa: BLE001
                    network.callback_error = error
            return 0

        self.callbacks.append(signature(guarded))
        return self.callbacks[-1]

    def raise_callback_error(self) -> None:
        if self.callback_error is not None:
            error, self.callback_error = self.callback_error, None
            raise error


class LiteNetwork:
    """A model with one set of inputs and outputs. Give each thread its own, by `share_weights_with`.

    Settings such as `threads_number` and `add_state` must come before `load`.
    """

    def __init__(self, config: LiteConfig | None = None, io: LiteNetworkIO | None = None) -> None:
        self.config = config or LiteConfig()
        self.network_io = io or LiteNetworkIO()
        self._network = OwnedNetwork(self.config, self.network_io)
        self._handle = self._network.handle
        self._discrete_input = (self.config.discrete_input_name or b"").decode()
        self._inputs: list[tuple[str, LiteTensor]] = []
        self._outputs: list[tuple[str, LiteTensor]] = []
        self._precision: str | None = None
        self._started = 0.0
        self._is_brief = False
        self._is_queued = False

    def __reduce__(self) -> Any:
        raise TypeError("a LiteNetwork cannot be pickled or copied; load it where it runs")

    def __repr__(self) -> str:
        return f"LiteNetwork({self.config}, {self.network_io})"

    def load(self, file: Path | IO[bytes]) -> None:
        """Loads a .mge or ONNX model from a path or an open file."""
        if hasattr(file, "read"):
            model = file.read()
            if not isinstance(model, bytes):
                raise TypeError("the file must be open in binary mode")
            lite.load_model_from_mem(self._handle, model, len(model))
        else:
            lite.load_model_from_path(self._handle, c_path(file))
        self._list_tensors()

    def share_weights_with(self, src_network: LiteNetwork) -> None:
        """Loads the model of another network, without another copy of its weights."""
        lite.shared_weight_with_network(self._handle, src_network._handle)
        self._list_tensors()

    def _list_tensors(self) -> None:
        self._inputs, self._outputs = (
            [(port.name, self._network.tensor(port.tensor)) for port in _extensions.ports(self._handle, phase)]
            for phase in (LiteTensorPhase.LITE_INPUT, LiteTensorPhase.LITE_OUTPUT)
        )
        for name, batch in [item for item in self._inputs if item[0] == self._discrete_input]:
            self._inputs.remove((name, batch))
            self._inputs += [(f"{name}[{i}]", self.get_discrete_tensor(name, i)) for i in range(batch.layout.shapes[0])]

    def prepare(self, shapes: _extensions.ShapeRanges) -> None:
        """Compiles ahead of time for inputs whose axes have these lengths, as in `{"ids": [1, range(5, 501)]}`.

        An input that is left out takes the ranges of axes with the same names. Other shapes still run.
        """
        _extensions.prepare(self._handle, shapes)

    def enable_kv_cache(self) -> None:
        """Keeps a decoder's caches in `state`: each `past*` input is fed by the `present*` output of the same name."""
        lite.ext_add_state(self._handle, None, None, -1)

    def add_state(self, output: str, input: str, axis: int | None = None) -> None:
        """Feeds an output to an input at the next run. Both leave the network's lists, and `state` has the tensor.

        With an axis it is a cache, which starts empty and grows along it. With none it starts as zeros.
        """
        if axis is not None and not 0 <= axis == c_int(axis).value:
            raise ValueError(f"{axis} is not an axis; count from the first")
        lite.ext_add_state(self._handle, encode(output), encode(input), -1 if axis is None else axis)

    def set_state_capacity(self, positions: int) -> None:
        """A run that would take a cache past this many positions fails."""
        lite.ext_set_option(self._handle, _extensions.OPTION_STATE_CAPACITY, c_size(positions))

    def keep_last_position(self, output: str) -> None:
        """Computes only the last position of an output `[..., positions, size]`, such as a decoder's logits."""
        lite.ext_keep_last_position(self._handle, encode(output))

    @property
    def state(self) -> LiteState:
        """What `enable_kv_cache` and `add_state` named. Networks that share weights each have their own."""
        return LiteState(self._network)

    def forward(self) -> None:
        """Starts a run. Every input must have been set."""
        for name, tensor in self._inputs:
            if not tensor._state.is_set and (tensor.nbytes or not tensor.layout.ndim):
                raise RuntimeError(f"the input {name!r} was never set, or has grown since")
        for _, tensor in self._outputs:
            tensor._check_writable()
        self._started, self._is_queued = perf_counter(), not self._is_brief or bool(self._network.callbacks)
        if self._is_queued:
            _native.forward(self._handle, on_main_thread())
            self._network.raise_callback_error()
        else:
            _native.run(self._handle, on_main_thread())
            self._is_brief = perf_counter() - self._started < _BRIEF_SECONDS

    def wait(self) -> None:
        """Waits for the run, and raises its failure or that of a callback. Ctrl-C stops the run."""
        if self._is_queued or not self._inputs:
            _native.wait(self._handle, on_main_thread())
            self._is_brief = perf_counter() - self._started < _BRIEF_SECONDS
            self._network.raise_callback_error()

    def get_io_tensor(self, name: str | bytes, phase: int = LiteTensorPhase.LITE_IO) -> LiteTensor:
        return self._network.tensor(query(lite.get_io_tensor, c_void_p, self._handle, encode(name), phase))

    def get_discrete_tensor(self, name: str | bytes, n_idx: int, phase: int = LiteTensorPhase.LITE_INPUT) -> LiteTensor:
        """One batch item of the input that `LiteConfig.discrete_input_name` names."""
        handle = query(lite.get_discrete_tensor, c_void_p, self._handle, encode(name), n_idx, phase)
        return self._network.tensor(handle)

    def get_input_name(self, index: int) -> str:
        return query(lite.get_input_name, c_char_p, self._handle, index).decode()

    def get_output_name(self, index: int) -> str:
        return query(lite.get_output_name, c_char_p, self._handle, index).decode()

    def get_all_input_name(self) -> list[str]:
        count = query(lambda result: lite.get_all_input_name(self._handle, result, None), c_size_t)
        return [self.get_input_name(index) for index in range(count)]

    def get_all_output_name(self) -> list[str]:
        count = query(lambda result: lite.get_all_output_name(self._handle, result, None), c_size_t)
        return [self.get_output_name(index) for index in range(count)]

    @property
    def metadata(self) -> dict[str, str]:
        """The `metadata_props` of an ONNX file."""
        return _extensions.metadata(self._handle).properties()

    @property
    def device_type(self) -> LiteDeviceType:
        """After loading, this says what `LITE_AUTO` chose."""
        return LiteDeviceType(query(lite.get_device_type, c_int, self._handle))

    @property
    def device_id(self) -> int:
        return query(lite.get_device_id, c_int, self._handle)

    @device_id.setter
    def device_id(self, device_id: int) -> None:
        lite.set_device_id(self._handle, device_id)

    @property
    def stream_id(self) -> int:
        return query(lite.get_stream_id, c_int, self._handle)

    @stream_id.setter
    def stream_id(self, stream_id: int) -> None:
        lite.set_stream_id(self._handle, stream_id)

    @property
    def threads_number(self) -> int:
        return query(lite.get_cpu_threads_number, c_size_t, self._handle)

    @threads_number.setter
    def threads_number(self, threads: int) -> None:
        lite.set_cpu_threads_number(self._handle, max(threads, 0))

    @property
    def precision(self) -> str | None:
        """`"f32"`, `"f16"` or `"bf16"`: the type to compute in. By default, as the file says."""
        return self._precision

    @precision.setter
    def precision(self, precision: str) -> None:
        _extensions.set_precision(self._handle, precision)
        self._precision = precision

    def is_cpu_inplace_mode(self) -> bool:
        return bool(query(lite.is_cpu_inplace_mode, c_int, self._handle))

    def enable_cpu_inplace_mode(self) -> None:
        """Makes `forward` compute on the calling thread."""
        lite.set_cpu_inplace_mode(self._handle)

    def extra_configure(self, extra_config: LiteExtraConfig) -> None:
        lite.extra_configure(self._handle, extra_config)

    def share_runtime_memroy(self, src_network: LiteNetwork) -> None:
        """Computes in the working memory of another network. The spelling is Lite's."""
        lite.share_runtime_memroy(self._handle, src_network._handle)

    def use_tensorrt(self) -> None:
        """Raises: only MegEngine's own library has TensorRT."""
        lite.use_tensorrt(self._handle)

    def set_network_algo_policy(
        self, policy: int, shared_batch_size: int = 0, binary_equal_between_batch: bool = False
    ) -> None:
        """`LITE_ALGO_PROFILE`, before loading, turns the GPU tuner on. The rest has no effect."""
        lite.set_network_algo_policy(self._handle, policy)
        lite.set_network_algo_fastrun_config(self._handle, shared_batch_size, binary_equal_between_batch)

    def set_network_algo_workspace_limit(self, size_limit: int) -> None:
        lite.set_network_algo_workspace_limit(self._handle, size_limit)

    def enable_global_layout_transform(self) -> None:
        lite.enable_global_layout_transform(self._handle)

    def dump_layout_transform_model(self, model_file: Path) -> None:
        lite.dump_layout_transform_model(self._handle, c_path(model_file))

    def async_with_callback(self, async_callback: Callable[[], object]) -> None:
        """Calls a function on a worker thread whenever a run ends."""
        lite.set_async_callback(self._handle, self._network.callback(_CompletionFunction, lambda _: async_callback()))

    def set_start_callback(self, start_callback: Observer) -> None:
        """Shows each run's inputs to a function, inside `forward`."""
        lite.set_start_callback(self._handle, self._observer(start_callback))

    def set_finish_callback(self, finish_callback: Observer) -> None:
        """Shows each run's outputs to a function, inside `wait`."""
        lite.set_finish_callback(self._handle, self._observer(finish_callback))

    def _observer(self, observe: Observer) -> object:
        def call(network: OwnedNetwork, settings: Any, tensors: Any, count: int) -> None:
            observe({settings[i]._copy(): network.tensor(tensors[i]) for i in range(count)})

        return self._network.callback(_ObserverFunction, call)

    def enable_profile_performance(self, profile_file: Path) -> None:
        """Writes the kernel times of each run as a trace that Perfetto opens."""
        lite.enable_profile_performance(self._handle, c_path(profile_file))

    def io_txt_dump(self, txt_file: Path) -> None:
        lite.enable_io_txt_dump(self._handle, c_path(txt_file))

    def io_bin_dump(self, bin_dir: Path) -> None:
        lite.enable_io_bin_dump(self._handle, c_path(bin_dir))

    def get_static_memory_alloc_info(self, log_dir: Path = "logs/test") -> None:
        """Writes `memory_plan.json` into a folder."""
        lite.get_static_memory_alloc_info(self._handle, c_path(log_dir))


def get_model_io_info(model_path: Path, config: LiteConfig | None = None) -> LiteNetworkIO:
    """A model's inputs and outputs, without preparing to run it."""
    io = query(lite.get_model_io_info_by_path, CNetworkIO, c_path(model_path), config or LiteConfig())
    inputs, outputs = io.inputs[: io.input_size], io.outputs[: io.output_size]
    return LiteNetworkIO([item._copy() for item in inputs], [item._copy() for item in outputs])
