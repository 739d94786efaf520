"""Finding blocks that repeat back to back in a list of nodes, with no help from names.

Nodes are referred to by their index in that list.
"""

from __future__ import annotations

import operator
import re
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import accumulate, groupby
from typing import NamedTuple

from opscope.graph.model import Node

_MIN_NODES = 6
"""The fewest nodes that a repeat covers."""
_MAX_PERIODS = 16
"""How many block lengths are tried."""
_NGRAM_LENGTHS = (2, 6, 24)
"""The lengths of the operator sequences whose recurrences suggest those block lengths."""
_LONG_STACK_BLOCKS = 8
_MAX_LONG_STACKS = 64


@dataclass(frozen=True, slots=True)
class Repeat:
    """`count` blocks of `period` nodes each, back to back from the index `start`."""

    start: int
    period: int
    count: int

    @property
    def node_count(self) -> int:
        """The number of nodes in all the blocks."""
        return self.period * self.count

    @property
    def end(self) -> int:
        """The index after the last block."""
        return self.start + self.node_count

    @property
    def block_starts(self) -> range:
        """The index of each block's first node."""
        return range(self.start, self.end, self.period)


class _Stretch(NamedTuple):
    """A range of nodes whose operators repeat with a period. Whether the edges do is not yet checked."""

    period: int
    start: int
    end: int

    @property
    def length(self) -> int:
        """The number of nodes."""
        return self.end - self.start


class IndexedNodes:
    """Nodes in dependency order, reduced to their operators and the edges among them."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        index_of: dict[Node | None, int] = {node: index for index, node in enumerate(nodes)}
        self.ops = [node.op for node in nodes]
        self.ops_with_shapes = [(node.op, *_matrix_shapes(node)) for node in nodes]
        self.producers = [
            [index_of[value.producer] for value in node.reads() if value.producer in index_of]
            for node in nodes
        ]

    def live_counts(self) -> list[int]:
        """For each index, how many earlier nodes have a result that is still needed there or later."""
        last_uses = list(range(len(self.ops)))
        for index, producers in enumerate(self.producers):
            for producer in producers:
                last_uses[producer] = max(last_uses[producer], index)
        changes = [0] * (len(last_uses) + 1)
        for index, last_use in enumerate(last_uses):
            changes[index + 1] += 1
            changes[last_use + 1] -= 1
        return list(accumulate(changes))

    def is_chained(self, repeat: Repeat) -> bool:
        """Whether each block feeds the next. Unrelated nodes that merely stand together do not."""
        for start in repeat.block_starts[1:]:
            previous_start = start - repeat.period
            block = self.producers[start : start + repeat.period]
            if not any(previous_start <= producer < start for producers in block for producer in producers):
                return False
        return True

    def inner_edges(self, start: int, length: int) -> list[list[int]]:
        """For each node of a block, its producers inside the block, counted from the block's start."""
        block = range(start, start + length)
        return [
            [producer - start for producer in self.producers[index] if producer in block] for index in block
        ]


def find_repeats(nodes: IndexedNodes) -> list[Repeat]:
    """Find the runs of blocks with the same operators and inner edges. Where two overlap, the longer wins."""
    live_counts = nodes.live_counts()
    is_taken = bytearray(len(nodes.ops))
    repeats = []
    # First blocks whose weights have the same shapes too; then, in what is left, any.
    for keys in (nodes.ops_with_shapes, nodes.ops):
        if is_taken.count(0) < _MIN_NODES:
            break
        for stretch in _find_periodic_stretches(keys):
            for free_stretch in _free_parts(stretch, is_taken):
                for repeat in _repeats_in(free_stretch, nodes, live_counts):
                    is_taken[repeat.start : repeat.end] = b"\x01" * repeat.node_count
                    repeats.append(repeat)
    return sorted(repeats, key=lambda repeat: repeat.start)


def _matrix_shapes(node: Node) -> list[tuple[int, ...]]:
    """The shapes of the node's weights that have two or more axes."""
    return [
        value.weight.shape
        for value in node.inputs
        if value is not None and value.weight and len(value.weight.shape) > 1
    ]


def _find_periodic_stretches(keys: Sequence[Hashable]) -> list[_Stretch]:
    """Find the stretches of two or more periods. Those whose whole blocks cover the most come first."""
    stretches = []
    for period in _likely_periods(keys):
        # One byte for each node, so that a regular expression can find the runs of matches quickly.
        recurs = bytes(map(operator.eq, keys, keys[period:]))
        for match in re.finditer(rb"\x01+", recurs):
            if len(match[0]) >= max(period, _MIN_NODES - period):
                stretches.append(_Stretch(period, match.start(), match.end() + period))
    stacks = [stretch for stretch in stretches if stretch.length >= _LONG_STACK_BLOCKS * stretch.period]
    stacks = stacks[:_MAX_LONG_STACKS]
    stretches = [stretch for stretch in stretches if not _is_pair_of_stacks(stretch, stacks)]
    return sorted(
        stretches, key=lambda stretch: (-(stretch.length // stretch.period * stretch.period), stretch)
    )


def _is_pair_of_stacks(stretch: _Stretch, stacks: list[_Stretch]) -> bool:
    """Whether the stretch has just two blocks, and over half a block of it lies in one long stack.

    Two long stacks of one block, with a step between them, would also pass for a pair of huge blocks.
    """
    if stretch.length >= 3 * stretch.period:
        return False
    overlaps = (min(stretch.end, stack.end) - max(stretch.start, stack.start) for stack in stacks)
    return any(2 * overlap > stretch.period for overlap in overlaps)


def _likely_periods(keys: Sequence[Hashable]) -> list[int]:
    """The distances at which short sequences of keys recur, the most frequent first."""
    votes: Counter[int] = Counter()
    for length in _NGRAM_LENGTHS:
        ngrams = zip(*(keys[offset:] for offset in range(length)))
        last_seen: dict[int, int] = {}
        for index, ngram in enumerate(map(hash, ngrams)):
            if ngram in last_seen:
                votes[index - last_seen[ngram]] += 1
            last_seen[ngram] = index
    return [period for period, _ in votes.most_common(_MAX_PERIODS)]


def _free_parts(stretch: _Stretch, is_taken: bytearray) -> list[_Stretch]:
    """The parts of a stretch that no repeat has taken yet."""
    period, start, end = stretch
    free_runs = re.finditer(rb"\x00+", bytes(is_taken[start:end]))
    return [_Stretch(period, start + run.start(), start + run.end()) for run in free_runs]


def _repeats_in(stretch: _Stretch, nodes: IndexedNodes, live_counts: list[int]) -> list[Repeat]:
    """Cut a stretch into blocks, and keep the runs of chained blocks that have the same inner edges."""
    period = stretch.period
    count, slack = divmod(stretch.length, period)
    if count < 2:
        return []
    # A block could begin anywhere in the slack. Choose where the fewest values cross between blocks; on a
    # tie the last, as what precedes a stack (a normalization, say) tends to look like a block's end.
    possible_starts = range(stretch.start, stretch.start + slack + 1)
    first_start = min(reversed(possible_starts), key=lambda start: live_counts[start + period])
    block_starts = Repeat(first_start, period, count).block_starts
    repeats = []
    for _, group in groupby(block_starts, key=lambda start: nodes.inner_edges(start, period)):
        starts = list(group)
        repeat = Repeat(starts[0], period, len(starts))
        if repeat.count > 1 and repeat.node_count >= _MIN_NODES and nodes.is_chained(repeat):
            repeats.append(repeat)
    return repeats
