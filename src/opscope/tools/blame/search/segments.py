"""The candidate divided into segments.

A segment is named by its result, a tensor that has a counterpart in the reference. It reaches back to
the nearest other such tensors, which are its inputs.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from opscope.analysis.align.alignment import Alignment
from opscope.analysis.cuts import Cut, cut_between, sort_nodes
from opscope.analysis.roles import Role
from opscope.graph.dtypes import is_float
from opscope.graph.model import Node, Value
from opscope.runtime.data import Data, KnownValues
from opscope.tools.blame.comparison import Comparison, Trace
from opscope.tools.blame.search.candidate_run import CandidateRun, best_counterpart


class Segments:
    """Where the segments start and end, in both graphs. It runs nothing."""

    def __init__(
        self,
        comparison: Comparison,
        alignment: Alignment,
        reference_trace: Trace,
        candidate_run: CandidateRun,
    ) -> None:
        self.comparison = comparison
        self.alignment = alignment
        self.reference_trace = reference_trace
        self.candidate_run = candidate_run
        self.pairs = {value: best_counterpart(errors) for value, errors in candidate_run.errors.items()}
        """The reference's counterpart of each segment's result. `realigning` corrects these."""

    def inputs(self, sample: int, without: Collection[Value] = ()) -> KnownValues:
        """What segments are fed: the candidate's inputs, and the reference's values for aligned tensors.

        The tensors in `without` count as not aligned, so a segment computes them itself.
        """
        return _SegmentInputs(self, sample, without)

    def cut(self, results: Sequence[Value], without: Collection[Value] = ()) -> Cut:
        """The segments of these results, side by side in one cut."""
        producers = {value.producer for value in results if value.producer}
        operands = [value for node in sort_nodes(producers) for value in node.reads()]
        upstream = cut_between(self.inputs(0, without), operands)
        return Cut(
            sort_nodes(producers.union(upstream.nodes)), upstream.inputs, list(results), upstream.weights
        )

    def reference_cut(self, results: Sequence[Value], boundaries: Collection[Value]) -> Cut:
        """The reference's nodes for the same segments. `boundaries` is `reference_boundaries()`."""
        outputs = list(dict.fromkeys(self.pairs[value] for value in results))
        inputs = {self.counterpart(value) for value in self.cut(results).inputs}
        # Where the candidate has extra nodes, an output's counterpart is also an input's.
        producers = {value.producer for value in outputs if value.producer and value not in inputs}
        passed_through = [value for value in outputs if value.producer not in producers]
        operands = [value for node in sort_nodes(producers) for value in node.reads()]
        upstream = cut_between(boundaries, [*passed_through, *operands])
        return Cut(sort_nodes(producers.union(upstream.nodes)), upstream.inputs, outputs, upstream.weights)

    def reference_boundaries(self) -> set[Value]:
        """The reference's inputs and aligned tensors."""
        return {*self.pairs.values(), *self.comparison.reference.samples[0]}

    def counterpart(self, value: Value) -> Value | None:
        """The reference's tensor for an aligned tensor or an input of the candidate."""
        return self.pairs.get(value) or self.comparison.input_pairs.get(value)

    def aligned_inputs(self, result: Value) -> list[Value]:
        """The inputs of one segment that are other segments' results."""
        return [value for value in self.cut([result]).inputs if value in self.pairs]

    def results_reached(self, values: Iterable[Value]) -> set[Value]:
        """The results of the segments that end at or pass through these tensors."""
        pending = list(values)
        seen = set(pending)
        for value in pending:  # grows
            for node in (*value.consumers, *value.capturing_nodes) if value not in self.pairs else ():
                new = [output for output in node.writes() if output not in seen]
                seen.update(new)
                pending += new
        return seen & self.pairs.keys()

    def main_nodes(self, cut: Cut) -> list[Node]:
        """A segment's nodes without constants and shape arithmetic. The one that matters most is first."""
        side, steps = self.comparison.candidate.side, self.alignment.candidate.steps
        last_nodes = {value.producer for value in cut.outputs}

        def is_shown(node: Node) -> bool:
            if node in last_nodes:
                return True
            if node.category != "constant" and side.roles.get(node) is not Role.SHAPE:
                return True
            return node in steps and is_float(self.candidate_run.dtypes.get(node.writes()[0]))

        def importance(node: Node) -> tuple[bool, bool, bool]:
            """Products and convolutions, then other computing nodes, then what quantizes an activation."""
            computes = node in steps
            quantizes = node.graph.dialect.float_form(node).conversion == "encodes" and side.varies(node)
            return computes and node.category == "layer", computes, quantizes

        nodes = list(filter(is_shown, cut.nodes))
        main = max(reversed(nodes), key=importance)
        return [main, *(node for node in nodes if node is not main)]


class _SegmentInputs(Mapping[Value, Data]):
    """See `Segments.inputs`. A value is fetched and converted only when it is looked up."""

    def __init__(self, segments: Segments, sample: int, without: Collection[Value]) -> None:
        self._segments = segments
        self._sample = sample
        self._without = without
        self._graph_inputs = segments.comparison.candidate.samples[sample]

    def __contains__(self, value: object) -> bool:
        return value in self._graph_inputs or (value in self._segments.pairs and value not in self._without)

    def __getitem__(self, value: Value) -> Data:
        if value in self._graph_inputs:
            return self._graph_inputs[value]
        segments = self._segments
        expected = segments.reference_trace[self._sample][segments.pairs[value]]
        return segments.candidate_run.to_candidate_type(value, expected)

    def __iter__(self) -> Iterator[Value]:
        return (value for value in (*self._graph_inputs, *self._segments.pairs) if value in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)
