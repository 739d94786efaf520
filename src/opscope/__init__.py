"""See inside a neural network model and find what is wrong with it.

The names in `__all__` are the public interface. Every submodule is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from opscope.analysis.summary import Summary
    from opscope.api.blaming import blame
    from opscope.api.extraction import Slice, extract
    from opscope.api.inspection import load, summarize
    from opscope.api.session import Session
    from opscope.api.viewing import View, view
    from opscope.debug.findings import Blame
    from opscope.graph.errors import OpscopeError
    from opscope.graph.model import Model

__all__ = [
    "Blame",
    "Model",
    "OpscopeError",
    "Session",
    "Slice",
    "Summary",
    "View",
    "blame",
    "extract",
    "load",
    "summarize",
    "view",
]

# Each name is imported on first use, so that a command pays only for what it runs.
_HOMES = {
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
