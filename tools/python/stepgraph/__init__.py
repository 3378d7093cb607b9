"""A PyTorch training step as one CUDA graph, and GPU memory that can be paused and resumed."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ._backup import get_cpu_backup
from ._errors import DriftError, Error, Hazard, HazardError, RankError, UsageError, VerifyError
from ._memory import cuda_graph, disable, enabled, pause, region, resume
from ._native import native_library
from ._step import step

if TYPE_CHECKING:
    from . import integrations
    from ._runtime.host_parts import eager
    from ._runtime.step import Step
    from ._runtime.value import Value

__all__ = [
    "DriftError",
    "Error",
    "Hazard",
    "HazardError",
    "RankError",
    "Step",
    "UsageError",
    "Value",
    "VerifyError",
    "cuda_graph",
    "disable",
    "eager",
    "enabled",
    "get_cpu_backup",
    "integrations",
    "native_library",
    "pause",
    "region",
    "resume",
    "step",
]

# These import PyTorch, which the checker's users may not have.
_MODULES = {"Step": "step", "Value": "value", "eager": "host_parts"}


def __getattr__(name: str) -> Any:
    if name == "integrations":
        return import_module(".integrations", __name__)
    if name not in _MODULES:
        raise AttributeError(f"module 'stepgraph' has no attribute '{name}'")
    return getattr(import_module(f"._runtime.{_MODULES[name]}", __name__), name)
