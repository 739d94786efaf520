"""Pairing the steps of a model with those of its conversion, where precision and fusions may differ."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence

from opscope.analysis.align.compute_graph import ComputeGraph, Step, step_label
from opscope.analysis.align.propagation import NeighbourhoodHashes, Propagator, pairs_by_unique_key
from opscope.graph.model import Value

_WIDEST_FAN = 64
"""Proposals from one shared tensor. A mask that feeds every layer tells none of them apart."""
_REACH = 4
_GAP_STEPS = 48
_LANDMARKS = ("layer", "activation", "normalization", "pooling")


class ConversionMatcher(Propagator[Step]):
    """Pairs are kept both ways round. `inputs` and `outputs` map the second graph's to the first's."""

    rescore_margin = 0.01

    def __init__(
        self,
        first: ComputeGraph,
        second: ComputeGraph,
        inputs: Mapping[Value, Value],
        outputs: Mapping[Value, Value],
    ) -> None:
        super().__init__()
        self.first, self.second = first, second
        self.partners: dict[Step, Step] = {}
        self.twins: dict[Value, Value] = {**inputs, **{a: b for b, a in inputs.items()}}
        self.by_name: set[Step] = set()
        self._pairs: list[tuple[Step, Step]] = []
        self._hashes = NeighbourhoodHashes[Step](
            step_label, lambda step: step.feeders, lambda step: step.users
        )
        self._pair_by_names(lambda step: step.node.name)
        self._pair_by_names(lambda step: self._outline(step).result(step.node.writes()[0]).name)
        self._pair_by_weights()
        for b, a in inputs.items():
            self._propose_among(first.readers.get(a, ()), second.readers.get(b, ()))
        for b, a in outputs.items():
            last = first.source(a).producer, second.source(b).producer
            if last[0] in first.steps and last[1] in second.steps:
                self._propose_among([first.steps[last[0]]], [second.steps[last[1]]], bonus=3)
        for pair in self._pairs:
            self.propose_neighbours(*pair)
        self.propagate()
        for b, a in inputs.items():
            self._cross_gap(first.readers.get(a, ()), second.readers.get(b, ()), lambda step: step.users)
        for ours, theirs in self._pairs:  # grows as gaps are crossed
            self._cross_gap(ours.users, theirs.users, lambda step: step.users)
            self._cross_gap(ours.feeders, theirs.feeders, lambda step: step.feeders)

    def _outline(self, step: Step) -> ComputeGraph:
        return self.first if step.node in self.first.steps else self.second

    def _free(self, steps: Iterable[Step]) -> list[Step]:
        return [step for step in dict.fromkeys(steps) if step not in self.partners]

    def is_paired(self, vertex: Step) -> bool:
        return vertex in self.partners

    def pair(self, a: Step, b: Step) -> None:
        self.partners[a], self.partners[b] = b, a
        self._pairs.append((a, b))
        for ours, theirs in zip(a.node.outputs, b.node.outputs):
            if ours and theirs:
                self.twins[ours], self.twins[theirs] = theirs, ours

    def _pair_by_names(self, name_of: Callable[[Step], str]) -> None:
        """Exporters number their names, so an equal name may be chance. Most must fit for any to count."""
        first, second = (
            [(name_of(step) or None, step) for step in side.steps.values()]
            for side in (self.first, self.second)
        )
        shared = pairs_by_unique_key(first, second)
        fitting = [(a, b) for a, b in shared if a.op == b.op]
        if len(fitting) < 0.6 * len(shared):
            return
        for a, b in fitting:
            if a in self.partners or b in self.partners:
                continue
            if len(fitting) > 0.98 * len(shared) or (
                self._hashes.are_alike(a, b, 1) and self._hashes.are_alike(a, b, -1)
            ):
                self.pair(a, b)
                self.by_name.add(b)

    def _pair_by_weights(self) -> None:
        for a, b in self.sharing_weights():
            if a.op == b.op and a not in self.partners and b not in self.partners:
                self.pair(a, b)

    def sharing_weights(self) -> list[tuple[Step, Step]]:
        """Unpaired steps that are alone in reading some weight, in the second graph's order."""
        first, second = (
            [(key, step) for step in self._free(side.steps.values()) for key in side.fingerprints(step)]
            for side in (self.first, self.second)
        )
        return pairs_by_unique_key(first, second)

    def propose_neighbours(self, a: Step, b: Step) -> None:
        self._propose_among(a.feeders, b.feeders)
        for ours, theirs in zip(a.node.outputs, b.node.outputs):
            if ours and theirs:
                self._propose_among(self.first.readers.get(ours, ()), self.second.readers.get(theirs, ()))

    def _propose_among(self, ours: Iterable[Step], theirs: Iterable[Step], bonus: float = 0) -> None:
        free = self._free(ours)
        for b in (others := self._free(theirs)) if free else ():
            rivals = [a for a in free if a.op == b.op]
            twins = [other for other in others[: _WIDEST_FAN + 1] if other.op == b.op]
            for place, a in enumerate(
                rivals if len(rivals) * len(twins) <= _WIDEST_FAN and b in twins else ()
            ):
                # Siblings wait for better evidence. Failing that, the files' order decides.
                doubt = 1.5 * (len(rivals) * len(twins) > 1) + 0.02 * abs(place - twins.index(b))
                self.propose(a, b, bonus - doubt)

    def is_enough(self, score: float) -> bool:
        return score > -0.5

    def score(self, a: Step, b: Step) -> float:
        expected = [self.twins.get(source) for source in b.sources]
        readers = [self.partners.get(user) for user in b.users]
        up = sum(twin in a.sources for twin in expected) / max(len(a.sources), len(expected), 1)
        down = sum(user in a.users for user in readers) / max(len(a.users), len(readers), 1)
        clashes = sum(twin is not None and twin not in a.sources for twin in expected)
        clashes += not down and any(readers)
        clashes += a.node.category == "math" and len(a.sources) != len(b.sources)  # a bias is no residual
        in_place = any(
            reader is not None and _places(a, reader) == _places(b, user)
            for user, reader in zip(b.users, readers)
        )
        return 3 * max(up, down) + min(up, down) - 1.5 * clashes + 0.2 * in_place + self._likeness(a, b)

    def _likeness(self, a: Step, b: Step) -> float:
        """What can be said without any other pair."""
        likeness = 0.3 * self._hashes.are_alike(a, b, 0)
        likeness += 0.3 * self._hashes.hops_alike(a, b, _REACH)
        correlations = [
            float(ours @ theirs)
            for size, ours in self.first.profiles(a)
            for other_size, theirs in self.second.profiles(b)
            if (size, len(ours)) == (other_size, len(theirs))
        ]
        return likeness + (0 if not correlations else 1.5 if max(correlations) > 0.85 else -0.5)

    def _cross_gap(
        self, ours: Sequence[Step], theirs: Sequence[Step], onward: Callable[[Step], list[Step]]
    ) -> None:
        """Where the graphs part ways, as at a fused or a missing node, looks for the nearest step alike."""
        if not (self._free(ours) and self._free(theirs)):
            return
        near_a, near_b = self._nearby(ours, onward), self._nearby(theirs, onward)
        best = max(
            (
                (likeness - 0.02 * (at + other), a, b)
                for at, a in enumerate(near_a)
                for other, b in enumerate(near_b)
                if a.op == b.op
                and (likeness := self._likeness(a, b)) >= (0 if a.node.category in _LANDMARKS else 0.6)
            ),
            key=lambda found: found[0],
            default=None,
        )
        if best is not None:
            self.pair(*best[1:])
            self.propose_neighbours(*best[1:])
            self.propagate()

    def _nearby(self, start: Sequence[Step], onward: Callable[[Step], list[Step]]) -> list[Step]:
        found = self._free(start)[:_GAP_STEPS]
        for step in found:
            if len(found) < _GAP_STEPS:
                found += [other for other in self._free(onward(step)) if other not in found]
        return found[:_GAP_STEPS]


def _places(step: Step, user: Step) -> list[int]:
    return [at for at, source in enumerate(user.sources) if source.producer is step.node]
