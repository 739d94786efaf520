"""Why a segment differs: asks the graphs, the runtime and the values, and keeps the most telling reasons."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from opscope.base.errors import OpscopeError
from opscope.formats.onnx.operators.operands import operand, stored_numbers
from opscope.runtime.data import Data
from opscope.runtime.metrics import is_float_array, relative_error, shapes_of
from opscope.runtime.onnx.runner import OnnxRunner
from opscope.runtime.onnx.side import as_onnx
from opscope.tools.blame.measures.metrics import OutputPair
from opscope.tools.blame.measures.outputs import OutputKind
from opscope.tools.blame.measures.parts import SliceErrors
from opscope.tools.blame.onnx.reasons.graph import graph_reasons
from opscope.tools.blame.onnx.reasons.ranges import narrow_type_in, range_reasons
from opscope.tools.blame.onnx.reasons.saturation import saturation_reason
from opscope.tools.blame.onnx.reasons.weights import scale_factor
from opscope.tools.blame.result import Reason
from opscope.tools.blame.search.faulty_segment import NodeReason, SegmentRun

_MAX_REASONS = 3
_LESS_TELLING = {"missing": 1, "extra": 1, "operator": 1, "folded": 2, "rounding": 3}
"""These kinds sort last, as the candidate may merely write the same thing another way."""


def explain(run: SegmentRun) -> list[NodeReason]:
    """Find the reasons, the most telling first."""
    reasons: list[NodeReason] = []
    for find_reasons in (graph_reasons, _dropout_reasons, _runtime_reasons, range_reasons):
        with suppress(OpscopeError, ValueError, IndexError):  # an odd segment still gets its ranking
            reasons.extend(find_reasons(run))
    if shapes_of(run.expected) != shapes_of(run.actual):
        message = f"its result has the shape {_shape_text(run.actual)}, not {_shape_text(run.expected)}"
        reasons.append(NodeReason(None, Reason("shape", message)))
    if not reasons and (reason := _reason_in_result(run)):
        reasons.append(NodeReason(None, reason))
    reasons.sort(key=lambda entry: _LESS_TELLING.get(entry.reason.kind, 0))
    return reasons[:_MAX_REASONS]


def _dropout_reasons(run: SegmentRun) -> Iterator[NodeReason]:
    for node in run.candidate.cut.nodes:
        if node.op == "Dropout" and any(stored_numbers(operand(node, 2)) or ()):
            yield NodeReason(node, Reason("training", "it is in training mode, and drops values at random"))


def _runtime_reasons(run: SegmentRun) -> Iterator[NodeReason]:
    def run_again(runner: OnnxRunner) -> list[Data]:
        data = runner.evaluate([run.result], run.candidate.inputs)[run.result]
        return [run.segments.candidate_run.dequantize(run.result, data)]

    runner = as_onnx(run.candidate.side).unfused
    if reason := saturation_reason(runner, run_again, [run.expected], [run.actual]):
        yield NodeReason(None, reason)


def _reason_in_result(run: SegmentRun) -> Reason | None:
    """What can be said from the result alone, when no cause is found."""
    expected, actual = run.expected, run.actual
    if not is_float_array(expected) or not is_float_array(actual):
        return None
    if non_finite := int((~np.isfinite(actual) & np.isfinite(expected)).sum()):
        return Reason("non_finite", f"it makes {non_finite:,} NaN or inf")
    error = relative_error(expected, actual, ignore_huge_negatives=True)
    if (narrow := narrow_type_in(run)) and error < 0.01:
        return Reason("rounding", f"plain rounding to {narrow}")
    if any(node.category == "quantization" for node in run.candidate.cut.nodes) and error < 0.1:
        if reason := _shared_scale_reason(run):
            return reason
        return Reason("rounding", "plain rounding to integers")
    if factor := scale_factor(expected, actual):
        return Reason("scaled", f"its result is {factor:.3g} times the reference's")
    return None


def _shared_scale_reason(run: SegmentRun) -> Reason | None:
    """If the verdict has found a ruined part, whether rounding to integers ruins one here."""
    measure = run.segments.comparison.measure
    slices = SliceErrors()
    slices.add(OutputPair(OutputKind(is_float=True, has_probabilities=True), run.expected, run.actual))
    part = slices.ruined_part(measure.tolerance.relative_l2) if measure.parts else None
    if part is None:
        return None
    return Reason("coarse", f"one scale serves large and small values, and ruins {part}")


def _shape_text(data: Data) -> str:
    return str(list(data.shape)) if isinstance(data, np.ndarray) else "another"
