"""Why a segment differs from the operators that PyTorch ran for it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from opscope.analysis.cuts import Cut
from opscope.graph.dtypes import dtype_of
from opscope.graph.model import Node
from opscope.runtime.data import Data
from opscope.runtime.errors import FAILURES
from opscope.runtime.metrics import Array, is_float_array, overflowing_magnitude
from opscope.runtime.recording import WRITE
from opscope.runtime.side import Side
from opscope.tools.blame.follow.index import error_between
from opscope.tools.blame.follow.program import PlacedReason, ProgramPart, frozen_reasons, skipped_dropout
from opscope.tools.blame.result import Reason

_MAX_REASONS = 2
_ROUNDING = 0.15
_MAX_OPS = 4


@dataclass(frozen=True, slots=True)
class Evidence:
    """All that there is to find reasons in."""

    side: Side
    """The stepped one."""
    cut: Cut
    main_nodes: list[Node]
    part: ProgramPart | None
    """The other side's operators, if it is a module."""
    own_part: ProgramPart | None
    """The stepped side's, if that is a module."""
    computed: Data
    recorded: Data
    """With `computed`, the segment's result. Both are None if the segment fails."""
    narrow_type: str | None
    """The 16-bit type that the candidate rounds the result to."""
    is_reference: bool
    """Whether the stepped side is the reference."""


def find_reasons(evidence: Evidence) -> list[PlacedReason]:
    """The reasons, the most telling first."""
    reasons: list[PlacedReason] = []
    part = evidence.part
    is_rounding = _is_rounding(evidence)
    if part is not None:
        is_export = evidence.own_part is None
        reasons += _mode_reasons(evidence, part)
        reasons += list(_overflow_reasons(evidence, part))[:1]
        if is_export and not is_rounding:
            reasons += list(frozen_reasons(part, of_sizes=False))[:1]
        has_open_sizes = any(
            not isinstance(dim, int)
            for value in evidence.side.model.graph.inputs
            for dim in value.type.shape or [None]
        )
        changed = [] if reasons or is_rounding else list(_weight_reasons(evidence, part))
        if (
            is_export
            and has_open_sizes
            and not reasons
            and not is_rounding
            and not any(is_sure for _, is_sure in changed)
        ):
            reasons += list(frozen_reasons(part, of_sizes=True))[:1]
        if not reasons:
            reasons += [reason for reason, _ in changed]
        if not reasons and not is_rounding:
            reasons += _operator_reasons(evidence, part)
    if evidence.computed is not None and (reason := _reason_in_result(evidence, is_rounding)):
        reasons.append(PlacedReason(reason))
    return reasons[:_MAX_REASONS]


def _is_rounding(evidence: Evidence) -> bool:
    is_narrow = evidence.narrow_type or _is_quantized(evidence)
    return (
        bool(is_narrow)
        and evidence.computed is not None
        and error_between(evidence.recorded, evidence.computed) < _ROUNDING
    )


def _is_quantized(evidence: Evidence) -> bool:
    forms = ((node, node.graph.dialect.float_form(node)) for node in evidence.cut.nodes)
    return any(form.conversion in ("encodes", "decodes") or node.op.endswith("NBits") for node, form in forms)


def _mode_reasons(evidence: Evidence, part: ProgramPart) -> Iterator[PlacedReason]:
    """Dropout and batch normalization in training mode, and other random numbers."""
    for some_part in filter(None, (part, evidence.own_part)):
        for node in some_part.nodes:
            place = some_part.recording.steps[node].place
            if place.is_training and (
                node.op.startswith("bernoulli") or "dropout" in node.op or "batch_norm" in node.op
            ):
                yield PlacedReason(
                    Reason("training", "this module is in training mode. Call eval() first"), place
                )
                return
            if node.category == "random":
                yield PlacedReason(
                    Reason("random", f"{node.op} draws random numbers, which no other run repeats"), place
                )
                return
    for node in evidence.cut.nodes:
        if node.op == "Dropout" or node.attributes.get("training_mode"):
            message = f"{node.op} was exported in training mode. Call eval() before the export"
            dropout = skipped_dropout(part) if node.op == "Dropout" else None
            yield PlacedReason(Reason("training", message), dropout)
            return


def _overflow_reasons(evidence: Evidence, part: ProgramPart) -> Iterator[PlacedReason]:
    """The reference's operators whose results are beyond the range of the candidate's type."""
    narrow = evidence.narrow_type
    for node in part.nodes if narrow and not evidence.is_reference else ():
        for value in node.writes():
            if magnitude := overflowing_magnitude(part.recording.tensors[value], str(narrow)):
                message = f"{node.op} reaches {magnitude:.3g}, which {narrow} cannot hold"
                yield PlacedReason(Reason("overflow", message), part.place_of(node))


def _weight_reasons(evidence: Evidence, part: ProgramPart) -> Iterator[tuple[PlacedReason, bool]]:
    """The weights and numbers that differ, each with whether the two sides have one name for it."""
    stored = _stored_in(evidence)
    steps = [part.recording.steps[node] for node in part.nodes]
    other = "the export's" if evidence.own_part is None else "the candidate's"
    # A normalization may be folded into a weight, which then differs from the module's for good reason.
    may_be_folded = sum(bool(step.weights) for step in steps) > 1
    for step in steps:
        for name, fetch in step.weights.items():
            weight = fetch()
            namesakes = [
                data for key, data in stored.items() if key.endswith(name) and data.size == weight.size
            ]
            alike = namesakes or [data for data in stored.values() if data.size == weight.size]
            if not alike or may_be_folded or not is_float_array(weight):
                continue
            error = min(_weight_error(weight, data) for data in alike)
            if error > (0.01 if evidence.narrow_type else 1e-5):
                message = f"{name} differs from {other} by {error:.2g}"
                place = step.place._replace(module=name.rpartition(".")[0])
                yield PlacedReason(Reason("weight", message), place), bool(namesakes)
    scalars = [float(data.item()) for data in stored.values() if data.size == 1]
    numbers = [(number, step) for step in steps for number in step.numbers]
    if len(numbers) == len(scalars) == 1 and not np.isclose(numbers[0][0], scalars[0], rtol=1e-3):
        (number, step), holder = numbers[0], other.removesuffix("'s")
        ours = "the module" if evidence.own_part is None else "the reference"
        yield (
            PlacedReason(
                Reason("constant", f"{holder} has {scalars[0]:.6g} where {ours} has {number:.6g}"),
                step.place,
            ),
            False,
        )


def _stored_in(evidence: Evidence) -> dict[str, Array]:
    """The stepped side's float weights and constants in the segment, by name."""
    if evidence.own_part is not None:
        steps = [evidence.own_part.recording.steps[node] for node in evidence.own_part.nodes]
        numbers = {
            f"number {at}": np.array(number) for at, step in enumerate(steps) for number in step.numbers
        }
        return numbers | {name: fetch() for step in steps for name, fetch in step.weights.items()}
    side = evidence.side
    operands = [value for node in evidence.cut.nodes if side.varies(node) for value in node.reads()]
    fixed = [
        value for value in operands if value.is_stored or (value.producer and not side.varies(value.producer))
    ]
    try:
        arrays = side.evaluate(list(dict.fromkeys(fixed)), {})
    except FAILURES:
        return {}
    return {value.name: data for value, data in arrays.items() if is_float_array(data)}


def _weight_error(weight: Array, other: Array) -> float:
    """A MatMul stores the transpose of a Linear's weight, and a recorded weight may be either."""
    forms = [weight, weight.T] if weight.ndim == 2 else [weight]
    return min(error_between(np.ascontiguousarray(form).ravel(), other.ravel()) for form in forms)


def _operator_reasons(evidence: Evidence, part: ProgramPart) -> Iterator[PlacedReason]:
    other = "the export" if evidence.own_part is None else "the candidate"
    theirs = _list_ops(evidence.main_nodes)
    writes = [node for node in part.nodes if node.op.endswith("_")]
    if writes and evidence.own_part is None and any(node.op == WRITE for node in part.nodes):
        message = f"{writes[0].op} changes a tensor in place, and the export does not do the same"
        yield PlacedReason(Reason("in_place", message), part.place_of(writes[0]))
    elif (
        part.main
        and part.main.category == "layer"
        and "batch_norm" in _list_ops(part.nodes)
        and len(evidence.main_nodes) == 1
    ):
        yield PlacedReason(
            Reason(
                "weight",
                f"its weights, or its normalization's, differ from those that {other} has folded into one",
            )
        )
    elif not part.nodes:
        yield PlacedReason(Reason("extra", f"{other} has {theirs} here, and the module nothing"))
    elif (ours := _list_ops(part.nodes)) != theirs:
        yield PlacedReason(
            Reason("operator", f"{other} computes {ours} with {theirs}, which gives another result")
        )


def _list_ops(nodes: list[Node]) -> str:
    computing = sorted(
        [node for node in nodes if node.category != "layout"] or nodes, key=lambda node: node.position
    )
    return ", ".join(node.op for node in computing[:_MAX_OPS]) + ", …" * (len(computing) > _MAX_OPS)


def _reason_in_result(evidence: Evidence, is_rounding: bool) -> Reason | None:
    expected, actual = evidence.recorded, evidence.computed
    if evidence.is_reference:
        expected, actual = actual, expected
    if np.shape(expected) != np.shape(actual):
        return Reason("shape", f"its result has the shape {list(actual.shape)}, not {list(expected.shape)}")
    if not is_float_array(expected) or not is_float_array(actual):
        return None
    narrow = evidence.narrow_type or (dtype_of(actual) if dtype_of(actual) == "float16" else None)
    if narrow and evidence.part is None and (magnitude := overflowing_magnitude(expected, narrow)):
        return Reason("overflow", f"values reach {magnitude:.3g}, which {narrow} cannot hold")
    expected, actual = expected.astype(np.float64).ravel(), actual.astype(np.float64).ravel()
    if count := int((~np.isfinite(actual) & np.isfinite(expected)).sum()):
        return Reason("non_finite", f"it makes {count:,} NaN or inf")
    with np.errstate(all="ignore"):
        factor = float(expected @ actual / (expected @ expected))
    if np.isfinite(factor) and factor and 10 * error_between(expected * factor, actual) < abs(1 / factor - 1):
        return Reason("scaled", f"its result is {factor:.3g} times the reference's")
    if is_rounding:
        return Reason("rounding", f"rounding to {'integers' if _is_quantized(evidence) else narrow}")
    return None
