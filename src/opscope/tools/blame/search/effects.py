"""What the reference's outputs become when some of its tensors deviate as the candidate's do."""

from __future__ import annotations

import math
from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from opscope.analysis.cuts import ValuesWhere, cut_between
from opscope.graph.dtypes import dtype_of, is_float
from opscope.graph.model import Node, Value
from opscope.onnx_edit.taps import add_taps, offset_type
from opscope.runtime.activations import Shelf
from opscope.runtime.data import Data
from opscope.runtime.errors import RunError
from opscope.runtime.metrics import MASKED, relative_error
from opscope.runtime.onnx.runner import Program
from opscope.tools.blame.comparison import Case, Party

_LONGEST_STAGE = 600
_NO = np.array(False)

Change = tuple[Data, Data]
"""An offset to add, and the elements for which it is the value itself."""


class Deviations:
    """Offsets, so that several can act at once: a replaced tensor would erase what comes from upstream."""

    def __init__(self, case: Case) -> None:
        self._offsets = [Shelf(case.store) for _ in case.reference.samples]
        self._replaced = [Shelf(case.store) for _ in case.reference.samples]
        self.unfit: list[dict[Value, float]] = [{} for _ in case.reference.samples]
        """The errors of results that cannot be put in, such as those of another shape."""

    def record(self, key: Value, sample: int, expected: Data, found: Data) -> None:
        """`found` is None if it equals `expected`."""
        self._offsets[sample].discard(key)
        self._replaced[sample].discard(key)
        self.unfit[sample].pop(key, None)
        if found is None:
            return
        is_array = isinstance(expected, np.ndarray) and isinstance(found, np.ndarray)
        if not is_array or expected.shape != found.shape or not (dtype := offset_type(dtype_of(expected))):
            self.unfit[sample][key] = relative_error(expected, found)
            return
        if dtype == "bool":
            self._offsets[sample][key] = np.asarray(expected != found)
            return
        with np.errstate(all="ignore"):
            offset = np.asarray(found.astype(dtype, copy=False) - expected.astype(dtype, copy=False))
            if is_float(dtype) and (replaced := ~np.isfinite(offset) | (expected <= MASKED)).any():
                offset = np.where(replaced, found.astype(dtype), offset)
                self._replaced[sample][key] = np.asarray(replaced)
        self._offsets[sample][key] = offset

    def change(self, keys: Iterable[Value], sample: int) -> Change | None:
        """Of several results that stand for one tensor."""
        total: Change | None = None
        for key in (key for key in keys if key in self._offsets[sample]):
            offset, replaced = self._offsets[sample][key], self._replaced[sample].get(key, _NO)
            if total is not None:
                with np.errstate(all="ignore"):
                    offset = np.where(replaced, offset, np.where(total[1], total[0], total[0] + offset))
                replaced = np.asarray(replaced | total[1])
            total = offset, replaced
        return total


@dataclass(slots=True)
class _Stage:
    nodes: list[Node]
    outputs: list[Value]
    reads: set[Value]
    taps: list[Value]
    program: Program | None = None
    inlets: dict[Value, tuple[str, str | None]] | None = None
    idle: dict[str, Data] | None = None


class Injector:
    """The traced model, compiled once, with an inlet at each tensor that may deviate."""

    def __init__(
        self,
        case: Case,
        party: Party,
        truth: list[Shelf],
        deviations: Deviations,
        targets: Mapping[Value, Value],
    ) -> None:
        """`targets` leads from the keys of `deviations` to the party's tensors."""
        self._case, self._party, self._truth = case, party, truth
        self._deviations, self._targets = deviations, targets
        self._expected = party.results(truth)
        self._stages = self._plan(set(targets.values()))

    def effect(self, keys: Sequence[Value]) -> float:
        unfit = [errors[key] for errors in self._deviations.unfit for key in keys if key in errors]
        by_target: dict[Value, list[Value]] = {}
        for key in keys:
            by_target.setdefault(self._targets[key], []).append(key)
        try:
            found = [self._run(by_target, sample) for sample in range(len(self._truth))]
        except RunError:  # such as an index that is now out of range
            return math.inf
        return max([self._case.error(self._expected, found), *unfit])

    def _run(self, by_target: Mapping[Value, list[Value]], sample: int) -> list[Data]:
        truth = self._truth[sample]
        changed: dict[Value, Data] = {}
        for value in self._party.samples[sample].keys() & by_target.keys():
            if change := self._deviations.change(by_target[value], sample):
                changed[value] = _applied(truth[value], change)
        for number, stage in enumerate(self._stages):
            changes = {
                v: c
                for v in stage.taps
                if v in by_target and (c := self._deviations.change(by_target[v], sample))
            }
            if stage.outputs and (changes or not stage.reads.isdisjoint(changed)):
                changed |= self._run_stage(stage, ChainMap(changed, truth), changes)
            changed = {
                value: held for value, held in changed.items() if self._last_use.get(value, -1) > number
            }
        return [changed.get(value, held) for value, held in zip(self._party.outputs, self._expected[sample])]

    def _run_stage(
        self, stage: _Stage, known: Mapping[Value, Data], changes: Mapping[Value, Change]
    ) -> dict[Value, Data]:
        if stage.program is None or stage.inlets is None or stage.idle is None:
            runner, truth = self._party.side.observed, self._truth[0]
            inside = set(stage.nodes)
            cut = cut_between(ValuesWhere(lambda v: v in truth and v.producer not in inside), stage.outputs)
            draft = runner.draft_cut(cut, truth)
            tapped = {value: dtype_of(truth[value]) for value in stage.taps if value in draft.names.written}
            inlets, stage.idle = add_taps(draft.proto, {draft.names.written[v]: d for v, d in tapped.items()})
            stage.inlets = {value: inlets[draft.names.written[value]] for value in tapped}
            stage.program = runner.compile(cut, draft)
        feeds = dict(stage.idle)
        for value in changes.keys() & stage.inlets.keys():
            feeds |= {name: held for name, held in zip(stage.inlets[value], changes[value]) if name}
        return stage.program.run(known, feeds)

    def _plan(self, tapped: set[Value]) -> list[_Stage]:
        """Only what is downstream of an inlet ever has to run."""
        truth = self._truth[0]
        tapped = {
            v for v in tapped if isinstance(held := truth.get(v), np.ndarray) and offset_type(dtype_of(held))
        }
        moving = set(tapped)
        model = self._party.side.model
        sizes_may_change = (
            not all(is_float(dtype_of(truth[value])) for value in tapped)
            or any(node.subgraphs or node.category in ("call", "other") for node in self._party.graph.nodes)
            or bool(model.dialect.data_dependent_sizes(model))
        )
        groups: list[list[Node]] = [[]]
        size = 0
        for node in cut_between(self._party.samples[0], self._party.outputs).nodes:
            results = node.writes()
            is_idle = (node.category == "shape" and not sizes_may_change) or moving.isdisjoint(node.reads())
            if is_idle and moving.isdisjoint(results):
                continue
            if len(groups[-1]) == _LONGEST_STAGE or size > self._case.store.stage_bytes:
                groups.append([])
                size = 0
            moving.update(results)
            groups[-1].append(node)
            size += sum(max(shelf.nbytes(v) for shelf in self._truth) for v in results if v in tapped)
        self._last_use = {v: at for at, group in enumerate(groups) for node in group for v in node.reads()}
        self._last_use |= dict.fromkeys(self._party.outputs, len(groups))
        stages = []
        for at, group in enumerate(groups):
            made = [value for node in group for value in node.writes()]
            outputs = [value for value in made if value in truth and self._last_use.get(value, -1) > at]
            reads = {value for node in group for value in node.reads()}
            stages += [_Stage(group, outputs, reads, [value for value in made if value in tapped])]
        return stages


def _applied(held: Data, change: Change) -> Data:
    offset, replaced = change
    with np.errstate(all="ignore"):
        moved = held ^ offset if held.dtype == bool else held + offset
        return np.where(replaced, offset, moved).astype(held.dtype)
