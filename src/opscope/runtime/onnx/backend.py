"""The back ends that run ONNX models: their table, their options, and what each must provide."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Protocol, cast

from opscope.base.errors import OpscopeError
from opscope.onnx_edit.draft import Draft
from opscope.runtime.data import Data

BACKENDS = {"onnxruntime": "onnx.ort", "reference": "onnx.reference", "tvm": "tvm.backend"}
"""Each back end's module under `opscope.runtime`. It has the functions of `Backend`."""
OPTIMIZATIONS = ("disable", "basic", "extended", "all")
DEFAULT_OPTIMIZATION = "basic"
"""Higher levels fuse nodes into kernels that compute differently, and observing a tensor undoes a fusion."""


@dataclass(frozen=True, slots=True)
class BackendOptions:
    """Which back end runs a model, and how. All fields but the first are ONNX Runtime's."""

    backend: str = "onnxruntime"
    providers: Sequence[str] = ()
    optimization: str | None = None
    threads: int | None = None
    custom_ops: Sequence[str] = ()
    many_sessions: bool = False
    """Whether many sessions exist at once. Then none keeps a memory arena or has spinning threads.

    Such sessions are our own, so blame may also raise their optimization level if they fail without it.
    """
    unsigned_weights: bool = False
    """Turns int8 weights into uint8 ones on a CPU where their products would saturate."""
    profile_prefix: str | None = None
    """Turns the profiler on, and names its file."""
    optimized_path: str | None = None
    """Where to save the graph as the runtime has rewritten it."""


class Executable(Protocol):
    """A compiled model."""

    def run(self, feeds: Mapping[str, Data]) -> list[Data]:
        """Return the model's outputs, in order. Raises `RunError`."""


class Backend(Protocol):
    """The functions of a back end's module."""

    def check(self, options: BackendOptions) -> str:
        """Refuse options that cannot be honoured, and return a description of what will run."""

    def compile_draft(self, draft: Draft, options: BackendOptions) -> Executable:
        """Compile a model. Raises `RejectedError`."""


def backend_for(options: BackendOptions) -> Backend:
    """Import the chosen back end."""
    if options.backend not in BACKENDS:
        raise OpscopeError(f"unknown back end '{options.backend}'. Choose from: {', '.join(BACKENDS)}")
    return cast(Backend, import_module(f"opscope.runtime.{BACKENDS[options.backend]}"))


def refuse_ort_options(options: BackendOptions) -> None:
    """Raise an error if any option of ONNX Runtime is set. The other back ends call this."""
    if options.providers or options.optimization or options.threads or options.custom_ops:
        raise OpscopeError("providers, optimization, threads and custom operators are for ONNX Runtime only")
