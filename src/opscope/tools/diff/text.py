"""A `Diff` as terminal text: the verdict, the changes of the model, and the edits of its nodes."""

from __future__ import annotations

import math
import os
import re
from collections import Counter
from collections.abc import Hashable, Iterator

from opscope.render.numbers import plural
from opscope.render.origins import with_module
from opscope.render.terminal import Cell, Span, Style, shorten
from opscope.tools.diff.result import Change, Diff, EditGroup, NodeName

# What fits a screen. These limits do not apply to a report in full.
_MAX_MODEL_ROWS = 8
_MAX_EDITS = 10
_MAX_CHANGES_PER_EDIT = 3

_EDIT_MARGIN = 12
"""The columns that an edit's indent, sign and count take."""
_UNLIMITED_WIDTH = 10_000
_MIN_PLACE_WIDTH = 20

_SIGNS = {"added": ("+", "good"), "removed": ("-", "bad"), "replaced": ("~", "op"), "changed": ("~", "op")}


def headline(result: Diff) -> Span:
    """The verdict, the number of nodes that differ, and what else does."""
    if result.equivalent:
        return Span("Equivalent", "good")
    nodes = len(result.added) + len(result.removed) + len(result.changed)
    parts = [plural(nodes, "node")] if nodes else []
    parts += dict.fromkeys(f"{change.kind}s" for change in result.model)
    return Span(f"Different: {', '.join(parts)}", "bad")


def subject(result: Diff) -> str:
    """The two models' names."""
    return " → ".join(os.path.basename(path or "model") for path in (result.a, result.b))


def main_findings(result: Diff) -> Iterator[str]:
    """Each change of the model and each edit, in one line."""
    rows = [_model_row(group) for group in _group_numbered_changes(_most_changed_first(result.model))]
    for edit in result.edits:
        changes = _change_texts(edit, _UNLIMITED_WIDTH, in_full=False)
        places = _place_texts(edit.places, _UNLIMITED_WIDTH, in_full=False)
        rows.append([*_title_row(edit, _UNLIMITED_WIDTH), *changes[:1], *places])
    for row in rows:
        texts = [cell if isinstance(cell, str) else cell[0] for cell in row]
        yield "  ".join(filter(None, texts))


def report_lines(result: Diff, style: Style) -> Iterator[str]:
    """The lines that `opscope diff` prints."""
    paths: list[list[Cell]] = [[("A", "dim"), result.a or "model"], [("B", "dim"), result.b or "model"]]
    yield from style.table(paths, "<<", indent="")
    yield ""
    yield _verdict(result, style)
    if result.model:
        yield ""
        yield style.heading("Model")
        yield from _model_lines(result.model, style)
    if result.edits:
        yield ""
        yield style.heading("Nodes")
        yield from _edit_lines(result.edits, style)
    if result.notes:
        yield ""
        yield style(f"Not counted: {'; '.join(result.notes)}", "dim")


def _weights_verdict(result: Diff, same: int, style: Style) -> str:
    if result.equivalent:
        return f"{style('Equivalent', 'good')}  {plural(same, 'weight')}, all the same"
    counts = dict.fromkeys(("added", "removed", "changed"), 0) | {"the same": same}
    for change in (change for change in result.model if change.kind == "weight"):
        if change.before is None or change.after is None:
            counts["added" if change.before is None else "removed"] += 1
        else:
            counts["changed"] += 1
    parts = [f"{count:,} {word}" for word, count in counts.items() if count]
    return f"{style('Different', 'bad')}  weights: {', '.join(parts)}"


def _verdict(result: Diff, style: Style) -> str:
    if result._same_weights is not None:
        return _weights_verdict(result, result._same_weights, style)
    if result.equivalent:
        nodes = plural(result.unchanged, "node")
        return f"{style('Equivalent', 'good')}  {nodes}, the same but for names and order"
    counts = {
        "added": len(result.added),
        "removed": len(result.removed),
        "changed": len(result.changed),
        "the same": result.unchanged,
    }
    parts = [f"{count:,} {word}" for word, count in counts.items() if count]
    return f"{style('Different', 'bad')}  nodes: {', '.join(parts) or 'none'}"


def _model_lines(changes: list[Change], style: Style) -> Iterator[str]:
    changes = _most_changed_first(changes)
    if style.in_full:
        groups = [[change] for change in changes]
    else:
        groups = _group_numbered_changes(changes)[:_MAX_MODEL_ROWS]
    yield from style.table([_model_row(group) for group in groups], "<<<<")
    hidden_count = len(changes) - sum(map(len, groups))
    if hidden_count:
        yield style(f"  and {hidden_count:,} more; {style.all_rows} lists them", "dim")


def _most_changed_first(changes: list[Change]) -> list[Change]:
    """The weights that have changed most come first, and so stand for their like."""
    return sorted(
        changes, key=lambda change: -math.inf if change.relative_error is None else -change.relative_error
    )


def _group_numbered_changes(changes: list[Change]) -> list[list[Change]]:
    """Group the changes that differ only in the numbers in their names, as `past.0` and `past.1` do."""
    groups: dict[Hashable, list[Change]] = {}
    for change in changes:
        key = (change.kind, re.sub(r"\d+", "", change.name), change.before, change.after)
        groups.setdefault(key, []).append(change)
    return list(groups.values())


def _model_row(group: list[Change]) -> list[Cell]:
    change = group[0]
    if change.before is None:
        sign = _SIGNS["added"]
    elif change.after is None:
        sign = _SIGNS["removed"]
    else:
        sign = _SIGNS["changed"]
    name = change.name
    if len(group) > 1:
        name += f" and {len(group) - 1:,} like it"
    text = change.before or change.after or ""
    if change.before and change.after:
        text = change.outcome()
    return [sign, (change.kind, "dim"), name, text]


def _edit_lines(edits: list[EditGroup], style: Style) -> Iterator[str]:
    if style.in_full:
        shown, width = edits, _UNLIMITED_WIDTH
    else:
        shown, width = edits[:_MAX_EDITS], style.width - _EDIT_MARGIN
    rows: list[list[Cell]] = []
    for edit in shown:
        rows.append(_title_row(edit, width))
        rows += [["", "", (text, "op")] for text in _change_texts(edit, width, style.in_full)]
        rows += [["", "", (text, "dim")] for text in _place_texts(edit.places, width, style.in_full)]
    yield from style.table(rows, "<><")

    hidden = edits[len(shown) :]
    if hidden:
        smaller_edits = plural(len(hidden), "smaller edit")
        places = plural(sum(len(edit.places) for edit in hidden), "place")
        yield style(f"  and {smaller_edits} in {places}; {style.all_rows} lists them", "dim")


def _title_row(edit: EditGroup, width: int) -> list[Cell]:
    """An edit's sign, how often it was made, and its operators: `~  ×36  MatMul → MatMulInteger, Cast`."""
    count = ""
    if len(edit.places) > 1:
        count = f"×{len(edit.places):,}"
    if not edit.after or (edit.kind == "changed" and edit.before == edit.after):
        title = _operator_list(edit.before, width)
    else:
        before = _operator_list(edit.before, width // 2)
        after = _operator_list(edit.after, width - len(before) - len(" → "))
        title = " → ".join(filter(None, (before, after)))
    return [_SIGNS[edit.kind], (count, "heading"), (title, "heading")]


def _operator_list(ops: list[str], width: int) -> str:
    """Operators with their counts, as in `Cast, 2 Mul, …`: as many as fit the width, and at least one."""
    words = []
    for op, count in Counter(ops).items():
        words.append(f"{count:,} {op}" if count > 1 else op)
    text = ", ".join(words)
    while len(words) > 1 and len(text) > width:
        words.pop()
        text = ", ".join([*words, "…"])
    return text


def _change_texts(edit: EditGroup, width: int, in_full: bool) -> list[str]:
    changes = [change for change in edit.changes if change.kind != "operator"]  # the title shows that
    if in_full:
        return [shorten(str(change), width) for change in changes]
    if edit.before != edit.after:
        # Another operator has other attributes as a matter of course.
        changes = [change for change in changes if change.kind != "attribute"]
    texts = [shorten(str(change), width) for change in changes[:_MAX_CHANGES_PER_EDIT]]
    if len(changes) > _MAX_CHANGES_PER_EDIT:
        texts.append(f"and {plural(len(changes) - _MAX_CHANGES_PER_EDIT, 'more change')}")
    return texts


def _place_texts(places: list[NodeName], width: int, in_full: bool) -> Iterator[str]:
    """A line for each place, or else one for the first that counts the others."""
    others = ""
    if not in_full and len(places) > 1:
        others = f" and {len(places) - 1:,} more"
        places = places[:1]
    name_width = max(_MIN_PLACE_WIDTH, width - len("at ") - len(others))
    for place in places:
        name = with_module(place.node, place._module)
        if place.graph:
            name += f" in {place.graph}"
        yield f"at {shorten(name, name_width, keep_end=True)}{others}"
