"""The wording of an `Edit`."""

from __future__ import annotations

import math
from collections.abc import Iterator

from opscope.base.spelling import flag_of
from opscope.render import numbers
from opscope.render.terminal import Cell, Style
from opscope.tools.blame.verdict_text import figure
from opscope.tools.edit.result import Edit


def report_lines(result: Edit, style: Style) -> Iterator[str]:
    """Yield the report: the file, each edit, and the proof."""
    if result.written:
        facts = [numbers.plural(result.node_count, "node"), numbers.size(result.file_size or 0)]
        if result.node_count != result.source_node_count:
            facts[0] += f", from {result.source_node_count:,}"
        if result.data_path:
            facts[-1] += f" with {result.data_path}"
        yield style.heading(result.path, "; ".join(facts))
    else:
        yield f"{style('Not written', 'bad')}  {style(result.path)}"
    rows: list[list[Cell]] = [
        [(_option(change.kind, style), "op"), change.description] for change in result.changes
    ]
    yield from style.table(rows, "<<")
    yield ""
    yield from _proof(result, style)
    for note in result.notes:
        yield from style.paragraph(note)


def _option(kind: str, style: Style) -> str:
    return flag_of(kind) if style.for_command else kind


def _proof(result: Edit, style: Style) -> Iterator[str]:
    samples = numbers.plural(result.samples, "sample")
    if result.verified is False:
        yield f"{style('Wrong', 'bad')}  the fault comes with {style(_option(result.at_fault or '', style))}"
    elif result.verified is None:
        yield style("Not verified", "op")
    elif result.error is not None:
        subject = "the other edits keep the results" if result.changed_by is not None else "the same results"
        how = "exactly" if not result.error else f"to an error of {figure(result.error)}"
        yield f"{style('Verified', 'good')}   {subject} {how}, on {samples}"
    if result.changed_by is None or not result.written:
        return
    if math.isinf(result.changed_by):
        yield f"{style('Changed', 'op')}    the results differ beyond measure"
    elif result.changed_by:
        yield f"{style('Changed', 'op')}    the results differ by {figure(result.changed_by)}, on {samples}"
    else:
        yield f"{style('Unchanged', 'good')}  the edits that may change the results do not, on {samples}"
