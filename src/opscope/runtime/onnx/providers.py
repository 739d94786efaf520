"""ONNX Runtime's execution providers: their names, their libraries, and the nodes that each has taken."""

from __future__ import annotations

import io
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout, suppress
from functools import cache
from importlib import import_module

import onnxruntime

from opscope.base.errors import OpscopeError
from opscope.runtime.options import PROVIDER_SUFFIX, Provider, short_name

_RECORD_ASSIGNMENT = "session.record_ep_graph_assignment_info"
_NVIDIA = ("cuda", "tensorrt")

Resolved = dict[str, Mapping[str, object]]
"""Each provider's options, by its full name, in the user's order."""


def resolve(requested: Sequence[Provider]) -> Resolved:
    """The providers for names as users write them. By default the CPU."""
    available = {short_name(name): name for name in onnxruntime.get_available_providers()}
    resolved: Resolved = {}
    for name, options in requested or [Provider("cpu")]:
        if short_name(name) not in available:
            message = f"provider '{name}' is not available."
            if short_name(name) in _NVIDIA:
                message += " It comes with the onnxruntime-gpu package."
            raise OpscopeError(f"{message} Available: {', '.join(available)}")
        if options and short_name(name) == "cpu":  # the runtime would ignore them in silence
            raise OpscopeError(f"the CPU provider takes no options, and has been given {', '.join(options)}")
        full_name = available[short_name(name)]
        resolved[full_name] = {**resolved.get(full_name, {}), **options}
    return resolved


def title_of(provider: str) -> str:
    """What reports call a provider."""
    return provider.removesuffix(PROVIDER_SUFFIX).replace("Tensorrt", "TensorRT")


def uses_gpu(session: onnxruntime.InferenceSession) -> bool:
    """Whether a session has the CUDA or TensorRT provider."""
    return any(short_name(name) in _NVIDIA for name in session.get_providers())


def prepare(providers: Resolved, session_options: onnxruntime.SessionOptions) -> None:
    """Load the providers' libraries, and have the session remember where it puts each node."""
    names = set(map(short_name, providers))
    if names != {"cpu"}:
        try:
            session_options.get_session_config_entry(_RECORD_ASSIGNMENT)
        except RuntimeError:  # it is not set yet
            session_options.add_session_config_entry(_RECORD_ASSIGNMENT, "1")
    if not names.isdisjoint(_NVIDIA):
        _preload_cuda()
    if "tensorrt" in names:
        with suppress(ImportError, OSError):
            import_module("tensorrt_libs")  # TensorRT from pip, whose import loads its libraries


@cache
def _preload_cuda() -> list[str]:
    """Load the CUDA libraries that pip has installed. Returns the names of those that are missing."""
    with redirect_stdout(io.StringIO()) as printed:
        onnxruntime.preload_dlls()
    lines = [line.split() for line in printed.getvalue().splitlines() if line.startswith("Failed to load")]
    return [words[3].rstrip(":") for words in lines]


def start_failure(provider: str, reason: str = "") -> OpscopeError:
    """The error for a provider that is installed, but that the runtime has not started."""
    title = title_of(provider)
    advice = reason or "Check its options, driver and libraries"
    if "install TensorRT libraries" in reason:
        advice = "TensorRT's libraries are missing: pip install tensorrt, or add their folder to the path"
    if short_name(provider) in _NVIDIA and (missing := _preload_cuda()):
        if not reason:
            advice = "CUDA's libraries are missing"
        advice += f". For {', '.join(missing)}: pip install 'onnxruntime-gpu[cuda,cudnn]'"
    return OpscopeError(f"the {title} provider did not start. {advice}")


def count_nodes(session: onnxruntime.InferenceSession, providers: Resolved) -> dict[str, int]:
    """How many nodes each provider has taken, the requested ones first. Empty if that is only the CPU."""
    if all(short_name(name) == "cpu" for name in providers):
        return {}
    counts = Counter(dict.fromkeys(providers, 0))
    for part in session.get_provider_graph_assignment_info():
        counts[part.ep_name] += len(part.get_nodes())
    return {title_of(name): count for name, count in counts.items()}
