"""The staged executor: runs a list of nodes a stage at a time, and holds only the results still needed."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping, Sequence
from typing import NamedTuple

from opscope.graph.model import Node, Value
from opscope.runtime.data import Data, KnownValues


class Stage(NamedTuple):
    """The next few nodes of a list, and the function that computes their results from known values."""

    node_count: int
    run: Callable[[KnownValues], dict[Value, Data]]


class StageResults(NamedTuple):
    """What one stage has computed for one sample."""

    sample: int
    values: dict[Value, Data]
    share_done: float
    """The share of all nodes that has run, from 0 to 1."""


class Schedule:
    """Nodes in dependency order, and how long each value is needed."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        self.nodes = nodes
        self._last_read = {value: index for index, node in enumerate(nodes) for value in node.reads()}

    def keep_to_the_end(self, values: Iterable[Value]) -> None:
        """Never drop these values."""
        self._last_read |= dict.fromkeys(values, len(self.nodes))

    def is_needed(self, value: Value, nodes_done: int) -> bool:
        """Whether the value is still needed once so many of the nodes have run."""
        return self._last_read.get(value, -1) >= nodes_done

    def run(
        self, stages: Iterable[Stage], samples: Sequence[MutableMapping[Value, Data]], keep_all: bool = False
    ) -> Iterator[StageResults]:
        """Run each stage on each sample. The stages must cover the nodes, in order.

        A sample starts with the inputs. Results are added to it, and removed again after their last reader
        unless `keep_all` is set. The next stage is taken only once the one before has run.
        """
        nodes_done = 0
        added: list[list[Value]] = [[] for _ in samples]
        for stage in stages:
            nodes_done += stage.node_count
            for number, known in enumerate(samples):
                results = stage.run(known)
                if keep_all:
                    known.update(results)
                else:
                    added[number] = self._exchange(known, added[number], results, nodes_done)
                yield StageResults(number, results, nodes_done / len(self.nodes))

    def _exchange(
        self,
        known: MutableMapping[Value, Data],
        added: list[Value],
        results: Mapping[Value, Data],
        nodes_done: int,
    ) -> list[Value]:
        """Drop the added values that are dead, add the results that are not, and return what is added now."""
        live = []
        for value in added:
            if self.is_needed(value, nodes_done):
                live.append(value)
            else:
                del known[value]
        for value, data in results.items():
            if self.is_needed(value, nodes_done):
                known[value] = data
                live.append(value)
        return live
