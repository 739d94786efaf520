"""Pairing the steps of two outlines.

Names and weights give the first pairs. Each pair then vouches for its neighbours, and the best-supported
proposal is always taken next, so that one edit does not throw off the rest.
"""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from itertools import count

from opscope.analysis.align.compute_graph import Outline, Step
from opscope.graph.model import Value

_WIDEST_FAN = 64
"""Proposals from one shared tensor. A mask that feeds every layer tells none of them apart."""
_REACH = 4
_GAP_STEPS = 48
_LANDMARKS = ("layer", "activation", "normalization", "pooling")


class Matcher:
    """Pairs are kept both ways round. `inputs` and `outputs` map the second graph's to the first's."""

    def __init__(
        self, first: Outline, second: Outline, inputs: Mapping[Value, Value], outputs: Mapping[Value, Value]
    ) -> None:
        self.first, self.second = first, second
        self.partners: dict[Step, Step] = {}
        self.twins: dict[Value, Value] = {**inputs, **{a: b for b, a in inputs.items()}}
        self.by_name: set[Step] = set()
        self._pairs: list[tuple[Step, Step]] = []
        self._proposals: list[tuple[float, int, Step, Step, float]] = []
        self._order = count()
        self._pair_by_names(lambda step: step.node.name)
        self._pair_by_names(lambda step: self._outline(step).result(step.node.writes()[0]).name)
        self._pair_by_weights()
        for b, a in inputs.items():
            self._propose(first.readers.get(a, ()), second.readers.get(b, ()))
        for b, a in outputs.items():
            last = first.source(a).producer, second.source(b).producer
            if last[0] in first.steps and last[1] in second.steps:
                self._propose([first.steps[last[0]]], [second.steps[last[1]]], bonus=3)
        self._spread(0)
        for b, a in inputs.items():
            self._cross_gap(first.readers.get(a, ()), second.readers.get(b, ()), lambda step: step.users)
        for ours, theirs in self._pairs:  # grows as gaps are crossed
            self._cross_gap(ours.users, theirs.users, lambda step: step.users)
            self._cross_gap(ours.feeders, theirs.feeders, lambda step: step.feeders)

    def _outline(self, step: Step) -> Outline:
        return self.first if step.node in self.first.steps else self.second

    def _free(self, steps: Iterable[Step]) -> list[Step]:
        return [step for step in dict.fromkeys(steps) if step not in self.partners]

    def _pair(self, a: Step, b: Step) -> None:
        self.partners[a], self.partners[b] = b, a
        self._pairs.append((a, b))
        for ours, theirs in zip(a.node.outputs, b.node.outputs):
            if ours and theirs:
                self.twins[ours], self.twins[theirs] = theirs, ours

    def _pair_by_names(self, name_of: Callable[[Step], str]) -> None:
        """Exporters number their names, so an equal name may be chance. Most must fit for any to count."""
        ours, theirs = (
            _unique(side.steps.values(), lambda s: [name_of(s)]) for side in (self.first, self.second)
        )
        shared = [(ours[name], step) for name, step in theirs.items() if name and name in ours]
        fitting = [(a, b) for a, b in shared if a.op == b.op]
        if len(fitting) < 0.6 * len(shared):
            return
        for a, b in fitting:
            if a in self.partners or b in self.partners:
                continue
            if len(fitting) > 0.98 * len(shared) or (self._alike(a, b, 1) and self._alike(a, b, -1)):
                self._pair(a, b)
                self.by_name.add(b)

    def _pair_by_weights(self) -> None:
        for a, b in self.sharing_weights():
            if a.op == b.op and a not in self.partners and b not in self.partners:
                self._pair(a, b)

    def sharing_weights(self) -> list[tuple[Step, Step]]:
        """Unpaired steps that are alone in reading some weight, in the second graph's order."""
        ours, theirs = (
            _unique(self._free(side.steps.values()), side.fingerprints) for side in (self.first, self.second)
        )
        return [(ours[key], step) for key, step in theirs.items() if key in ours]

    def _spread(self, done: int) -> None:
        """From the pairs after the first `done`, until no proposal is left."""
        while True:
            for a, b in self._pairs[done:]:
                self._propose(a.feeders, b.feeders)
                for ours, theirs in zip(a.node.outputs, b.node.outputs):
                    if ours and theirs:
                        self._propose(self.first.readers.get(ours, ()), self.second.readers.get(theirs, ()))
            done = len(self._pairs)
            if not self._proposals:
                return
            negated, _, a, b, bonus = heapq.heappop(self._proposals)
            if a in self.partners or b in self.partners:
                continue
            if self._score(a, b) + bonus < -negated - 0.01:  # later pairs speak against it
                self._offer(a, b, bonus)
            else:
                self._pair(a, b)

    def _propose(self, ours: Iterable[Step], theirs: Iterable[Step], bonus: float = 0) -> None:
        free = self._free(ours)
        for b in (others := self._free(theirs)) if free else ():
            rivals = [a for a in free if a.op == b.op]
            twins = [other for other in others[: _WIDEST_FAN + 1] if other.op == b.op]
            for place, a in enumerate(
                rivals if len(rivals) * len(twins) <= _WIDEST_FAN and b in twins else ()
            ):
                # Siblings wait for better evidence. Failing that, the files' order decides.
                doubt = 1.5 * (len(rivals) * len(twins) > 1) + 0.02 * abs(place - twins.index(b))
                self._offer(a, b, bonus - doubt)

    def _offer(self, a: Step, b: Step, bonus: float) -> None:
        if (score := self._score(a, b) + bonus) > -0.5:
            heapq.heappush(self._proposals, (-score, next(self._order), a, b, bonus))

    def _score(self, a: Step, b: Step) -> float:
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
        likeness = 0.3 * self._alike(a, b, 0)
        for direction in (1, -1):
            for reach in range(1, _REACH + 1):
                if not self._alike(a, b, direction * reach):
                    break
                likeness += 0.3
        correlations = [
            float(ours @ theirs)
            for size, ours in self.first.profiles(a)
            for other_size, theirs in self.second.profiles(b)
            if (size, len(ours)) == (other_size, len(theirs))
        ]
        return likeness + (0 if not correlations else 1.5 if max(correlations) > 0.85 else -0.5)

    def _alike(self, a: Step, b: Step, reach: int) -> bool:
        return self.first.context(a, reach) == self.second.context(b, reach)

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
            self._pair(*best[1:])
            self._spread(len(self._pairs) - 1)

    def _nearby(self, start: Sequence[Step], onward: Callable[[Step], list[Step]]) -> list[Step]:
        found = self._free(start)[:_GAP_STEPS]
        for step in found:
            if len(found) < _GAP_STEPS:
                found += [other for other in self._free(onward(step)) if other not in found]
        return found[:_GAP_STEPS]


def _unique(steps: Iterable[Step], keys_of: Callable[[Step], Sequence[Hashable]]) -> dict[Hashable, Step]:
    keyed = [(key, step) for step in steps for key in keys_of(step)]
    counts = Counter(key for key, _ in keyed)
    return {key: step for key, step in keyed if counts[key] == 1}


def _places(step: Step, user: Step) -> list[int]:
    return [at for at, source in enumerate(user.sources) if source.producer is step.node]
