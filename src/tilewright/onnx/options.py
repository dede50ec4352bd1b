"""ONNX Runtime's settings. Those that tune its own internals are accepted and have no effect."""

from dataclasses import dataclass, field
from enum import IntEnum

PROVIDER = "CPUExecutionProvider"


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


@dataclass
class _Settings:
    logid: str = ""
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    _entries: dict[str, str] = field(default_factory=dict, repr=False)

    def _add_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def _get_entry(self, key: str) -> str:
        if key not in self._entries:
            raise RuntimeError(f"there is no configuration entry {key!r}")
        return self._entries[key]


@dataclass
class SessionOptions(_Settings):
    intra_op_num_threads: int = 0
    """0 is as many as the process may use."""
    precision: str = "highest"
    """Tilewright's own, as in `tilewright.compile`."""
    fast_math: bool = False
    """Tilewright's own, as in `tilewright.compile`."""
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    enable_profiling: bool = False
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    optimized_model_filepath: str = ""
    profile_file_prefix: str = "onnxruntime_profile_"
    free_dimensions: dict[str, int] = field(default_factory=dict)

    add_session_config_entry = _Settings._add_entry
    get_session_config_entry = _Settings._get_entry

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self.free_dimensions[name] = size


@dataclass
class RunOptions(_Settings):
    terminate: bool = False
    """While it is set, a run refuses to start."""
    only_execute_path_to_fetches: bool = False

    add_run_config_entry = _Settings._add_entry
    get_run_config_entry = _Settings._get_entry


def get_available_providers() -> list[str]:
    return [PROVIDER]


def get_device() -> str:
    return "CPU"


def _without_effect(*arguments: object, **named: object) -> None:
    """Tilewright has no log, no telemetry and no libraries to load."""


get_all_providers = get_available_providers
disable_telemetry_events = enable_telemetry_events = preload_dlls = _without_effect
set_default_logger_severity = set_default_logger_verbosity = _without_effect
