"""Why a segment differs from the operators that PyTorch ran for it."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice

import numpy as np

from opscope.graph.dtypes import dtype_of
from opscope.graph.model import Node
from opscope.runtime.metrics import is_float_array, overflowing_magnitude
from opscope.runtime.recording import WRITE
from opscope.tools.blame.follow.changes import find_changes
from opscope.tools.blame.follow.evidence import Evidence
from opscope.tools.blame.follow.index import error_between
from opscope.tools.blame.follow.program import PlacedReason, ProgramPart, frozen_reasons, skipped_dropout
from opscope.tools.blame.result import Reason

_MAX_REASONS = 2
_ROUNDING = 0.15
_MAX_OPS = 4


def find_reasons(evidence: Evidence) -> list[PlacedReason]:
    """The reasons, the most telling first."""
    reasons: list[PlacedReason] = []
    is_rounding = _is_rounding(evidence)
    if part := evidence.part:
        reasons += _mode_reasons(evidence, part)
        reasons += islice(_overflow_reasons(evidence, part), 1)
        if not reasons and not is_rounding:
            reasons += _program_reasons(evidence, part)
    if evidence.computed is not None and (reason := _reason_in_result(evidence, is_rounding)):
        reasons.append(PlacedReason(reason))
    return reasons[:_MAX_REASONS]


def _program_reasons(evidence: Evidence, part: ProgramPart) -> list[PlacedReason]:
    """Those of the first kind that has any: frozen values, changed weights, frozen sizes, other operators."""
    is_export = evidence.own_part is None
    if is_export and (frozen := list(islice(frozen_reasons(part, of_sizes=False), 1))):
        return frozen
    changes = list(find_changes(evidence, part))
    # Models read sizes all the time. That can only matter if they may differ from the export's.
    dims = (dim for value in evidence.side.model.graph.inputs for dim in value.type.shape or [None])
    may_be_size = is_export and not all(isinstance(dim, int) for dim in dims)
    may_be_size &= not any(change.is_by_name for change in changes)
    if may_be_size and (frozen := list(islice(frozen_reasons(part, of_sizes=True), 1))):
        return frozen
    return [change.reason for change in changes] or list(_operator_reasons(evidence, part))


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
        if _is_in_training_mode(node):
            message = f"{node.op} was exported in training mode. Call eval() before the export"
            dropout = skipped_dropout(part) if node.op == "Dropout" else None
            yield PlacedReason(Reason("training", message), dropout)
            return


def _is_in_training_mode(node: Node) -> bool:
    if node.op != "Dropout":
        return bool(node.attributes.get("training_mode"))
    flags = (node.graph.dialect.literal(value) for value in node.inputs[2:] if value)
    return any(flag is not None and flag.numpy().any() for flag in flags)


def _overflow_reasons(evidence: Evidence, part: ProgramPart) -> Iterator[PlacedReason]:
    """The reference's operators whose results are beyond the range of the candidate's type."""
    narrow = evidence.narrow_type
    for node in part.nodes if narrow and not evidence.is_reference else ():
        for value in node.writes():
            if magnitude := overflowing_magnitude(part.recording.tensors[value], str(narrow)):
                message = f"{node.op} reaches {magnitude:.3g}, which {narrow} cannot hold"
                yield PlacedReason(Reason("overflow", message), part.place_of(node))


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
    if (
        np.isfinite(factor)
        and factor
        and 10 * error_between(expected * factor, actual) < min(2, abs(1 / factor - 1))
    ):
        return Reason("scaled", f"its result is {factor:.3g} times the reference's")
    if is_rounding:
        return Reason("rounding", f"rounding to {'integers' if _is_quantized(evidence) else narrow}")
    return None
