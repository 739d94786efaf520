"""How large function calls become once they are expanded, worked out without expanding them."""

from __future__ import annotations

from opscope.base.errors import OpscopeError
from opscope.base.limits import MAX_COPIED_NODES, NODES_PER_CALL
from opscope.graph.model import Graph, Model

PAST_THE_LIMIT = (
    f"its function calls expand to more than {MAX_COPIED_NODES:,} nodes, "
    f"counting {NODES_PER_CALL} for each call, which is opscope's limit"
)


class Expansions:
    """The number of nodes that each function's calls add. A recursive call adds none."""

    def __init__(self) -> None:
        self._sizes: dict[Graph, int] = {}

    def of_call(self, function: Graph) -> int:
        """What one call of a function adds, with the calls inside it."""
        if function in self._sizes:
            return self._sizes[function]
        pending, entered = [function], set()
        while pending:
            graph = pending[-1]
            callees = _callees(graph)
            if graph not in entered:
                entered.add(graph)
                pending += (
                    callee for callee in callees if callee not in entered and callee not in self._sizes
                )
                continue
            own = NODES_PER_CALL + sum(len(inner.nodes) for inner in graph.walk())
            self._sizes.setdefault(graph, own + sum(self._sizes.get(callee, 0) for callee in callees))
            pending.pop()
        return self._sizes[function]

    def is_past_limit(self, main: Graph) -> bool:
        """Whether all the calls of a main graph together add too many."""
        return sum(map(self.of_call, _callees(main))) > MAX_COPIED_NODES


def require_bounded_calls(model: Model) -> None:
    """Raise an error for a model that a runtime, which inlines every call, would choke on."""
    if model.functions and Expansions().is_past_limit(model.graph):
        raise OpscopeError(f"the model is not given to a runtime, as {PAST_THE_LIMIT}")


def _callees(root: Graph) -> list[Graph]:
    return [node.callee for graph in root.walk() for node in graph.nodes if node.callee]
