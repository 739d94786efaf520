"""The wording of a `Repair`."""

from __future__ import annotations

import json
import os
from collections import Counter
from collections.abc import Iterator

from opscope.render import numbers
from opscope.render.terminal import Cell, Span, Style
from opscope.tools.blame.verdict_text import allowed_error, error_and_tolerance, figure
from opscope.tools.repair.result import ModelFigures, Repair

_MAX_CHANGES, _MAX_NAMES = 10, 6
_KIND_NAMES = {
    "float_activation": ("float activation", "float activations"),
    "range": ("new range", "new ranges"),
    "per_channel": ("weight per channel", "weights per channel"),
    "more_bits": ("weight in 8 bits", "weights in 8 bits"),
    "uint8_weights": ("change to uint8 weights", "changes to uint8 weights"),
    "restore": ("segment restored", "segments restored"),
    "float32": ("part in float32", "parts in float32"),
}


def headline(result: Repair) -> Span:
    """The outcome, the error and the size, in a few words."""
    error = error_and_tolerance(result.error, result.tolerance, result.metric)
    text = f"{_title(result)}: {error}, {numbers.size(result.file_size)}"
    return Span(text, "good" if result.match else "bad")


def subject(result: Repair) -> str:
    """The names of the model that was changed, and of the result."""
    return " → ".join(map(os.path.basename, ((result.candidate or result.reference).name, result.path)))


def main_findings(result: Repair) -> Iterator[str]:
    """Each change, in one line."""
    for number, change in enumerate(result.changes, 1):
        yield f"Change {number} of {len(result.changes):,}: {change._place}: {change.description}"


def report_lines(result: Repair, style: Style) -> Iterator[str]:
    """Yield the report: the outcome, the three models' figures, and the changes."""
    yield from _outcome(result, style)
    yield ""
    yield from _figures(result, style)
    if result.changes:
        yield ""
        yield from _changes(result, style)
    if result.quantizer_nodes:
        yield ""
        yield from _for_the_quantizer(result, style)


def _title(result: Repair) -> str:
    if not result.match:
        return "Not within the budget"
    if result.to:
        return "Converted"
    return "Repaired" if result.changes else "Nothing to repair"


def _outcome(result: Repair, style: Style) -> Iterator[str]:
    budget = "atol and rtol" if result.tolerance is None else allowed_error(result.tolerance, result.metric)
    if result.max_size is not None:
        budget += f", and {numbers.size(result.max_size)}"
    if result.match:
        yield f"{style(_title(result), 'good')}  {style(f'{result.path} is within {budget}')}"
    else:
        yield f"{style(_title(result), 'bad')}  {style(f'{result.path} is the best found for {budget}')}"
    for note in result.notes:
        yield from style.paragraph(note)


def _figures(result: Repair, style: Style) -> Iterator[str]:
    saved = ModelFigures(result.path, result.error, result.file_size, result.latency_ms)
    rows: list[list[Cell]] = [["", ("error", "dim"), ("size", "dim"), ("latency", "dim"), ""]]
    for role, model in (("reference", result.reference), ("candidate", result.candidate), ("result", saved)):
        if model is not None:
            look = "heading" if model is saved else ""
            size = "-" if model.file_size is None else numbers.size(model.file_size)
            latency = (
                "-"
                if model.latency_ms is None
                else f"{model.latency_ms:,.{1 if model.latency_ms >= 1 else 3}f} ms"
            )
            rows.append(
                [(role, "dim"), (figure(model.error), look), (size, look), (latency, look), model.name]
            )
    yield from style.table(rows, "<>>><")
    kind = "generated sample" if result.seed is not None else "sample"
    text = f"The errors are of {numbers.plural(result.samples, kind)}"
    if result.search_samples and result.held_out:
        text += " held out of the search. "
        text += f"On the search's {result.search_samples:,}, the result has {figure(result.search_error)}"
    yield from style.paragraph(f"{text}. Run with {result.backend}.", "dim")


def _changes(result: Repair, style: Style) -> Iterator[str]:
    counts = Counter(change.kind for change in result.changes)
    summary = ", ".join(f"{count:,} {_KIND_NAMES[kind][count > 1]}" for kind, count in counts.items())
    yield style.heading("Changes", summary)
    shown = result.changes
    if not style.in_full and len(shown) > _MAX_CHANGES + 1:
        shown = shown[:_MAX_CHANGES]
    rows: list[list[Cell]] = []
    for number, change in enumerate(shown, 1):
        rows += [[(str(number), "dim"), change._place], ["", (change.description, "op")]]
        if style.in_full and len(change.nodes) > 1:
            rows += [["", (name, "dim")] for name in change.nodes]
    yield from style.table(rows, "><")
    if more := len(result.changes) - len(shown):
        yield style(f"  and {more:,} more; {style.all_rows} lists them all, with their nodes", "dim")


def _for_the_quantizer(result: Repair, style: Style) -> Iterator[str]:
    is_conversion = result.quantizer_argument == "node_block_list"
    tool = (
        "convert_float_to_float16"
        if is_conversion
        else "ONNX Runtime's quantizers, or NNCF's IgnoredScope(names=)"
    )
    yield style.heading("To do it anew", f"with {tool}")
    names = result.quantizer_nodes
    if not style.in_full and len(names) > _MAX_NAMES:
        yield style(
            f"  {result.quantizer_argument} gets {len(names):,} nodes; {style.all_rows} prints the list"
        )
    else:
        yield style(f"  {result.quantizer_argument}={json.dumps(names)}")
