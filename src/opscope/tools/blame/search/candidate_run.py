"""The candidate run by itself: its tensors' types, and their errors against the reference's."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from opscope.analysis.align.alignment import Alignment
from opscope.graph.dtypes import MAX_FINITE_16_BIT, dtype_of, is_float, is_integer
from opscope.graph.model import Value
from opscope.runtime.activations import ActivationCache
from opscope.runtime.data import Data
from opscope.runtime.metrics import overflowing_magnitude, relative_error
from opscope.runtime.side import Quantization
from opscope.tools.blame.comparison import Comparison, Trace
from opscope.tools.blame.measures.measure import Outputs

CLEAR_FACTOR = 4
"""One error is clearly below another if it is this many times smaller."""
_COMPARABLE_FLOATS = {"float32", "float64", *MAX_FINITE_16_BIT}


class CandidateRun:
    """What one pass over the candidate's tensors shows. The tensors themselves are not kept.

    The alignment proposes counterparts from the graphs alone. This finds which of them can be compared.
    """

    def __init__(
        self,
        comparison: Comparison,
        alignment: Alignment,
        reference_trace: Trace,
        wrong_output_shape: bool,
        is_twin: bool = False,
    ) -> None:
        """A twin of the reference is not run. It gets the reference's types, and no errors or outputs."""
        self._comparison = comparison
        self._side = comparison.candidate.side
        self._alignment = alignment
        self._reference_trace = reference_trace
        self.wrong_output_shape = wrong_output_shape
        """Whether an output has the wrong shape. Only then may counterparts differ in shape."""
        self.dtypes: dict[Value, str] = {}
        """The type that each tensor is computed in."""
        self.ranks: dict[Value, int] = {}
        self.quantization: dict[Value, Quantization] = {}
        """For the integer tensors that stand for floats of the reference."""
        self.errors: dict[Value, dict[Value, float]] = {}
        """Each tensor's error against each usable counterpart, with all that it inherits from upstream."""
        self.overflowing: set[Value] = set()
        """The 16-bit tensors whose counterpart has values beyond their type's range."""
        self.outputs: Outputs = []
        if is_twin:
            self._take_from_reference()
        else:
            self.outputs = self._run()

    def dequantize(self, value: Value, data: Data) -> Data:
        """A tensor of the candidate as real numbers, if it holds integer codes."""
        if value not in self.quantization:
            return data
        return self.quantization[value].decode(data)

    def to_candidate_type(self, value: Value, data: Data) -> Data:
        """A tensor of the reference as the candidate's `value` would hold it."""
        if value in self.quantization:
            data = self.quantization[value].encode(data, self.dtypes[value])
        return self._side.cast_input(value, data, self.dtypes.get(value))

    def narrow_type(self, value: Value) -> str | None:
        """The 16-bit float type that the tensor is rounded to, if there is one."""
        return self._side.narrow_type(value, self.dtypes.get(value))

    def is_float(self, value: Value) -> bool:
        """Whether the tensor was computed as floats or, if it was not computed, is declared so."""
        return is_float(self.dtypes.get(value) or value.type.dtype)

    def _take_from_reference(self) -> None:
        for value, match in self._alignment.tensors.items():
            counterpart = match.options[0]
            data = self._reference_trace[0].get(counterpart)
            if isinstance(data, np.ndarray) and all(
                counterpart in sample for sample in self._reference_trace
            ):
                self.dtypes[value], self.ranks[value] = dtype_of(data), data.ndim
                self.errors[value] = {counterpart: 0}

    def _run(self) -> Outputs:
        comparison, candidate = self._comparison, self._comparison.candidate
        graph_outputs = set(candidate.outputs)
        inputs_and_outputs = [dict(inputs) for inputs in candidate.samples]
        caches = [ActivationCache(comparison.budget, inputs) for inputs in candidate.samples]
        for stage in self._side.trace(candidate.outputs, caches, comparison.budget.stage_bytes):
            comparison.progress("Observing the candidate", int(100 * stage.share_done), 100)
            for value, data in stage.values.items():
                if value in graph_outputs:
                    inputs_and_outputs[stage.sample][value] = data
                if isinstance(data, np.ndarray):
                    self.dtypes[value] = dtype_of(data)
                    self.ranks[value] = data.ndim
                # A counterpart must be usable in every sample.
                if value in self._alignment.tensors and (stage.sample == 0 or value in self.errors):
                    self._compare(value, data, stage.sample, value in graph_outputs)
        for cache in caches:
            cache.clear()
        return candidate.outputs_in(inputs_and_outputs)

    def _compare(self, value: Value, actual: Data, sample: int, is_output: bool) -> None:
        """Update a tensor's errors with one sample, and drop the counterparts that turn out unusable."""
        match = self._alignment.tensors[value]
        reference = self._reference_trace[sample]
        earlier_errors = self.errors.pop(value, None) or dict.fromkeys(match.options, 0.0)
        errors = {}
        for counterpart, earlier_error in earlier_errors.items():
            if counterpart not in reference:
                continue
            expected = reference[counterpart]
            if not is_output:
                if not self._has_comparable_type(value, actual, expected):
                    continue
                if actual.shape != expected.shape and not (self.wrong_output_shape and match.is_sure):
                    continue
            error = relative_error(expected, self.dequantize(value, actual), ignore_huge_negatives=True)
            error = max(earlier_error, error)
            # Sizes and indices that only perhaps correspond would make nonsense of what reads them.
            if error and not match.is_sure and not is_float(dtype_of(expected)):
                continue
            errors[counterpart] = error
            narrow = self.narrow_type(value)
            if narrow and error and overflowing_magnitude(expected, narrow):
                self.overflowing.add(value)
        if errors:
            self.errors[value] = errors

    def _has_comparable_type(self, value: Value, actual: Data, expected: Data) -> bool:
        """Whether the two arrays can stand for each other. Also notes the quantization of integer codes."""
        if not isinstance(actual, np.ndarray) or not isinstance(expected, np.ndarray):
            return False
        actual_type, expected_type = dtype_of(actual), dtype_of(expected)
        if not is_float(expected_type):
            if {actual_type, expected_type} <= {"int32", "int64"}:
                return True
            return actual_type == expected_type and actual.dtype.kind in "biu"
        if is_integer(actual_type) and (quantization := self._side.quantization(value)):
            self.quantization[value] = quantization
            return bool(quantization.scale) and actual.dtype.kind in "iu"
        return {actual_type, expected_type} <= _COMPARABLE_FLOATS


def best_counterpart(errors: Mapping[Value, float], likeliest: Value | None = None) -> Value:
    """The likeliest counterpart, by default the first, unless another's error is clearly smaller."""
    likeliest = likeliest or next(iter(errors))
    closest = min(errors, key=errors.__getitem__)
    return closest if CLEAR_FACTOR * errors[closest] < errors[likeliest] else likeliest
