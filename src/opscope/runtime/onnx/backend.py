"""What a back end is: a function from a draft model and settings to something that runs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any, Protocol

from opscope.base.errors import OpscopeError
from opscope.onnx_edit.draft import Draft
from opscope.runtime.data import Data

BACKENDS = {"onnxruntime": "onnx.ort", "reference": "onnx.reference", "tvm": "tvm.backend"}
"""Name to module. Each module has `check(settings)` and `compile_draft(draft, settings)`."""
OPTIMIZATIONS = ("disable", "basic", "extended", "all")
DEFAULT_OPTIMIZATION = "basic"
"""Higher levels fuse nodes into kernels that compute differently, and observing a tensor undoes a fusion."""


@dataclass(frozen=True, slots=True)
class BackendOptions:
    backend: str = "onnxruntime"
    providers: Sequence[str] = ()
    optimization: str | None = None
    threads: int | None = None
    custom_ops: Sequence[str] = ()
    many_sessions: bool = False
    """For many programs side by side: none holds on to memory, shares buffers or keeps threads spinning."""
    unsigned_weights: bool = False
    """Turns int8 weights into uint8 ones on a CPU where their products would saturate."""
    profile_prefix: str | None = None
    optimized_path: str | None = None
    """Where to save the graph as the runtime has rewritten it."""


class Executable(Protocol):
    def run(self, feeds: Mapping[str, Data]) -> list[Data]:
        """The model's outputs, in order."""


class Backend(Protocol):
    def check(self, settings: BackendOptions) -> str:
        """Refuses settings that cannot be honoured. Returns a description of what will run."""

    def compile_draft(self, draft: Draft, settings: BackendOptions) -> Executable: ...


def backend_for(settings: BackendOptions) -> Backend:
    if settings.backend not in BACKENDS:
        raise OpscopeError(f"unknown back end '{settings.backend}'. Choose from: {', '.join(BACKENDS)}")
    backend: Any = import_module(f"opscope.runtime.{BACKENDS[settings.backend]}")
    return backend  # type: ignore[no-any-return]


def refuse_ort_settings(settings: BackendOptions) -> None:
    """For the other back ends."""
    if settings.providers or settings.optimization or settings.threads or settings.custom_ops:
        raise OpscopeError("providers, optimization, threads and custom operators are for ONNX Runtime only")
