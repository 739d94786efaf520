"""Comparing the two sides of a segment node by node."""

from __future__ import annotations

from collections.abc import Iterator

from opscope.analysis.align.compute_graph import ComputeGraph, Step
from opscope.analysis.cuts import Cut
from opscope.analysis.roles import weight_behind
from opscope.formats.onnx.operators.operands import int_attribute
from opscope.formats.onnx.operators.quantized import scale_of_codes
from opscope.graph.model import Node, Value
from opscope.runtime.metrics import relative_error
from opscope.tools.blame.onnx.reasons.nodes import attribute_reasons, operand_reason, structure_reason
from opscope.tools.blame.onnx.reasons.weights import compare_weights, stored_bits, weight_as_used
from opscope.tools.blame.result import Reason
from opscope.tools.blame.search.segments import Segments

_FOLDABLE = ("BatchNormalization", "Div", "Mul")

Found = tuple[Node | None, Reason | None]
"""A reason, and the candidate's node that it is about."""


def graph_reasons(segments: Segments, ours: Cut, theirs: Cut, local_error: float) -> Iterator[Found]:
    case, alignment = segments.case, segments.alignment
    first, second = _steps(alignment.first, ours), _steps(alignment.second, theirs)
    twins = [(a, b) for b in second for a in first if alignment.nodes.get(b.node) is a.node]
    for op in dict.fromkeys(step.op for step in second):
        paired = {step for twin in twins for step in twin}
        alike = [[step for step in side if step.op == op and step not in paired] for side in (first, second)]
        twins += zip(*alike) if len(alike[0]) == len(alike[1]) else ()
    paired = {step for twin in twins for step in twin}
    lacking, extra = ([step for step in side if step not in paired] for side in (first, second))

    models = case.reference.side.model, case.candidate.side.model
    opsets = [model.opsets.get(model.default_domain or "", 0) for model in models]
    for a, b in twins:
        yield from ((b.node, reason) for reason in attribute_reasons(a.node, b.node, (opsets[0], opsets[1])))
        if not lacking and not extra:
            operands = _operands(alignment.first, a), _operands(alignment.second, b)
            yield b.node, operand_reason(a.op, *operands, _partners(segments, b).get)
        if models[0] is models[1]:
            continue
        originals, converted = _with_bias(a, b, lacking), _with_bias(b, a, extra)
        changes = [_weight_reason(segments, *pair, local_error) for pair in zip(originals, converted)]
        folded = [step for step in (*lacking, *extra) if step.op in _FOLDABLE]
        if folded and any(change and change.kind == "weight" for change in changes):
            lacking, extra = ([step for step in side if step not in folded] for side in (lacking, extra))
            changes = [Reason("folded", f"one model has {folded[0].op} folded into the weights here")]
        yield from ((b.node, change) for change in changes)

    is_quantized = any(scale_of_codes(value) for node in theirs.nodes for value in node.writes())
    if not (is_quantized and [step.op for step in lacking] in (["Relu"], ["Clip"])):  # the range does that
        nodes = [step.node for step in lacking], [step.node for step in extra]
        yield (extra[-1].node if extra else None), structure_reason(*nodes)


def _steps(outline: ComputeGraph, cut: Cut) -> list[Step]:
    return [outline.steps[node] for node in cut.nodes if node in outline.steps and node.category != "shape"]


def _operands(outline: ComputeGraph, step: Step) -> list[Value | None]:
    given = step.node.graph.dialect.float_form(step.node).operands
    return [None if value in step.stored else outline.source(value) for value in given if value]


def _partners(segments: Segments, step: Step) -> dict[Value, Value]:
    """For each source of a candidate's step, the reference's source that it stands for."""
    partners = {}
    for source, operand in zip(step.sources, step.operands):
        if partner := segments.case.inputs.get(source) or segments.pairs.get(operand):
            partners[source] = segments.alignment.first.source(partner)
    return partners


def _with_bias(step: Step, twin: Step, unpaired: list[Step]) -> list[tuple[Node, Value]]:
    """Its stored operands. If the twin has a bias inside, the Add that follows is taken from `unpaired`."""
    stored = [(step.node, value) for value in step.stored]
    add = next((user for user in step.users if user in unpaired and user.op == "Add" and user.stored), None)
    if add is not None and len(twin.stored) > len(stored):
        unpaired.remove(add)
        stored.append((add.node, add.stored[0]))
    return stored


def _weight_reason(
    segments: Segments, original: tuple[Node, Value], converted: tuple[Node, Value], local_error: float
) -> Reason | None:
    reference = segments.case.reference.side
    ours, theirs = (
        weight_as_used(reference, *original),
        weight_as_used(segments.case.candidate.side, *converted),
    )
    if ours is None or theirs is None:
        return None
    flags = [int_attribute(node, "transB") for node, _ in (original, converted)]
    if ours.ndim == 2 and original[0].op != converted[0].op and flags[0] != flags[1]:
        theirs = theirs.T
    names = [getattr(weight_behind(value), "name", "") or value.name for _, value in (original, converted)]
    reason = compare_weights(names[1], ours, theirs, stored_bits(*converted), local_error)
    weights = (value for graph in reference.model.graphs() for value in graph.weights)
    namesake = next((value.weight for value in weights if value.name == names[1] != names[0]), None)
    if (
        reason
        and namesake
        and namesake.shape == theirs.shape
        and not relative_error(namesake.numpy(), theirs)
    ):
        return Reason("wiring", f"it uses the weight {names[1]} where the reference uses {names[0]}")
    return reason
