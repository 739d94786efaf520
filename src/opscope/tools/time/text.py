"""A Timing, or a comparison of two, as terminal text."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from opscope.graph.types import ValueType
from opscope.render import numbers
from opscope.render.origins import innermost_user_frame, with_module
from opscope.render.terminal import Cell, Span, Style, shorten
from opscope.tools.time.result import ModuleTime, NodeTime, TimeComparison, Timing

_MAX_NODES = 6
_MAX_OPERATORS = 6
_MAX_MODULES = 8
_MAX_UNATTRIBUTED = 3
_FIGURES_WIDTH = 29
"""What the columns before the name take of a line."""

# Layout conversion is mentioned above these shares of the whole time and of a node's.
_NOTABLE_TOTAL_CONVERSION = 0.001
_NOTABLE_NODE_CONVERSION = 0.02
_NOTABLE_PROFILER_SLOWDOWN = 1.25

_Row = list[Cell]


def headline(timing: Timing) -> Span:
    """The latency or, for a recorded profile, the kernels' total."""
    if timing.latency is None:
        return Span(f"Kernels: {_format_ms(timing.total_ms)} ms")
    return Span(f"Latency: {_format_ms(timing.latency.median_ms)} ms")


def main_findings(timing: Timing) -> Iterator[str]:
    """Each node's time and share, the slowest first."""
    for node in timing.nodes:
        figures = f"{_format_ms(node.ms)} ms, {_format_share(node.ms, timing)}"
        yield f"{figures}: {with_module(node.node, node.module)}"


def report_lines(timing: Timing | TimeComparison, style: Style) -> Iterator[str]:
    """The lines that `opscope time` prints."""
    if isinstance(timing, TimeComparison):
        yield from _comparison_lines(timing, style)
        return
    yield from _setup_lines(timing, style)
    yield ""
    yield from _total_lines(timing, style)
    # The sections are one table, so that their columns line up.
    rows: list[_Row] = []
    if timing.nodes:
        rows += [*_node_rows(timing, style), *_operator_rows(timing, style), *_module_rows(timing, style)]
    rows += _unattributed_rows(timing, style)
    yield from style.table(rows, ">>><")


def _comparison_lines(result: TimeComparison, style: Style) -> Iterator[str]:
    rows: list[_Row] = []
    for label, timing in (("A", result.a), ("B", result.b)):
        rows.append([(label, "dim"), timing.path or "model"])
        if label == "B" or timing.backend != result.b.backend:
            rows.append([("Run with", "dim"), timing.backend])
    rows.append([("Inputs", "dim"), _inputs_text(result.a, style)])
    yield from style.table(rows, "<<", indent="")
    yield ""

    medians = (_format_ms(timing.latency.median_ms) for timing in (result.a, result.b) if timing.latency)
    latencies = f"{' → '.join(medians)} ms"
    if result.verdict == "noise":
        yield style.heading("No more than noise", latencies)
    elif result.verdict == "faster":
        yield f"{style(f'B is {1 / result.ratio:.2f}× as fast', 'good')}  {latencies}"
    else:
        yield f"{style(f'B takes {result.ratio:.2f}× as long', 'bad')}  {latencies}"
    rounds = numbers.plural(result.rounds, "round")
    if result.ratio_low:
        interval = f"{result.ratio_low:.3g} to {result.ratio_high:.3g} of A's time"
        yield style(f"  B takes {interval}, with 99% confidence, in {rounds} of turns.", "dim")
    else:
        yield style(f"  It takes 8 rounds to tell, and there were {result.rounds}.", "dim")

    shown = result.modules if style.in_full else result.modules[:_MAX_MODULES]
    rows = [
        [],
        [("A, ms", "dim"), ("B, ms", "dim"), ("change", "dim"), ("Modules, under the profiler", "heading")],
    ]
    for change in shown:
        times = ("-" if ms is None else _format_ms(ms) for ms in (change.a_ms, change.b_ms))
        difference = (change.b_ms or 0) - (change.a_ms or 0)
        signed = ("-" if difference < 0 else "+") + _format_ms(abs(difference))
        rows.append([*times, (signed, "heading"), shorten(change.module, _name_width(style), keep_end=True)])
    if hidden := len(result.modules) - len(shown):
        rows.append(["", "", "", (f"and {hidden:,} more; {style.all_rows} lists them", "dim")])
    if shown:
        yield from style.table(rows, ">>><")


def _inputs_text(timing: Timing, style: Style) -> str:
    inputs = ", ".join(f"{tensor.name} {ValueType(tensor.dtype, tensor.shape)}" for tensor in timing.inputs)
    return shorten(inputs, style.width - 10)


def _setup_lines(timing: Timing, style: Style) -> Iterator[str]:
    """What was timed, with what, and on which inputs."""
    rows: list[_Row] = [
        [("Model", "dim"), timing.path or "model"],
        [("Run with", "dim"), timing.backend],
    ]
    if timing.inputs:
        rows.append([("Inputs", "dim"), _inputs_text(timing, style)])
    return style.table(rows, "<<", indent="")


def _total_lines(timing: Timing, style: Style) -> Iterator[str]:
    """The latency and the kernels' total, and the profiler's overhead where it is large."""
    latency = timing.latency
    if latency is not None:
        yield style.heading(
            f"Latency   {_format_ms(latency.median_ms)} ms",
            f"median of {numbers.plural(latency.runs, 'run')}; "
            f"80% in {_format_ms(latency.p10_ms)} to {_format_ms(latency.p90_ms)}; "
            f"first {_format_ms(latency.first_ms)}",
        )

    remarks = [f"in {numbers.plural(len(timing.kernels), 'kernel')}, under the profiler"]
    if timing.unattributed_ms:
        remarks.append(f"{_format_share(timing.unattributed_ms, timing)} unattributed")
    else:
        remarks.append("all attributed")
    if timing.conversion_ms > _NOTABLE_TOTAL_CONVERSION * timing.total_ms:
        remarks.append(f"{_format_share(timing.conversion_ms, timing)} layout conversion")
    yield style.heading(f"Kernels   {_format_ms(timing.total_ms)} ms", "; ".join(remarks))

    if latency is not None and timing.total_ms > _NOTABLE_PROFILER_SLOWDOWN * latency.median_ms:
        calls = sum(kernel.calls for kernel in timing.kernels)
        overhead_us = (timing.total_ms - latency.median_ms) / calls * 1000
        yield style(
            f"          The profiler adds about {overhead_us:.0f} µs to each, so small ones look larger.",
            "dim",
        )


def _node_rows(timing: Timing, style: Style) -> Iterator[_Row]:
    """The slowest nodes. The first has its line of source code; in full, each has."""
    width = _name_width(style)
    nodes = timing.nodes if style.in_full else timing.nodes[:_MAX_NODES]
    yield from _section_header("Nodes")
    for index, node in enumerate(nodes):
        name = with_module(node.node, node.module)
        if len(name) > width:
            name = shorten(name, width - 2, keep_end=True)
        name += _node_remark(node, width - len(name))
        yield _row(timing, node.ms, _macs_cell(node.macs), name)
        if style.in_full or index == 0:
            for line in innermost_user_frame(node.source):
                yield ["", "", "", (shorten(line, width), "dim")]


def _node_remark(node: NodeTime, width: int) -> str:
    """The node's operator and what is timed with it, in the fullest wording that fits the width."""
    op, fused_ops, fused_count, conversion = "", "", "", ""
    if node.op not in node.node:
        op = node.op
    if node.fused:
        fused_ops = " ".join(f"+ {fused_op}" for fused_op in dict.fromkeys(node.fused))
        fused_count = f"+ {len(node.fused)} fused"
    if node.conversion_ms > _NOTABLE_NODE_CONVERSION * node.ms:
        conversion = f"+ layout conversion ({_format_ms(node.conversion_ms)} ms)"

    wordings = (
        (op, fused_ops, conversion),
        (op, fused_count, conversion),
        (fused_count, conversion),
        (fused_count,),
    )
    for parts in wordings:
        remark = " ".join(part for part in parts if part)
        if remark and len(remark) + 2 <= width:
            return f"  {remark}"
    return ""


def _operator_rows(timing: Timing, style: Style) -> Iterator[_Row]:
    shown = timing.operators if style.in_full else timing.operators[:_MAX_OPERATORS]
    yield from _section_header("Operators")
    for operator in shown:
        yield _row(timing, operator.ms, _macs_cell(operator.macs), _with_count(operator.op, operator.count))
    if rest := timing.operators[len(shown) :]:
        yield _row(timing, sum(operator.ms for operator in rest), "", (f"{len(rest):,} more", "dim"))


def _module_rows(timing: Timing, style: Style) -> Iterator[_Row]:
    """The slowest modules, as a tree."""
    top_modules = timing.modules.children
    if not top_modules:
        return
    times = sorted((module.ms for _, module in _walk_modules(top_modules, above_ms=0)), reverse=True)
    cutoff_ms = 0.0
    if len(times) > _MAX_MODULES and not style.in_full:
        cutoff_ms = times[_MAX_MODULES]
    yield from _section_header("Modules")
    for indent, module in _walk_modules(top_modules, above_ms=cutoff_ms):
        width = max(12, _name_width(style) - len(indent) - 6)  # 6 for the count of repeats
        name = _with_count(shorten(module.name, width, keep_end=True), module.repeats)
        yield _row(timing, module.ms, _macs_cell(module.macs), indent + name)


def _walk_modules(
    modules: Sequence[ModuleTime], above_ms: float, indent: str = ""
) -> Iterator[tuple[str, ModuleTime]]:
    """Each module that takes longer than `above_ms`, with its indent, and before its children."""
    for module in modules:
        if module.ms > above_ms:
            yield indent, module
            yield from _walk_modules(module.children, above_ms, indent + "  ")


def _unattributed_rows(timing: Timing, style: Style) -> Iterator[_Row]:
    kernels = [kernel for kernel in timing.kernels if not kernel.nodes]
    if not kernels:
        return
    if not style.in_full:
        kernels = kernels[:_MAX_UNATTRIBUTED]
    yield from _section_header("Unattributed")
    for kernel in kernels:
        name = shorten(kernel.name, _name_width(style), keep_end=True)
        yield _row(timing, kernel.ms, _macs_cell(None), name)


def _section_header(title: str) -> list[_Row]:
    """A blank line, and the columns' titles."""
    return [[], [("ms", "dim"), ("share", "dim"), ("MACs", "dim"), (title, "heading")]]


def _row(timing: Timing, ms: float, macs: Cell, name: Cell) -> _Row:
    return [_format_ms(ms), (_format_share(ms, timing), "heading"), macs, name]


def _macs_cell(macs: int | None) -> Cell:
    if macs is None:
        return "?", "dim"
    if macs == 0:
        return "-", "dim"
    return numbers.count(macs)


def _name_width(style: Style) -> int:
    if style.in_full:
        return 10_000  # no name is shortened
    return max(30, style.width - _FIGURES_WIDTH)


def _with_count(name: str, count: int) -> str:
    if count > 1:
        return f"{name} ×{count:,}"
    return name


def _format_share(ms: float, timing: Timing) -> str:
    return f"{ms / (timing.total_ms or 1):.1%}"


def _format_ms(ms: float) -> str:
    """About three significant digits, and three decimals at most."""
    if ms >= 100:
        return f"{ms:,.0f}"
    if ms >= 10:
        return f"{ms:,.1f}"
    if ms >= 1:
        return f"{ms:,.2f}"
    return f"{ms:,.3f}"
