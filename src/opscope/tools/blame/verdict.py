"""Comparing the outputs as the user runs the two models."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import cycle

import numpy as np

from opscope.analysis.cuts import cut_between
from opscope.graph.model import Node
from opscope.runtime.data import Data
from opscope.runtime.errors import NodeError, RejectedError
from opscope.runtime.inputs.sizes import is_mask
from opscope.runtime.metrics import comparable, flat, relative_error
from opscope.runtime.onnx.observing import observe_explained
from opscope.tools.blame.comparison import Case, Outputs, Party
from opscope.tools.blame.pairing import rejection
from opscope.tools.blame.result import OutputError


@dataclass(frozen=True, slots=True)
class Verdict:
    expected: Outputs
    found: Outputs
    error: float
    excess: float
    self_error: float
    notes: list[str]
    is_noise: bool
    """Whether a model differs from itself about as much as from the other."""


def run_whole(party: Party, role: str, only_first: bool = False) -> Outputs:
    outputs = []
    for number, known in enumerate(party.samples[: 1 if only_first else None]):
        try:
            observed = observe_explained(party.side.as_run, party.outputs, known)
        except RejectedError as error:
            raise rejection(party.side, role, error) from None
        except NodeError as error:
            sample = f" on sample {number}" * (len(party.samples) > 1)
            raise NodeError(f"in the {role}{sample}, {error}") from None
        outputs.append([observed[value][0] for value in party.outputs])
    return outputs


def judge(case: Case) -> Verdict:
    expected, found, unsteadiness = _run_both(case)
    self_error, notes = unsteadiness, []
    if _share_random_values(case):
        expected, found, unsteadiness = _run_both(case)
        if self_error:
            notes.append(
                f"A model differs from its own second run by {self_error:.2g}: it has random operators. "
                "Both were given the same random values."
            )
    error = case.error(expected, found)
    if unsteadiness > 1e-6:
        notes.append(
            f"A model differs from its own second run by {unsteadiness:.2g}, so errors up to about that size "
            "mean nothing. Look for random operators or Dropout in training mode."
        )
    notes += [*_masking(case, expected, found), *dict.fromkeys(_caveats(case, expected, found))]
    return Verdict(
        expected, found, error, case.excess(expected, found), self_error, notes, 2 * unsteadiness > error
    )


def _run_both(case: Case) -> tuple[Outputs, Outputs, float]:
    results, unsteadiness = [], 0.0
    for done, (party, role) in enumerate(((case.reference, "reference"), (case.candidate, "candidate"))):
        case.progress("Running both models", done, 2)
        results.append(run_whole(party, role))
        unsteadiness = max(unsteadiness, case.error(results[-1], run_whole(party, role, only_first=True)))
        party.side.as_run.forget()
    return results[0], results[1], unsteadiness


def _share_random_values(case: Case) -> bool:
    """Makes the reference's draws further inputs of both models, if their random nodes correspond."""

    def drawing(party: Party) -> list[Node]:
        return [n for n in cut_between(party.samples[0], party.outputs).nodes if n.category == "random"]

    ours, theirs = drawing(case.reference), drawing(case.candidate)
    if not ours or [node.op for node in ours] != [node.op for node in theirs]:
        return False
    pairs = {b.writes()[0]: a.writes()[0] for a, b in zip(ours, theirs)}
    for known, other in zip(case.reference.samples, case.candidate.samples):
        drawn = case.reference.side.observed.evaluate(list(pairs.values()), known)
        own = case.candidate.side.observed.evaluate(list(pairs), other)
        for value, partner in pairs.items():
            if own[value].shape == drawn[partner].shape:
                known[partner], other[value] = drawn[partner], drawn[partner].astype(own[value].dtype)
    shared = {
        v: partner for v, partner in pairs.items() if all(v in known for known in case.candidate.samples)
    }
    for value in pairs.keys() - shared.keys():
        for known, other in zip(case.reference.samples, case.candidate.samples):
            known.pop(pairs[value], None)
            other.pop(value, None)
    case.inputs |= shared
    return bool(shared)


def _masking(case: Case, expected: Outputs, found: Outputs) -> Iterator[str]:
    if case.mask or case.excess(expected, found) <= 1:
        return
    for value in filter(is_mask, case.reference.graph.inputs):
        held = [known.get(value) for known in case.reference.samples]
        if not all(
            isinstance(mask, np.ndarray) and np.isin(mask, (0, 1)).all() and mask.any() for mask in held
        ):
            continue
        masked = replace(case, mask=value)
        whole, inside = case.error(expected, found), masked.error(expected, found)
        if inside < 0.8 * whole:
            where = "Most" if inside < 0.7 * whole else "Much"
            yield (
                f"{where} of the error is where {value.name} is 0. Elsewhere it is {inside:.3g}; "
                f"`mask='{value.name}'` leaves those positions out."
            )


def _caveats(case: Case, expected: Outputs, found: Outputs) -> Iterator[str]:
    """What the L2 error does not show."""
    for value, (ours, theirs) in zip(cycle(case.candidate.outputs), case.pairs(expected, found)):
        if not isinstance(ours, np.ndarray) or not isinstance(theirs, np.ndarray):
            continue
        if case.tolerance.excess(ours, theirs) > 1:
            if value.is_stored:
                yield f"{value.name} is a stored tensor, which no node computes."
        elif ours.dtype.kind in "iu" and (wrong := int(np.count_nonzero(ours != theirs))):
            yield f"{wrong:,} of the {ours.size:,} integers in {value.name} differ. See `atol=0`."
        elif not case.tolerance.is_elementwise:
            error = relative_error(ours, theirs, spare_masks=True)
            if case.tolerance.relative_l2 < error < math.inf:
                yield f"Huge negative values hide an error of {error:.2g} in {value.name}. See `rtol=`."


def check_masks(case: Case, expected: Outputs) -> bool:
    """Whether the mask applies to any output."""
    return any(case.positions(0, at, held) is not None for at, held in enumerate(expected[0]))


def output_errors(case: Case, verdict: Verdict) -> list[OutputError]:
    rows = []
    for sample, both in enumerate(zip(verdict.expected, verdict.found)):
        for at, (value, whole, other) in enumerate(zip(case.candidate.outputs, *both)):
            expected, found = case.counted(sample, at, whole, other)
            cosine = largest = None
            if (pair := comparable(expected, found)) is not None and len(pair[0]):
                largest = float(np.max(np.abs(pair[0] - pair[1])))
                ours, theirs = (side / max(float(np.max(np.abs(side))), 1e-300) for side in pair)
                sizes = math.sqrt(float(ours @ ours) * float(theirs @ theirs))
                cosine = min(1.0, float(ours @ theirs) / sizes) if sizes else None
            match = case.tolerance.excess(expected, found) <= 1
            shapes = [held.shape if isinstance(held, np.ndarray) else None for held in (other, whole)]
            error = relative_error(expected, found)
            counts = (*_non_finite(found), *_non_finite(expected))
            rows.append(
                OutputError(value.name, sample, match, error, cosine, largest, *counts, shapes[0], shapes[1])
            )
    return rows


def _non_finite(held: Data) -> tuple[int, int]:
    numbers = flat(held)
    return (0, 0) if numbers.dtype == object else (int(np.isnan(numbers).sum()), int(np.isinf(numbers).sum()))
