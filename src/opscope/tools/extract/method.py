"""A `Slice`: the selected cut, which gets its types and becomes an ONNX model when it is saved."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from opscope.analysis.names import unique_labels
from opscope.analysis.select.selection import Selection, select
from opscope.base.errors import quote_names
from opscope.base.files import check_output
from opscope.base.gc_pause import gc_paused
from opscope.graph.model import Model, Value
from opscope.graph.types import ValueType
from opscope.tools.arguments import Path, check_arguments
from opscope.tools.extract.result import BoundaryTensor, Extraction

# What writes ONNX is imported where it is used, as `view` needs this module for models of any format.
if TYPE_CHECKING:
    import onnx

    from opscope.onnx_edit.boundary import Boundary
    from opscope.onnx_edit.draft import Draft
    from opscope.onnx_edit.saving import SavedFiles


class Slice:
    """A part of a model, as `extract` selects it. Nothing is inferred or copied until it is saved.

    Attributes:
        nodes: The names of the nodes, in dependency order. A node whose name is empty or shared is
            called `Conv#12`. `extract(model, nodes=...)` takes this list.
        inputs: The names of its inputs.
        outputs: The names of its outputs.
        extra_inputs: Those inputs that it needs besides the cut points that were given.
        warnings: What the caller should know. Saving may add to them.
    """

    def __init__(
        self, model: Model, selection: Selection, given: Mapping[Value, ValueType], files: Sequence[str]
    ) -> None:
        self._model = model
        self._user_types = given
        self._input_files = files
        selected = select(model, selection)
        self._cut = selected.cut
        self.inputs = [value.name for value in self._cut.inputs]
        self.outputs = [value.name for value in self._cut.outputs]
        self.extra_inputs = [value.name for value in selected.extra_inputs]
        self.warnings = list(model.warnings)
        if self.extra_inputs:
            self.warnings.append(
                f"the given inputs do not suffice, so these are kept too: {quote_names(self.extra_inputs, 8)}"
            )
        if selected.unused_inputs:
            unused_names = [value.name for value in selected.unused_inputs]
            self.warnings.append(
                f"the outputs do not depend on {quote_names(unused_names)}. "
                "`drop_unused_inputs=True` leaves such inputs out"
            )

    @cached_property
    def nodes(self) -> list[str]:
        """The names of the nodes, in dependency order."""
        return unique_labels(self._model, self._cut.nodes)

    @check_arguments
    def save(self, path: Path, *, external_data: bool = False, force: bool = False) -> Extraction:
        """Write the model, copying weights by byte range, and return what `extract --json` prints.

        Args:
            path: Where to write. It appears whole or not at all.
            external_data: Put the weights in `PATH.data`. Above 2 GB they always are.
            force: Replace existing files. The source model's own never are.
        """
        from opscope.onnx_edit.saving import save_draft

        source_files = [*self._model.dialect.files(), *input_paths(self._input_files)]
        check_output(os.fspath(path), force, source_files)  # before inference, which may take long
        draft = self._build_draft()
        saved = save_draft(draft, os.fspath(path), external=external_data, force=force, inputs=source_files)
        return self._report(draft, saved)

    def to_onnx(self) -> onnx.ModelProto:
        """The model in memory, with its weights."""
        from opscope.onnx_edit.saving import to_model_proto

        model: onnx.ModelProto = to_model_proto(self._build_draft())
        return model

    def __repr__(self) -> str:
        inputs, outputs = quote_names(self.inputs), quote_names(self.outputs)
        return f"<Slice of {len(self._cut.nodes):,} nodes: {inputs} to {outputs}>"

    def _build_draft(self) -> Draft:
        from opscope.onnx_edit.draft import draft_model

        with gc_paused():
            boundary = self._boundary
            return draft_model(
                self._model, self._cut, boundary.types, keep_value_info=not boundary.inputs_changed
            )

    @cached_property
    def _boundary(self) -> Boundary:
        """The types of the inputs and outputs. Finding them may add to `warnings`."""
        from opscope.onnx_edit.boundary import find_boundary

        boundary = find_boundary(self._model, self._cut, self._user_types, self._probe_types)
        self.warnings += boundary.warnings
        return boundary

    def _probe_types(self, values: list[Value]) -> dict[Value, ValueType]:
        """Find the values' types by running the model."""
        from opscope.runtime.onnx.runner import OnnxRunner
        from opscope.runtime.onnx.type_probe import probe_types
        from opscope.runtime.options import BackendOptions

        runner = OnnxRunner(self._model, BackendOptions(optimization="disable"))
        return probe_types(runner, values, self._input_files)

    def _report(self, draft: Draft, saved: SavedFiles) -> Extraction:
        def describe(value: Value) -> BoundaryTensor:
            value_type = self._boundary.types[value]
            return BoundaryTensor(
                name=draft.names.read[value],
                dtype=value_type.name,
                shape=value_type.shape,
                type_from=self._boundary.origins[value],
            )

        source_graphs = {self._model.graph, *(node.graph for node in self._cut.nodes)}
        return Extraction(
            path=saved.path,
            file_size=saved.size,
            data_path=saved.data_path,
            data_size=saved.data_size,
            node_count=len(self._cut.nodes),
            source_node_count=sum(len(graph.nodes) for graph in source_graphs),
            inputs=[describe(value) for value in self._cut.inputs],
            outputs=[describe(value) for value in self._cut.outputs],
            extra_inputs=list(self.extra_inputs),
            warnings=list(self.warnings),
        )


def input_paths(files: Sequence[str]) -> list[str]:
    """The paths of the input files, without any `NAME=`."""
    if not files:  # spares the usual case the import of numpy
        return []
    from opscope.runtime.inputs.files import paths_in

    return paths_in(files)
