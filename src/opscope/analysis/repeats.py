"""Finding blocks that repeat back to back in a list of nodes, with no help from names."""

from __future__ import annotations

import operator
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, groupby

from opscope.graph.model import Node

_PERIODS_TRIED = 16
_FEWEST_NODES = 6
_LONGEST_CONTEXT = 6


@dataclass(frozen=True, slots=True)
class Repeat:
    start: int
    period: int
    count: int

    @property
    def covered(self) -> int:
        return self.period * self.count

    @property
    def end(self) -> int:
        return self.start + self.covered


class Wiring:
    """Nodes in dependency order, each with the places of the listed nodes that feed it."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        places: dict[Node | None, int] = {node: place for place, node in enumerate(nodes)}
        self.ops = [node.op for node in nodes]
        self.feeders = [[places[v.producer] for v in node.reads() if v.producer in places] for node in nodes]

    def widths(self) -> list[int]:
        """For each place, how many earlier nodes are still needed there or later."""
        last_use = list(range(len(self.ops)))
        for place, feeders in enumerate(self.feeders):
            for feeder in feeders:
                last_use[feeder] = max(last_use[feeder], place)
        changes = [0] * (len(last_use) + 1)
        for place, last in enumerate(last_use):
            changes[place + 1] += 1
            changes[last + 1] -= 1
        return list(accumulate(changes))

    def inner_edges(self, start: int, length: int) -> list[list[int]]:
        inside = range(start, start + length)
        return [[feeder - start for feeder in self.feeders[place] if feeder in inside] for place in inside]


def find_repeats(wiring: Wiring) -> list[Repeat]:
    """Runs of blocks with the same operators and the same edges inside. Where two overlap, the longer wins."""
    ops = wiring.ops
    widths = wiring.widths()
    candidates = []
    for period in _likely_periods(ops):
        same = bytes(map(operator.eq, ops, ops[period:]))
        for match in re.finditer(rb"\x01+", same):
            length = len(match[0]) + period
            if length >= max(2 * period, _FEWEST_NODES):
                candidates.append((length // period * period, period, match.start(), match.start() + length))
    taken = bytearray(len(ops))
    found = []
    for _, period, start, end in sorted(candidates, key=lambda run: (-run[0], run[1], run[2])):
        for free in list(re.finditer(rb"\x00+", bytes(taken[start:end]))):
            for repeat in _verified(wiring, widths, period, start + free.start(), start + free.end()):
                taken[repeat.start : repeat.end] = b"\x01" * repeat.covered
                found.append(repeat)
    return sorted(found, key=lambda repeat: repeat.start)


def _likely_periods(ops: list[str]) -> list[int]:
    """The distances at which short stretches of operators recur, by how much they could explain."""
    votes: Counter[int] = Counter()
    for context in (2, _LONGEST_CONTEXT, 4 * _LONGEST_CONTEXT):
        last_seen: dict[int, int] = {}
        for place, stretch in enumerate(map(hash, zip(*(ops[shift:] for shift in range(context))))):
            if stretch in last_seen:
                votes[place - last_seen[stretch]] += 1
            last_seen[stretch] = place
    return [period for period, _ in votes.most_common(_PERIODS_TRIED)]


def _verified(wiring: Wiring, widths: list[int], period: int, start: int, end: int) -> list[Repeat]:
    count, slack = divmod(end - start, period)
    if count < 2:
        return []
    # A block could begin anywhere in the slack. Choose where the least crosses between blocks; on a
    # tie the last, as what precedes a stack (a normalization, say) tends to look like a block's end.
    start += min(range(slack, -1, -1), key=lambda shift: widths[start + shift + period])
    starts = range(start, start + count * period, period)
    runs = [list(run) for _, run in groupby(starts, key=lambda at: wiring.inner_edges(at, period))]
    repeats = [Repeat(run[0], period, len(run)) for run in runs]
    return [repeat for repeat in repeats if repeat.count > 1 and repeat.covered >= _FEWEST_NODES]
