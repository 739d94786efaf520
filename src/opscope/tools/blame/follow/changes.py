"""The weights and numbers of a module that the other side has otherwise."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from opscope.runtime.errors import FAILURES
from opscope.runtime.metrics import Array, is_float_array
from opscope.tools.blame.follow.evidence import Evidence
from opscope.tools.blame.follow.index import error_between
from opscope.tools.blame.follow.program import PlacedReason, ProgramPart
from opscope.tools.blame.result import Reason


class Change(NamedTuple):
    """A weight or number that differs."""

    reason: PlacedReason
    is_by_name: bool
    """Whether both sides have one name for it. If not, the other side may be using another."""


def find_changes(evidence: Evidence, part: ProgramPart) -> Iterator[Change]:
    """Compare what a part of the module reads with what the segment has stored."""
    stored = _stored_in(evidence)
    steps = [part.recording.steps[node] for node in part.nodes]
    ours, other = "the module", "the export"
    if evidence.own_part is not None:
        ours, other = "the reference", "the candidate"
    with_weights = [step for step in steps if step.weights]
    # Of several, one may be a normalization that is folded into a weight, which then rightly differs.
    if len(with_weights) == 1:
        (step,) = with_weights
        for name, fetch in step.weights.items():
            weight = fetch()
            alike = {key: data for key, data in stored.items() if data.size == weight.size}
            namesakes = [data for key, data in alike.items() if key.endswith(name)]
            error = min((_weight_error(weight, data) for data in namesakes or alike.values()), default=0)
            if is_float_array(weight) and error > (0.01 if evidence.narrow_type else 1e-5):
                reason = Reason("weight", f"{name} differs from {other}'s by {error:.2g}")
                place = step.place._replace(module=name.rpartition(".")[0])
                yield Change(PlacedReason(reason, place), is_by_name=bool(namesakes))
    scalars = [float(data.item()) for data in stored.values() if data.size == 1]
    numbers = [(number, step.place) for step in steps for number in step.numbers]
    if len(numbers) == len(scalars) == 1 and not np.isclose(numbers[0][0], scalars[0], rtol=1e-3):
        number, place = numbers[0]
        reason = Reason("constant", f"{other} has {scalars[0]:.6g} where {ours} has {number:.6g}")
        yield Change(PlacedReason(reason, place), is_by_name=False)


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
