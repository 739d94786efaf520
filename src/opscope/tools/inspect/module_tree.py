"""The module tree as a table, opened as far as fits a screen."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Iterator

from opscope.analysis.summary.module_table import ModuleInfo
from opscope.graph.quantity import Quantity, total
from opscope.render import numbers
from opscope.render.numbers import Formulas
from opscope.render.terminal import Cell, Style, shorten

_MAX_ROWS = 16
_MAX_CHILD_ROWS = 9
_MIN_CHILD_ROWS = 4
"""A module whose children do not all fit stays closed, unless this many rows are left."""
_MIN_SHARE_TO_OPEN = 0.05
_NOTABLE_OWN_SHARE = 0.2
"""A module's own nodes get a row where they have more than this share of its weights or cost."""

_NOTHING: Cell = ("-", "dim")

_OpenModules = dict[int, list[ModuleInfo]]
"""The children to show, by the `id` of each open module."""


def module_tree_lines(
    root: ModuleInfo, basis: str, style: Style, formulas: Formulas, in_full: bool, counted: str = "Nodes"
) -> Iterator[str]:
    """The table of modules. `basis` says what they were derived from, and `in_full` opens them all."""
    if not root.children:
        return
    open_modules = None if in_full else _choose_open_modules(root)
    tree = list(_walk(root, "", open_modules))
    has_costs = root.macs is not None
    name_width = _name_width(style, has_costs, in_full)

    titles = [counted, "Params", "Bytes", "", ""]
    if has_costs:
        titles[3:] = "MACs", "Activations"
    rows: list[list[Cell]] = [[(f"Modules, from {basis}", "heading"), *((title, "dim") for title in titles)]]
    for branches, module in tree:
        name = shorten(module.name, max(12, name_width - len(branches)), keep_end=True)
        if module.repeats > 1:
            name += f" ×{module.repeats:,}"
        operators = " ".join(module.main_operators)
        rows.append([f"  {branches}{name}", *_figure_cells(module, formulas), (operators, "op")])
    rows.append([("  whole model", "dim"), *_figure_cells(root, formulas)])
    if root.parameters is None:  # the weights are unknown, and a table leaves out empty columns
        for row in rows:
            row[2:4] = "", ""

    yield ""
    yield from style.table(rows, "<>>>>><", indent="")
    if open_modules is not None and any(
        module.children and id(module) not in open_modules for _, module in tree
    ):
        yield style.hint("  `depth=N` shows N levels in full")


def _name_width(style: Style, has_costs: bool, in_full: bool) -> int:
    if in_full:
        return 200
    figures_width = 60 if has_costs else 30
    return max(30, style.width - figures_width)


def _figure_cells(module: ModuleInfo, formulas: Formulas) -> list[Cell]:
    """The module's nodes, parameters, weight bytes, MACs and activation bytes."""
    cells: list[Cell] = [f"{module.node_count:,}"]
    if module.parameters:
        cells += [numbers.count(module.parameters), numbers.size(_weight_bytes(module))]
    else:
        cells += [_NOTHING, _NOTHING]
    cells.append(_cost_cell(module.macs, numbers.count, formulas))
    cells.append(_cost_cell(module.activation_bytes, numbers.size, formulas))
    return cells


def _cost_cell(cost: Quantity | None, format_number: Callable[[float], str], formulas: Formulas) -> Cell:
    """The leading term of a cost. Empty if costs were not counted."""
    if cost is None:
        return ""
    if not cost:
        return _NOTHING
    return formulas.write(cost, format_number, 1)


def _choose_open_modules(root: ModuleInfo) -> _OpenModules:
    """Open the largest modules first, until the rows are used up."""
    open_modules: _OpenModules = {}
    row_count = 0
    queue = [(0.0, 0, root)]  # the negated share, the row's number to break ties, and the module
    while queue:
        _, _, module = heapq.heappop(queue)
        available_rows = _MAX_ROWS
        if module is not root:
            available_rows = min(_MAX_CHILD_ROWS, _MAX_ROWS - row_count)
        children = module.children
        if len(children) > available_rows:
            if available_rows < _MIN_CHILD_ROWS:
                continue
            children = _largest_in_order(children, available_rows - 1, root)

        open_modules[id(module)] = children
        for child in children:
            row_count += 1
            if child.children and _share(child, root) >= _MIN_SHARE_TO_OPEN:
                heapq.heappush(queue, (-_share(child, root), row_count, child))
        if len(children) < len(module.children):
            row_count += 1  # the row for those that are left out
    return open_modules


def _largest_in_order(modules: list[ModuleInfo], count: int, root: ModuleInfo) -> list[ModuleInfo]:
    """The `count` largest modules, in the order that they had."""
    largest = heapq.nlargest(count, modules, key=lambda module: _share(module, root))
    largest_ids = {id(module) for module in largest}
    return [module for module in modules if id(module) in largest_ids]


def _share(module: ModuleInfo, root: ModuleInfo) -> float:
    """The module's share of the model: in nodes, weight bytes or MACs, whichever is largest."""
    shares = [module.node_count / (root.node_count or 1), _weight_bytes(module) / (root.weight_bytes or 1)]
    if module.macs and root.macs:
        shares.append(module.macs.typical() / (root.macs.typical() or 1))
    return max(shares)


def _walk(
    module: ModuleInfo, indent: str, open_modules: _OpenModules | None
) -> Iterator[tuple[str, ModuleInfo]]:
    """Each row below the module, with the tree's branches that are drawn before its name."""
    children = _child_rows(module, open_modules)
    for child in children:
        if not module.name:  # the root is not drawn
            branch, continuation = "", ""
        elif child is children[-1]:
            branch, continuation = "└ ", "  "
        else:
            branch, continuation = "├ ", "│ "
        yield indent + branch, child
        yield from _walk(child, indent + continuation, open_modules)


def _child_rows(module: ModuleInfo, open_modules: _OpenModules | None) -> list[ModuleInfo]:
    """The children to show, then a row for those that are left out and one for the module's own nodes."""
    shown = module.children
    if open_modules is not None:
        shown = open_modules.get(id(module), [])
    if not shown:
        return []
    rows = list(shown)
    if len(shown) < len(module.children):
        shown_ids = {id(child) for child in shown}
        rows.append(_merge_rows([child for child in module.children if id(child) not in shown_ids]))
    own_nodes = _own_nodes_row(module)
    if _is_notable(own_nodes, module):
        rows.append(own_nodes)
    return rows


def _merge_rows(modules: list[ModuleInfo]) -> ModuleInfo:
    """One row with the modules' totals. It keeps them as its children, and so counts as closed."""
    return ModuleInfo(
        name=f"… {len(modules):,} smaller",
        repeats=1,
        node_count=sum(module.node_count for module in modules),
        parameters=sum(module.parameters or 0 for module in modules),
        weight_bytes=sum(_weight_bytes(module) for module in modules),
        macs=_add_costs([module.macs for module in modules]),
        activation_bytes=_add_costs([module.activation_bytes for module in modules]),
        main_operators=[],
        children=modules,
    )


def _own_nodes_row(module: ModuleInfo) -> ModuleInfo:
    """A row for what a module has outside its children, which would otherwise seem to be missing."""
    children = _merge_rows(module.children)
    return ModuleInfo(
        name="(own nodes)",
        repeats=1,
        node_count=module.node_count - children.node_count,
        parameters=(module.parameters or 0) - (children.parameters or 0),
        weight_bytes=_weight_bytes(module) - _weight_bytes(children),
        macs=_subtract_cost(module.macs, children.macs),
        activation_bytes=_subtract_cost(module.activation_bytes, children.activation_bytes),
        main_operators=[],
        children=[],
    )


def _is_notable(own_nodes: ModuleInfo, module: ModuleInfo) -> bool:
    if _weight_bytes(own_nodes) > _weight_bytes(module) * _NOTABLE_OWN_SHARE:
        return True
    for part, whole in ((own_nodes.macs, module.macs), (own_nodes.activation_bytes, module.activation_bytes)):
        if part and whole and part.typical() > whole.typical() * _NOTABLE_OWN_SHARE:
            return True
    return False


def _add_costs(costs: list[Quantity | None]) -> Quantity | None:
    """The sum of the costs that were counted. None if none was."""
    counted = [cost for cost in costs if cost is not None]
    return total(counted) if counted else None


def _subtract_cost(whole: Quantity | None, part: Quantity | None) -> Quantity | None:
    """The difference. None where it would be negative, as an If costs less than both its branches do."""
    if whole is None or part is None:
        return None
    difference = whole + part.scaled(-1)
    terms = {symbols: count for symbols, count in difference.terms.items() if count}
    unknown = whole.unknown - part.unknown
    if unknown < 0 or any(count < 0 for count in terms.values()):
        return None
    return Quantity(terms, unknown)


def _weight_bytes(module: ModuleInfo) -> int:
    return module.weight_bytes or 0
