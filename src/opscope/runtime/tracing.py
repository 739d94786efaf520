"""Computing every tensor of a graph, in stages whose length follows the memory that they take."""

from __future__ import annotations

import sys
from collections import ChainMap
from collections.abc import Callable, Collection, Iterator, MutableMapping, Sequence
from functools import partial
from typing import NamedTuple

from opscope.analysis.cuts import Cut, cut_between
from opscope.graph.model import Node, Value
from opscope.runtime.data import Data, KnownValues
from opscope.runtime.errors import RejectedError, RunError
from opscope.runtime.stages import Schedule, Stage, StageResults

Compute = Callable[[KnownValues], dict[Value, Data]]


class StageLimits(NamedTuple):
    """How long a trace's stages are. Short ones need less memory, and long ones fewer compilations."""

    first_nodes: int
    max_nodes: int
    max_bytes: int = sys.maxsize
    """What the results of one stage should stay below."""


class Tracer:
    """Runs nodes so that each one's results are seen. A stage that fails is halved, down to single nodes."""

    def __init__(
        self,
        nodes: Sequence[Node],
        outputs: Collection[Value],
        compile_cut: Callable[[Cut, KnownValues], Compute],
        explain_failure: Callable[[Node, KnownValues, RunError], Exception],
    ) -> None:
        """`explain_failure` makes the error to raise for a node that fails by itself."""
        self._schedule = Schedule(nodes)
        self._outputs = set(outputs)
        self._compile_cut = compile_cut
        self._explain_failure = explain_failure
        self._compiled: dict[range, tuple[Cut, Compute]] = {}
        self._halved: set[range] = set()
        self._stage_bytes = 1

    def run(
        self, samples: Sequence[MutableMapping[Value, Data]], limits: StageLimits, keep_all: bool = False
    ) -> Iterator[StageResults]:
        """Yield all the nodes' results. `samples` and `keep_all` are as for `Schedule.run`."""
        return self._schedule.run(self._stages(limits), samples, keep_all)

    def _stages(self, limits: StageLimits) -> Iterator[Stage]:
        remaining = range(len(self._schedule.nodes))
        length = limits.first_nodes
        while remaining:
            span, remaining = remaining[:length], remaining[length:]
            self._stage_bytes = 1
            yield Stage(len(span), partial(self._run_stage, span))
            self._compiled.clear()  # a compiled stage holds its weights
            fitting = len(span) * limits.max_bytes // self._stage_bytes
            length = max(1, min(limits.max_nodes, 4 * len(span), fitting))

    def _run_stage(self, span: range, known: KnownValues) -> dict[Value, Data]:
        results = self._run_span(span, known)
        size = sum(getattr(data, "nbytes", 0) for data in results.values())
        self._stage_bytes = max(self._stage_bytes, size)
        return results

    def _run_span(self, span: range, known: KnownValues) -> dict[Value, Data]:
        """Run the nodes at these positions together, or else in halves."""
        if span not in self._halved:
            try:
                return self._run_together(span, known)
            except (RejectedError, RunError) as error:
                if len(span) == 1:
                    self._handle_failure(self._schedule.nodes[span.start], known, error)
                    return {}
                self._halved.add(span)
                self._compiled.pop(span, None)
        middle = len(span) // 2
        first = self._run_span(span[:middle], known)
        return first | self._run_span(span[middle:], ChainMap(first, known))  # type: ignore[arg-type]

    def _run_together(self, span: range, known: KnownValues) -> dict[Value, Data]:
        # A sample may lack an input of the compiled cut, where that is an empty container. See below.
        if span not in self._compiled or not all(value in known for value in self._compiled[span][0].inputs):
            nodes = self._schedule.nodes[span.start : span.stop]
            wanted = [value for node in nodes for value in node.writes() if value not in known]
            cut = cut_between(known, wanted)
            self._compiled[span] = cut, self._compile_cut(cut, known)
        _, compute = self._compiled[span]
        results = compute(known)
        # An empty container has no type to be fed with, so it is left out and its readers compute it again.
        return {
            value: data for value, data in results.items() if value in self._outputs or not _is_empty(data)
        }

    def _handle_failure(self, node: Node, known: KnownValues, error: RejectedError | RunError) -> None:
        if isinstance(error, RunError):
            raise self._explain_failure(node, known, error) from None
        # The runtime has no kernel for the node alone, and optimizes it away. Its readers compute it again.
        self._schedule.keep_to_the_end(node.reads())


def _is_empty(data: Data) -> bool:
    """Whether it is an empty optional, sequence or map."""
    return data is None or (isinstance(data, list | dict) and not data)
