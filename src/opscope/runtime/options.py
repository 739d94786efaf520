"""How the user wants a model run."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, NamedTuple

OPTIMIZATIONS = ("disable", "basic", "extended", "all")
DEFAULT_OPTIMIZATION = "basic"
"""Higher levels fuse nodes into kernels that compute differently, and observing a tensor undoes a fusion."""
PROVIDER_SUFFIX = "ExecutionProvider"


class Provider(NamedTuple):
    """An execution provider, or another runtime's device or delegate, as the user has named it."""

    name: str
    options: Mapping[str, object] = MappingProxyType({})


def short_name(provider: str) -> str:
    """One spelling for all of a provider's: `cuda` for `CUDAExecutionProvider`."""
    name = provider.lower().removesuffix(PROVIDER_SUFFIX.lower())
    return "tensorrt" if name == "trt" else name


@dataclass(frozen=True, slots=True)
class BackendOptions:
    """Which back end runs a model, and how. Only `providers` and `threads` are not just ONNX Runtime's."""

    backend: str = "onnxruntime"
    providers: Sequence[Provider] = ()
    optimization: str | None = None
    threads: int | None = None
    custom_ops: Sequence[str] = ()
    many_sessions: bool = False
    """Whether many sessions exist at once. Then none keeps a memory arena or has spinning threads.

    Such sessions are our own, so blame may also raise their optimization level if they fail without it.
    """
    copies_weights: bool = False
    """Whether a session has weights of its own: the model's file may be saved again while it is open."""
    stage_weight_bytes: int | None = None
    """For a model that does not fit in memory: it is run in stages of so much weight, one at a time."""
    takes_turns: bool = False
    """Whether another model is timed between the runs, so that no thread may go on spinning after one."""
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
