"""Each segment's local error: how far its result is off when it is fed the reference's values."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from opscope.analysis.cuts import Cut
from opscope.graph.dtypes import numpy_dtype
from opscope.graph.model import Value
from opscope.runtime.data import Data
from opscope.runtime.errors import FAILURES
from opscope.runtime.metrics import identical, relative_error
from opscope.tools.blame.search.deviations import Deviations
from opscope.tools.blame.search.segments import Segments

_MAX_BATCH = 256
"""How many segments are compiled and run side by side."""


@dataclass(slots=True)
class Measurement:
    """What one segment makes of the reference's values, over all samples."""

    errors: dict[Value, float]
    """Against each tensor of the reference that its result may stand for."""
    differs: bool = False
    """Whether the result differs at all from its present counterpart."""
    has_wrong_shape: bool = False


class LocalErrors:
    """Runs segments in batches, and keeps their errors and deviations."""

    def __init__(self, segments: Segments) -> None:
        self.segments = segments
        self._side = segments.comparison.candidate.side
        self.measurements: dict[Value, Measurement] = {}
        """By the segment's result. A segment that fails to run has none."""
        self.deviations = Deviations(segments.comparison.reference, segments.comparison.budget)

    def of(self, result: Value) -> float:
        """The local error of a segment. 0 if it has not been measured."""
        measurement = self.measurements.get(result)
        counterpart = self.segments.pairs.get(result)
        if measurement is None or counterpart is None:
            return 0
        return measurement.errors.get(counterpart, 0)

    def measure(self, results: Iterable[Value]) -> None:
        """Measure these segments, or measure them anew."""
        ordered = sorted(results, key=lambda value: value.position)
        done = 0
        for batch in self._batches(ordered):
            self.segments.comparison.progress("Running each segment", done, len(ordered))
            for value in batch:
                self.measurements.pop(value, None)
            self.measurements |= self._run_batch(batch, without=(), record=True)
            done += len(batch)

    def try_longer_segment(self, result: Value, without: Collection[Value]) -> Measurement | None:
        """Measure a segment as if the tensors in `without` were not aligned. Nothing is kept."""
        return self._run_batch([result], without, record=False).get(result)

    def _batches(self, results: list[Value]) -> Iterator[list[Value]]:
        segments = self.segments
        batch: list[Value] = []
        size = 0
        for value in results:
            batch.append(value)
            # Each tensor counts twice, as it is both fed and returned.
            size += 2 * max(sample.nbytes(segments.pairs[value]) for sample in segments.reference_trace)
            if len(batch) == _MAX_BATCH or size > segments.comparison.budget.stage_bytes:
                yield batch
                batch, size = [], 0
        if batch:
            yield batch

    def _run_batch(
        self, results: list[Value], without: Collection[Value], record: bool
    ) -> dict[Value, Measurement]:
        """Run segments side by side. A batch that fails is halved, and a segment that fails is left out."""
        segments = self.segments
        measurements = {
            value: Measurement(dict.fromkeys(segments.candidate_run.errors[value], 0.0)) for value in results
        }
        try:
            cut = segments.cut(results, without)
            step = self._side.step(cut, self._type_examples(cut, without))
            for sample in range(len(segments.reference_trace)):
                for value, data in step(segments.inputs(sample, without)).items():
                    actual = segments.candidate_run.dequantize(value, data)
                    self._compare(value, actual, sample, measurements[value], record)
        except FAILURES:
            if len(results) == 1:
                return {}
            middle = len(results) // 2
            first_half = self._run_batch(results[:middle], without, record)
            return first_half | self._run_batch(results[middle:], without, record)
        return measurements

    def _type_examples(self, cut: Cut, without: Collection[Value]) -> dict[Value, Data]:
        """Data with the types of a cut's inputs. Empty arrays will do, and spare fetching the real ones."""
        inputs = self.segments.inputs(0, without)
        run = self.segments.candidate_run
        examples = {}
        for value in cut.inputs:
            if value in inputs and value in run.dtypes:
                examples[value] = np.empty((0,) * run.ranks[value], numpy_dtype(run.dtypes[value]))
            elif value in inputs:
                examples[value] = inputs[value]
        return examples

    def _compare(
        self, result: Value, actual: Data, sample: int, measurement: Measurement, record: bool
    ) -> None:
        """Add one sample to a measurement. With `record`, also keep the deviation, to test its effect."""
        for counterpart, earlier_error in measurement.errors.items():
            expected = self.segments.reference_trace[sample][counterpart]
            is_same = identical(expected, actual) or self._only_passes_on_rounding(result, expected, actual)
            if not is_same:
                error = relative_error(expected, actual, ignore_huge_negatives=True)
                measurement.errors[counterpart] = max(earlier_error, error)
            if counterpart is not self.segments.pairs[result]:
                continue
            if not is_same:
                measurement.differs = True
            if isinstance(actual, np.ndarray) and actual.shape != np.shape(expected):
                measurement.has_wrong_shape = True
            if record:
                self.deviations.record(result, sample, expected, None if is_same else actual)

    def _only_passes_on_rounding(self, result: Value, expected: Data, actual: Data) -> bool:
        """Whether a Reshape or the like differs only because its input was rounded to 16 bits."""
        run, node = self.segments.candidate_run, result.producer
        if node is None or node.category != "layout" or not run.narrow_type(result):
            return False
        if not all(value in self.segments.pairs for value in node.reads() if run.is_float(value)):
            return False
        return identical(self._side.cast_input(result, expected, run.dtypes.get(result)), actual)
