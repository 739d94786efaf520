"""What every command needs of a runtime: to compute some of a model's values from others."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

from opscope.analysis.cuts import Cut
from opscope.graph.model import Graph, Model, Node, Value
from opscope.runtime.data import Data, KnownValues
from opscope.runtime.options import BackendOptions
from opscope.runtime.tracing import Compute


class Runner(ABC):
    """Runs one model, or parts of it. Its methods raise `RejectedError` and `RunError`."""

    failure_advice = "so an optimization may be at fault"
    """What to say if the whole fails, although each node runs by itself."""

    def __init__(self, model: Model, options: BackendOptions) -> None:
        self.model = model
        self.options = options

    @property
    @abstractmethod
    def description(self) -> str:
        """What runs the model, in words for a report. It may say more after a run."""

    @abstractmethod
    def compile_cut(self, cut: Cut, examples: KnownValues) -> Compute:
        """Prepare to compute a part. A value that is its input and its output is returned as computed."""

    @abstractmethod
    def evaluate(self, wanted: Sequence[Value], known: KnownValues, keep: bool = True) -> dict[Value, Data]:
        """Get values of the graph whose inputs are in `known`. With `keep`, what is compiled is cached."""

    @abstractmethod
    def observe(self, wanted: Sequence[Value], known: KnownValues, graph: Graph) -> dict[Value, list[Data]]:
        """Get values of a graph and of those nested in it.

        A value has one result for each time that its own graph ran: in a branch that is not taken, none.
        """

    @abstractmethod
    def clear_cache(self) -> None:
        """Free what has been compiled, and with it the weights."""

    def provider_nodes(self) -> dict[str, int]:
        """How many nodes each provider has taken. Empty if there is no choice of them."""
        return {}

    def can_enter(self, node: Node) -> bool:
        """Whether the node is a call, branch or loop whose body `body_runs` can follow."""
        return False

    def body_runs(self, node: Node, known: KnownValues) -> Iterator[tuple[Graph, KnownValues]]:
        """Yield the graph, and the values that it can read, for each time that a node runs a body."""
        return iter(())
