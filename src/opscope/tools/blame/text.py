"""The wording of a `Blame`."""

from __future__ import annotations

import os
from collections.abc import Iterator

from opscope.render import numbers
from opscope.render.origins import innermost_user_frame, with_module
from opscope.render.terminal import Cell, Span, Style
from opscope.tools.blame.result import AlignmentCounts, Blame, Culprit, Fix
from opscope.tools.blame.verdict_text import (
    coverage_lines,
    error_and_tolerance,
    figure,
    listed,
    verdict_lines,
)

_MAX_OPS = 6


def headline(result: Blame) -> Span:
    """The verdict and the error, in a few words."""
    text = error_and_tolerance(result.error, result.tolerance, result.metric)
    return Span(f"Match: {text}", "good") if result.match else Span(f"Mismatch: {text}", "bad")


def subject(result: Blame) -> str:
    """The two models' names."""
    return f"{os.path.basename(result.candidate)} against {os.path.basename(result.reference)}"


def main_findings(result: Blame) -> Iterator[str]:
    """Each culprit with its first reason, in one line, and then the notes."""
    for rank, culprit in enumerate(result.culprits, 1):
        line = f"Culprit {rank}: {with_module(culprit.nodes[0], culprit.module)}"
        yield ": ".join([line, *(reason.message for reason in culprit.reasons[:1])])
    yield from result.notes


def report_lines(result: Blame, style: Style) -> Iterator[str]:
    """Yield the report: what was compared, the verdict and its coverage, the culprits, and what was saved."""
    yield from _what_was_compared(result, style)
    yield ""
    yield from verdict_lines(result, style)
    for note in result.notes:
        yield from style.paragraph(note)
    yield ""
    yield from coverage_lines(result, style)
    if result.culprits:
        yield ""
        yield from _culprits(result, style)
    if result.alignment:
        yield ""
        yield style(_alignment(result.alignment), "dim")
    if result.fix or result.repro_command:
        yield ""
    if result.fix:
        yield from _fix(result.fix, style)
    if result.repro_command:
        yield style.heading("Reproduce", result.repro_command)


def _what_was_compared(result: Blame, style: Style) -> Iterator[str]:
    if result.reference == result.candidate:
        rows = [
            ("Model", result.reference),
            ("Reference", result.reference_backend),
            ("Candidate", result.candidate_backend),
        ]
    elif result.reference_backend == result.candidate_backend:
        rows = [
            ("Reference", result.reference),
            ("Candidate", result.candidate),
            ("Run with", result.reference_backend),
        ]
    else:
        rows = [
            ("Reference", result.reference),
            ("", result.reference_backend),
            ("Candidate", result.candidate),
            ("", result.candidate_backend),
        ]
    if result.seed is None:
        rows.append(("Inputs", numbers.plural(result.samples, "sample")))
    else:
        rows.append(("Inputs", f"generated, seed {result.seed}"))
    for number, (kind, text) in enumerate(_pair_rows(result)):
        rows.append(("" if number else "Paired", f"{kind} {text}"))
    return style.table([[(label, "dim"), text] for label, text in rows], "<<", indent="")


def _culprits(result: Blame, style: Style) -> Iterator[str]:
    remark = f"by their effect on {listed(result.searched_outputs, 2) or 'the outputs'}"
    if len(result.searched_samples) < result.samples:
        noun = "sample" if len(result.searched_samples) == 1 else "samples"
        remark += f", in {noun} {', '.join(map(str, sorted(result.searched_samples)))}"
    yield style.heading("Culprits", remark)
    rows: list[list[Cell]] = [["", ("effect", "dim"), ("local", "dim"), ""]]
    for rank, culprit in enumerate(result.culprits, 1):
        name: Cell = with_module(culprit.nodes[0], culprit.module)
        details = _details(culprit)
        if culprit._is_from_module:
            name, details = _in_module(culprit, with_callers=rank == 1)
        elif rank == 1:
            details += [(line, "dim") for line in innermost_user_frame(culprit.source)]
        if rank == 1:
            name = (str(name), "heading")
        rows.append(
            [(str(rank), "dim"), (figure(culprit.effect), "heading"), figure(culprit.local_error), name]
        )
        rows += [["", "", "", detail] for detail in details]
    if result.other_effect is not None:
        others = numbers.plural(result.other_segments, "other segment")
        if result.other_segments > 1:
            others += " together"
        rows.append(["", (figure(result.other_effect), "dim"), "", (others, "dim")])
    yield from style.table(rows, ">>><")


def _in_module(culprit: Culprit, with_callers: bool) -> tuple[str, list[Cell]]:
    """For a culprit in PyTorch: the module's name, and under it the line, the reasons and the nodes."""
    lines = [innermost_user_frame([line])[0] for line in culprit.source]
    details: list[Cell] = [*lines[:1], *((reason.message, "op") for reason in culprit.reasons)]
    if with_callers and lines[1:]:
        details.append((f"called from {', '.join(line.partition(' in ')[0] for line in lines[1:4])}", "dim"))
    others = f" and {len(culprit.nodes) - 1:,} more" if culprit.nodes[1:] else ""
    details.append((f"node {culprit.nodes[0]}{others}", "dim"))
    return culprit.module or "the outermost module", details


def _pair_rows(result: Blame) -> Iterator[tuple[str, str]]:
    """How a module's or a dump's inputs and outputs were paired with the other side's."""
    for kind in ("input", "output"):
        groups: dict[str, list[str]] = {}
        for pair in result.pairs:
            if pair.kind == kind:
                is_same = pair.reference == pair.candidate
                groups.setdefault(pair.by, []).append(
                    pair.reference if is_same else f"{pair.reference} = {pair.candidate}"
                )
        for by, names in groups.items():
            yield kind, f"{listed(names, 2)} by {by}"


def _details(culprit: Culprit) -> list[Cell]:
    """The lines under a culprit's name: its operators, unless the name tells them, and its reasons."""
    main_op, *other_ops = culprit.ops
    details: list[Cell] = []
    if other_ops:
        operators = f"{main_op} with {', '.join(other_ops[:_MAX_OPS])}"
        if len(other_ops) > _MAX_OPS:
            operators += f" and {len(other_ops) - _MAX_OPS:,} more"
        details.append((operators, "dim"))
    elif main_op not in culprit.nodes[0]:
        details.append((main_op, "dim"))
    ops = culprit._reference_ops
    if ops and (culprit.reference_nodes, ops) != (culprit.nodes, culprit.ops):
        others = f" with {listed(ops[1:], _MAX_OPS)}" if ops[1:] else ""
        details.append((f"in the reference: {culprit.reference_nodes[0]}, {ops[0]}{others}", "dim"))
    details += [(reason.message, "op") for reason in culprit.reasons]
    return details


def _alignment(counts: AlignmentCounts) -> str:
    text = f"Aligned {counts.aligned:,} of {numbers.plural(counts.tensors, 'tensor')}"
    by_evidence = {"name": counts.by_name, "structure": counts.by_structure, "values": counts.by_values}
    if parts := [f"{count:,} by {evidence}" for evidence, count in by_evidence.items() if count]:
        text += f": {', '.join(parts)}"
    text += "."
    if counts.recorded:
        text += f" They are {counts.recorded_aligned:,} of the other side's {counts.recorded:,}"
        text += f", {counts.transposed:,} of them transposed." if counts.transposed else "."
    if counts.largest_segment:
        text += f" The largest segment has {numbers.plural(counts.largest_segment, 'node')}."
    return text


def _fix(fix: Fix, style: Style) -> Iterator[str]:
    if fix.match:
        title, outcome = "Fixed", "a match"
    else:
        title = "Improved" if fix.error < fix.error_before else "Not improved"
        outcome = "still a mismatch"
        if fix.budget_spent:
            outcome += style.spell("; a higher `max_restored=` tries more")
    yield style.heading(title, fix.path)
    sizes = [numbers.size(size) for size in (fix.file_size_before, fix.file_size) if size is not None]
    rows: list[list[Cell]] = [
        [("error", "dim"), f"{figure(fix.error_before)} → {figure(fix.error)}, {outcome}"],
        [("size", "dim"), " → ".join(sizes)],
    ]
    label = "changed"
    for place, description in fix._descriptions:
        rows += [[(label, "dim"), place], ["", (description, "op")]]
        label = ""
    yield from style.table(rows, "<<")
