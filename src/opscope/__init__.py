"""See inside a neural network model and find what is wrong with it.

The names in `__all__` are the public interface. Every submodule is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from opscope.graph.version import __version__ as __version__

if TYPE_CHECKING:
    from opscope.analysis.diffing.findings import Diff
    from opscope.analysis.summary import Summary
    from opscope.api.blaming import blame
    from opscope.api.checking import check
    from opscope.api.diffing import diff
    from opscope.api.engines import EngineInfo, build_engine, inspect_engine
    from opscope.api.extraction import Slice, extract
    from opscope.api.inspection import load, summarize
    from opscope.api.reducing import reduce
    from opscope.api.session import Session
    from opscope.api.timing import time_model
    from opscope.api.viewing import View, view
    from opscope.debug.check import Check
    from opscope.debug.findings import Blame
    from opscope.debug.reducing.search import Reduction
    from opscope.debug.timing.findings import Timing
    from opscope.graph.errors import OpscopeError
    from opscope.graph.model import Model
    from opscope.runtime.tensorrt.building import Build
    from opscope.runtime.tensorrt.profile import Profile
    from opscope.surgery.report import Extraction

__all__ = [
    "Blame",
    "Build",
    "Check",
    "Diff",
    "EngineInfo",
    "Extraction",
    "Model",
    "OpscopeError",
    "Profile",
    "Reduction",
    "Session",
    "Slice",
    "Summary",
    "Timing",
    "View",
    "blame",
    "build_engine",
    "check",
    "diff",
    "extract",
    "inspect_engine",
    "load",
    "reduce",
    "summarize",
    "time_model",
    "view",
]

# Each name is imported on first use, so that a command pays only for what it runs.
_HOMES = {
    "Extraction": "surgery.report",
    "reduce": "api.reducing",
    "Reduction": "debug.reducing.search",
    "time_model": "api.timing",
    "Timing": "debug.timing.findings",
    "diff": "api.diffing",
    "Diff": "analysis.diffing.findings",
    "Build": "runtime.tensorrt.building",
    "Check": "debug.check",
    "EngineInfo": "api.engines",
    "Profile": "runtime.tensorrt.profile",
    "build_engine": "api.engines",
    "check": "api.checking",
    "inspect_engine": "api.engines",
    "Blame": "debug.findings",
    "blame": "api.blaming",
    "Model": "graph.model",
    "OpscopeError": "graph.errors",
    "Session": "api.session",
    "Slice": "api.extraction",
    "Summary": "analysis.summary",
    "View": "api.viewing",
    "view": "api.viewing",
    "extract": "api.extraction",
    "load": "api.inspection",
    "summarize": "api.inspection",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'opscope' has no attribute {name!r}")
    return getattr(import_module(f"opscope.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
