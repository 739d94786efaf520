"""The wording of a verdict, and of what it covers."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Iterator, Sequence

from opscope.render import numbers
from opscope.render.terminal import Cell, Style
from opscope.tools.blame.result import Blame, Coverage, OutputError, OutputTotal

_MAX_OUTPUTS = 6
_MAX_SAMPLES = 6
_LOSSES = {"top1": "the share of changed labels", "kl": "the KL divergence", "cosine": "1 - cosine"}


def verdict_lines(result: Blame, style: Style) -> Iterator[str]:
    """Yield the verdict, and a table with a row for each output. Caches share one."""
    if result.tolerance is None:
        allowed = f"atol {result.atol or 0:g}, rtol {result.rtol or 0:g}"
    else:
        allowed = allowed_error(result.tolerance, result.metric)
    if result.match:
        left_out = result.coverage.outputs_not_compared
        gap = f", leaving out {listed(left_out, 2)}" if left_out else ""
        yield f"{style('Match', 'good')}  {style(f'within {allowed}{gap}')}"
    else:
        yield f"{style('Mismatch', 'bad')}  {style(_how_it_fails(result, allowed))}"

    caches = sorted((total for total in result.totals if total.is_cache), key=_badness)
    shown = [total for total in result.totals if not total.is_cache]
    hidden: list[OutputTotal] = []
    if len(shown) > _MAX_OUTPUTS:
        shown.sort(key=_badness)
        shown, hidden = shown[: _MAX_OUTPUTS - 1], shown[_MAX_OUTPUTS - 1 :]
    shown += caches[:1]
    columns: dict[str, list[Cell]] = {
        "output": [total.name for total in shown],
        "error": [_error_cell(total, result.metric) for total in shown],
        **_figure_columns(result, shown),
    }
    header: list[Cell] = [(title if any(cells) else "", "dim") for title, cells in columns.items()]
    rows = [list(row) for row in zip(*columns.values())]
    yield from style.table([header, *rows], "<>>>>><<")
    for others, noun in ((hidden, "more output"), (caches[1:], "more cache output")):
        if others:
            failing = sum(not total.match for total in others)
            outcome = f"of which {failing:,} do not match" if failing else "which match"
            yield style(f"  {numbers.plural(len(others), noun)}, {outcome}", "dim")


def coverage_lines(result: Blame, style: Style) -> Iterator[str]:
    """Yield what the samples have tested, and then what they have not."""
    coverage = result.coverage
    remark = numbers.plural(result.samples, "sample")
    if coverage.samples_as_written == result.samples:
        remark += ", with and without the runtime's optimizer"
    elif coverage.samples_as_written:
        remark += f", {coverage.samples_as_written:,} of them also without the runtime's optimizer"
    yield style.heading("Covered", remark)
    rows: list[list[Cell]] = []
    for label, text in (*_sample_rows(coverage), *_gap_rows(coverage)):
        lines = textwrap.wrap(
            text, max(40, style.width - 14), break_on_hyphens=False, max_lines=3, placeholder=" …"
        )
        rows += [[("" if number else label, "dim"), line] for number, line in enumerate(lines)]
    yield from style.table(rows, "<<")


def error_and_tolerance(error: float, tolerance: float | None, metric: str) -> str:
    """For a headline: `l2 error 0.2, tolerance 0.01`."""
    text = f"{metric} error {figure(error)}" if math.isfinite(error) else "no finite error"
    return text if tolerance is None else f"{text}, tolerance {tolerance:g}"


def allowed_error(tolerance: float, metric: str) -> str:
    """The tolerance in words, with what it is for unless that is the L2 error."""
    text = f"the tolerance of {tolerance:g}"
    return text if metric == "l2" else f"{text} for {_LOSSES.get(metric, metric)}"


def listed(names: Sequence[str], limit: int = 3) -> str:
    """The first names, and how many more there are."""
    if len(names) <= limit + 1:
        return ", ".join(names)
    return f"{', '.join(names[:limit])} and {len(names) - limit:,} more"


def figure(number: float | None) -> str:
    """An error to three digits."""
    if number is None:
        return "-"
    if number >= 0.001 or not number:
        return f"{number:.3g}"
    return f"{number:.1e}"


def _how_it_fails(result: Blame, allowed: str) -> str:
    if any(row.shape is None and row.reference_shape is not None for row in result.outputs):
        return "the candidate fails"
    if result.as_written:
        return f"as written, beyond {allowed}"
    failing = [total for total in result.totals if not total.match]
    if not failing and len(result.coverage.empty_outputs) == len(result.totals):
        return "there are no numbers to compare"
    if not failing:
        return "in outputs that only one of the two has"
    if all(total.metric != result.metric for total in failing):
        return "in outputs that the metric does not judge"
    if all(total.error == float("inf") and not total.l2 for total in failing):
        return "there are no numbers to compare"
    return f"beyond {allowed}"


def _badness(total: OutputTotal) -> tuple[bool, float]:
    return total.match, -total.error


def _error_cell(total: OutputTotal, metric: str) -> Cell:
    text = figure(total.error) if total.metric == metric else "-"
    return text, "" if total.match else "bad"


def _figure_columns(result: Blame, totals: Sequence[OutputTotal]) -> dict[str, list[Cell]]:
    """The columns after the error, by title. Those without a place in this report have only empty cells."""
    worst_rows = [_worst_row(result, total) for total in totals]
    is_l2 = result.metric == "l2"
    return {
        "top-1": [_agreement(total) for total in totals],
        "worst L2": ["" if is_l2 else figure(total.l2) for total in totals],
        "cosine": [_cosine(row) if is_l2 else "" for row in worst_rows],
        "largest": [figure(row.largest_error) if is_l2 else "" for row in worst_rows],
        "worst samples": [
            ", ".join(map(str, total.worst_samples)) if result.samples > 1 else "" for total in totals
        ],
        "": [(_remarks(total, row), "bad") for total, row in zip(totals, worst_rows)],
    }


def _worst_row(result: Blame, total: OutputTotal) -> OutputError:
    rows = (row for row in result.outputs if row.name == total.name)
    return min(rows, key=lambda row: (row.match, -row.error))


def _agreement(total: OutputTotal) -> str:
    if total.top1_agreement is None:
        return ""
    same = round(total.top1_agreement * total.labels)
    return f"{same:,} of {total.labels:,}"


def _cosine(row: OutputError) -> str:
    return "-" if row.cosine is None else f"{row.cosine:.5f}"


def _remarks(total: OutputTotal, row: OutputError) -> str:
    remarks = []
    if row.shape is not None and row.shape != row.reference_shape:
        remarks.append(f"shape {list(row.shape)}, not {list(row.reference_shape or ())}")
    if total.ruined_part:
        remarks.append(total.ruined_part)
    for kind, count, reference_count in (
        ("NaN", row.nan, row.reference_nan),
        ("inf", row.inf, row.reference_inf),
    ):
        if reference_count:
            remarks.append(f"{count:,} {kind} (the reference has {reference_count:,})")
        elif count:
            remarks.append(f"{count:,} {kind}")
    return ", ".join(remarks)


def _sample_rows(coverage: Coverage) -> Iterator[tuple[str, str]]:
    if coverage.generated_samples:
        for number, description in enumerate(coverage.generated_samples[:_MAX_SAMPLES]):
            yield f"sample {number}", description
        if (more := len(coverage.generated_samples) - _MAX_SAMPLES) > 0:
            yield "", f"and {more} more"
    elif coverage.sizes:
        yield "sizes", "; ".join(f"{name} {_sizes(sizes)}" for name, sizes in coverage.sizes.items())
    if coverage.generated_inputs:
        yield "generated", listed(coverage.generated_inputs, 2)
    if coverage.branches:
        yield "branches", f"{coverage.branches - len(coverage.branches_not_run):,} of {coverage.branches:,}"


def _gap_rows(coverage: Coverage) -> Iterator[tuple[str, str]]:
    constants = [f"{name} is always {value:g}" for name, value in coverage.constant_inputs.items()]
    gaps = {
        "never ran": coverage.branches_not_run,
        "no effect": coverage.inputs_without_effect,
        "constant": constants,
        "empty": coverage.empty_outputs,
        "left out": coverage.outputs_not_compared,
    }
    for label, names in gaps.items():
        if names:
            yield label, listed(names, 2)


def _sizes(sizes: Sequence[int]) -> str:
    if len(sizes) <= 3:
        return ", ".join(map(str, sizes))
    return f"{sizes[0]} to {sizes[-1]}"
