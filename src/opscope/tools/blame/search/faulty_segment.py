"""A culprit while it is still nodes and values, before it is worded as a finding."""

from __future__ import annotations

from dataclasses import dataclass

from opscope.analysis.cuts import Cut
from opscope.graph.model import Node, Value
from opscope.runtime.data import KnownValues
from opscope.tools.blame.comparison import Party
from opscope.tools.blame.result import Reason


@dataclass(frozen=True, slots=True)
class Excerpt:
    """One side of a lead, with the values that it was given."""

    party: Party
    cut: Cut
    given: KnownValues


@dataclass(frozen=True, slots=True)
class Lead:
    nodes: list[Node]
    """The one that matters most first."""
    reference_nodes: list[Node]
    local_error: float
    effect: float
    reasons: list[Reason]
    reference: Excerpt
    candidate: Excerpt
    pairs: dict[Value, Value]
    """The ends of the candidate's cut, to those of the reference's."""

    @property
    def scoped(self) -> Node:
        """The node that tells its module. Quantizers drop the exporter's metadata."""
        noted = (node for node in (self.nodes[0], *self.reference_nodes) if node.graph.dialect.scope(node))
        return next(noted, self.nodes[0])
