"""A Timing as terminal text."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from opscope.graph.types import ValueType
from opscope.render import numbers
from opscope.render.origins import telling_line, with_module
from opscope.render.terminal import Cell, Style, shorten
from opscope.tools.time.result import ModuleTime, NodeTime, Timing

_MOST_NODES, _MOST_OPERATORS, _MOST_MODULES = 6, 6, 8


def report_lines(result: Timing, style: Style) -> Iterator[str]:
    in_full = style.in_full
    yield from _setting(result, style)
    room = 10_000 if in_full else max(30, style.width - 29)

    def row(ms: float, macs: int | None, *words: Cell) -> list[Cell]:
        count = "?" if macs is None else numbers.count(macs) if macs else "-"
        return [_ms(ms), (_share(ms, result), "heading"), (count, "" if macs else "dim"), *words]

    def header(title: str) -> list[list[Cell]]:
        return [[], [("ms", "dim"), ("share", "dim"), ("MACs", "dim"), (title, "heading")]]

    rows = header("Nodes")
    for at, node in enumerate(result.nodes[: None if in_full else _MOST_NODES]):
        name = with_module(node.node, node.module)
        name = shorten(name, room - 2 * (len(name) > room), keep_end=True)
        rows.append(row(node.ms, node.macs, name + _remark(node, room - len(name))))
        rows += [
            ["", "", "", (shorten(line, room), "dim")]
            for line in telling_line(node.source)
            if in_full or not at
        ]
    rows += header("Operators")
    shown = result.operators[: None if in_full else _MOST_OPERATORS]
    rows += [row(op.ms, op.macs, op.op + f" ×{op.count:,}" * (op.count > 1)) for op in shown]
    if rest := result.operators[len(shown) :]:
        rows.append(row(sum(op.ms for op in rest), 0, (f"{len(rest):,} more", "dim")))
        rows[-1][2] = ""
    if result.modules.children:
        rows += header("Modules")
        times = sorted((module.ms for _, module in _walk(result.modules.children, 0, "")), reverse=True)
        least = times[_MOST_MODULES] if len(times) > _MOST_MODULES and not in_full else 0
        for stem, module in _walk(result.modules.children, least, ""):
            name = shorten(module.name, max(12, room - len(stem) - 6), keep_end=True)
            rows.append(
                row(module.ms, module.macs, stem + name + f" ×{module.repeats:,}" * (module.repeats > 1))
            )
    if unknown := [kernel for kernel in result.kernels if not kernel.nodes]:
        rows += header("Unattributed")
        rows += [
            row(k.ms, None, shorten(k.name, room, keep_end=True)) for k in unknown[: None if in_full else 3]
        ]
    yield from style.table(rows, ">>><")


def _setting(result: Timing, style: Style) -> Iterator[str]:
    rows = [("Model", result.path or "model"), ("Run with", result.backend)]
    if result.inputs:
        listed = ", ".join(f"{given.name} {ValueType(given.dtype, given.shape)}" for given in result.inputs)
        rows.append(("Inputs", shorten(listed, style.width - 10)))
    yield from style.table([[(label, "dim"), text] for label, text in rows], "<<", indent="")
    yield ""
    if latency := result.latency:
        spread = f"80% in {_ms(latency.p10_ms)} to {_ms(latency.p90_ms)}; first {_ms(latency.first_ms)}"
        yield style.heading(
            f"Latency   {_ms(latency.median_ms)} ms",
            f"median of {numbers.plural(latency.runs, 'run')}; {spread}",
        )
    parts = [
        f"{_share(result.unattributed_ms, result)} unattributed"
        if result.unattributed_ms
        else "all attributed"
    ]
    parts += [f"{_share(result.conversion_ms, result)} layout conversion"] * (
        result.conversion_ms > 0.001 * result.total_ms
    )
    where = f"in {numbers.plural(len(result.kernels), 'kernel')}, under the profiler"
    yield style.heading(f"Kernels   {_ms(result.total_ms)} ms", "; ".join([where, *parts]))
    if latency and result.total_ms > 1.25 * latency.median_ms:
        each = (result.total_ms - latency.median_ms) / sum(kernel.calls for kernel in result.kernels) * 1000
        yield style(
            f"          The profiler adds about {each:.0f} µs to each, so small ones look larger.", "dim"
        )


def _remark(node: NodeTime, room: int) -> str:
    """The fullest account that fits."""
    op = [node.op] * (node.op not in node.node)
    fused = [f"+ {fused}" for fused in dict.fromkeys(node.fused)]
    counted = [f"+ {len(node.fused)} fused"] * bool(fused)
    layout = [f"+ layout conversion ({_ms(node.conversion_ms)} ms)"] * (node.conversion_ms > 0.02 * node.ms)
    for words in (op + fused + layout, op + counted + layout, counted + layout, counted):
        if len(text := "  " * bool(words) + " ".join(words)) <= room:
            return text
    return ""


def _walk(modules: Sequence[ModuleTime], above: float, stem: str) -> Iterator[tuple[str, ModuleTime]]:
    for module in (module for module in modules if module.ms > above):
        yield stem, module
        yield from _walk(module.children, above, f"{stem}  ")


def _share(ms: float, result: Timing) -> str:
    return f"{ms / (result.total_ms or 1):.1%}"


def _ms(ms: float) -> str:
    return f"{ms:,.{0 if ms >= 100 else 1 if ms >= 10 else 2 if ms >= 1 else 3}f}"
