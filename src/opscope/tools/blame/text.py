"""A Blame as terminal text."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator

from opscope.render import numbers
from opscope.render.origins import telling_line, with_module
from opscope.render.terminal import Cell, Style
from opscope.tools.blame.result import AlignmentCounts, Blame, Culprit, Fix, OutputError

_MOST_OUTPUTS = 6
_MOST_OPS = 6


def report_lines(report: Blame, style: Style) -> Iterator[str]:
    yield from _setting(report, style)
    yield ""
    yield from _verdict(report, style)
    for note in report.notes:
        yield from map(
            style,
            textwrap.wrap(
                style.spell(note),
                max(40, style.width),
                initial_indent="  ",
                subsequent_indent="  ",
                break_on_hyphens=False,
            ),
        )
    if report.culprits:
        yield ""
        yield from _culprits(report, style)
    if report.alignment:
        yield ""
        yield style(_coverage(report.alignment), "dim")
    if report.fix or report.repro_command:
        yield ""
    if report.fix:
        yield from _repair(report.fix, style)
    if report.repro_command:
        yield style.heading("Reproduce", report.repro_command)


def _setting(report: Blame, style: Style) -> Iterator[str]:
    inputs = (
        numbers.plural(report.samples, "sample") if report.seed is None else f"generated, seed {report.seed}"
    )
    if report.reference == report.candidate:
        rows = [
            ("Model", report.reference),
            ("Reference", report.reference_backend),
            ("Candidate", report.candidate_backend),
        ]
    elif report.reference_backend == report.candidate_backend:
        rows = [
            ("Reference", report.reference),
            ("Candidate", report.candidate),
            ("Run with", report.reference_backend),
        ]
    else:
        rows = [
            ("Reference", report.reference),
            ("", report.reference_backend),
            ("Candidate", report.candidate),
            ("", report.candidate_backend),
        ]
    return style.table(
        [[(label, "dim"), text] for label, text in (*rows, ("Inputs", inputs))], "<<", indent=""
    )


def _verdict(report: Blame, style: Style) -> Iterator[str]:
    elementwise = f"atol {report.atol or 0:g}, rtol {report.rtol or 0:g}"
    allowed = elementwise if report.tolerance is None else f"the tolerance of {report.tolerance:g}"
    title = (
        style("Match", "good") + f"  within {allowed}"
        if report.match
        else style("Mismatch", "bad") + f"  beyond {allowed}"
    )
    yield title
    worst = sorted(report.outputs, key=lambda output: (output.match, -output.error))
    shown = report.outputs if len(worst) <= _MOST_OUTPUTS else worst[: _MOST_OUTPUTS - 1]
    header: list[Cell] = [
        (text, "dim")
        for text in ("output", "sample" * (report.samples > 1), "error", "cosine", "largest", "")
    ]
    yield from style.table([header, *(_output_row(output, report.samples > 1) for output in shown)], "<>>>><")
    if len(shown) < len(worst):
        rest = worst[len(shown) :]
        failing = sum(not output.match for output in rest)
        yield style(
            f"  {len(rest):,} more, " + (f"of which {failing:,} do not match" if failing else "which match"),
            "dim",
        )


def _output_row(output: OutputError, with_sample: bool) -> list[Cell]:
    remarks = [
        f"{count:,} {kind}" + (f" (the reference has {theirs:,})" if theirs else "")
        for kind, count, theirs in (
            ("NaN", output.nan, output.reference_nan),
            ("inf", output.inf, output.reference_inf),
        )
        if count or theirs
    ]
    if output.shape != output.reference_shape:
        remarks.insert(0, f"shape {list(output.shape or ())}, not {list(output.reference_shape or ())}")
    return [
        output.name,
        str(output.sample) * with_sample,
        (_figure(output.error), "" if output.match else "bad"),
        "-" if output.cosine is None else f"{output.cosine:.5f}",
        "-" if output.largest_error is None else _figure(output.largest_error),
        (", ".join(remarks), "bad"),
    ]


def _culprits(report: Blame, style: Style) -> Iterator[str]:
    yield style.heading("Culprits", "by their effect on the outputs")
    rows: list[list[Cell]] = [["", ("effect", "dim"), ("local", "dim"), ""]]
    for place, culprit in enumerate(report.culprits, 1):
        figures: list[Cell] = [(_figure(culprit.effect), "heading"), _figure(culprit.local_error)]
        name = with_module(culprit.nodes[0], culprit.module)
        rows.append([(str(place), "dim"), *figures, (name, "heading" if place == 1 else "")])
        rows += [["", "", "", detail] for detail in _details(culprit, with_source=place == 1)]
    if report.other_effect is not None:
        others = numbers.plural(report.other_segments, "other segment") + " together" * (
            report.other_segments > 1
        )
        rows.append(["", (_figure(report.other_effect), "dim"), "", (others, "dim")])
    yield from style.table(rows, ">>><")


def _details(culprit: Culprit, with_source: bool) -> Iterator[Cell]:
    more = culprit.ops[1:]
    listed = ", ".join(more[:_MOST_OPS]) + f" and {len(more) - _MOST_OPS:,} more" * (len(more) > _MOST_OPS)
    if more or culprit.ops[0] not in culprit.nodes[0]:
        yield culprit.ops[0] + f" with {listed}" * bool(more), "dim"
    yield from ((reason.message, "op") for reason in culprit.reasons)
    yield from ((line, "dim") for line in telling_line(culprit.source) if with_source)


def _coverage(coverage: AlignmentCounts) -> str:
    ways = ((coverage.by_name, "name"), (coverage.by_structure, "structure"), (coverage.by_values, "values"))
    how = ", ".join(f"{count:,} by {way}" for count, way in ways if count)
    largest = f" The largest segment has {numbers.plural(coverage.largest_segment, 'node')}." * bool(
        coverage.largest_segment
    )
    aligned = f"Aligned {coverage.aligned:,} of {numbers.plural(coverage.tensors, 'tensor')}"
    return f"{aligned}: {how}.{largest}" if how else f"{aligned}.{largest}"


def _repair(fix: Fix, style: Style) -> Iterator[str]:
    yield style.heading(
        "Fixed" if fix.match else "Improved" if fix.error < fix.error_before else "Not improved", fix.path
    )
    sizes = [numbers.size(size) for size in (fix.file_size_before, fix.file_size) if size is not None]
    outcome = (
        "a match"
        if fix.match
        else "still a mismatch" + "; a higher `max_restored=` tries more" * fix.budget_spent
    )
    rows: list[list[Cell]] = [
        [("error", "dim"), f"{_figure(fix.error_before)} → {_figure(fix.error)}, {style.spell(outcome)}"],
        [("size", "dim"), " → ".join(sizes)],
    ]
    for at, (nodes, module) in enumerate(zip(fix.restored, fix._modules)):
        rows.append([("" if at else "restored", "dim"), with_module(nodes[0], module)])
    yield from style.table(rows, "<<")


def _figure(number: float) -> str:
    return f"{number:.3g}" if number >= 0.001 or not number else f"{number:.1e}"
