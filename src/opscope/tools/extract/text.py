"""An Extraction as terminal text."""

from __future__ import annotations

from collections.abc import Iterator

from opscope.render import numbers
from opscope.render.tensor_lists import tensor_table
from opscope.render.terminal import Style
from opscope.tools.extract.result import Extraction

_MAX_ROWS = 12


def report_lines(report: Extraction, style: Style) -> Iterator[str]:
    """The lines that `opscope extract` prints: what was written, and its inputs and outputs."""
    size = numbers.size(report.file_size)
    if report.data_path:
        size += f" + {numbers.size(report.data_size)} in {report.data_path}"
    node_counts = f"{report.node_count:,} of {numbers.plural(report.source_node_count, 'node')}"
    yield style.heading(report.path, f"{node_counts}, {size}")
    for title, tensors in (("Inputs", report.inputs), ("Outputs", report.outputs)):
        yield style.heading(title, "" if tensors else "none")
        yield from tensor_table(tensors, style, _MAX_ROWS, style.all_data)
    if any(tensor.type_from == "run" for tensor in (*report.inputs, *report.outputs)):
        yield style("Some types come from running the model. Their sizes are left open.", "dim")
