"""Finding blocks that repeat back to back in a list of nodes, with no help from names."""

from __future__ import annotations

import operator
import re
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import accumulate, groupby

from opscope.graph.model import Node

_PERIODS_TRIED = 16
_FEWEST_NODES = 6
_STACK = 8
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
        self.sized_ops = [(node.op, *_matrix_shapes(node)) for node in nodes]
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

    def is_chained(self, repeat: Repeat) -> bool:
        """Whether each block feeds the next. Unrelated nodes that merely stand together do not."""
        return all(
            any(
                start - repeat.period <= feeder < start
                for place in range(start, start + repeat.period)
                for feeder in self.feeders[place]
            )
            for start in range(repeat.start + repeat.period, repeat.end, repeat.period)
        )

    def inner_edges(self, start: int, length: int) -> list[list[int]]:
        inside = range(start, start + length)
        return [[feeder - start for feeder in self.feeders[place] if feeder in inside] for place in inside]


def find_repeats(wiring: Wiring) -> list[Repeat]:
    """Runs of blocks with the same operators and inner edges. Where two overlap, the longer wins."""
    widths = wiring.widths()
    taken = bytearray(len(wiring.ops))
    found = []
    # First blocks whose weights have the same shapes too; then, in what is left, any.
    for tokens in (wiring.sized_ops, wiring.ops):
        for period, start, end in _periodic_stretches(tokens) if taken.count(0) >= _FEWEST_NODES else ():
            for free in list(re.finditer(rb"\x00+", bytes(taken[start:end]))):
                for repeat in _verified(wiring, widths, period, start + free.start(), start + free.end()):
                    taken[repeat.start : repeat.end] = b"\x01" * repeat.covered
                    found.append(repeat)
    return sorted(found, key=lambda repeat: repeat.start)


def _matrix_shapes(node: Node) -> list[tuple[int, ...]]:
    return [v.weight.shape for v in node.inputs if v is not None and v.weight and len(v.weight.shape) > 1]


def _periodic_stretches(tokens: Sequence[Hashable]) -> list[tuple[int, int, int]]:
    """Period, start and end of each; those that cover the most come first."""
    stretches = []
    for period in _likely_periods(tokens):
        same = bytes(map(operator.eq, tokens, tokens[period:]))
        for match in re.finditer(rb"\x01+", same):
            if len(match[0]) >= max(period, _FEWEST_NODES - period):
                stretches.append((period, match.start(), match.end() + period))
    # Two long stacks of one block, with a step between, would also pass for a pair of huge blocks.
    stacks = [(start, end) for period, start, end in stretches if end - start >= _STACK * period]
    stretches = [
        (period, start, end)
        for period, start, end in stretches
        if end - start >= 3 * period
        or not any(2 * (min(end, b) - max(start, a)) > period for a, b in stacks[:64])
    ]
    return sorted(stretches, key=lambda run: (-((run[2] - run[1]) // run[0] * run[0]), run))


def _likely_periods(ops: Sequence[Hashable]) -> list[int]:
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
    return [r for r in repeats if r.count > 1 and r.covered >= _FEWEST_NODES and wiring.is_chained(r)]
