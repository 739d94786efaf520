"""Finding the nodes that go wrong only when the runtime optimizes them together.

Observing a tensor undoes the fusion around it. So windows of the graph are compiled as the user would
run them, with only their outputs exposed, and are halved for as long as they still deviate.
"""

from __future__ import annotations

import heapq
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from opscope.analysis.cuts import Cut, cut_between
from opscope.analysis.roles import Role
from opscope.formats.onnx.types import write_type
from opscope.graph.model import Node, Value
from opscope.runtime.data import Data, type_of
from opscope.runtime.errors import FAILURES
from opscope.runtime.metrics import identical, relative_error
from opscope.runtime.onnx.runner import OnnxRunner
from opscope.runtime.onnx.side import as_onnx
from opscope.runtime.options import OPTIMIZATIONS
from opscope.tools.blame.comparison import ComparedGraph, Comparison, Trace
from opscope.tools.blame.onnx.reasons.saturation import saturation_reason
from opscope.tools.blame.result import Reason
from opscope.tools.blame.search.deviations import Deviations
from opscope.tools.blame.search.effects import EffectMeter
from opscope.tools.blame.search.faulty_segment import FaultySegment, SideCut
from opscope.tools.blame.search.ranking import RankLimits, Suspect, rank_by_effect

_MAX_NODES_TRIED_ONE_BY_ONE = 40
_NOISE = 1e-5


class _Window(NamedTuple):
    """Nodes that deviate when they are optimized together."""

    nodes: list[Node]
    error: float


class FusionSearch:
    """Compares windows of one graph, optimized, with that graph's own unfused trace."""

    def __init__(self, comparison: Comparison, compared: ComparedGraph, trace: Trace, sample: int) -> None:
        """Windows are searched for on one sample. Their effects are measured on all."""
        self._comparison = comparison
        self._compared = compared
        self._side = as_onnx(compared.side)
        self._trace = trace
        self._sample = sample
        needed = cut_between(compared.samples[0], compared.outputs).nodes
        self._nodes = [node for node in needed if self._side.roles.get(node, Role.COMPUTE) is Role.COMPUTE]
        self._node_set = set(self._nodes)

    def faulty_segments(self, limits: RankLimits) -> list[FaultySegment]:
        """The deviating windows with the largest effect, worst first."""
        deviations = Deviations(self._compared, self._comparison.budget)
        windows: dict[Suspect, _Window] = {}
        # Part of a window may be fused in another way. A tensor counts for the worst window that spoils it.
        claimed: set[Value] = set()
        for window in sorted(self._find_windows(3 * limits.top), key=lambda window: -window.error):
            if spoiled := self._record_deviations(window, deviations, claimed):
                claimed.update(spoiled)
                windows[Suspect(spoiled, window.error, window.nodes[0].position)] = window
        targets = {value: value for suspect in windows for value in suspect.results}
        effects = EffectMeter(self._comparison, self._compared, self._trace, deviations, targets)

        def effect_of(group: list[Suspect]) -> float:
            return effects.effect_of([value for suspect in group for value in suspect.results])

        ranked = rank_by_effect(list(windows), effect_of, limits, self._comparison.progress)
        return [self._as_segment(windows[suspect], suspect.effect or 0) for suspect in ranked]

    def _find_windows(self, count: int) -> list[_Window]:
        """Halve the worst span of nodes again and again. A span whose halves both do well is a window."""
        whole_error = self._error(self._nodes)
        min_error = max(_NOISE, min(whole_error, 1) / 50)
        heap = [(-whole_error, 0, len(self._nodes))]
        windows: list[_Window] = []
        while heap and len(windows) < count and -heap[0][0] > min_error:
            self._comparison.progress("Bisecting the optimized model", len(windows), count)
            negated_error, start, end = heapq.heappop(heap)
            threshold = _still_deviating(-negated_error)
            worst_half = 0.0
            if end - start > 1:
                middle = (start + end) // 2
                for low, high in ((start, middle), (middle, end)):
                    error = self._error(self._nodes[low:high])
                    worst_half = max(worst_half, error)
                    heapq.heappush(heap, (-error, low, high))
            if worst_half < threshold:
                windows.append(self._shrink(self._nodes[start:end], threshold))
        return windows

    def _shrink(self, nodes: list[Node], threshold: float) -> _Window:
        """Drop nodes from the start, from the end, and then one by one, while the rest still deviates."""

        def deviates(kept: list[Node]) -> bool:
            return bool(kept) and self._error(kept) >= threshold

        dropped_at_start = _largest_below(len(nodes), lambda dropped: deviates(nodes[dropped:]))
        nodes = nodes[dropped_at_start:]
        dropped_at_end = _largest_below(len(nodes), lambda dropped: deviates(nodes[: len(nodes) - dropped]))
        nodes = nodes[: len(nodes) - dropped_at_end]
        if len(nodes) <= _MAX_NODES_TRIED_ONE_BY_ONE:
            for node in list(nodes):
                others = [other for other in nodes if other is not node]
                if deviates(others):
                    nodes = others
        return _Window(nodes, self._error(nodes))

    def _record_deviations(self, window: _Window, deviations: Deviations, claimed: set[Value]) -> list[Value]:
        """Record how a window's outputs deviate in each sample. Returns those that do."""
        spoiled: dict[Value, None] = {}
        for sample, traced in enumerate(self._trace):
            for value, actual in self._run(window.nodes, sample, self._side.optimized).items():
                if value not in claimed and not identical(traced[value], actual):
                    deviations.record(value, sample, traced[value], actual)
                    spoiled[value] = None
        return list(spoiled)

    def _as_segment(self, window: _Window, effect: float) -> FaultySegment:
        """A window as a segment, in which the graph is its own reference."""
        cut = self._cut(window.nodes)
        part = SideCut(self._side, cut, {value: self._trace[self._sample][value] for value in cut.inputs})
        main = max(window.nodes, key=lambda node: node.category == "layer")
        nodes = [main]
        for node in cut.nodes:
            if (
                node is not main
                and node.category != "constant"
                and self._side.roles.get(node) is not Role.SHAPE
            ):
                nodes.append(node)
        return FaultySegment(
            nodes=nodes,
            reference_nodes=nodes,
            local_error=window.error,
            effect=effect,
            reasons=[self._reason(window)],
            reference=part,
            candidate=part,
            boundary_pairs={value: value for value in (*cut.inputs, *cut.outputs)},
        )

    def _reason(self, window: _Window) -> Reason:
        runner, traced = self._side.optimized, self._trace[self._sample]

        def run(other: OnnxRunner) -> list[Data]:
            return list(self._run(window.nodes, self._sample, other).values())

        results = self._run(window.nodes, self._sample, runner)
        if reason := saturation_reason(
            runner, run, [traced[value] for value in results], list(results.values())
        ):
            return reason
        level = self._lowest_deviating_level(window)
        if level in (None, "disable"):
            return Reason("fusion", "the runtime computes this differently when its tensors are not observed")
        return Reason(
            "fusion", f"the runtime computes this differently from the optimization level '{level}' on"
        )

    def _lowest_deviating_level(self, window: _Window) -> str | None:
        runner = self._side.optimized
        for level in OPTIMIZATIONS:
            at_level = runner.with_options(replace(runner.options, optimization=level))
            if self._error(window.nodes, at_level) >= _still_deviating(window.error):
                return level
        return None

    def _error(self, nodes: Sequence[Node], runner: OnnxRunner | None = None) -> float:
        """The worst error of these nodes' outputs when they are optimized together."""
        traced = self._trace[self._sample]
        results = self._run(nodes, self._sample, runner or self._side.optimized)
        errors = [
            relative_error(traced[value], actual, ignore_huge_negatives=True)
            for value, actual in results.items()
        ]
        return max(errors, default=0)

    def _run(self, nodes: Sequence[Node], sample: int, runner: OnnxRunner) -> dict[Value, Data]:
        """The nodes' outputs, as far as the trace has them too. Empty if the nodes do not run alone."""
        traced = self._trace[sample]
        cut = self._cut(nodes)
        if not cut.outputs:
            return {}
        draft = runner.draft_cut(cut, traced)
        for value, info in zip(cut.inputs, draft.proto.graph.input):
            if value.producer is not None and isinstance(data := traced[value], np.ndarray):
                info.ClearField("type")
                write_type(type_of(data), info.type)  # many fusions need the shapes
        try:
            results = runner.compile(cut, draft).run(traced)
        except FAILURES:
            return {}
        return {value: data for value, data in results.items() if value in traced}

    def _cut(self, nodes: Sequence[Node]) -> Cut:
        """The nodes with the shape arithmetic and constants that they need, as fusions look for those."""
        inside, graph_outputs = set(nodes), set(self._compared.outputs)

        def is_read_outside(value: Value) -> bool:
            readers = (*value.consumers, *value.capturing_nodes)
            return value in graph_outputs or any(
                node in self._node_set and node not in inside for node in readers
            )

        outputs = [value for node in nodes for value in node.writes() if is_read_outside(value)]
        inputs = set(self._compared.samples[0])
        for node in self._nodes:
            if node not in inside:
                inputs.update(value for value in node.writes() if value in self._trace[0])
        return cut_between(inputs, outputs)


def _still_deviating(error: float) -> float:
    """The error from which part of a window counts as showing the whole window's fault."""
    return min(error, 1) / 4


def _largest_below(limit: int, holds: Callable[[int], bool]) -> int:
    """The largest number below the limit for which a test holds, by bisection. It is taken to hold for 0."""
    low, high = 0, limit
    while high - low > 1:
        middle = (low + high) // 2
        if holds(middle):
            low = middle
        else:
            high = middle
    return low
