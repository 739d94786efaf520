"""The search for culprits where a side is a PyTorch module, saved tensors, or run by another runtime.

1. Record that side on the worst sample. If both are modules, the candidate's recording is stepped through.
2. Pair the stepped side's tensors with the recorded ones (`follower`).
3. Measure the segments between pairs that differ, each from the recorded values, and rank them by effect.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from opscope.analysis.cuts import Cut, ValuesWhere, cut_between, sort_nodes
from opscope.analysis.roles import Role
from opscope.base.progress import Progress
from opscope.graph.model import Node, Value
from opscope.runtime.activations import ActivationCache, MemoryBudget
from opscope.runtime.data import Data
from opscope.runtime.errors import FAILURES
from opscope.runtime.metrics import is_float_array
from opscope.runtime.recording import Recording
from opscope.runtime.side import OpaqueSide
from opscope.tools.blame.comparison import ComparedGraph, Comparison
from opscope.tools.blame.follow.codes import as_held, as_real
from opscope.tools.blame.follow.follower import EXACT, Follower, Pair
from opscope.tools.blame.follow.index import Option, RecordingIndex, error_between
from opscope.tools.blame.measures.measure import Measure
from opscope.tools.blame.samples.pairing import Pairing, Sample
from opscope.tools.blame.search.deviations import Deviations
from opscope.tools.blame.search.effects import EffectMeter
from opscope.tools.blame.search.ranking import RankLimits, Suspect, rank_by_effect

_BATCH = 128


class FollowingSearch:
    """Making it does steps 1 and 2. Then call `measure_segments` and `rank`."""

    def __init__(self, pairing: Pairing, sample: Sample, budget: MemoryBudget, progress: Progress) -> None:
        self._budget = budget
        self._progress = progress
        both = [(pairing.candidate, sample.candidate), (pairing.reference, sample.reference)]
        progress("Recording", 0, 1)
        recordings = [
            paired.side.record(paired.outputs, inputs) if isinstance(paired.side, OpaqueSide) else None
            for paired, inputs in both
        ]
        # Step through the side that has a graph of its own, or else the candidate if that can be done.
        steps_candidate = recordings[0] is None or (
            recordings[1] is not None and recordings[0].replay is not None
        )
        self.steps_reference = not steps_candidate
        (paired, inputs), own = both[self.steps_reference], recordings[self.steps_reference]
        recording = recordings[steps_candidate]
        assert recording is not None
        self.recording: Recording = recording
        self.own_recording = own
        """The stepped side's, if it is a module."""
        self.stepped = (
            _replayed(own) if own else ComparedGraph(paired.side, paired.graph, [inputs], paired.outputs)
        )
        self.rounded_inputs: dict[Value, Data] = {}
        """The inputs that the other side quantizes, as they were. They are replaced, or all would inherit."""
        given = self.stepped.samples[0] = dict(self.stepped.samples[0])
        for value, data in given.items():
            if value.name in recording.rounded_inputs:
                self.rounded_inputs[value] = data
                given[value] = recording.rounded_inputs[value.name].astype(data.dtype)
        self.index = RecordingIndex(recording)
        self._outputs = {
            value: other for value, other in zip(self.stepped.outputs, recording.outputs) if other
        }
        options = {value: Option(other) for value, other in self._outputs.items()}
        self.follower = Follower(self.stepped, self.index, options, budget, progress)
        self.follower.follow()
        self.pairs = self.follower.pairs
        self.results: dict[Value, Data] = {}
        """What each segment that differs computes from the recorded values."""
        self.suspects: list[Suspect] = []
        self._effects: EffectMeter | None = None

    def cut(self, results: Sequence[Value]) -> Cut:
        """The segments of these results, side by side in one cut."""
        return self.cut_of({value.producer for value in results if value.producer}, results)

    def cut_of(self, last_nodes: set[Node], results: Sequence[Value] = ()) -> Cut:
        """These nodes, with those before them back to the nearest paired tensors."""
        operands = [value for node in sort_nodes(last_nodes) for value in node.reads()]
        starts = ValuesWhere(lambda value: value in self.pairs or value in self.stepped.samples[0])
        upstream = cut_between(starts, operands)
        return Cut(
            sort_nodes(last_nodes.union(upstream.nodes)), upstream.inputs, list(results), upstream.weights
        )

    def main_nodes(self, cut: Cut) -> list[Node]:
        """A segment's nodes without constants and shape arithmetic. The one that matters most is first."""
        side, known = self.stepped.side, self.follower.known
        last_nodes = {value.producer for value in cut.outputs}
        nodes = [
            node
            for node in cut.nodes
            if node in last_nodes
            or (
                side.varies(node)
                and (side.roles.get(node) is not Role.SHAPE or is_float_array(known.get(node.writes()[0])))
            )
        ] or cut.nodes

        def importance(node: Node) -> tuple[bool, bool, bool]:
            computes = node.graph.dialect.float_form(node).conversion == "none" and node.category != "layout"
            return node.op == "Dropout", computes and node.category == "layer", computes

        main = max(reversed(nodes), key=importance)
        return [main, *(node for node in nodes if node is not main)]

    def recorded(self, value: Value) -> Data:
        """The counterpart of a paired tensor, in its layout. An output's keeps its own shape."""
        if value in self._outputs:
            return self.recording.tensors[self._outputs[value]]
        return self.index.read(self.pairs[value].option, self.follower.known[value])

    def measure_segments(self) -> None:
        """Run each segment whose result differs from the recorded one, and make a suspect of it."""
        differing = [
            value for value, pair in self.pairs.items() if value.producer and self._may_differ(value, pair)
        ]
        differing.sort(key=lambda value: value.position)
        by_node: dict[Node, list[tuple[float, Value]]] = {}
        for start in range(0, len(differing), _BATCH):
            self._progress("Running each segment", start, len(differing))
            for value, held in self._run(differing[start : start + _BATCH]):
                data = as_real(self.stepped.side, value, held)
                error = error_between(self.recorded(value), data)
                if error > EXACT and value.producer:
                    self.results[value] = data
                    by_node.setdefault(value.producer, []).append((error, value))
        for node, errors in by_node.items():
            errors.sort(key=lambda entry: -entry[0])
            self.suspects.append(Suspect([value for _, value in errors], errors[0][0], node.position))

    def rank(self, measure: Measure, limits: RankLimits) -> list[Suspect]:
        """Return the suspects with the largest effect, worst first."""
        if self.follower.failure or not self.suspects:
            return []
        self._effects = self._effect_meter(measure)
        return rank_by_effect(self.suspects, self.effect_of, limits, self._progress)

    def effect_of(self, suspects: Sequence[Suspect]) -> float:
        """The error at the outputs that these suspects cause together."""
        assert self._effects is not None, "call rank first"
        return self._effects.effect_of([value for suspect in suspects for value in suspect.results])

    def effect_of_rounding(self, value: Value, measure: Measure) -> float:
        """The error at the outputs that the quantization of one of `rounded_inputs` causes."""
        side, outputs, rounded = self.stepped.side, self.stepped.outputs, self.stepped.samples[0]
        exact = rounded | self.rounded_inputs
        expected, actual = (side.run(outputs, inputs) for inputs in (exact, exact | {value: rounded[value]}))
        return replace(measure, masks=measure.masks[:1]).effect([expected], [actual])

    def _may_differ(self, value: Value, pair: Pair) -> bool:
        has_wrong_shape = value in self._outputs and np.shape(self.follower.known[value]) != np.shape(
            self.recorded(value)
        )
        return pair.error > EXACT or has_wrong_shape or math.isnan(pair.error)

    def _run(self, results: Sequence[Value]) -> Iterator[tuple[Value, Data]]:
        """Run segments side by side. A batch that fails is halved, and a segment that fails is left out."""
        cut, known = self.cut(results), self.follower.known
        try:
            given = {value: known[value] for value in cut.inputs}
            yield from self.stepped.side.step(cut, given)(given).items()
        except FAILURES:
            if len(results) > 1:
                yield from self._run(results[: len(results) // 2])
                yield from self._run(results[len(results) // 2 :])

    def _effect_meter(self, measure: Measure) -> EffectMeter:
        """Deviations are put into the reference if it can be run again, and else into the stepped side."""
        into_recording = not self.steps_reference and self.recording.replay is not None
        target = _replayed(self.recording) if into_recording else self.stepped
        comparison = Comparison(
            target, target, {}, replace(measure, masks=measure.masks[:1]), self._budget, self._progress
        )
        target_recording = self.recording if into_recording else self.own_recording
        if target_recording is None:
            trace = comparison.trace(target, "Observing the model")
        else:  # its tensors are in memory already
            trace = [ActivationCache(MemoryBudget(2**62), target_recording.tensors)]
        deviations, targets = Deviations(target, self._budget), {}
        for value, computed in self.results.items():
            recorded = self.recorded(value)
            if into_recording:
                targets[value] = self.pairs[value].option.value
                recorded = self.recording.tensors[targets[value]]
                if computed.size == recorded.size and value not in self._outputs:
                    computed = computed.reshape(recorded.shape)
                deviations.record(value, 0, recorded, computed)
            else:
                targets[value] = value
                side, like = self.stepped.side, self.follower.known[value]
                deviations.record(
                    value, 0, *(as_held(side, value, data, like) for data in (computed, recorded))
                )
        return EffectMeter(comparison, target, trace, deviations, targets)


def _replayed(recording: Recording) -> ComparedGraph:
    graph = recording.replay.model.graph
    return ComparedGraph(recording.replay, graph, [dict(recording.inputs)], list(graph.outputs))
