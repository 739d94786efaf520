"""A Diff as terminal text."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator

from opscope.render.numbers import plural
from opscope.render.origins import with_module
from opscope.render.terminal import Cell, Style, shorten
from opscope.tools.diff.result import Change, Diff, EditGroup

_MOST_EDITS = 10
_MOST_MODEL_ROWS = 8
_MOST_CHANGES = 3
_SIGNS = {"added": ("+", "good"), "removed": ("-", "bad"), "replaced": ("~", "op"), "changed": ("~", "op")}


def report_lines(result: Diff, style: Style) -> Iterator[str]:
    in_full = style.in_full
    yield from style.table(
        [[("A", "dim"), result.a or "model"], [("B", "dim"), result.b or "model"]], "<<", ""
    )
    yield ""
    if result.equivalent:
        yield (
            style("Equivalent", "good")
            + f"  {plural(result.unchanged, 'node')}, the same but for names and order"
        )
    else:
        counts = {"added": len(result.added), "removed": len(result.removed), "changed": len(result.changed)}
        parts = [
            f"{count:,} {word}" for word, count in (counts | {"the same": result.unchanged}).items() if count
        ]
        yield style("Different", "bad") + f"  nodes: {', '.join(parts) or 'none'}"
    if result.model:
        yield ""
        yield style.heading("Model")
        yield from _model_rows(result.model, style, in_full)
    if result.edits:
        yield ""
        yield style.heading("Nodes")
        shown = result.edits if in_full else result.edits[:_MOST_EDITS]
        yield from style.table(
            [row for edit in shown for row in _edit_rows(edit, style.width - 12, in_full)], "<><"
        )
        if rest := result.edits[len(shown) :]:
            places = plural(sum(len(edit.places) for edit in rest), "place")
            yield style(
                f"  and {plural(len(rest), 'smaller edit')} in {places}; {style.all_rows} lists them", "dim"
            )
    if result.notes:
        yield ""
        yield style(f"Not counted: {'; '.join(result.notes)}", "dim")


def _model_rows(changes: list[Change], style: Style, in_full: bool) -> Iterator[str]:
    groups: dict[object, list[Change]] = {}
    for at, change in enumerate(changes):
        key = change.kind, re.sub(r"\d+", "", change.name), change.before, change.after
        groups.setdefault(at if in_full else key, []).append(change)
    shown = list(groups.values())[: None if in_full else _MOST_MODEL_ROWS]
    rows: list[list[Cell]] = []
    for first, *others in shown:
        sign = _SIGNS["added" if first.before is None else "removed" if first.after is None else "changed"]
        text = first.outcome() if first.before and first.after else first.before or first.after or ""
        rows.append(
            [sign, (first.kind, "dim"), first.name + f" and {len(others):,} like it" * bool(others), text]
        )
    yield from style.table(rows, "<<<<")
    if rest := len(changes) - sum(map(len, shown)):
        yield style(f"  and {rest:,} more; {style.all_rows} lists them", "dim")


def _edit_rows(edit: EditGroup, width: int, in_full: bool) -> Iterator[list[Cell]]:
    sides = (
        [edit.after] if edit.kind == "changed" and edit.before == edit.after else [edit.before, edit.after]
    )
    room = 10_000 if in_full else width
    before = _operators(sides[0], room // 2 if sides[-1] and len(sides) > 1 else room)
    title = " → ".join(
        filter(None, (before, *(_operators(side, room - len(before) - 3) for side in sides[1:])))
    )
    count = f"×{len(edit.places):,}" * (len(edit.places) > 1)
    yield [_SIGNS[edit.kind], (count, "heading"), (title, "heading")]
    changes = [change for change in edit.changes if change.kind != "operator"]
    if (
        edit.before != edit.after and not in_full
    ):  # another operator has other attributes as a matter of course
        changes = [change for change in changes if change.kind != "attribute"]
    for change in changes[: None if in_full else _MOST_CHANGES]:
        yield ["", "", (shorten(str(change), room), "op")]
    if len(changes) > _MOST_CHANGES and not in_full:
        yield ["", "", (f"and {plural(len(changes) - _MOST_CHANGES, 'more change')}", "op")]
    for place in edit.places[: None if in_full else 1]:
        more = f" and {len(edit.places) - 1:,} more" * (len(edit.places) > 1 and not in_full)
        where = with_module(place.node, place._module) + f" in {place.graph}" * bool(place.graph)
        yield ["", "", (f"at {shorten(where, max(20, room - len(more) - 3), keep_end=True)}{more}", "dim")]


def _operators(ops: list[str], width: int) -> str:
    words = [f"{count:,} {op}" if count > 1 else op for op, count in Counter(ops).items()]
    kept = len(words)
    while kept > 1 and len(", ".join(words[:kept])) + 3 * (kept < len(words)) > width:
        kept -= 1
    return ", ".join([*words[:kept], *["…"] * (kept < len(words))])
