"""The options of a session and of a run."""

from __future__ import annotations

import threading
from dataclasses import dataclass, field, fields
from enum import IntEnum
from typing import NoReturn

from ..base import lite
from ._reports import refusal, warn_ignored
from .capi.onnxruntime_pybind11_state import Fail


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


@dataclass(eq=False)
class SessionOptions:
    intra_op_num_threads: int = 0
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    # The runtime always gives the same bits for the same input.
    use_deterministic_compute: bool = False

    # These have no counterpart in the runtime.
    inter_op_num_threads: int = field(default=0, metadata={"true_at": (0, 1)})
    execution_mode: ExecutionMode = field(default=ExecutionMode.ORT_SEQUENTIAL, metadata={"true_at": (0,)})
    execution_order: ExecutionOrder = field(default=ExecutionOrder.DEFAULT, metadata={"true_at": (0,)})
    graph_optimization_level: GraphOptimizationLevel = field(
        default=GraphOptimizationLevel.ORT_ENABLE_ALL, metadata={"true_at": (99,)}
    )
    optimized_model_filepath: str = field(default="", metadata={"true_at": ("",)})
    enable_cpu_mem_arena: bool = field(default=True, metadata={"true_at": (True,)})
    enable_mem_pattern: bool = field(default=True, metadata={"true_at": (True,)})
    enable_mem_reuse: bool = field(default=True, metadata={"true_at": (True,)})
    use_per_session_threads: bool = field(default=True, metadata={"true_at": (True,)})

    _entries: dict[str, str] = field(default_factory=dict, repr=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        if key not in self._entries:
            raise RuntimeError(f"the session has no entry {key!r}")
        return self._entries[key]

    def add_free_dimension_override_by_name(self, dim_name: str, dim_value: int) -> None:
        warn_ignored("free dimension overrides", self.log_severity_level)

    add_free_dimension_override_by_denotation = add_free_dimension_override_by_name

    def register_custom_ops_library(self, path: str) -> NoReturn:
        raise refusal("custom operators")

    def add_initializer(self, *arguments: object) -> NoReturn:
        raise refusal("replacing a model's initializers")

    add_external_initializers = add_external_initializers_from_files_in_memory = add_initializer

    def _allows_cpu_fallback(self) -> bool:
        return self._entries.get(_NO_CPU_FALLBACK) != "1"

    def _warn_of_ignored(self) -> None:
        for option in fields(self):
            if "true_at" in option.metadata and getattr(self, option.name) not in option.metadata["true_at"]:
                warn_ignored(f"SessionOptions.{option.name}", self.log_severity_level)
        for key in self._entries.keys() - {_NO_CPU_FALLBACK}:
            warn_ignored(f"the session's entry {key!r}", self.log_severity_level)


_NO_CPU_FALLBACK = "session.disable_cpu_ep_fallback"


class RunOptions:
    """Setting `terminate`, from any thread, stops the runs that were given this object."""

    def __init__(self) -> None:
        self.log_severity_level = -1
        self.log_verbosity_level = 0
        self.logid = ""
        self.only_execute_path_to_fetches = False
        self._entries: dict[str, str] = {}
        self._terminate = False
        self._lock = threading.RLock()
        self._running: set[int] = set()

    @property
    def terminate(self) -> bool:
        return self._terminate

    @terminate.setter
    def terminate(self, terminate: bool) -> None:
        with self._lock:
            self._terminate = terminate
            for network in self._running if terminate else ():
                lite.ext_set_cancelled(network, True)

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value
        warn_ignored(f"the run's entry {key!r}", self.log_severity_level)

    def get_run_config_entry(self, key: str) -> str:
        if key not in self._entries:
            raise RuntimeError(f"the run has no entry {key!r}")
        return self._entries[key]

    def add_active_adapter(self, adapter: object) -> NoReturn:
        raise refusal("LoRA adapters")

    def _begin(self, network: int) -> None:
        with self._lock:
            self._running.add(network)
            if self._terminate:
                raise Fail("the run was cancelled: RunOptions.terminate is set")

    def _end(self, network: int) -> None:
        with self._lock:
            self._running.discard(network)
            lite.ext_set_cancelled(network, False)
