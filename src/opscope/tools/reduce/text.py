"""A Reduction as terminal text."""

from __future__ import annotations

from collections.abc import Iterator

from opscope.render.numbers import plural, size
from opscope.render.terminal import Cell, Style
from opscope.tools.reduce.result import Reduction

_MOST_NODES = 12


def report_lines(result: Reduction, style: Style) -> Iterator[str]:
    figures = f"{len(result.nodes):,} of {plural(result.source_node_count, 'node')}, {size(result.file_size)}"
    stopped = "; interrupted, so it may shrink further" * result.interrupted
    yield style.heading(result.path, f"{figures}, after {plural(result.runs, 'run')}{stopped}")
    yield from style.table(
        [[(op, "op"), node] for op, node in zip(result.ops[:_MOST_NODES], result.nodes)], "<<"
    )
    if len(result.nodes) > _MOST_NODES:
        yield style(f"  and {len(result.nodes) - _MOST_NODES:,} more", "dim")
    yield ""
    rows: list[list[Cell]] = [
        [("Inputs", "dim"), result.inputs_path],
        [("Fails with", "dim"), result.failure or ""],
    ]
    yield from style.table(rows, "<<", indent="")
