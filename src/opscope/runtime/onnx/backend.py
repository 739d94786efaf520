"""The back ends that run ONNX models: their table, their options, and what each must provide."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from types import MappingProxyType
from typing import Any, NamedTuple, Protocol, cast

from opscope.base.errors import OpscopeError
from opscope.onnx_edit.draft import Draft
from opscope.runtime.data import Data

BACKENDS = {"onnxruntime": "onnx.ort", "reference": "onnx.reference", "tvm": "tvm.backend"}
"""Each back end's module under `opscope.runtime`. It has the functions of `Backend`."""
OPTIMIZATIONS = ("disable", "basic", "extended", "all")
DEFAULT_OPTIMIZATION = "basic"
"""Higher levels fuse nodes into kernels that compute differently, and observing a tensor undoes a fusion."""
PROVIDER_SUFFIX = "ExecutionProvider"


class Provider(NamedTuple):
    """One of ONNX Runtime's execution providers, as the user has named it."""

    name: str
    options: Mapping[str, object] = MappingProxyType({})


def short_name(provider: str) -> str:
    """One spelling for all of a provider's: `cuda` for `CUDAExecutionProvider`."""
    name = provider.lower().removesuffix(PROVIDER_SUFFIX.lower())
    return "tensorrt" if name == "trt" else name


@dataclass(frozen=True, slots=True)
class BackendOptions:
    """Which back end runs a model, and how. All fields but the first are ONNX Runtime's."""

    backend: str = "onnxruntime"
    providers: Sequence[Provider] = ()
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
    log_severity: int | None = None
    """The least severity that is logged, from 0 for verbose to 4 for fatal, which is the default."""
    log_verbosity: int | None = None
    session_options: Any = None
    """The user's own `SessionOptions`. They stand for all the fields after `providers`."""

    @property
    def is_ort_on_cpu(self) -> bool:
        """Whether ONNX Runtime runs the model with its CPU provider alone."""
        names = {short_name(provider.name) for provider in self.providers}
        return self.backend == "onnxruntime" and names <= {"cpu"}

    @property
    def needs_ranks(self) -> bool:
        """Whether inputs must declare their rank. Other providers than the CPU's refuse or avoid the rest."""
        return self.backend == "onnxruntime" and not self.is_ort_on_cpu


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
    logs = options.log_severity is not None or options.log_verbosity is not None
    if options.session_options or options.profile_prefix or options.optimized_path or logs:
        raise OpscopeError("session options, profiles, optimized models and logs are for ONNX Runtime only")
