"""A Reduction as terminal text."""

from __future__ import annotations

from collections.abc import Iterator

from opscope.render.numbers import plural, size
from opscope.render.terminal import Cell, Style
from opscope.tools.reduce.result import Reduction

_MAX_NODES = 12


def report_lines(result: Reduction, style: Style) -> Iterator[str]:
    """The lines that `opscope reduce` prints: the nodes that are left, their inputs, and the failure."""
    node_counts = f"{len(result.nodes):,} of {plural(result.source_node_count, 'node')}"
    summary = f"{node_counts}, {size(result.file_size)}, after {plural(result.runs, 'run')}"
    if result.interrupted:
        summary += "; interrupted, so it may shrink further"
    yield style.heading(result.path, summary)

    node_rows: list[list[Cell]] = [
        [(op, "op"), node] for op, node in zip(result.ops[:_MAX_NODES], result.nodes)
    ]
    yield from style.table(node_rows, "<<")
    if len(result.nodes) > _MAX_NODES:
        yield style(f"  and {len(result.nodes) - _MAX_NODES:,} more", "dim")
    yield ""

    detail_rows: list[list[Cell]] = [[("Inputs", "dim"), result.inputs_path]]
    if result.failure is not None:  # a function in Python tells none
        detail_rows.append([("Fails with", "dim"), result.failure])
    yield from style.table(detail_rows, "<<", indent="")
