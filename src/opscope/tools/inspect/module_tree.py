"""The module tree as a table, opened as far as fits a screen."""

from __future__ import annotations

import heapq
from collections.abc import Iterator

from opscope.analysis.summary.module_table import ModuleInfo
from opscope.graph.quantity import Quantity, total
from opscope.render import numbers
from opscope.render.numbers import Formulas
from opscope.render.terminal import Cell, Style, shorten

_ROWS = 16
_MOST_CHILDREN = 9
_SMALLEST_OPENED_SHARE = 0.05
_NOTABLE_OWN_SHARE = 0.2

_Shown = dict[int, list[ModuleInfo]]
"""The children to show, by the `id` of each open row."""


def module_tree(
    root: ModuleInfo, basis: str, style: Style, formulas: Formulas, in_full: bool
) -> Iterator[str]:
    if not root.children:
        return
    shown = None if in_full else _choose(root)
    listed = list(_walk(root, "", shown))
    with_cost = root.macs is not None
    titles = ["Nodes", "Params", "Bytes", *(["MACs", "Activations"] if with_cost else ["", ""])]
    rows: list[list[Cell]] = [[(f"Modules, from {basis}", "heading"), *((title, "dim") for title in titles)]]
    name_width = 200 if in_full else max(30, style.width - (60 if with_cost else 30))
    for branches, row in listed:
        name = shorten(row.name, max(12, name_width - len(branches)), keep_end=True)
        repeats = f" ×{row.repeats:,}" if row.repeats > 1 else ""
        rows.append(
            [f"  {branches}{name}{repeats}", *_figures(row, formulas), (" ".join(row.main_operators), "op")]
        )
    rows.append([("  whole model", "dim"), *_figures(root, formulas)])
    for cells in rows if root.parameters is None else ():
        cells[2:4] = "", ""
    yield ""
    yield from style.table(rows, "<>>>>><", indent="")
    closed = any(row.children and id(row) not in (shown or {}) for _, row in listed)
    if shown is not None and closed:
        yield style.hint("  `depth=N` shows N levels in full")


def _figures(row: ModuleInfo, formulas: Formulas) -> list[Cell]:
    cells: list[Cell] = [f"{row.node_count:,}", ("-", "dim"), ("-", "dim")]
    if row.parameters:
        cells[1:] = numbers.count(row.parameters), numbers.size(_bytes(row))
    for quantity, unit in ((row.macs, numbers.count), (row.activation_bytes, numbers.size)):
        cells.append(
            "" if quantity is None else formulas.write(quantity, unit, 1) if quantity else ("-", "dim")
        )
    return cells


def _bytes(row: ModuleInfo) -> int:
    return row.weight_bytes or 0


def _share(row: ModuleInfo, root: ModuleInfo) -> float:
    shares = [row.node_count / (root.node_count or 1), _bytes(row) / (root.weight_bytes or 1)]
    if row.macs and root.macs:
        shares.append(row.macs.typical() / (root.macs.typical() or 1))
    return max(shares)


def _choose(root: ModuleInfo) -> _Shown:
    """Opens the largest modules first. Of many children, the largest are shown, in their own order."""
    shown: _Shown = {}
    rows = 0
    queue = [(0.0, 0, root)]
    while queue:
        row = heapq.heappop(queue)[2]
        most = _ROWS if row is root else min(_MOST_CHILDREN, _ROWS - rows)
        children = row.children
        if len(children) > most:
            if most < 4:
                continue
            largest = {
                id(child) for child in heapq.nlargest(most - 1, children, key=lambda c: _share(c, root))
            }
            children = [child for child in children if id(child) in largest]
        shown[id(row)] = children
        for child in children:
            rows += 1
            if child.children and _share(child, root) >= _SMALLEST_OPENED_SHARE:
                heapq.heappush(queue, (-_share(child, root), rows, child))
        rows += len(children) < len(row.children)
    return shown


def _walk(row: ModuleInfo, stem: str, shown: _Shown | None) -> Iterator[tuple[str, ModuleInfo]]:
    children = row.children if shown is None else shown.get(id(row), [])
    if children and len(children) < len(row.children):
        listed = set(map(id, children))
        children = [*children, _rest([child for child in row.children if id(child) not in listed])]
    if children and _is_notable(own := _own(row), row):
        children = [*children, own]
    for child in children:
        fork, below = ("", "") if not row.name else ("└ ", "  ") if child is children[-1] else ("├ ", "│ ")
        yield stem + fork, child
        yield from _walk(child, stem + below, shown)


def _rest(rows: list[ModuleInfo]) -> ModuleInfo:
    """One row for all that were left out. It counts as closed, as it keeps them as its children."""
    macs = [row.macs for row in rows if row.macs is not None]
    activations = [row.activation_bytes for row in rows if row.activation_bytes is not None]
    return ModuleInfo(
        f"… {len(rows):,} smaller",
        1,
        sum(row.node_count for row in rows),
        sum(row.parameters or 0 for row in rows),
        sum(map(_bytes, rows)),
        total(macs) if macs else None,
        total(activations) if activations else None,
        [],
        rows,
    )


def _own(row: ModuleInfo) -> ModuleInfo:
    """What a module holds outside its children, lest it seem to be missing."""
    inner = _rest(row.children)
    figures = (
        row.node_count - inner.node_count,
        (row.parameters or 0) - (inner.parameters or 0),
        _bytes(row) - _bytes(inner),
    )
    costs = _less(row.macs, inner.macs), _less(row.activation_bytes, inner.activation_bytes)
    return ModuleInfo("(own nodes)", 1, *figures, *costs, [], [])


def _less(whole: Quantity | None, part: Quantity | None) -> Quantity | None:
    """None where the part is not within the whole, as both branches of an If are not."""
    if whole is None or part is None:
        return None
    left = {symbols: count for symbols, count in (whole + part.scaled(-1)).terms.items() if count}
    unknown = whole.unknown - part.unknown
    return Quantity(left, unknown) if min([unknown, *left.values()]) >= 0 else None


def _is_notable(own: ModuleInfo, row: ModuleInfo) -> bool:
    pairs = [(own.macs, row.macs), (own.activation_bytes, row.activation_bytes)]
    sizes = [(part.typical(), whole.typical()) for part, whole in pairs if part and whole]
    return any(part > whole * _NOTABLE_OWN_SHARE for part, whole in [(_bytes(own), _bytes(row)), *sizes])
