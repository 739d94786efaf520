"""What a verdict has to say beyond its figures."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from opscope.render import numbers
from opscope.runtime.data import Data
from opscope.runtime.inputs.sizes import is_mask
from opscope.tools.blame.measures.masks import Mask
from opscope.tools.blame.measures.measure import Measure
from opscope.tools.blame.measures.metrics import L2
from opscope.tools.blame.result import Coverage
from opscope.tools.blame.samples.pairing import Pairing
from opscope.tools.blame.verdict.running import Runs, Way
from opscope.tools.blame.verdict.tally import POOR_AGREEMENT, Run, Tally
from opscope.tools.blame.verdict.totals import ROUGH_L2

NOISE = 1e-6
"""A model that is further than this from its own second run is not deterministic."""


def noise_notes(runs: Runs, way: Way) -> Iterator[str]:
    """Notes on models that differ from their own second run. `way` is the one that decides the verdict."""
    if runs.unshared_noise:
        how = f"by {runs.unshared_noise:.2g}" if math.isfinite(runs.unshared_noise) else "even in shape"
        yield (
            f"A model differs from its own second run {how}: it has random operators. "
            "Both were given the same random values."
        )
    advice = "Look for random operators or Dropout in training mode."
    if way.reference_noise > NOISE:
        noise = max(way.reference_noise, way.candidate_noise)
        yield (
            f"A model differs from its own second run by {noise:.2g}, "
            f"so errors up to about that size mean nothing. {advice}"
        )
    elif way.candidate_noise > NOISE:
        yield f"The candidate differs from its own second run by {way.candidate_noise:.2g}. {advice}"
    elif runs.as_written and runs.as_written.reference_noise > NOISE:
        noise = runs.as_written.reference_noise
        yield (
            f"As written, the reference differs from its own second run by {noise:.2g}. "
            f"The runtime's optimizer hides that, and another runtime may not. {advice}"
        )


def optimizer_notes(runs: Runs, way: Way) -> Iterator[str]:
    """A note if the models do not run as written, or are further apart so than as run."""
    if runs.failure_as_written:
        yield f"The models are compared only as optimized. As written, {runs.failure_as_written.rstrip('.')}."
    if runs.as_written is None or runs.as_written.tally is None or runs.as_run.tally is None:
        return
    as_run, as_written = runs.as_run.tally, runs.as_written.tally
    if way is runs.as_written and runs.optimizer_matters:
        yield (
            "The figures are for the models as written. The runtime's optimizer removes the fault or "
            f"fuses it away, which leaves an error of {as_run.error:.2g}. Another runtime may not."
        )
    elif way is runs.as_written:
        yield f"The figures are for the models as written. Optimized, the error is {as_run.error:.3g}."
    elif runs.optimizer_matters and as_written.error > 2 * as_run.error and not as_written.match:
        yield f"As written, with no optimization, the error is {as_written.error:.2g}."


def tally_notes(tally: Tally, pairing: Pairing, coverage: Coverage) -> Iterator[str]:
    """Notes on a failure, and on what the outputs' errors do not show."""
    if tally.failure:
        where = "where the reference runs"
        if tally.samples > 1:
            where = f"on {len(tally.failed_samples):,} of {tally.samples:,} samples, {where}"
        on_sample = f"On sample {tally.failure.sample.number}," if tally.samples > 1 else "There,"
        yield f"The candidate fails {where}. {on_sample} {str(tally.failure.error).rstrip('.')}."
    shared = {value.name for value in pairing.input_pairs.values()}
    for name in coverage.inputs_ignored[:3]:
        why = "" if name in shared else ", which has no such input"
        yield f"{name} changes the reference's outputs, but not the candidate's{why}."
    for value, output in zip(pairing.candidate.outputs, tally.outputs):
        if output.samples_without_numbers:
            count = len(output.samples_without_numbers)
            where = f" in {count:,} of {tally.samples:,} samples" if tally.samples > 1 else ""
            yield (
                f"{output.name} is all NaN or inf in both models{where}, which shows nothing. "
                "Give inputs that suit the model with `load_inputs=` or `val_range=`."
            )
        elif output.ratio > 1 and value.is_stored:
            yield f"{output.name} is a stored tensor, which no node computes."
        elif part := output.ruined_part():
            yield (
                f"{output.name} is off by {part.error:.3g} at {part}. "
                f"Its larger values hide that: as a whole it is off by {output.total().l2:.2g}."
            )
        elif output.ratio <= 1 and output.metric is L2:
            yield from _hidden_by_l2(output.name, output.changed_integers, output.top1_agreement)
    if ruined := [output.name for output in tally.outputs if output.metric is ROUGH_L2 and output.ratio > 1]:
        others = f" and {numbers.plural(len(ruined) - 1, 'other output')}" if len(ruined) > 1 else ""
        yield f"The metric does not judge {ruined[0]}{others}, but the mean L2 error there is over 0.5."


def mask_advice(measure: Measure, runs: Sequence[Run], pairing: Pairing, coverage: Coverage) -> Iterator[str]:
    """A note for each mask-like input whose padded positions hold much of a mismatch."""
    if not runs or runs[0].mask:
        return
    expected, actual = [run.expected for run in runs], [run.actual for run in runs]
    for value in filter(is_mask, pairing.reference.graph.inputs):
        masks = [run.sample.reference.get(value) for run in runs]
        if value.name in coverage.inputs_ignored or not all(map(_is_usable_mask, masks)):
            continue
        if all(np.all(mask) for mask in masks):
            continue
        whole_error = measure.error(expected, actual)
        masked_error = replace(measure, masks=[Mask(value, np.asarray(mask)) for mask in masks]).error(
            expected, actual
        )
        if masked_error < 0.8 * whole_error:
            how_much = "Most" if masked_error < 0.7 * whole_error else "Much"
            yield (
                f"{how_much} of the error is where {value.name} is 0. Elsewhere it is {masked_error:.3g}; "
                f"`mask='{value.name}'` leaves those positions out."
            )


def _hidden_by_l2(name: str, changed_integers: tuple[float, int], agreement: float | None) -> Iterator[str]:
    changed, count = changed_integers
    if changed:
        yield f"{int(changed):,} of the {count:,} integers in {name} differ. `atol=0` allows none."
    elif agreement is not None and agreement < POOR_AGREEMENT:
        yield (
            f"{name} is within the tolerance, but only {agreement:.0%} of its top-1 labels are the same. "
            "`metric='top1'` judges by those."
        )


def _is_usable_mask(data: Data) -> bool:
    return isinstance(data, np.ndarray) and bool(np.isin(data, (0, 1)).all() and data.any())
