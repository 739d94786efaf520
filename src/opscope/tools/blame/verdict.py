"""The verdict: whether the outputs agree when both models are run as the user runs them."""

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
from opscope.runtime.metrics import finite_elements, flatten, relative_error
from opscope.tools.blame.comparison import ComparedGraph, Comparison, Outputs
from opscope.tools.blame.pairing import rejection
from opscope.tools.blame.result import OutputError


@dataclass(frozen=True, slots=True)
class Verdict:
    """Both models' outputs, and how far apart they are."""

    expected: Outputs
    actual: Outputs
    error: float
    tolerance_ratio: float
    """The error as a multiple of what is allowed. Up to 1 is a match."""
    self_error: float
    """How far either model is from its own second run."""
    is_noise: bool
    """Whether a model differs from itself about as much as from the other."""
    notes: list[str]


def find_verdict(comparison: Comparison) -> Verdict:
    """Run both models on all samples, and compare their outputs."""
    notes = []
    expected, actual, self_error = _run_both(comparison)
    noise = self_error
    has_new_inputs = _share_random_values(comparison)
    if has_new_inputs:
        expected, actual, noise = _run_both(comparison)
        if self_error:
            notes.append(
                f"A model differs from its own second run by {self_error:.2g}: it has random operators. "
                "Both were given the same random values."
            )
    if noise > 1e-6:
        notes.append(
            f"A model differs from its own second run by {noise:.2g}, so errors up to about that size "
            "mean nothing. Look for random operators or Dropout in training mode."
        )
    notes += _mask_advice(comparison, expected, actual)
    notes += dict.fromkeys(_hidden_by_l2(comparison, expected, actual))
    error = comparison.error(expected, actual)
    return Verdict(
        expected=expected,
        actual=actual,
        error=error,
        tolerance_ratio=comparison.tolerance_ratio(expected, actual),
        self_error=self_error,
        is_noise=2 * noise > error,
        notes=notes,
    )


def run_samples(compared: ComparedGraph, role: str, limit: int | None = None) -> Outputs:
    """Run a whole model on its samples, or the first `limit`. `role` is what an error calls the model."""
    outputs = []
    for number, inputs in enumerate(compared.samples[:limit]):
        try:
            outputs.append(compared.side.run(compared.outputs, inputs))
        except RejectedError as error:
            raise rejection(compared.side, role, error) from None
        except NodeError as error:
            on_sample = f" on sample {number}" if len(compared.samples) > 1 else ""
            raise NodeError(f"in the {role}{on_sample}, {error}") from None
    return outputs


def output_errors(comparison: Comparison, verdict: Verdict) -> list[OutputError]:
    """The report's row for each output in each sample."""
    rows = []
    for sample, (expected_outputs, actual_outputs) in enumerate(zip(verdict.expected, verdict.actual)):
        for index, value in enumerate(comparison.candidate.outputs):
            whole_expected, whole_actual = expected_outputs[index], actual_outputs[index]
            expected, actual = comparison.counted_pair(sample, index, whole_expected, whole_actual)
            cosine, largest_error = _cosine_and_largest_error(expected, actual)
            nan, inf = _count_non_finite(actual)
            reference_nan, reference_inf = _count_non_finite(expected)
            rows.append(
                OutputError(
                    name=value.name,
                    sample=sample,
                    match=comparison.tolerance.ratio(expected, actual) <= 1,
                    error=relative_error(expected, actual),
                    cosine=cosine,
                    largest_error=largest_error,
                    nan=nan,
                    inf=inf,
                    reference_nan=reference_nan,
                    reference_inf=reference_inf,
                    shape=_tensor_shape(whole_actual),
                    reference_shape=_tensor_shape(whole_expected),
                )
            )
    return rows


def _run_both(comparison: Comparison) -> tuple[Outputs, Outputs, float]:
    """The reference's outputs, the candidate's, and how far either is from its own second run."""
    outputs = {}
    self_error = 0.0
    roles = {"reference": comparison.reference, "candidate": comparison.candidate}
    for done, (role, compared) in enumerate(roles.items()):
        comparison.progress("Running both models", done, 2)
        outputs[role] = run_samples(compared, role)
        second_run = run_samples(compared, role, limit=1)
        self_error = max(self_error, comparison.error(outputs[role], second_run))
        compared.side.release_memory()
    return outputs["reference"], outputs["candidate"], self_error


def _share_random_values(comparison: Comparison) -> bool:
    """Make the reference's random draws further inputs of both models. Returns whether any are shared."""
    reference, candidate = comparison.reference, comparison.candidate
    reference_nodes, candidate_nodes = _random_nodes(reference), _random_nodes(candidate)
    if not reference_nodes or [node.op for node in reference_nodes] != [node.op for node in candidate_nodes]:
        return False
    pairs = {
        node.writes()[0]: original.writes()[0] for original, node in zip(reference_nodes, candidate_nodes)
    }
    samples = list(zip(reference.samples, candidate.samples))
    for reference_inputs, candidate_inputs in samples:
        reference_draws = reference.side.evaluate(list(pairs.values()), reference_inputs)
        candidate_draws = candidate.side.evaluate(list(pairs), candidate_inputs)
        for value, original in pairs.items():
            drawn = reference_draws[original]
            if candidate_draws[value].shape == drawn.shape:
                reference_inputs[original] = drawn
                candidate_inputs[value] = drawn.astype(candidate_draws[value].dtype)

    # All samples need the same inputs, so a draw whose shapes differ in any is shared in none.
    shares_any = False
    for value, original in pairs.items():
        if all(value in inputs for inputs in candidate.samples):
            comparison.input_pairs[value] = original
            shares_any = True
        else:
            for reference_inputs, candidate_inputs in samples:
                reference_inputs.pop(original, None)
                candidate_inputs.pop(value, None)
    return shares_any


def _random_nodes(compared: ComparedGraph) -> list[Node]:
    needed = cut_between(compared.samples[0], compared.outputs).nodes
    return [node for node in needed if node.category == "random"]


def _mask_advice(comparison: Comparison, expected: Outputs, actual: Outputs) -> Iterator[str]:
    """A note for each mask-like input whose padded positions hold much of a mismatch."""
    if comparison.mask or comparison.tolerance_ratio(expected, actual) <= 1:
        return
    for value in filter(is_mask, comparison.reference.graph.inputs):
        if not all(_is_usable_mask(inputs.get(value)) for inputs in comparison.reference.samples):
            continue
        whole_error = comparison.error(expected, actual)
        masked_error = replace(comparison, mask=value).error(expected, actual)
        if masked_error < 0.8 * whole_error:
            how_much = "Most" if masked_error < 0.7 * whole_error else "Much"
            yield (
                f"{how_much} of the error is where {value.name} is 0. Elsewhere it is {masked_error:.3g}; "
                f"`mask='{value.name}'` leaves those positions out."
            )


def _is_usable_mask(data: Data) -> bool:
    return isinstance(data, np.ndarray) and bool(np.isin(data, (0, 1)).all() and data.any())


def _hidden_by_l2(
    comparison: Comparison, expected_outputs: Outputs, actual_outputs: Outputs
) -> Iterator[str]:
    """Notes on what the L2 error of an output does not show."""
    tolerance = comparison.tolerance
    pairs = comparison.counted_pairs(expected_outputs, actual_outputs)
    for value, (expected, actual) in zip(cycle(comparison.candidate.outputs), pairs):
        if not isinstance(expected, np.ndarray) or not isinstance(actual, np.ndarray):
            continue
        if tolerance.ratio(expected, actual) > 1:
            if value.is_stored:
                yield f"{value.name} is a stored tensor, which no node computes."
        elif expected.dtype.kind in "iu" and (wrong := int(np.count_nonzero(expected != actual))):
            yield f"{wrong:,} of the {expected.size:,} integers in {value.name} differ. See `atol=0`."
        elif not tolerance.is_elementwise:
            error = relative_error(expected, actual, ignore_huge_negatives=True)
            if tolerance.relative_l2 < error < math.inf:
                yield f"Huge negative values hide an error of {error:.2g} in {value.name}. See `rtol=`."


def _cosine_and_largest_error(expected: Data, actual: Data) -> tuple[float | None, float | None]:
    pair = finite_elements(expected, actual)
    if pair is None or not len(pair[0]):
        return None, None
    expected, actual = pair
    largest_error = float(np.max(np.abs(expected - actual)))
    # Scaled to at most 1, lest the squares overflow.
    expected = expected / max(float(np.max(np.abs(expected))), 1e-300)
    actual = actual / max(float(np.max(np.abs(actual))), 1e-300)
    norms = math.sqrt(float(expected @ expected) * float(actual @ actual))
    if not norms:
        return None, largest_error
    return min(1.0, float(expected @ actual) / norms), largest_error


def _count_non_finite(data: Data) -> tuple[int, int]:
    """The numbers of NaN and of infinite elements."""
    elements = flatten(data)
    if elements.dtype == object:
        return 0, 0
    return int(np.isnan(elements).sum()), int(np.isinf(elements).sum())


def _tensor_shape(data: Data) -> tuple[int, ...] | None:
    return data.shape if isinstance(data, np.ndarray) else None
