"""Finding the node at which a model starts to fail, with few tries."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from opscope.analysis.cuts import cut_between
from opscope.graph.model import Node


def first_failing_node(nodes: Sequence[Node], fails: Callable[[Node], bool]) -> Node | None:
    """A node that fails though all those that it depends on pass. None if no node fails.

    Args:
        nodes: The suspects, in dependency order.
        fails: Tries the part of the model that computes a node's results from the inputs.
    """
    suspects = [node for node in nodes if node.category != "constant" and node.writes()]
    culprit = None
    while suspects:
        node = suspects[len(suspects) // 2]
        needed = set(cut_between((), node.writes()).nodes)
        if fails(node):
            culprit = node
            suspects = [other for other in suspects if other in needed and other is not node]
        else:
            suspects = [other for other in suspects if other not in needed]
    return culprit
