"""See inside a neural network model and find what is wrong with it.

The names in `__all__` are the public interface. Every submodule is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from opscope.base.version import __version__ as __version__

if TYPE_CHECKING:
    from opscope.base.errors import OpscopeError
    from opscope.graph.model import Model
    from opscope.runtime.tensorrt.building import Build
    from opscope.runtime.tensorrt.profile import Profile
    from opscope.tools.blame.api import blame
    from opscope.tools.blame.result import Blame
    from opscope.tools.build.api import EngineInfo, build_engine, inspect_engine
    from opscope.tools.check.api import check
    from opscope.tools.check.findings import Check
    from opscope.tools.diff.api import diff
    from opscope.tools.diff.result import Diff
    from opscope.tools.extract.api import Slice, extract
    from opscope.tools.extract.result import Extraction
    from opscope.tools.inspect.api import load, summarize
    from opscope.tools.inspect.summary import Summary
    from opscope.tools.reduce.api import reduce
    from opscope.tools.reduce.search import Reduction
    from opscope.tools.run.session import Session
    from opscope.tools.time.api import time_model
    from opscope.tools.time.result import Timing
    from opscope.tools.view.api import View, view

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
    "Extraction": "tools.extract.result",
    "reduce": "tools.reduce.api",
    "Reduction": "tools.reduce.search",
    "time_model": "tools.time.api",
    "Timing": "tools.time.result",
    "diff": "tools.diff.api",
    "Diff": "tools.diff.result",
    "Build": "runtime.tensorrt.building",
    "Check": "tools.check.findings",
    "EngineInfo": "tools.build.api",
    "Profile": "runtime.tensorrt.profile",
    "build_engine": "tools.build.api",
    "check": "tools.check.api",
    "inspect_engine": "tools.build.api",
    "Blame": "tools.blame.result",
    "blame": "tools.blame.api",
    "Model": "graph.model",
    "OpscopeError": "base.errors",
    "Session": "tools.run.session",
    "Slice": "tools.extract.api",
    "Summary": "tools.inspect.summary",
    "View": "tools.view.api",
    "view": "tools.view.api",
    "extract": "tools.extract.api",
    "load": "tools.inspect.api",
    "summarize": "tools.inspect.api",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'opscope' has no attribute {name!r}")
    return getattr(import_module(f"opscope.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
