"""`blame`, from two sides and a request to the report."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial

from opscope.analysis.modules.hierarchy import ModulePaths
from opscope.analysis.names import unique_labels
from opscope.base.progress import Progress
from opscope.graph.model import Model, Node, Overlay
from opscope.render.result import Picture, PictureMaker
from opscope.runtime.activations import Store
from opscope.runtime.errors import FAILURES, NodeError
from opscope.runtime.inputs.samples import InputSource
from opscope.runtime.metrics import Tolerance, layout
from opscope.runtime.onnx.side import Side
from opscope.tools.blame.comparison import Case
from opscope.tools.blame.onnx.fusions import fusion_leads
from opscope.tools.blame.onnx.repair import repair
from opscope.tools.blame.onnx.repro import save_repro
from opscope.tools.blame.pairing import mask_of, set_up
from opscope.tools.blame.result import AlignmentCounts, Blame, Culprit
from opscope.tools.blame.search.culprits import Inquiry
from opscope.tools.blame.search.faulty_segment import Lead
from opscope.tools.blame.search.segments import trace
from opscope.tools.blame.verdict import Verdict, check_masks, judge, output_errors

_WORTH_LISTING = 3
"""A culprit's effect is at least the allowed error divided by this."""


@dataclass(frozen=True, slots=True)
class Request:
    feed: InputSource
    outputs: Sequence[str]
    tolerance: Tolerance
    mask: str | None
    top: int
    memory_budget: int
    """In bytes."""
    fix: str | None
    max_restored: int
    repro: str | None
    sources: Sequence[str]
    """The files that must not be overwritten."""


def find_blame(reference: Side, candidate: Side, request: Request, progress: Progress) -> Blame:
    try:
        return _compare(reference, candidate, request, progress)
    except (*FAILURES, NodeError):
        reference.relax()
        candidate.relax()
    return _compare(reference, candidate, request, progress)


def _compare(reference: Side, candidate: Side, request: Request, progress: Progress) -> Blame:
    warnings = [*reference.model.warnings, *candidate.model.warnings]
    parties = set_up(reference, candidate, request.feed, request.outputs, warnings.append)
    with closing(Store(request.memory_budget)) as store:
        case = Case(*parties, request.tolerance, store, progress)
        case.mask = mask_of(case.reference, request.mask) if request.mask else None
        verdict = judge(case)
        if request.mask and not check_masks(case, verdict.expected):
            warnings.append(
                f"no output has the positions of '{request.mask}', so the mask leaves nothing out"
            )
        if all(getattr(held, "size", 1) == 0 for sample in verdict.expected for held in sample):
            warnings.append("the reference's outputs are empty for these inputs, so no values are compared")
        tolerance = request.tolerance
        report = Blame(
            match=verdict.excess <= 1,
            error=verdict.error,
            tolerance=None if tolerance.is_elementwise else tolerance.relative_l2,
            atol=tolerance.atol,
            rtol=tolerance.rtol,
            reference=_name(reference.model),
            candidate=_name(candidate.model),
            reference_backend=reference.description,
            candidate_backend=candidate.description,
            samples=len(case.reference.samples),
            seed=request.feed.generation.seed if request.feed.is_generated else None,
            outputs=output_errors(case, verdict),
            self_error=verdict.self_error,
            notes=list(verdict.notes),
            warnings=warnings,
        )
        report._picture = PictureMaker(partial(Picture, candidate.model, [], []))
        if not report.match and not verdict.is_noise:
            _investigate(case, verdict, request, report)
    if request.fix and report.fix is None:
        warnings.append(f"{request.fix} was not written, as there is no segment to restore")
    if request.repro and report.repro_command is None:
        warnings.append(f"{request.repro} was not written, as there is no culprit")
    report.warnings = list(dict.fromkeys(warnings))
    return report


def _investigate(case: Case, verdict: Verdict, request: Request, report: Blame) -> None:
    reshaped = any(
        layout(a) != layout(b) for both in zip(verdict.expected, verdict.found) for a, b in zip(*both)
    )
    inquiry = Inquiry(case, reshaped)
    allowed = (
        verdict.error / verdict.excess if request.tolerance.is_elementwise else request.tolerance.relative_l2
    )
    least = (allowed if allowed < float("inf") else 0) / _WORTH_LISTING  # NaN where both are infinite
    observed = case.excess(inquiry.expected, inquiry.segments.observed)
    leads: list[Lead] = []
    vanishes = 2 * observed < verdict.excess
    if vanishes:
        leads += _hidden_leads(inquiry, verdict, request.top, least, report)
    if observed > 1 or not leads:
        inquiry.measure()
        budget = request.max_restored if request.fix else 0
        suspects = inquiry.ranked(max(request.top, budget), 0 if request.fix else least)
        listed = ([s for s in suspects if (s.effect or 0) >= least] or suspects[:3])[: request.top]
        leads += inquiry.leads(listed, request.top, least)
        others = [suspect for suspect in inquiry.suspects if suspect not in listed]
        report.other_segments, report.other_effect = len(others), inquiry.effect(others) if others else None
        report.alignment = _coverage(inquiry)
        if request.fix and suspects:
            report.fix = repair(
                inquiry,
                verdict,
                suspects[:budget],
                len(inquiry.suspects) > budget,
                request.fix,
                request.sources,
            )
    leads = sorted(leads, key=lambda lead: -lead.effect)[: request.top]
    modules_in = ModulePaths()
    report.culprits = [_culprit(lead, modules_in) for lead in leads]
    if not leads:
        report.notes.append("No segment has an effect by itself.")
    elif leads[0].effect < verdict.error / 3 and not vanishes:
        report.notes.append("No segment accounts for much of the error: it builds up over many.")
    if request.repro and leads:
        report.repro_command = save_repro(leads[0], request.repro)
    report._picture = PictureMaker(
        partial(
            Picture,
            case.candidate.side.model,
            _overlays(inquiry, leads),
            [lead.nodes[0] for lead in leads[:1]],
        )
    )


def _hidden_leads(inquiry: Inquiry, verdict: Verdict, most: int, least: float, report: Blame) -> list[Lead]:
    """For a mismatch that goes away when every tensor is observed."""
    case = inquiry.case
    sides = [
        (case.candidate, inquiry.segments.observed, verdict.found),
        (case.reference, inquiry.expected, verdict.expected),
    ]
    party, observed, as_run = max(sides, key=lambda side: case.error(side[1], side[2]))
    is_candidate = party is case.candidate
    left = case.error(inquiry.expected, inquiry.segments.observed)
    report.notes.append(
        f"With every tensor observed the error is only {left:.2g}, "
        f"so the runtime's optimizations of the {'candidate' if is_candidate else 'reference'} cause it."
        + " The nodes named are the reference's."
        * (not is_candidate)
    )
    truth = trace(case, party, "Observing the candidate")[0] if is_candidate else inquiry.truth
    unmasked = replace(case, mask=None)
    sample = max(range(len(truth)), key=lambda at: unmasked.error([observed[at]], [as_run[at]]))
    return fusion_leads(case, party, truth, sample, most, least)


def _culprit(lead: Lead, modules_in: ModulePaths) -> Culprit:
    first = lead.nodes[0]
    original = next(
        (node for node in reversed(lead.reference_nodes) if node.graph.dialect.source(node)), first
    )
    return Culprit(
        unique_labels(lead.candidate.party.side.model, lead.nodes),
        [node.op for node in lead.nodes],
        lead.local_error,
        lead.effect,
        unique_labels(lead.reference.party.side.model, lead.reference_nodes),
        lead.reasons,
        modules_in.of(lead.scoped),
        list(first.graph.dialect.source(first) or original.graph.dialect.source(original)),
    )


def _coverage(inquiry: Inquiry) -> AlignmentCounts:
    segments = inquiry.segments
    outline = segments.alignment.second
    results = {value for node in outline.steps for value in node.writes() if value in segments.dtypes}
    evidence = {outline.source(value): segments.alignment.tensors[value].by for value in segments.pairs}
    by = Counter(evidence[value] for value in results if value in evidence)
    largest = max((len(inquiry.shown(segments.cut(s.results))) for s in inquiry.suspects), default=0)
    return AlignmentCounts(len(results), by.total(), by["name"], by["structure"], by["values"], largest)


def _overlays(inquiry: Inquiry, leads: Sequence[Lead]) -> list[Overlay]:
    segments = inquiry.segments
    heads = {suspect: inquiry.shown(segments.cut(suspect.results))[0] for suspect in inquiry.suspects}
    effects: dict[Node, float | None] = {heads[s]: s.effect for s in inquiry.suspects if s.effect is not None}
    local: dict[Node, float | None] = {heads[suspect]: suspect.local_error for suspect in inquiry.suspects}
    effects |= {lead.nodes[0]: lead.effect for lead in leads}
    local |= {lead.nodes[0]: lead.local_error for lead in leads}
    so_far: dict[Node, float | None] = {
        value.producer: segments.inherited[value][partner]
        for value, partner in segments.pairs.items()
        if value.producer and segments.alignment.tensors[value].by != "values"
    }
    return [
        Overlay(
            "Effect",
            effects,
            "max",
            note="The error at the outputs that a segment causes alone, for those tested alone.",
            remarks={lead.nodes[0]: "; ".join(reason.message for reason in lead.reasons) for lead in leads},
        ),
        Overlay("Local error", local, "max", note="Of each segment's result, given the reference's values."),
        Overlay("Error so far", so_far, "max", note="Of each tensor when the candidate runs by itself."),
    ]


def _name(model: Model) -> str:
    return model.path or model.graph.name or "model"
