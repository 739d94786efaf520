"""A Summary as terminal text."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from opscope.formats.registry import format_of
from opscope.render import numbers
from opscope.render.fact_tables import table_lines, title_of
from opscope.render.listing_text import layer_lines, weight_lines
from opscope.render.numbers import Formulas, plural
from opscope.render.tensor_lists import tensor_table
from opscope.render.terminal import Cell, Style, escape_controls, shorten, width_of
from opscope.tools.inspect.module_tree import module_tree
from opscope.tools.inspect.result import FunctionInfo, GraphInfo, SizeFinding, Summary

_MOST_TENSOR_ROWS = 8
_MOST_ROWS = 4
_MOST_TABLE_ROWS = 10


def report_lines(summary: Summary, style: Style) -> Iterator[str]:
    formulas = Formulas()
    listing = summary.graph is not None
    yield from _header(summary, style)
    for title, tensors in (("Inputs", summary.inputs), ("Outputs", summary.outputs)):
        yield from [""] * (title == "Inputs")
        yield style.heading(title, "" if tensors else "unknown" if tensors is None else "none")
        yield from tensor_table(
            tensors or [], style, None if listing else _MOST_TENSOR_ROWS, style.spell("`show='layers'`")
        )
    for title, rows in summary.tables.items():
        yield from table_lines(title, rows, style, None if listing else _MOST_TABLE_ROWS)
    yield from _weights(summary, style)
    yield from _operators(summary, style)
    yield from _graphs("Functions", [function for function in summary.functions if not function.spare], style)
    if spare := sum(function.spare for function in summary.functions):
        yield ""
        remark = f"{spare:,}; {style.all_data} counts their nodes, and `names=` finds them"
        yield style.heading("Functions as stored", style.spell(remark))
    yield from _graphs("Nested graphs", summary.subgraphs, style)
    yield from module_tree(summary.modules, summary.modules_from, style, formulas, summary._depth is not None)
    if summary.shared_weight_bytes > (summary.weight_bytes or 0) / 20 and summary.modules.children:
        shared = numbers.size(summary.shared_weight_bytes)
        yield style(f"  {shared} of weights are shared, and count in the first module that uses them", "dim")
    yield from _cost(summary, style, formulas)
    if summary.graph is not None:
        yield from layer_lines(summary.graph, summary.function_bodies or [], style, summary._max_values)
    if summary.weights is not None:
        yield from weight_lines(summary.weights, style)
    if summary.unbounded_dds is not None:
        yield from _sizes("Unbounded data-dependent sizes", summary.unbounded_dds, "bad", style)
    if summary.bounded_dds:
        yield from _sizes("Bounded data-dependent sizes", summary.bounded_dds, "", style)


def _header(summary: Summary, style: Style) -> Iterator[str]:
    room = max(20, style.width - 14)
    yield style.heading(summary.path or "model in memory")
    facts = [format_of(summary.format).titles[summary.format], summary.format_version]
    used = [
        f"{name} {version}" for name, version in summary.opsets.items() if name not in summary.unused_opsets
    ]
    opsets = ", ".join(used + [f"{len(summary.unused_opsets)} unused"] * bool(summary.unused_opsets))
    rows = [
        ("Format", ", ".join(filter(None, facts))),
        ("Size", _file_sizes(summary)),
        ("Producer", summary.producer or ""),
        ("Opsets", opsets),
    ]
    for key, fact in summary.facts.items():
        rows.append((title_of(key), numbers.size(fact) if isinstance(fact, int) else fact or "unknown"))
    entries = [f"{key}: {' '.join(text[:1000].split())}" for key, text in summary.metadata.items()]
    if len(entries) > _MOST_ROWS:
        rest = list(summary.metadata)[_MOST_ROWS - 1 :]
        entries[_MOST_ROWS - 1 :] = [f"… {len(rest):,} more in {style.all_data}: {', '.join(rest)}"]
    rows += [("" if position else "Metadata", entry) for position, entry in enumerate(entries)]
    yield from style.table([[(label, "dim"), shorten(text, room)] for label, text in rows if text], "<<")


def _file_sizes(summary: Summary) -> str:
    parts = [] if summary.file_size is None else [numbers.size(summary.file_size)]
    if files := summary.external_data:
        where = next(iter(files)) if len(files) == 1 else plural(len(files), "external file")
        parts.append(f"{numbers.size(sum(file.bytes for file in files.values()))} in {where}")
    return " + ".join(parts)


def _weights(summary: Summary, style: Style) -> Iterator[str]:
    yield ""
    if summary.parameters is None or summary.weight_bytes is None or not summary.weights_by_dtype:
        yield style.heading("Weights", "unknown" if summary.parameters is None else "none")
        return
    yield style.heading(
        "Weights", f"{plural(summary.parameters, 'parameter')}, {numbers.size(summary.weight_bytes)}"
    )
    rows: list[list[Cell]] = [
        [
            (dtype, "type"),
            numbers.count(total.parameters),
            numbers.size(total.bytes),
            (f"in {plural(total.tensors, 'tensor')}", "dim"),
        ]
        for dtype, total in summary.weights_by_dtype.items()
    ]
    yield from style.table(rows, "<>><")


def _operators(summary: Summary, style: Style) -> Iterator[str]:
    if summary.node_count is None:
        yield style.heading("Operators", "unknown")
        return
    counts = Counter(summary.op_counts)
    for graph in summary.subgraphs:
        counts.update(graph.op_counts)
    nested = counts.total() - summary.node_count
    remark = plural(counts.total(), "node") + (f" ({nested:,} in nested graphs)" if nested else "")
    yield ""
    yield style.heading("Operators", f"{remark} of {plural(len(counts), 'kind')}" if counts else "none")
    # Every kind is named: the rare one is often what a bug report is about.
    line, used = "", 0
    for op, number in counts.most_common():
        needed = width_of(escape_controls(op)) + len(f"   {number:,}") + 1
        if line and used + needed > min(style.width, 100):
            yield line
            line, used = "", 0
        line += ("   " if line else "  ") + f"{style(op, 'op')} {number:,}"
        used += needed
    yield from [line] * bool(line)


def _graphs(title: str, graphs: Sequence[GraphInfo], style: Style) -> Iterator[str]:
    if not graphs:
        return
    largest = sorted(graphs, key=lambda graph: -graph.node_count)[: _MOST_ROWS - 1]
    shown = graphs if len(graphs) <= _MOST_ROWS else largest
    yield ""
    yield style.heading(title, f"{len(graphs):,}")
    rows: list[list[Cell]] = [
        [
            shorten(graph.name, max(30, style.width - 40), keep_end=True),
            plural(graph.node_count, "node"),
            plural(graph.calls, "call") if isinstance(graph, FunctionInfo) else "",
        ]
        for graph in shown
    ]
    yield from style.table(rows, "<<<")
    if len(shown) < len(graphs):
        yield style.hint(f"  … {len(graphs) - len(shown):,} more; `show='layers'` lists all")


def _cost(summary: Summary, style: Style, formulas: Formulas) -> Iterator[str]:
    if summary.macs is None or summary.activation_bytes is None or summary.shapes is None:
        return
    rows: list[list[Cell]] = []
    for label, quantity, unit in (
        ("MACs", summary.macs, numbers.count),
        ("Activations", summary.activation_bytes, numbers.size),
    ):
        unknown = f"  (? is {plural(quantity.unknown, 'node')} of unknown cost)" if quantity.unknown else ""
        rows.append([(label, "dim"), formulas.write(quantity, unit) + unknown])
    legend = formulas.legend()
    for position, line in enumerate(
        legend if len(", ".join(legend)) > 80 else [", ".join(legend)] * bool(legend)
    ):
        rows.append([("" if position else "where", "dim"), shorten(line, 120)])
    rows.append(
        [
            ("Shapes", "dim"),
            f"known for {summary.shapes.known:,} of {plural(summary.shapes.tensors, 'tensor')}",
        ]
    )
    for position, (op, nodes) in enumerate(list(summary.shapes.lost_at.items())[:3]):
        others = f" and {len(nodes) - 1:,} more" * (len(nodes) > 1)
        rows.append([("" if position else "lost at", "dim"), f"{op} '{nodes[0]}'{others}"])
    yield ""
    yield style.heading("Cost of one run")
    yield from style.table(rows, "<<")
    shapes = [tensor.shape for tensor in summary.inputs or () if "(" not in (tensor.dtype or "")]
    is_open = any(shape is None or not all(isinstance(dim, int) for dim in shape) for shape in shapes)
    if is_open and summary._infers_shapes:
        yield style.hint("  `input_shapes=` gives numbers in place of the inputs' open dimensions")


def _sizes(title: str, findings: list[SizeFinding], tone: str, style: Style) -> Iterator[str]:
    yield ""
    yield style.heading(title, f"{len(findings):,}" if findings else "none")
    for found in findings:
        where = f" in {found.graph}" if found.graph else ""
        named = f"'{found.node}'"
        yield f"  {style(found.tensor, tone)}"
        yield f"    is the {found.argument} of {style(found.op, 'op')} {style(named + where)}"
        yield style(f"    and decides the size of {', '.join(found.outputs)}", "dim")
