"""Reasons that lie in the graphs, found by comparing the two sides of a segment node by node."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from opscope.analysis.align.compute_graph import ComputeGraph, Step
from opscope.analysis.cuts import Cut
from opscope.analysis.roles import weight_behind
from opscope.formats.onnx.operators.operands import int_attribute
from opscope.formats.onnx.operators.quantized import activation_scale
from opscope.graph.model import Model, Node, Value
from opscope.runtime.metrics import Array, relative_error
from opscope.runtime.onnx.side import as_onnx
from opscope.tools.blame.onnx.reasons.nodes import attribute_reasons, operand_reason, structure_reason
from opscope.tools.blame.onnx.reasons.weights import compare_weights, stored_bits, weight_as_used
from opscope.tools.blame.result import Reason
from opscope.tools.blame.search.faulty_segment import NodeReason, SegmentRun
from opscope.tools.blame.search.segments import Segments

_FOLDABLE = ("BatchNormalization", "Div", "Mul")
"""Operators that converters fold into the weights of the node before."""


class _StoredOperand(NamedTuple):
    """A weight or constant, and the node that reads it."""

    node: Node
    value: Value


def graph_reasons(run: SegmentRun) -> Iterator[NodeReason]:
    """Yield how the segment's attributes, wiring, weights and operators differ from the reference's."""
    reference, candidate = run.reference.side.model, run.candidate.side.model
    pairs, missing, extra = _pair_steps(run)
    for original, step in pairs:
        reasons = list(attribute_reasons(original.node, step.node, _opset(reference), _opset(candidate)))
        yield from (NodeReason(step.node, reason) for reason in reasons)
        if not missing and not extra and (reason := _wiring_reason(run.segments, original, step)):
            yield NodeReason(step.node, reason)
        if reference is not candidate:
            for reason in _weight_reasons(run, original, step, missing, extra):
                yield NodeReason(step.node, reason)

    # Quantizers drop a Relu or Clip whose work the quantization range does.
    is_quantized = any(activation_scale(value) for node in run.candidate.cut.nodes for value in node.writes())
    if is_quantized and [step.op for step in missing] in (["Relu"], ["Clip"]):
        return
    if reason := structure_reason([step.node for step in missing], [step.node for step in extra]):
        yield NodeReason(extra[-1].node if extra else None, reason)


def _pair_steps(run: SegmentRun) -> tuple[list[tuple[Step, Step]], list[Step], list[Step]]:
    """The paired steps (reference, candidate), the reference's other steps, and the candidate's."""
    alignment = run.segments.alignment
    originals = _steps_in(alignment.reference, run.reference.cut)
    steps = _steps_in(alignment.candidate, run.candidate.cut)
    pairs = [
        (original, step)
        for step in steps
        for original in originals
        if alignment.nodes.get(step.node) is original.node
    ]
    paired = {step for pair in pairs for step in pair}
    # The rest are paired in order, where both sides have equally many of an operator.
    for op in dict.fromkeys(step.op for step in steps):
        left_originals = [original for original in originals if original.op == op and original not in paired]
        left_steps = [step for step in steps if step.op == op and step not in paired]
        if len(left_originals) == len(left_steps):
            pairs += zip(left_originals, left_steps)
            paired.update(left_originals, left_steps)
    missing = [original for original in originals if original not in paired]
    extra = [step for step in steps if step not in paired]
    return pairs, missing, extra


def _steps_in(graph: ComputeGraph, cut: Cut) -> list[Step]:
    return [graph.steps[node] for node in cut.nodes if node in graph.steps and node.category != "shape"]


def _opset(model: Model) -> int:
    return model.opsets.get(model.default_domain or "", 0)


def _wiring_reason(segments: Segments, original: Step, step: Step) -> Reason | None:
    alignment = segments.alignment
    counterparts = {}
    for source, operand in zip(step.sources, step.operands):
        if counterpart := segments.comparison.input_pairs.get(source) or segments.pairs.get(operand):
            counterparts[source] = alignment.reference.source(counterpart)
    expected = _operand_sources(alignment.reference, original)
    return operand_reason(original.op, expected, _operand_sources(alignment.candidate, step), counterparts)


def _operand_sources(graph: ComputeGraph, step: Step) -> list[Value | None]:
    """Where each operand comes from, past changes of precision. None for a stored one."""
    operands = step.node.graph.dialect.float_form(step.node).operands
    return [None if value in step.stored else graph.source(value) for value in operands if value]


def _weight_reasons(
    run: SegmentRun, original: Step, step: Step, missing: list[Step], extra: list[Step]
) -> list[Reason]:
    """Compare two steps' weights. Unpaired steps that turn out fused or folded are taken off their lists."""
    originals = _stored_operands(original, step, missing)
    converted = _stored_operands(step, original, extra)
    reasons = [reason for pair in zip(originals, converted) if (reason := _weight_reason(run, *pair))]
    folded = [unpaired for unpaired in (*missing, *extra) if unpaired.op in _FOLDABLE]
    if folded and any(reason.kind == "weight" for reason in reasons):
        for unpaired in (missing, extra):
            unpaired[:] = [other for other in unpaired if other not in folded]
        return [Reason("folded", f"one model has {folded[0].op} folded into the weights here")]
    return reasons


def _stored_operands(step: Step, partner: Step, unpaired: list[Step]) -> list[_StoredOperand]:
    """A step's weights. If its partner has a bias inside, the Add that follows is taken from `unpaired`."""
    operands = [_StoredOperand(step.node, value) for value in step.stored]
    add = next(
        (user for user in step.consumers if user in unpaired and user.op == "Add" and user.stored), None
    )
    if add is not None and len(partner.stored) > len(operands):
        unpaired.remove(add)
        operands.append(_StoredOperand(add.node, add.stored[0]))
    return operands


def _weight_reason(run: SegmentRun, original: _StoredOperand, converted: _StoredOperand) -> Reason | None:
    expected = weight_as_used(as_onnx(run.reference.side), *original)
    actual = weight_as_used(as_onnx(run.candidate.side), *converted)
    if expected is None or actual is None:
        return None
    # A Gemm that replaces a MatMul may store the matrix transposed.
    transposes_otherwise = int_attribute(original.node, "transB") != int_attribute(converted.node, "transB")
    if expected.ndim == 2 and original.node.op != converted.node.op and transposes_otherwise:
        actual = actual.T
    original_name, name = _weight_name(original.value), _weight_name(converted.value)
    reason = compare_weights(name, expected, actual, stored_bits(*converted), run.local_error)
    if reason and name != original_name and _has_weight(run.reference.side.model, name, actual):
        return Reason("wiring", f"it uses the weight {name} where the reference uses {original_name}")
    return reason


def _weight_name(value: Value) -> str:
    weight = weight_behind(value)
    return weight.name if weight and weight.name else value.name


def _has_weight(model: Model, name: str, array: Array) -> bool:
    """Whether the model has a weight of this name with these values."""
    weights = (value.weight for graph in model.graphs() for value in graph.weights if value.name == name)
    weight = next(weights, None)
    return weight is not None and weight.shape == array.shape and not relative_error(weight.numpy(), array)
