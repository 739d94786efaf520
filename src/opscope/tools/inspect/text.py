"""A Summary as terminal text."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from opscope.analysis.summary.listing import TensorInfo
from opscope.formats.registry import format_of
from opscope.graph.quantity import Quantity
from opscope.render import numbers
from opscope.render.fact_tables import table_lines, title_of
from opscope.render.listing_text import layer_lines, weight_lines
from opscope.render.numbers import Formulas, plural
from opscope.render.tensor_lists import tensor_table
from opscope.render.terminal import Cell, Style, escape_controls, shorten, width_of
from opscope.tools.inspect.module_tree import module_tree_lines
from opscope.tools.inspect.result import FunctionInfo, GraphInfo, ShapeCoverage, SizeFinding, Summary

_MAX_TENSOR_ROWS = 8
_MAX_TABLE_ROWS = 10
_MAX_METADATA_ROWS = 4
_MAX_GRAPH_ROWS = 4
_MAX_LOST_AT_ROWS = 3
_MAX_OPERATORS_WIDTH = 100
_MAX_ONE_LINE_LEGEND = 80


def report_lines(summary: Summary, style: Style) -> Iterator[str]:
    """The lines that `opscope inspect` prints."""
    formulas = Formulas()  # one for the whole report, so that a symbol has the same letter throughout
    max_tensor_rows: int | None = _MAX_TENSOR_ROWS
    max_table_rows: int | None = _MAX_TABLE_ROWS
    if summary.graph is not None:  # where each layer is listed, so is everything else
        max_tensor_rows = max_table_rows = None

    yield from _header_lines(summary, style)
    yield ""
    yield from _tensor_lines("Inputs", summary.inputs, max_tensor_rows, style)
    yield from _tensor_lines("Outputs", summary.outputs, max_tensor_rows, style)
    for title, rows in summary.tables.items():
        yield from table_lines(title, rows, style, max_table_rows)
    yield from _weight_total_lines(summary, style)
    yield from _operator_lines(summary, style)
    yield from _function_lines(summary.functions, style)
    yield from _graph_lines("Nested graphs", summary.subgraphs, style)
    yield from _module_lines(summary, style, formulas)
    yield from _cost_lines(summary, style, formulas)
    if summary.graph is not None:
        yield from layer_lines(summary.graph, summary.function_bodies or [], style, summary._max_values)
    if summary.weights is not None:
        yield from weight_lines(summary.weights, style)
    if summary.unbounded_dds is not None:
        yield from _size_finding_lines("Unbounded data-dependent sizes", summary.unbounded_dds, "bad", style)
    if summary.bounded_dds:
        yield from _size_finding_lines("Bounded data-dependent sizes", summary.bounded_dds, "", style)


def _header_lines(summary: Summary, style: Style) -> Iterator[str]:
    """The file's name, and what it says of itself. Rows with nothing to say are left out."""
    yield style.heading(summary.path or "model in memory")
    format_text = format_of(summary.format).titles[summary.format]
    if summary.format_version:
        format_text += f", {summary.format_version}"
    rows = [
        ("Format", format_text),
        ("Size", _describe_file_sizes(summary)),
        ("Producer", summary.producer or ""),
        ("Opsets", _describe_opsets(summary)),
    ]
    for key, fact in summary.facts.items():
        if isinstance(fact, int):
            rows.append((title_of(key), numbers.size(fact)))
        else:
            rows.append((title_of(key), fact or "unknown"))
    rows += _label_first("Metadata", _metadata_entries(summary.metadata, style))
    width = max(20, style.width - 14)
    yield from style.table([[(label, "dim"), shorten(text, width)] for label, text in rows if text], "<<")


def _describe_file_sizes(summary: Summary) -> str:
    parts = []
    if summary.file_size is not None:
        parts.append(numbers.size(summary.file_size))
    if files := summary.external_data:
        size = numbers.size(sum(total.bytes for total in files.values()))
        if len(files) == 1:
            parts.append(f"{size} in {next(iter(files))}")
        else:
            parts.append(f"{size} in {plural(len(files), 'external file')}")
    return " + ".join(parts)


def _describe_opsets(summary: Summary) -> str:
    unused = summary.unused_opsets
    parts = [f"{domain} {version}" for domain, version in summary.opsets.items() if domain not in unused]
    if unused:
        parts.append(f"{len(unused)} unused")
    return ", ".join(parts)


def _metadata_entries(metadata: dict[str, str], style: Style) -> list[str]:
    """The start of each entry on one line. If there are many, the last line has only the others' keys."""
    entries = [f"{key}: {' '.join(text[:1000].split())}" for key, text in metadata.items()]
    if len(entries) <= _MAX_METADATA_ROWS:
        return entries
    shown = entries[: _MAX_METADATA_ROWS - 1]
    other_keys = list(metadata)[len(shown) :]
    return [*shown, f"… {len(other_keys):,} more in {style.all_data}: {', '.join(other_keys)}"]


def _tensor_lines(
    title: str, tensors: list[TensorInfo] | None, max_rows: int | None, style: Style
) -> Iterator[str]:
    remark = ""
    if tensors is None:
        remark = "unknown"
    elif not tensors:
        remark = "none"
    yield style.heading(title, remark)
    yield from tensor_table(tensors or [], style, max_rows, style.spell("`show='layers'`"))


def _weight_total_lines(summary: Summary, style: Style) -> Iterator[str]:
    yield ""
    if summary.parameters is None:
        yield style.heading("Weights", "unknown")
        return
    if summary.weight_bytes is None or not summary.weights_by_dtype:
        yield style.heading("Weights", "none")
        return
    yield style.heading(
        "Weights", f"{plural(summary.parameters, 'parameter')}, {numbers.size(summary.weight_bytes)}"
    )
    rows: list[list[Cell]] = []
    for dtype, total in summary.weights_by_dtype.items():
        tensors = f"in {plural(total.tensors, 'tensor')}"
        rows.append(
            [(dtype, "type"), numbers.count(total.parameters), numbers.size(total.bytes), (tensors, "dim")]
        )
    yield from style.table(rows, "<>><")


def _operator_lines(summary: Summary, style: Style) -> Iterator[str]:
    """The count of each operator, nested graphs included."""
    if summary.node_count is None:
        yield style.heading("Operators", "unknown")
        return
    counts = Counter(summary.op_counts)
    for graph in summary.subgraphs:
        counts.update(graph.op_counts)
    yield ""
    if not counts:
        yield style.heading("Operators", "none")
        return
    nodes = plural(counts.total(), "node")
    if nested_count := counts.total() - summary.node_count:
        nodes += f" ({nested_count:,} in nested graphs)"
    yield style.heading("Operators", f"{nodes} of {plural(len(counts), 'kind')}")

    # Every kind is named: the rare one is often what a bug report is about.
    entries: list[str] = []
    line_width = 0
    for op, count in counts.most_common():
        entry_width = width_of(f"   {escape_controls(op)} {count:,}")
        if entries and line_width + entry_width > min(style.width, _MAX_OPERATORS_WIDTH):
            yield "  " + "   ".join(entries)
            entries, line_width = [], 0
        entries.append(f"{style(op, 'op')} {count:,}")
        line_width += entry_width
    yield "  " + "   ".join(entries)


def _function_lines(functions: list[FunctionInfo], style: Style) -> Iterator[str]:
    """The functions that run, and the number of those that are only listed as stored."""
    running = [function for function in functions if not function.spare]
    yield from _graph_lines("Functions", running, style)
    if spare_count := len(functions) - len(running):
        remark = f"{spare_count:,}; {style.all_data} counts their nodes, and `names=` finds them"
        yield ""
        yield style.heading("Functions as stored", style.spell(remark))


def _graph_lines(title: str, graphs: Sequence[GraphInfo], style: Style) -> Iterator[str]:
    """A row for each function or nested graph or, if there are many, for the largest."""
    if not graphs:
        return
    shown = graphs
    if len(graphs) > _MAX_GRAPH_ROWS:
        shown = sorted(graphs, key=lambda graph: -graph.node_count)[: _MAX_GRAPH_ROWS - 1]
    rows: list[list[Cell]] = []
    for graph in shown:
        name = shorten(graph.name, max(30, style.width - 40), keep_end=True)
        calls = plural(graph.calls, "call") if isinstance(graph, FunctionInfo) else ""
        rows.append([name, plural(graph.node_count, "node"), calls])
    yield ""
    yield style.heading(title, f"{len(graphs):,}")
    yield from style.table(rows, "<<<")
    if len(shown) < len(graphs):
        yield style.hint(f"  … {len(graphs) - len(shown):,} more; `show='layers'` lists all")


def _module_lines(summary: Summary, style: Style, formulas: Formulas) -> Iterator[str]:
    """The module tree, with a note where more than a twentieth of the weights are shared."""
    yield from module_tree_lines(
        summary.modules,
        summary.modules_from,
        style,
        formulas,
        in_full=summary._depth is not None,
        counted="Tensors" if summary.node_count is None else "Nodes",
    )
    if summary.modules.children and summary.shared_weight_bytes > (summary.weight_bytes or 0) / 20:
        shared = numbers.size(summary.shared_weight_bytes)
        yield style(f"  {shared} of weights are shared, and count in the first module that uses them", "dim")


def _cost_lines(summary: Summary, style: Style, formulas: Formulas) -> Iterator[str]:
    """The MACs and activation bytes, and how many shapes they rest on. Only with shape inference."""
    if summary.macs is None or summary.activation_bytes is None or summary.shapes is None:
        return
    rows = [
        ("MACs", _describe_cost(summary.macs, numbers.count, formulas)),
        ("Activations", _describe_cost(summary.activation_bytes, numbers.size, formulas)),
    ]
    rows += _label_first("where", _legend_lines(formulas))
    rows += _coverage_rows(summary.shapes)
    yield ""
    yield style.heading("Cost of one run")
    yield from style.table([[(label, "dim"), text] for label, text in rows], "<<")
    if summary._infers_shapes and any(_has_open_dimension(tensor) for tensor in summary.inputs or ()):
        yield style.hint("  `input_shapes=` gives numbers in place of the inputs' open dimensions")


def _describe_cost(cost: Quantity, format_number: Callable[[float], str], formulas: Formulas) -> str:
    text = formulas.write(cost, format_number)
    if cost.unknown:
        text += f"  (? is {plural(cost.unknown, 'node')} of unknown cost)"
    return text


def _legend_lines(formulas: Formulas) -> list[str]:
    """What the letters in the formulas stand for: on one line if that is short, and else one a line."""
    legend = formulas.legend()
    one_line = ", ".join(legend)
    if legend and len(one_line) <= _MAX_ONE_LINE_LEGEND:
        return [one_line]
    return [shorten(entry, 120) for entry in legend]


def _coverage_rows(coverage: ShapeCoverage) -> list[tuple[str, str]]:
    losses = []
    for op, nodes in list(coverage.lost_at.items())[:_MAX_LOST_AT_ROWS]:
        loss = f"{op} '{nodes[0]}'"
        if len(nodes) > 1:
            loss += f" and {len(nodes) - 1:,} more"
        losses.append(loss)
    return [
        ("Shapes", f"known for {coverage.known:,} of {plural(coverage.tensors, 'tensor')}"),
        *_label_first("lost at", losses),
    ]


def _has_open_dimension(tensor: TensorInfo) -> bool:
    if "(" in (tensor.dtype or ""):  # a sequence, map or optional, such as `sequence(float32[N])`
        return False
    return tensor.shape is None or not all(isinstance(dim, int) for dim in tensor.shape)


def _size_finding_lines(
    title: str, findings: list[SizeFinding], tensor_style: str, style: Style
) -> Iterator[str]:
    yield ""
    yield style.heading(title, f"{len(findings):,}" if findings else "none")
    for finding in findings:
        node = f"'{finding.node}'"
        if finding.graph:
            node += f" in {finding.graph}"
        yield f"  {style(finding.tensor, tensor_style)}"
        yield f"    is the {finding.argument} of {style(finding.op, 'op')} {style(node)}"
        yield style(f"    and decides the size of {', '.join(finding.outputs)}", "dim")


def _label_first(label: str, lines: list[str]) -> list[tuple[str, str]]:
    """Rows of a label and a line, in which only the first line has the label."""
    return [(label if index == 0 else "", line) for index, line in enumerate(lines)]
