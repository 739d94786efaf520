"""See inside a neural network model and find what is wrong with it.

The names in `__all__` are the public interface. Every submodule is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from opscope.base.version import __version__ as __version__

if TYPE_CHECKING:
    from opscope.analysis.summary.listing import GraphListing as GraphListing
    from opscope.analysis.summary.listing import LayerInfo as LayerInfo
    from opscope.analysis.summary.listing import OperandInfo as OperandInfo
    from opscope.analysis.summary.listing import SavedTensor as SavedTensor
    from opscope.analysis.summary.listing import TensorInfo as TensorInfo
    from opscope.analysis.summary.listing import WeightInfo as WeightInfo
    from opscope.analysis.summary.module_table import ModuleInfo as ModuleInfo
    from opscope.analysis.summary.statistics import Statistics as Statistics
    from opscope.base.errors import OpscopeError as OpscopeError
    from opscope.graph.public import Graph as Graph
    from opscope.graph.public import Model as Model
    from opscope.graph.public import Node as Node
    from opscope.graph.public import Value as Value
    from opscope.graph.quantity import Quantity as Quantity
    from opscope.runtime.tensor_report import TensorReport as TensorReport
    from opscope.runtime.tensorrt.profile import Profile as Profile
    from opscope.tools.blame.api import assert_match as assert_match
    from opscope.tools.blame.api import blame as blame
    from opscope.tools.blame.result import AlignmentCounts as AlignmentCounts
    from opscope.tools.blame.result import Blame as Blame
    from opscope.tools.blame.result import Coverage as Coverage
    from opscope.tools.blame.result import Culprit as Culprit
    from opscope.tools.blame.result import Fix as Fix
    from opscope.tools.blame.result import OutputError as OutputError
    from opscope.tools.blame.result import OutputTotal as OutputTotal
    from opscope.tools.blame.result import Paired as Paired
    from opscope.tools.blame.result import Reason as Reason
    from opscope.tools.build.api import build_engine as build_engine
    from opscope.tools.build.result import Build as Build
    from opscope.tools.check.api import check as check
    from opscope.tools.check.result import Check as Check
    from opscope.tools.check.result import Finding as Finding
    from opscope.tools.diff.api import diff as diff
    from opscope.tools.diff.result import Change as Change
    from opscope.tools.diff.result import ChangedNode as ChangedNode
    from opscope.tools.diff.result import Diff as Diff
    from opscope.tools.diff.result import EditGroup as EditGroup
    from opscope.tools.diff.result import NodeName as NodeName
    from opscope.tools.edit.api import edit as edit
    from opscope.tools.edit.result import Edit as Edit
    from opscope.tools.edit.result import EditChange as EditChange
    from opscope.tools.extract.api import extract as extract
    from opscope.tools.extract.method import Slice as Slice
    from opscope.tools.extract.result import BoundaryTensor as BoundaryTensor
    from opscope.tools.extract.result import Extraction as Extraction
    from opscope.tools.inspect.api import summarize as summarize
    from opscope.tools.inspect.engine import EngineInfo as EngineInfo
    from opscope.tools.inspect.engine import EngineTensor as EngineTensor
    from opscope.tools.inspect.engine import inspect_engine as inspect_engine
    from opscope.tools.inspect.result import FunctionInfo as FunctionInfo
    from opscope.tools.inspect.result import GraphInfo as GraphInfo
    from opscope.tools.inspect.result import ShapeCoverage as ShapeCoverage
    from opscope.tools.inspect.result import SizeFinding as SizeFinding
    from opscope.tools.inspect.result import Summary as Summary
    from opscope.tools.inspect.result import WeightTotal as WeightTotal
    from opscope.tools.loading import load as load
    from opscope.tools.reduce.api import reduce as reduce
    from opscope.tools.reduce.result import Reduction as Reduction
    from opscope.tools.repair.api import repair as repair
    from opscope.tools.repair.result import ModelFigures as ModelFigures
    from opscope.tools.repair.result import Repair as Repair
    from opscope.tools.repair.result import RepairChange as RepairChange
    from opscope.tools.run.api import run as run
    from opscope.tools.run.result import InputReport as InputReport
    from opscope.tools.run.result import Origin as Origin
    from opscope.tools.run.result import RunReport as RunReport
    from opscope.tools.run.session import Session as Session
    from opscope.tools.time.api import compare_times as compare_times
    from opscope.tools.time.api import time_model as time_model
    from opscope.tools.time.result import KernelTime as KernelTime
    from opscope.tools.time.result import Latency as Latency
    from opscope.tools.time.result import ModuleChange as ModuleChange
    from opscope.tools.time.result import ModuleTime as ModuleTime
    from opscope.tools.time.result import NodeTime as NodeTime
    from opscope.tools.time.result import OperatorTime as OperatorTime
    from opscope.tools.time.result import TimeComparison as TimeComparison
    from opscope.tools.time.result import Timing as Timing
    from opscope.tools.view.api import View as View
    from opscope.tools.view.api import view as view

# Each name is imported on first use, so that a command pays only for what it runs.
_NAMES_BY_MODULE = {
    "analysis.summary.listing": "GraphListing LayerInfo OperandInfo SavedTensor TensorInfo WeightInfo",
    "analysis.summary.module_table": "ModuleInfo",
    "analysis.summary.statistics": "Statistics",
    "base.errors": "OpscopeError",
    "graph.public": "Graph Model Node Value",
    "graph.quantity": "Quantity",
    "runtime.tensor_report": "TensorReport",
    "runtime.tensorrt.profile": "Profile",
    "tools.blame.api": "assert_match blame",
    "tools.blame.result": "AlignmentCounts Blame Coverage Culprit Fix OutputError OutputTotal Paired Reason",
    "tools.build.api": "build_engine",
    "tools.build.result": "Build",
    "tools.check.api": "check",
    "tools.check.result": "Check Finding",
    "tools.diff.api": "diff",
    "tools.diff.result": "Change ChangedNode Diff EditGroup NodeName",
    "tools.edit.api": "edit",
    "tools.edit.result": "Edit EditChange",
    "tools.extract.api": "extract",
    "tools.extract.method": "Slice",
    "tools.extract.result": "BoundaryTensor Extraction",
    "tools.inspect.api": "summarize",
    "tools.inspect.engine": "EngineInfo EngineTensor inspect_engine",
    "tools.inspect.result": "FunctionInfo GraphInfo ShapeCoverage SizeFinding Summary WeightTotal",
    "tools.loading": "load",
    "tools.reduce.api": "reduce",
    "tools.reduce.result": "Reduction",
    "tools.repair.api": "repair",
    "tools.repair.result": "ModelFigures Repair RepairChange",
    "tools.run.api": "run",
    "tools.run.result": "InputReport Origin RunReport",
    "tools.run.session": "Session",
    "tools.time.api": "compare_times time_model",
    "tools.time.result": (
        "KernelTime Latency ModuleChange ModuleTime NodeTime OperatorTime TimeComparison Timing"
    ),
    "tools.view.api": "View view",
}
_MODULE_BY_NAME = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names.split()}

__all__ = sorted(_MODULE_BY_NAME)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module 'opscope' has no attribute {name!r}")
    return getattr(import_module(f"opscope.{_MODULE_BY_NAME[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
