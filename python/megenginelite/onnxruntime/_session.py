"""`InferenceSession`."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from .. import _extensions, _native
from .._extensions import CPU, Device, Port
from ..base import c_path, lite
from ..global_setting import LiteGlobal
from ..network import OwnedNetwork
from ..struct import LiteConfig, LiteDeviceType, LiteExtraConfig, LiteIO, LiteNetworkIO
from ._binding import IOBinding
from ._options import RunOptions, SessionOptions
from ._providers import CPU_PROVIDER, Options, Provider, choose
from ._reports import translate
from ._runner import Runner
from ._values import OrtValue, type_name
from .capi.onnxruntime_pybind11_state import InvalidArgument

T = TypeVar("T")


@dataclass
class NodeArg:
    """An input or output. An open size is its name, or None."""

    name: str
    type: str
    shape: list[Any]


@dataclass
class ModelMetadata:
    producer_name: str
    graph_name: str
    domain: str
    description: str
    version: int
    custom_metadata_map: dict[str, str]
    graph_description: str = ""


def _node_args(ports: Iterable[Port]) -> list[NodeArg]:
    return [NodeArg(port.name, type_name(port.data_type), list(port.shape or [])) for port in ports]


class _Pool:
    """Networks that share one model's weights: as many as threads have run it at once."""

    def __init__(self, first: Runner, make_network: Callable[[], OwnedNetwork]) -> None:
        self.first, self._idle, self._make_network = first, [first], make_network

    def use(self, work: Callable[..., T], *arguments: object) -> T:
        """Calls `work` with a runner that no other thread has, and the arguments."""
        try:
            runner = self._take()
            try:
                return work(runner, *arguments)
            finally:
                self._idle.append(runner)
        except _native.LiteError as error:
            raise translate(error) from None

    def _take(self) -> Runner:
        try:
            return self._idle.pop()
        except IndexError:
            network = self._make_network()
            lite.shared_weight_with_network(network.handle, self.first.network.handle)
            return Runner(network)


@dataclass
class _Loader:
    """A model, and the settings that each of its networks gets."""

    model: bytes | str
    device: Device
    precision: str | None
    options: SessionOptions
    profile: str | None

    def load(self, overridden: Collection[str]) -> _Pool:
        """`overridden` names the initializers that become inputs."""
        try:
            network = self._network(overridden)
            if isinstance(self.model, bytes):
                lite.load_model_from_mem(network.handle, self.model, len(self.model))
            else:
                lite.load_model_from_path(network.handle, c_path(self.model))
        except _native.LiteError as error:
            raise translate(error) from None
        return _Pool(Runner(network), lambda: self._network(overridden))

    def _network(self, overridden: Collection[str]) -> OwnedNetwork:
        config = LiteConfig(self.device.type)
        config.device_id = self.device.id
        network = OwnedNetwork(config, LiteNetworkIO(map(LiteIO, overridden)))
        lite.extra_configure(network.handle, LiteExtraConfig(disable_model_config=True))
        threads = max(self.options.intra_op_num_threads, 0) or LiteGlobal.get_device_count(LiteDeviceType.LITE_CPU)
        lite.set_cpu_threads_number(network.handle, threads)
        if self.precision:
            _extensions.set_precision(network.handle, self.precision)
        if not self.options._allows_cpu_fallback():
            lite.ext_set_option(network.handle, _extensions.OPTION_CPU_FALLBACK, 0)
        if self.profile:
            lite.enable_profile_performance(network.handle, c_path(self.profile))
        return network


class InferenceSession:
    """A loaded ONNX or .mge model, which any number of threads may run at once.

    With no `providers` it takes the best device there is. `precision`, which is not ONNX Runtime's, is the type to
    compute in: `"f32"`, `"f16"` or `"bf16"`.
    """

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: SessionOptions | None = None,
        providers: Sequence[Provider] | None = None,
        provider_options: Sequence[Options] | None = None,
        *,
        precision: str | None = None,
        **kwargs: Any,
    ) -> None:
        # Applications read these two of ONNX Runtime's.
        self._model_bytes = path_or_bytes if isinstance(path_or_bytes, bytes) else None
        self._model_path = None if isinstance(path_or_bytes, bytes) else os.fspath(path_or_bytes)
        self._model = path_or_bytes if isinstance(path_or_bytes, bytes) else os.path.abspath(path_or_bytes)
        self._options = deepcopy(sess_options or SessionOptions())
        self._options._warn_of_ignored()
        self._precision = precision
        self._started_ns = time.time_ns()
        name = f"{self._options.profile_file_prefix}_{time.strftime('%Y-%m-%d_%H-%M-%S')}.json"
        self._profile = os.path.abspath(name) if self._options.enable_profiling else None
        self.set_providers(providers, provider_options)

    def set_providers(
        self, providers: Sequence[Provider] | None = None, provider_options: Sequence[Options] | None = None
    ) -> None:
        """Loads the model again, for the first of these providers that has a device."""
        choice = choose(providers, provider_options, self._options.log_severity_level)
        loader = _Loader(
            self._model, choice.device, self._precision or choice.precision(), self._options, self._profile
        )
        pool = loader.load(())
        self._choice, self._loader, self._pool = choice, loader, pool
        self._overriding_pools: dict[frozenset[str], _Pool] = {}
        self._input_names = pool.first.inputs.keys()
        self._initializer_names = _extensions.metadata(pool.first.network.handle).inputs_with_defaults()
        self._positions = {port.name: position for position, port in enumerate(pool.first.outputs)}

    def __reduce__(self) -> Any:
        raise TypeError("an InferenceSession cannot be pickled or copied; load it where it runs")

    def get_inputs(self) -> list[NodeArg]:
        return _node_args(self._pool.first.inputs.values())

    def get_outputs(self) -> list[NodeArg]:
        return _node_args(self._pool.first.outputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        inputs = self._pool_with(frozenset(self._initializer_names)).first.inputs
        return _node_args(inputs[name] for name in self._initializer_names)

    def get_modelmeta(self) -> ModelMetadata:
        found = _extensions.metadata(self._pool.first.network.handle)
        texts = (text.decode() for text in (found.producer_name, found.graph_name, found.domain, found.description))
        producer, graph, domain, description = texts
        return ModelMetadata(producer, graph, domain, description, found.version, found.properties())

    def get_providers(self) -> list[str]:
        return list(self.get_provider_options())

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        if self._choice.device == CPU:
            return {CPU_PROVIDER: {}}
        return {
            self._choice.provider: {**self._choice.options, "device_id": str(self._choice.device.id)},
            CPU_PROVIDER: {},
        }

    def get_session_options(self) -> SessionOptions:
        return deepcopy(self._options)

    def disable_fallback(self) -> None:
        """Has nothing to do: a session never moves to another device."""

    enable_fallback = disable_fallback

    def end_profiling(self) -> str:
        """The file that has the kernel times of the latest run."""
        return self._profile or ""

    def get_profiling_start_time_ns(self) -> int:
        return self._started_ns

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def prepare(self, shapes: _extensions.ShapeRanges) -> None:
        """Compiles ahead of time for inputs whose axes have these lengths, as in `{"ids": [1, range(5, 501)]}`.

        An input that is left out takes the ranges of axes with the same names. Other shapes still run.
        """
        self._pool.use(lambda runner: _extensions.prepare(runner.network.handle, shapes))

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: RunOptions | None = None
    ) -> list[np.ndarray]:
        """Runs the model with the GIL released. The results are the caller's own."""
        positions = self._output_positions(output_names)
        return self._pool_for(input_feed).use(Runner.run_to_arrays, input_feed, positions, run_options)

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[np.ndarray], T, str], object],
        user_data: T,
        run_options: RunOptions | None = None,
    ) -> None:
        """Runs on a new thread, and then calls `callback(results, user_data, error)` there."""

        def work(feed: Mapping[str, Any]) -> None:
            try:
                results, failure = self.run(output_names, feed, run_options), ""
            except Exception as error:  # noqa: BLE001
                results, failure = [], str(error)
            callback(results, user_data, failure)

        threading.Thread(target=work, args=[dict(input_feed)]).start()

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        positions = self._output_positions(output_names)
        targets = dict.fromkeys(positions, CPU)
        results = dict(zip(targets, self._run_into(input_dict_ort_values, targets, run_options)))
        return [results[position] for position in positions]

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        if not iobinding._outputs:
            raise InvalidArgument("no output is bound")
        names = list(iobinding._outputs)
        targets = dict(zip(self._output_positions(names), iobinding._outputs.values()))
        iobinding._results = dict(zip(names, self._run_into(iobinding._inputs, targets, run_options)))

    def _run_into(
        self, feed: Mapping[str, OrtValue], targets: Mapping[int, OrtValue | Device], options: RunOptions | None
    ) -> list[OrtValue]:
        return self._pool_for(feed).use(Runner.run_into, feed, targets, options)

    def _output_positions(self, names: Sequence[str] | None) -> Sequence[int]:
        if not names:
            return range(len(self._pool.first.outputs))
        try:
            return [self._positions[name] for name in names]
        except KeyError as error:
            raise InvalidArgument(f"Invalid output name {error}; the outputs are {list(self._positions)}") from None

    def _check_input_names(self, names: Iterable[str]) -> None:
        for name in names:
            if name not in self._input_names and name not in self._initializer_names:
                raise InvalidArgument(f"Invalid input name {name!r}; the inputs are {list(self._input_names)}")

    def _pool_for(self, feed: Mapping[str, Any]) -> _Pool:
        if feed.keys() == self._input_names:
            return self._pool
        if missing := [name for name in self._input_names if name not in feed]:
            raise ValueError(f"Required inputs ({missing}) are missing from input feed ({list(feed)}).")
        self._check_input_names(feed)
        return self._pool_with(frozenset(feed.keys() - self._input_names))

    def _pool_with(self, overridden: frozenset[str]) -> _Pool:
        """Initializers are folded into the weights, so feeding some takes another load."""
        if overridden and overridden not in self._overriding_pools:
            self._overriding_pools[overridden] = self._loader.load(overridden)
        return self._overriding_pools.get(overridden, self._pool)
