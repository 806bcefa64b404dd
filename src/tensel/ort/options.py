"""The options of a session and of a run. Those that cannot change a result are only kept."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, NoReturn

from tensel.error import ArgumentError, UnsupportedError

# The keys of configuration entries that only steer threads, memory or optimisations.
_HARMLESS = (
    *("session.intra_op", "session.inter_op", "session.dynamic_block_base", "optimization."),
    *("session.disable_prepacking", "session.force_spinning_stop", "session.use_env_allocators"),
    *("session.use_device_allocator", "session.use_ort_model_bytes", "memory.", "mlas."),
    *("session.disable_aot", "session.disable_quant_qdq", "session.disable_double_qdq"),
    *("session.qdqisint8allowed", "session.x64quantprecision", "session.set_denormal_as_zero"),
    *("disable_synchronize_execution_providers", "gpu_graph_id"),
)
_seed = 0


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


class Lacking(UnsupportedError, AttributeError):
    """A part of ONNX Runtime's interface that Tensel lacks. `hasattr` is false for it."""


def lacking(owner: object, name: str) -> NoReturn:
    raise Lacking(f"tensel.ort has no {type(owner).__name__}.{name}")


@dataclass(slots=True)
class _Options:
    logid: str = ""
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    _entries: dict[str, str] = field(default_factory=dict, init=False)

    __getattr__ = lacking

    def _add(self, key: str, value: str) -> None:
        if not key.startswith(_HARMLESS):
            raise UnsupportedError(f"the configuration entry {key!r}: leave it out")
        self._entries[key] = value

    def _get(self, key: str) -> str:
        if key not in self._entries:
            raise ArgumentError(f"there is no configuration entry {key!r}")
        return self._entries[key]


@dataclass(slots=True)
class SessionOptions(_Options):
    """`intra_op_num_threads` is the model's number of threads, and 0 gives one for each core."""

    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    optimized_model_filepath: str = ""
    _shapes: dict[str, int] = field(default_factory=dict, init=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._add(key, value)

    def get_session_config_entry(self, key: str) -> str:
        return self._get(key)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self._shapes[name] = size


@dataclass(slots=True)
class RunOptions(_Options):
    """`terminate` fails the runs that start after it is set."""

    terminate: bool = False
    only_execute_path_to_fetches: bool = False

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._add(key, value)

    def get_run_config_entry(self, key: str) -> str:
        return self._get(key)


def compile_options(options: SessionOptions) -> dict[str, Any]:
    """The keywords of `tensel.compile`. An option that promises a file is refused."""
    if options.enable_profiling:
        raise UnsupportedError("enable_profiling: run `tensel profile` on the model instead")
    if options.optimized_model_filepath:
        raise UnsupportedError("optimized_model_filepath: leave it out, as compiled code is cached")
    threads = options.intra_op_num_threads or None
    return {"threads": threads, "seed": _seed}


def set_seed(seed: int) -> None:
    """Seeds the random operators of the sessions that are made from now on."""
    global _seed
    _seed = seed


def set_default_logger_severity(severity: int) -> None:
    """Has no effect: Tensel keeps no log."""


def set_default_logger_verbosity(verbosity: int) -> None:
    """Has no effect: Tensel keeps no log."""


def disable_telemetry_events() -> None:
    """Has no effect: Tensel reports nothing to anyone."""


def preload_dlls(*arguments: Any, **keywords: Any) -> None:
    """Has no effect: Tensel needs none of CUDA's libraries."""
