"""The method of blame, from two sides to the result.

1. `samples/` gives both models the same inputs, and `verdict/` compares their outputs on all of them.
2. On a mismatch, `culprits` searches the few samples that show it best. Where a side is a PyTorch module or
   saved tensors, `follow/` does.
3. On request the first culprit is saved.

Only `FormatSupport` knows the models' format, and only a `Side` how they are run.
"""

from __future__ import annotations

import math
from functools import partial

from opscope.base.progress import Warn
from opscope.graph.model import Model
from opscope.render.result import Picture, PictureMaker
from opscope.runtime.dumps.side import DumpSide
from opscope.runtime.errors import FAILURES
from opscope.runtime.side import OpaqueSide, Side
from opscope.tools.blame.culprits import add_culprits
from opscope.tools.blame.follow.culprits import add_followed_culprits
from opscope.tools.blame.format_support import FormatSupport
from opscope.tools.blame.measures.masks import find_mask
from opscope.tools.blame.options import BlameOptions
from opscope.tools.blame.result import Blame
from opscope.tools.blame.samples.pairing import Pairing
from opscope.tools.blame.verdict.judging import Verdict, find_verdict
from opscope.tools.blame.verdict.tally import Criterion


def find_blame(reference: Side, candidate: Side, options: BlameOptions, support: FormatSupport) -> Blame:
    """Compare two sides, and search for the culprits of a mismatch."""
    warnings = [*reference.model.warnings, *candidate.model.warnings]
    pairing, verdict = judge(reference, candidate, options, warnings.append)
    if options.mask and not verdict.tally.has_masked and len(verdict.tally.failed_samples) < verdict.samples:
        warnings.append(f"no output has the positions of '{options.mask}', so the mask leaves nothing out")
    if verdict.is_empty:
        warnings.append("the reference's outputs are empty for these inputs, so no values are compared")

    result = _verdict_result(pairing, verdict, options)
    is_followed = isinstance(reference, OpaqueSide) or isinstance(candidate, OpaqueSide)
    # Saved tensors are paired even on a match, to say how many of them that covers.
    has_dump = isinstance(reference, DumpSide) or isinstance(candidate, DumpSide)
    if is_followed and not options.verdict_only and (has_dump or not result.match):
        add_followed_culprits(result, pairing, verdict, options)
    elif not result.match and not options.verdict_only:
        try:
            add_culprits(result, pairing, verdict, options, support)
        except FAILURES:  # parts of some models only run with more lenient settings
            reference.prepare_retry()
            candidate.prepare_retry()
            result = _verdict_result(pairing, verdict, options)
            add_culprits(result, pairing, verdict, options, support)
    can_hold_values = any(0 not in (value.type.shape or ()) for value in pairing.reference.outputs)
    if result.match and verdict.is_empty and can_hold_values:  # as a broken detector that finds nothing
        result.match, result.error = False, math.inf
        result.notes.append("Give inputs for which the model has results, with `load_inputs=`.")
    if options.repro_folder and result.repro_command is None:
        warnings.append(f"{options.repro_folder} was not written, as there is no culprit")
    result.warnings = list(dict.fromkeys(warnings))
    return result


def judge(reference: Side, candidate: Side, options: BlameOptions, warn: Warn) -> tuple[Pairing, Verdict]:
    """Compare two sides' outputs on all samples."""
    pairing = Pairing(reference, candidate, options.outputs, warn)
    criterion = criterion_of(reference, options)
    verdict = find_verdict(pairing, options.inputs, criterion, options.progress, options.is_brief)
    for side in (reference, candidate):
        side.provider_nodes()  # for its check
    return pairing, verdict


def criterion_of(reference: Side, options: BlameOptions) -> Criterion:
    """What the options count as a match."""
    mask = find_mask(reference.model.graph, options.mask) if options.mask else None
    return Criterion(options.metric, options.tolerance, mask, bool(options.outputs))


def _verdict_result(pairing: Pairing, verdict: Verdict, options: BlameOptions) -> Blame:
    """The result as far as the verdict tells it."""
    reference, candidate = pairing.reference.side, pairing.candidate.side
    tally, tolerance = verdict.tally, options.tolerance
    reference_name, candidate_name = model_names(reference.model, candidate.model)
    totals = [output.total() for output in tally.outputs]
    worst = min(
        totals,
        key=lambda total: (total.match, total.is_cache, total.metric != options.metric.name, -total.error),
    )
    result = Blame(
        match=tally.match,
        error=tally.error,
        tolerance=None if tolerance.is_elementwise else tolerance.relative_l2,
        atol=tolerance.atol,
        rtol=tolerance.rtol,
        reference=reference_name,
        candidate=candidate_name,
        reference_backend=reference.description,
        candidate_backend=candidate.description,
        samples=verdict.samples,
        seed=options.inputs.generation.seed if options.inputs.is_generated else None,
        outputs=tally.rows(),
        self_error=verdict.self_error,
        notes=[*reference.notes(), *candidate.notes(), *verdict.notes],
        metric=options.metric.name,
        totals=totals,
        worst_samples=worst.worst_samples,
        as_written=verdict.is_as_written,
        coverage=verdict.coverage,
        provider_nodes=candidate.provider_nodes(),
    )
    for side in (reference, candidate):
        if isinstance(side, OpaqueSide) and side.mismatch:
            result.match, result.error = False, math.inf
            result.notes.insert(0, side.mismatch)
    result._picture = PictureMaker(partial(Picture, pairing.described.side.model, [], []))
    return result


def model_names(reference: Model, candidate: Model) -> tuple[str, str]:
    """What to call the two. Equal names mean one model, so namesakes in memory are told apart."""
    reference_name = reference.path or reference.graph.name or "model"
    candidate_name = candidate.path or candidate.graph.name or "model"
    if reference_name == candidate_name and reference is not candidate and candidate.path is None:
        return f"{reference_name} (reference)", f"{candidate_name} (candidate)"
    return reference_name, candidate_name
