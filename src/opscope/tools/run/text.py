"""A RunReport as terminal text."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from opscope.render import numbers
from opscope.render.origins import with_module
from opscope.render.tensor_lists import fold_tensors, type_text
from opscope.render.terminal import Cell, Style

if TYPE_CHECKING:
    from opscope.runtime.tensor_report import TensorReport
    from opscope.tools.run.result import InputReport, Origin, RunReport

_MAX_NOT_RUN_ROWS = 5
"""If more tensors than this are in graphs that did not run, they are only counted."""
_KIND_TITLES = {"nan": "NaN", "inf": "inf"}


def report_lines(report: RunReport, style: Style) -> Iterator[str]:
    """The lines that `opscope run` prints."""
    yield style(f"Ran with {report.backend}", "dim")
    for sample in range(report.samples):
        yield from _sample_lines(report, sample, style)

    in_sample = f" in sample {report.non_finite_sample}" if report.samples > 1 else ""
    if report.first_non_finite is not None:
        yield from _origin_lines(report.first_non_finite, in_sample, style)
    if report.first_nan is not None and report.first_nan is not report.first_non_finite:
        yield from _origin_lines(report.first_nan, in_sample, style)


def _sample_lines(report: RunReport, sample: int, style: Style) -> Iterator[str]:
    of_sample = f" of sample {sample}" if report.samples > 1 else ""
    inputs = [tensor for tensor in report.inputs if tensor.sample == sample]
    tensors = [tensor for tensor in report.tensors if tensor.sample == sample]
    remark = ""
    if not inputs:
        remark = "none needed"
    elif report.generated:
        remark = f"generated, seed {report.seed}"
    yield ""
    yield style.heading(f"Inputs{of_sample}", remark)
    yield from _input_lines(inputs, style)
    yield ""
    yield from _tensor_lines(f"Tensors{of_sample}", tensors, style)


def _input_lines(inputs: Sequence[InputReport], style: Style) -> Iterator[str]:
    rows: list[list[Cell]] = [
        [name, (type_text(tensor), "type"), (tensor.generated_as or "", "dim")]
        for name, tensor, _ in fold_tensors(inputs)
    ]
    return style.table(rows, "<<<")


def _tensor_lines(title: str, tensors: Sequence[TensorReport], style: Style) -> Iterator[str]:
    columns = ("min", "max", "mean", "NaN", "inf")
    rows: list[list[Cell]] = [[(title, "heading"), "", *((column, "dim") for column in columns)]]
    not_run = [tensor for tensor in tensors if not tensor.runs]
    lists_not_run = len(not_run) <= _MAX_NOT_RUN_ROWS
    for tensor in tensors:
        if tensor.runs:
            rows.append(_tensor_row(tensor))
        elif lists_not_run:
            rows.append([f"  {tensor.name}", ("did not run", "dim")])
    yield from style.table(rows, "<<>>>>><", indent="")
    if not lists_not_run:
        yield style(f"  {len(not_run):,} more are in graphs that did not run", "dim")


def _tensor_row(tensor: TensorReport) -> list[Cell]:
    """A tensor's type and statistics and, where it is very small, its elements."""
    is_text = tensor.dtype == "string"
    figures = (tensor.min, tensor.max, tensor.mean)
    if is_text:
        figures = (None, None, None)
    row: list[Cell] = [f"  {tensor.name}", (type_text(tensor), "type")]
    row += [numbers.number(figure) for figure in figures]
    row += [(f"{count:,}", "bad" if count else "dim") for count in (tensor.nan, tensor.inf)]

    remark = ""
    if tensor.runs > 1:
        remark = f"over {tensor.runs:,} iterations"
    elif tensor.values and (len(tensor.values) > 1 or is_text):  # one number is shown by its min and max
        remark = numbers.values(tensor.values, 0, digits=4)
    row.append((remark, "dim"))
    return row


def _origin_lines(origin: Origin, in_sample: str, style: Style) -> Iterator[str]:
    """The node at which a NaN or inf first appears, with its inputs and outputs."""
    title = style(f"First {_KIND_TITLES[origin.kind]}{in_sample}", "bad")
    yield ""
    if origin.node is None or origin.op is None:
        yield f"{title}  {style(f'already in the input or constant {origin.inherited_from}')}"
        return
    details = ""
    if origin.graph:
        details += f" in {origin.graph}"
    if origin.iteration is not None:
        details += f", iteration {origin.iteration:,}"
    if origin.inherited_from:
        details += f", which has it from {origin.inherited_from}"
    name = with_module(origin.node, origin._module)
    yield f"{title}  at {style(origin.op, 'op')} {style(name, 'heading')}{style(details)}"
    rows = [_operand_row("in", tensor) for tensor in origin.inputs]
    rows += [_operand_row("out", tensor) for tensor in origin.outputs]
    yield from style.table(rows, "<<<<<")


def _operand_row(label: str, tensor: TensorReport) -> list[Cell]:
    counts = []
    if tensor.nan:
        counts.append(f"{tensor.nan:,} NaN")
    if tensor.inf:
        counts.append(f"{tensor.inf:,} inf")
    return [
        (label, "dim"),
        tensor.name,
        (type_text(tensor), "type"),
        _describe_range(tensor),
        (", ".join(counts), "bad"),
    ]


def _describe_range(tensor: TensorReport) -> str:
    """The range of the finite values. Empty if there is none."""
    if tensor.min is None:
        return ""
    low, high = numbers.number(tensor.min), numbers.number(tensor.max)
    if low == high:
        return low
    return f"{low} to {high}"
