"""The candidate in segments between aligned tensors, each run on the reference's values."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from opscope.analysis.align.alignment import Alignment
from opscope.analysis.cuts import Cut, cut_between, in_order
from opscope.formats.onnx.operators.operands import stored_numbers
from opscope.formats.onnx.operators.quantized import scale_of_codes
from opscope.graph.dtypes import dtype_of, is_float, is_integer, numpy_dtype
from opscope.graph.model import Value
from opscope.onnx_edit.precision import LARGEST
from opscope.runtime.activations import Shelf
from opscope.runtime.data import Data
from opscope.runtime.errors import FAILURES
from opscope.runtime.metrics import MASKED, identical, relative_error
from opscope.tools.blame.comparison import Case, Outputs, Party
from opscope.tools.blame.search.effects import Deviations

_BATCH = 256
CLEARLY = 4
"""One error is clearly below another if it is this many times smaller."""


@dataclass(slots=True)
class Local:
    """What one segment makes of the reference's values."""

    errors: dict[Value, float]
    """Against each tensor of the reference that its result may stand for."""
    differs: bool = False
    misshapen: bool = False


def trace(case: Case, party: Party, task: str) -> tuple[list[Shelf], Outputs]:
    """All of a party's tensors, and its outputs when nothing is fused."""
    shelves = party.shelves(case.store)
    for _, _, share in party.side.sweep(party.outputs, shelves, case.store, keep=True):
        case.progress(task, int(100 * share), 100)
    return shelves, party.results(shelves)


class Segments:
    """A segment is named by its result. It reaches back to the nearest aligned tensors."""

    def __init__(self, case: Case, alignment: Alignment, truth: list[Shelf], reshaped: bool) -> None:
        """`truth` is the reference's trace. `reshaped` says that an output has the wrong shape."""
        self.case, self.alignment, self.truth, self.reshaped = case, alignment, truth, reshaped
        self.side = case.candidate.side
        self.pairs: dict[Value, Value] = {}
        self.dtypes: dict[Value, str] = {}
        self.codes: dict[Value, tuple[float, float]] = {}
        """Scale and zero point of the candidate's integer tensors that stand for floats."""
        self.inherited: dict[Value, dict[Value, float]] = {}
        """The errors when the candidate runs by itself, for each usable counterpart."""
        self.overflowing: set[Value] = set()
        self.locals: dict[Value, Local] = {}
        self.deviations = Deviations(case)
        self.observed = self._run_freely()
        for value, errors in self.inherited.items():
            self.pairs[value] = best_option(errors)

    def error(self, value: Value) -> float:
        local = self.locals.get(value)
        return local.errors.get(self.pairs[value], 0) if local and value in self.pairs else 0

    def fed(self, sample: int, without: Collection[Value] = ()) -> Mapping[Value, Data]:
        return _Fed(self, sample, without)

    def cut(self, values: Sequence[Value], without: Collection[Value] = ()) -> Cut:
        """The segments of these results, side by side."""
        heads = {value.producer for value in values if value.producer}
        below = cut_between(
            self.fed(0, without), [value for node in in_order(heads) for value in node.reads()]
        )
        return Cut(in_order(heads.union(below.nodes)), below.inputs, list(values), below.weights)

    def reference_cut(self, values: Sequence[Value], partners: Collection[Value]) -> Cut:
        """The reference's side of a segment. `partners` are all its aligned tensors."""
        results = list(dict.fromkeys(self.pairs[value] for value in values))
        given = {self.pairs.get(v) or self.case.inputs.get(v) for v in self.cut(values).inputs}
        heads = {value.producer for value in results if value.producer and value not in given}
        passed = [value for value in results if value.producer not in heads]
        below = cut_between(
            partners, [*passed, *(value for node in in_order(heads) for value in node.reads())]
        )
        return Cut(in_order(heads.union(below.nodes)), below.inputs, results, below.weights)

    def partners(self) -> set[Value]:
        return {*self.pairs.values(), *self.case.reference.samples[0]}

    def numbers(self, value: Value, held: Data) -> Data:
        """A result of the candidate in the reference's terms."""
        if value not in self.codes:
            return held
        scale, zero = self.codes[value]
        return (held.astype(np.float32) - np.float32(zero)) * np.float32(scale)

    def measure(self, values: Iterable[Value]) -> None:
        ordered = sorted(values, key=lambda value: value.position)
        done = 0
        for batch in self._batches(ordered):
            self.case.progress("Running each segment", done, len(ordered))
            for value in batch:
                self.locals.pop(value, None)
            self.locals |= self.trial(batch, record=True)
            done += len(batch)

    def trial(
        self, values: list[Value], without: Collection[Value] = (), record: bool = False
    ) -> dict[Value, Local]:
        """Leaves out segments that fail. The candidate computes the aligned tensors of `without` itself."""
        found = {value: Local(dict.fromkeys(self.inherited[value], 0.0)) for value in values}
        try:
            cut = self.cut(values, without)
            runner = self.side.observed
            program = runner.compile(cut, runner.draft_cut(cut, self._stand_ins(cut, without)))
            for sample in range(len(self.truth)):
                for value, held in program.run(self.fed(sample, without)).items():
                    self._compare(value, self.numbers(value, held), sample, found[value], record)
        except FAILURES:
            half = len(values) // 2
            halves = (values[:half], values[half:]) if half else ()
            return {v: local for part in halves for v, local in self.trial(part, without, record).items()}
        return found

    def _stand_ins(self, cut: Cut, without: Collection[Value]) -> dict[Value, Data]:
        """A draft needs only its inputs' types, and fetching the values is dear."""
        fed = self.fed(0, without)
        return {
            v: np.empty(0, numpy_dtype(self.dtypes[v])) if v in self.dtypes else fed[v]
            for v in cut.inputs
            if v in fed
        }

    def _only_moves(self, value: Value, expected: Data, held: Data) -> bool:
        """Whether a rearrangement merely passes on the rounding of what it was given."""
        node, dtype = value.producer, self.dtypes.get(value)
        if node is None or node.category != "layout" or not self.side.narrow_type(value, dtype):
            return False
        sources = [given for given in node.reads() if is_float(self.dtypes.get(given) or given.type.dtype)]
        return all(given in self.pairs for given in sources) and identical(
            self.side.adopt(value, expected, dtype), held
        )

    def _compare(self, value: Value, held: Data, sample: int, local: Local, record: bool) -> None:
        for option, before in local.errors.items():
            expected = self.truth[sample][option]
            is_same = identical(expected, held) or self._only_moves(value, expected, held)
            if not is_same:
                local.errors[option] = max(before, relative_error(expected, held, spare_masks=True))
            if option is self.pairs[value]:
                local.differs |= not is_same
                local.misshapen |= isinstance(held, np.ndarray) and held.shape != np.shape(expected)
                if record:
                    self.deviations.record(value, sample, expected, None if is_same else held)

    def _batches(self, values: list[Value]) -> Iterator[list[Value]]:
        batch: list[Value] = []
        size = 0
        for value in values:
            batch.append(value)
            size += 2 * max(shelf.nbytes(self.pairs[value]) for shelf in self.truth)  # given and returned
            if len(batch) == _BATCH or size > self.case.store.stage_bytes:
                yield batch
                batch, size = [], 0
        yield from [batch] * bool(batch)

    def _run_freely(self) -> Outputs:
        """Learns the candidate's types, and which proposed counterparts can be compared at all."""
        party = self.case.candidate
        ends = set(party.outputs)
        outputs = [dict(known) for known in party.samples]
        shelves = party.shelves(self.case.store)
        for sample, results, share in self.side.sweep(party.outputs, shelves, self.case.store, keep=False):
            self.case.progress("Observing the candidate", int(100 * share), 100)
            outputs[sample] |= {value: results[value] for value in ends.intersection(results)}
            for value, held in results.items():
                if isinstance(held, np.ndarray):
                    self.dtypes[value] = dtype_of(held)
                if value in self.alignment.tensors and (sample == 0 or value in self.inherited):
                    self._weigh_options(value, held, sample, value in ends)
        for shelf in shelves:
            shelf.clear()
        return party.results(outputs)

    def _weigh_options(self, value: Value, held: Data, sample: int, is_output: bool) -> None:
        match = self.alignment.tensors[value]
        errors = self.inherited.pop(value, None) or dict.fromkeys(match.options, 0.0)
        usable = {}
        for option, before in errors.items():
            expected: Data = self.truth[sample].get(option)
            if option not in self.truth[sample] or not (is_output or self._same_kind(value, held, expected)):
                continue
            if not is_output and held.shape != expected.shape and not (self.reshaped and match.sure):
                continue
            error = max(before, relative_error(expected, self.numbers(value, held), spare_masks=True))
            # Sizes and indices that only perhaps correspond would make nonsense of what reads them.
            if match.sure or not error or is_float(dtype_of(expected)):
                usable[option] = error
                narrow = self.side.narrow_type(value, self.dtypes.get(value))
                if narrow and error and overflow(expected, narrow):
                    self.overflowing.add(value)
        if usable:
            self.inherited[value] = usable

    def _same_kind(self, value: Value, held: Data, expected: Data) -> bool:
        if not isinstance(held, np.ndarray) or not isinstance(expected, np.ndarray):
            return False
        theirs, ours = dtype_of(held), dtype_of(expected)
        if is_integer(theirs) and is_float(ours) and (stored := scale_of_codes(value)):
            scale, zero = ((stored_numbers(given) or [0])[0] for given in stored)
            self.codes[value] = (scale, zero)
            return bool(scale) and held.dtype.kind in "iu"
        if is_float(ours):
            return is_float(theirs) and {ours, theirs} <= {"float32", "float64", *LARGEST}
        return {ours, theirs} <= {"int32", "int64"} or (ours == theirs and held.dtype.kind in "biu")


class _Fed(Mapping[Value, Data]):
    """The candidate's inputs, and the reference's values for its aligned tensors."""

    def __init__(self, segments: Segments, sample: int, without: Collection[Value]) -> None:
        self._segments, self._sample, self._without = segments, sample, without
        self._given = segments.case.candidate.samples[sample]

    def __contains__(self, value: object) -> bool:
        return value in self._given or (value in self._segments.pairs and value not in self._without)

    def __getitem__(self, value: Value) -> Data:
        segments = self._segments
        if value in self._given:
            return self._given[value]
        held = segments.truth[self._sample][segments.pairs[value]]
        if value in segments.codes:
            scale, zero = segments.codes[value]
            limits = np.iinfo(segments.dtypes[value])
            held = (np.rint(held / np.float32(scale)) + zero).clip(limits.min, limits.max)
        return segments.side.adopt(value, held, segments.dtypes.get(value))

    def __iter__(self) -> Iterator[Value]:
        return (value for value in (*self._given, *self._segments.pairs) if value in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)


def best_option(errors: Mapping[Value, float], likeliest: Value | None = None) -> Value:
    """The likeliest, unless the values speak clearly for another."""
    likeliest = likeliest or next(iter(errors))
    closest = min(errors, key=errors.__getitem__)
    return closest if CLEARLY * errors[closest] < errors[likeliest] else likeliest


def overflow(held: Data, dtype: str) -> float:
    """The largest magnitude if the type cannot hold it, else 0. Masks do not count."""
    if not isinstance(held, np.ndarray) or not is_float(dtype_of(held)):
        return 0
    wide = held.astype(np.float32, copy=False)
    largest = float(np.max(np.abs(wide), initial=0, where=(wide > MASKED) & (wide < math.inf)))
    return largest if largest > LARGEST[dtype] else 0
