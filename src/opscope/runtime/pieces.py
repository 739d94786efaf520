"""Running a cut as several smaller ones, one after the other."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Container, Iterable, Iterator, Sequence

from opscope.analysis.cuts import Cut, cut_between, sort_nodes
from opscope.graph.model import Node, Value
from opscope.runtime.data import Data, KnownValues


def split_cut(cut: Cut, varies: Callable[[Node], bool], ends: Container[Node]) -> list[Cut]:
    """Split a cut behind each of these nodes. Each piece computes for itself the constants that it needs."""
    groups: list[list[Node]] = [[]]
    last_nodes = {value.producer for value in cut.outputs}
    for node in (node for node in cut.nodes if varies(node) or node in last_nodes):
        groups[-1].append(node)
        if node in ends:
            groups.append([])
    groups = [group for group in groups if group]
    if len(groups) < 2:
        return [cut]
    given, outputs = set(cut.inputs), set(cut.outputs)
    last_reader = {value: at for at, group in enumerate(groups) for node in group for value in node.reads()}
    pieces, known = [], set(given)
    for at, group in enumerate(groups):
        written = [value for node in group for value in node.writes()]
        operands = cut_between(known, [value for node in group for value in node.reads()])
        passed_on = [value for value in written if value not in given and last_reader.get(value, -1) > at]
        results = list(dict.fromkeys([*passed_on, *(value for value in written if value in outputs)]))
        if results:
            pieces.append(
                Cut(sort_nodes({*group, *operands.nodes}), operands.inputs, results, operands.weights)
            )
        known.update(passed_on)
    return pieces


def run_pieces(
    cut: Cut,
    pieces: Sequence[Cut],
    compute: Callable[[int, KnownValues], dict[Value, Data]],
    known: KnownValues,
) -> dict[Value, Data]:
    """The cut's outputs. `compute` runs the piece at an index. What no later piece reads is dropped."""
    given, outputs = {value: known[value] for value in cut.inputs}, set(cut.outputs)
    computed: dict[Value, Data] = {}
    for at in range(len(pieces)):
        computed |= compute(at, ChainMap(given, computed))
        needed = outputs.union(*(piece.inputs for piece in pieces[at + 1 :]))
        computed = {value: data for value, data in computed.items() if value in needed}
    return {value: computed[value] if value in computed else given[value] for value in cut.outputs}


def ends_by_weights(nodes: Iterable[Node], varies: Callable[[Node], bool], max_bytes: int) -> Iterator[Node]:
    """The nodes behind which to split, so that no piece reads much more weight than this."""
    size, previous = 0, None
    for node in filter(varies, nodes):
        constants = [value for value in node.reads() if not (value.producer and varies(value.producer))]
        found = cut_between((), constants)
        stored = (*found.weights, *(value for inner in found.nodes for value in inner.writes()))
        own = sum(value.weight.nbytes for value in stored if value.weight)
        if previous is not None and size and size + own > max_bytes:
            yield previous
            size = 0
        size, previous = size + own, node
