"""A culprit while it is still nodes and values, before the result describes it by names."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from opscope.analysis.cuts import Cut
from opscope.graph.model import Node, Value
from opscope.runtime.data import Data, KnownValues
from opscope.runtime.side import Side
from opscope.tools.blame.result import Reason
from opscope.tools.blame.search.segments import Segments


class SideCut(NamedTuple):
    """One side's nodes for a segment, and the values that they were fed."""

    side: Side
    cut: Cut
    inputs: KnownValues


class NodeReason(NamedTuple):
    """A reason, and the candidate's node that it is about, if it is about one."""

    node: Node | None
    reason: Reason


class NodeCulprit(NamedTuple):
    """A culprit that has no figures, as the candidate fails."""

    nodes: list[Node]
    """The candidate's nodes. The one that matters most is first."""
    reference_nodes: list[Node]
    reasons: list[Reason]


@dataclass(frozen=True, slots=True)
class SegmentRun:
    """A segment on the sample where it differs most: all that there is to find reasons in."""

    segments: Segments
    result: Value
    """The segment's worst result."""
    local_error: float
    sample: int
    reference: SideCut
    candidate: SideCut
    expected: Data
    actual: Data
    """The candidate's result, dequantized."""


@dataclass(frozen=True, slots=True)
class FaultySegment:
    """A segment that harms the outputs."""

    nodes: list[Node]
    """The candidate's nodes. The one that matters most is first."""
    reference_nodes: list[Node]
    local_error: float
    effect: float
    reasons: list[Reason]
    reference: SideCut
    candidate: SideCut
    boundary_pairs: dict[Value, Value]
    """For the inputs and outputs of the candidate's cut, those of the reference's."""

    @property
    def node_with_module(self) -> Node:
        """The node that best tells the segment's module. Quantizers drop the exporter's metadata."""
        for node in (self.nodes[0], *self.reference_nodes):
            if node.graph.dialect.scope(node):
                return node
        return self.nodes[0]
