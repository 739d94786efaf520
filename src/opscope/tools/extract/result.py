"""What was written: the result behind `opscope extract`."""

from __future__ import annotations

from dataclasses import dataclass

from opscope.analysis.cuts import Cut
from opscope.analysis.summary.listing import TensorInfo
from opscope.graph.model import Model, Value
from opscope.onnx_edit.boundary import Boundary
from opscope.onnx_edit.draft import Draft
from opscope.onnx_edit.saving import Saved
from opscope.render.result import Result


@dataclass(frozen=True, slots=True)
class BoundaryTensor(TensorInfo):
    type_from: str
    """`given`, `file`, `inference`, `run` or `unknown`."""


@dataclass(frozen=True)
class Extraction(Result):
    """A saved slice. The fields are the keys of `opscope extract --json`."""

    path: str
    file_size: int
    data_path: str | None
    data_size: int
    node_count: int
    source_node_count: int
    inputs: list[BoundaryTensor]
    outputs: list[BoundaryTensor]
    extra_inputs: list[str]
    warnings: list[str]


def report_extract(
    model: Model,
    cut: Cut,
    boundary: Boundary,
    draft: Draft,
    saved: Saved,
    extra_inputs: list[str],
    warnings: list[str],
) -> Extraction:
    def describe(value: Value) -> BoundaryTensor:
        held = boundary.types[value]
        return BoundaryTensor(draft.names.read[value], held.name, held.shape, boundary.origins[value])

    return Extraction(
        saved.path,
        saved.size,
        saved.data_path,
        saved.data_size,
        len(cut.nodes),
        sum(len(graph.nodes) for graph in {model.graph, *(node.graph for node in cut.nodes)}),
        [describe(value) for value in cut.inputs],
        [describe(value) for value in cut.outputs],
        list(extra_inputs),
        list(warnings),
    )
