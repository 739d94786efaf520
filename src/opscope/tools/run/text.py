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

_MOST_IDLE = 5
_KINDS = {"nan": "NaN", "inf": "inf"}


def report_lines(report: RunReport, style: Style) -> Iterator[str]:
    yield style(f"Ran with {report.backend}", "dim")
    for sample in range(report.samples):
        of_sample = f" of sample {sample}" if report.samples > 1 else ""
        inputs = [tensor for tensor in report.inputs if tensor.sample == sample]
        remark = "none needed" if not inputs else f"generated, seed {report.seed}" if report.generated else ""
        yield ""
        yield style.heading(f"Inputs{of_sample}", remark)
        yield from _inputs(inputs, style)
        yield ""
        yield from _tensors(f"Tensors{of_sample}", [t for t in report.tensors if t.sample == sample], style)
    origins = [report.first_non_finite] + [report.first_nan] * (
        report.first_nan is not report.first_non_finite
    )
    for origin in filter(None, origins):
        yield ""
        yield from _origin(origin, f" in sample {report.non_finite_sample}" * (report.samples > 1), style)


def _inputs(inputs: Sequence[InputReport], style: Style) -> Iterator[str]:
    rows: list[list[Cell]] = [
        [name, (type_text(tensor), "type"), (tensor.generated_as or "", "dim")]
        for name, tensor, _ in fold_tensors(inputs)
    ]
    return style.table(rows, "<<<")


def _tensors(title: str, tensors: Sequence[TensorReport], style: Style) -> Iterator[str]:
    titles = ("min", "max", "mean", "NaN", "inf")
    rows: list[list[Cell]] = [[(title, "heading"), "", *((text, "dim") for text in titles)]]
    idle = [tensor for tensor in tensors if not tensor.runs]
    for tensor in tensors:
        if not tensor.runs and len(idle) > _MOST_IDLE:
            continue
        if not tensor.runs:
            rows.append([f"  {tensor.name}", ("did not run", "dim")])
            continue
        is_text = tensor.dtype == "string"
        figures = [
            numbers.number(None if is_text else figure) for figure in (tensor.min, tensor.max, tensor.mean)
        ]
        counts: list[Cell] = [(f"{count:,}", "bad" if count else "dim") for count in (tensor.nan, tensor.inf)]
        remark = f"over {tensor.runs:,} iterations" if tensor.runs > 1 else ""
        if tensor.values and (len(tensor.values) > 1 or is_text) and not remark:
            remark = numbers.values(tensor.values, 0, digits=4)
        rows.append([f"  {tensor.name}", (type_text(tensor), "type"), *figures, *counts, (remark, "dim")])
    yield from style.table(rows, "<<>>>>><", indent="")
    if len(idle) > _MOST_IDLE:
        yield style(f"  {len(idle):,} more are in graphs that did not run", "dim")


def _origin(origin: Origin, in_sample: str, style: Style) -> Iterator[str]:
    title = style(f"First {_KINDS[origin.kind]}{in_sample}", "bad")
    if origin.node is None or origin.op is None:
        yield f"{title}  {style(f'already in the input or constant {origin.inherited_from}')}"
        return
    where = f" in {origin.graph}" if origin.graph else ""
    where += "" if origin.iteration is None else f", iteration {origin.iteration:,}"
    inherited = f", which has it from {origin.inherited_from}" if origin.inherited_from else ""
    name = with_module(origin.node, origin._module)
    yield f"{title}  at {style(origin.op, 'op')} {style(name, 'heading')}{style(where + inherited)}"
    rows: list[list[Cell]] = []
    for label, tensors in (("in", origin.inputs), ("out", origin.outputs)):
        for tensor in tensors:
            span = " to ".join(dict.fromkeys(map(numbers.number, (tensor.min, tensor.max)))) * (
                tensor.min is not None
            )
            counts = [
                f"{count:,} {kind}" for count, kind in ((tensor.nan, "NaN"), (tensor.inf, "inf")) if count
            ]
            rows.append(
                [(label, "dim"), tensor.name, (type_text(tensor), "type"), span, (", ".join(counts), "bad")]
            )
    yield from style.table(rows, "<<<<<")
