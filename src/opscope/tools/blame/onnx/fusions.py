"""Finding the nodes that go wrong only when the runtime optimizes them together.

Observing a tensor undoes the fusion around it. So windows of the graph are compiled as the user would
run them, with only their ends exposed, and are halved for as long as they still deviate.
"""

from __future__ import annotations

import heapq
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from opscope.analysis.cuts import Cut, cut_between
from opscope.analysis.roles import Role
from opscope.formats.onnx.types import write_type
from opscope.graph.model import Node, Value
from opscope.runtime.activations import Shelf
from opscope.runtime.data import Data, type_of
from opscope.runtime.errors import FAILURES
from opscope.runtime.metrics import identical, relative_error
from opscope.runtime.onnx.backend import OPTIMIZATIONS
from opscope.runtime.onnx.runner import Runner
from opscope.tools.blame.comparison import Case, Party
from opscope.tools.blame.onnx.reasons.saturation import saturation_reason
from opscope.tools.blame.result import Reason
from opscope.tools.blame.search.effects import Deviations, Injector
from opscope.tools.blame.search.faulty_segment import Excerpt, Lead
from opscope.tools.blame.search.ranking import Suspect, rank

_SMALL_WINDOW = 40
_NOISE = 1e-5


@dataclass(frozen=True, slots=True)
class Window:
    nodes: list[Node]
    error: float


class Windows:
    def __init__(self, case: Case, party: Party, truth: list[Shelf], sample: int) -> None:
        """`truth` is the party's own trace. The search uses one sample."""
        self._case, self._party, self._truth, self._sample = case, party, truth, sample
        roles = party.side.roles
        needed = cut_between(party.samples[0], party.outputs).nodes
        self._nodes = [node for node in needed if roles.get(node, Role.COMPUTE) is Role.COMPUTE]
        self._computing = set(self._nodes)

    def search(self, most: int) -> list[Window]:
        whole = self._error(self._nodes)
        least = max(_NOISE, min(whole, 1) / 50)
        pending = [(-whole, 0, len(self._nodes))]
        found: list[Window] = []
        while pending and len(found) < most and -pending[0][0] > least:
            self._case.progress("Bisecting the optimized model", len(found), most)
            negated, start, end = heapq.heappop(pending)
            middle = (start + end) // 2
            spans = ((start, middle), (middle, end)) if end - start > 1 else ()
            halves = [(-self._error(self._nodes[slice(*span)]), *span) for span in spans]
            enough = min(-negated, 1) / 4
            if all(-half[0] < enough for half in halves):  # it takes nodes of both
                found.append(self._shrink(self._nodes[start:end], enough))
            for half in halves:
                heapq.heappush(pending, half)
        return found

    def cut(self, nodes: Sequence[Node]) -> Cut:
        """With the shape arithmetic and constants that the nodes need, as fusions look for those."""
        inside, ends = set(nodes), set(self._party.outputs)
        results = [
            value
            for node in nodes
            for value in node.writes()
            if value in ends
            or any(
                n in self._computing and n not in inside for n in (*value.consumers, *value.capturing_nodes)
            )
        ]
        stops = {
            v for node in self._nodes if node not in inside for v in node.writes() if v in self._truth[0]
        }
        return cut_between(stops.union(self._party.samples[0]), results)

    def run(self, nodes: Sequence[Node], sample: int, runner: Runner | None = None) -> dict[Value, Data]:
        runner, truth = runner or self._party.side.as_run, self._truth[sample]
        cut = self.cut(nodes)
        draft = runner.draft_cut(cut, truth)
        for value, info in zip(cut.inputs, draft.proto.graph.input):
            if value.producer is not None and isinstance(held := truth[value], np.ndarray):
                info.ClearField("type")
                write_type(type_of(held), info.type)  # many fusions need the shapes
        try:
            return runner.compile(cut, draft).run(truth) if cut.outputs else {}
        except FAILURES:
            return {}

    def reason(self, window: Window) -> Reason:
        truth = self._truth[self._sample]

        def run(runner: Runner | None) -> dict[Value, Data]:
            return {v: held for v, held in self.run(window.nodes, self._sample, runner).items() if v in truth}

        found = run(None)
        if saturation := saturation_reason(
            self._party.side.as_run,
            lambda runner: list(run(runner).values()),
            [truth[value] for value in found],
            list(found.values()),
        ):
            return saturation
        level = self._lowest_level(window)
        when = (
            f"from the optimization level '{level}' on"
            if level not in (None, "disable")
            else "when its tensors are not observed"
        )
        return Reason("fusion", f"the runtime computes this differently {when}")

    def _lowest_level(self, window: Window) -> str | None:
        """The optimization level from which on the window deviates."""
        runner = self._party.side.as_run
        for level in OPTIMIZATIONS:
            if (
                self._error(window.nodes, runner.with_settings(replace(runner.settings, optimization=level)))
                >= min(window.error, 1) / 4
            ):
                return level
        return None

    def _error(self, nodes: Sequence[Node], runner: Runner | None = None) -> float:
        truth = self._truth[self._sample]
        results = self.run(nodes, self._sample, runner).items()
        return max(
            (relative_error(truth[v], held, spare_masks=True) for v, held in results if v in truth), default=0
        )

    def _shrink(self, nodes: list[Node], enough: float) -> Window:
        def deviates(kept: list[Node]) -> bool:
            return bool(kept) and self._error(kept) >= enough

        nodes = nodes[_most(len(nodes), lambda cut: deviates(nodes[cut:])) :]
        nodes = nodes[: len(nodes) - _most(len(nodes), lambda cut: deviates(nodes[: len(nodes) - cut]))]
        for node in list(nodes) if len(nodes) <= _SMALL_WINDOW else ():
            if deviates(others := [other for other in nodes if other is not node]):
                nodes = others
        return Window(nodes, self._error(nodes))


def _most(limit: int, holds: Callable[[int], bool]) -> int:
    """The largest number below the limit for which it holds, by halving. It is taken to hold for 0."""
    low, high = 0, limit
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if holds(middle) else (low, middle)
    return low


def fusion_leads(
    case: Case, party: Party, truth: list[Shelf], sample: int, most: int, least_effect: float
) -> list[Lead]:
    """The nodes of a party that deviate, when optimized, from their own results when observed."""
    windows = Windows(case, party, truth, sample)
    deviations = Deviations(case)
    found = {}
    # A part of a window may be fused in another way. A tensor is put down to the worst window that spoils it.
    claimed: set[Value] = set()
    for window in sorted(windows.search(3 * most), key=lambda window: -window.error):
        spoiled: dict[Value, None] = {}
        for number, shelf in enumerate(truth):
            for value, held in windows.run(window.nodes, number).items():
                if value in shelf and value not in claimed and not identical(shelf[value], held):
                    deviations.record(value, number, shelf[value], held)
                    spoiled[value] = None
        if spoiled:
            claimed.update(spoiled)
            found[Suspect(list(spoiled), window.error, window.nodes[0].position)] = window
    injector = Injector(case, party, truth, deviations, {v: v for suspect in found for v in suspect.results})

    def effect(group: list[Suspect]) -> float:
        return injector.effect([value for suspect in group for value in suspect.results])

    leads = []
    tested = partial(case.progress, "Measuring effects")
    for suspect in rank(list(found), effect, most, least_effect, tested):
        window = found[suspect]
        cut = windows.cut(window.nodes)
        excerpt = Excerpt(party, cut, {value: truth[sample][value] for value in cut.inputs})
        heaviest = max(window.nodes, key=lambda node: node.category == "layer")
        nodes = [
            heaviest,
            *(
                n
                for n in cut.nodes
                if n is not heaviest
                and n.category != "constant"
                and party.side.roles.get(n) is not Role.SHAPE
            ),
        ]
        reasons = [windows.reason(window)]
        ends = {value: value for value in (*cut.inputs, *cut.outputs)}
        leads.append(Lead(nodes, nodes, window.error, suspect.effect or 0, reasons, excerpt, excerpt, ends))
    return leads
