"""`opscope.extract`, and the `Slice` that it returns."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from opscope.analysis.names import unique_labels
from opscope.analysis.select.lookup import Lookup
from opscope.analysis.select.selection import Selection, select
from opscope.analysis.select.tensor_specs import parse_tensor_spec
from opscope.base.errors import OpscopeError, quoted
from opscope.base.files import check_output
from opscope.base.gc_pause import gc_paused
from opscope.formats.onnx.dialect import onnx_storage
from opscope.formats.registry import read_model
from opscope.graph.model import Model, Value
from opscope.graph.types import UNKNOWN, ValueType
from opscope.onnx_edit.boundary import Boundary, find_boundary
from opscope.onnx_edit.draft import Draft, draft_model
from opscope.onnx_edit.saving import Saved, save_draft, to_model_proto
from opscope.tools.arguments import Path, Paths, as_list, as_paths, checked
from opscope.tools.extract.result import BoundaryTensor, Extraction
from opscope.tools.loading import ModelLike

if TYPE_CHECKING:
    import onnx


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
                f"the given inputs do not suffice, so these are kept too: {quoted(self.extra_inputs, 8)}"
            )
        if selected.unused_inputs:
            unused_names = [value.name for value in selected.unused_inputs]
            self.warnings.append(f"the outputs do not depend on {quoted(unused_names)}")

    @cached_property
    def nodes(self) -> list[str]:
        """The names of the nodes, in dependency order."""
        return unique_labels(self._model, self._cut.nodes)

    @checked
    def save(self, path: Path, *, external_data: bool = False, force: bool = False) -> Extraction:
        """Write the model, copying weights by byte range, and return what `extract --json` prints.

        Args:
            path: Where to write. It appears whole or not at all.
            external_data: Put the weights in `PATH.data`. Above 2 GB they always are.
            force: Replace existing files. The source model's own never are.
        """
        source_files = [*self._model.dialect.files(), *_paths_in(self._input_files)]
        check_output(os.fspath(path), force, source_files)  # before inference, which may take long
        draft = self._build_draft()
        saved = save_draft(draft, os.fspath(path), external=external_data, force=force, inputs=source_files)
        return self._report(draft, saved)

    def to_onnx(self) -> onnx.ModelProto:
        """The model in memory, with its weights."""
        model: onnx.ModelProto = to_model_proto(self._build_draft())
        return model

    def __repr__(self) -> str:
        return f"<Slice of {len(self._cut.nodes):,} nodes: {quoted(self.inputs)} to {quoted(self.outputs)}>"

    def _build_draft(self) -> Draft:
        with gc_paused():
            boundary = self._boundary
            return draft_model(
                self._model, self._cut, boundary.types, describe_inner=not boundary.inputs_changed
            )

    @cached_property
    def _boundary(self) -> Boundary:
        """The types of the inputs and outputs. Finding them may add to `warnings`."""
        boundary = find_boundary(self._model, self._cut, self._user_types, self._probe_types)
        self.warnings += boundary.warnings
        return boundary

    def _probe_types(self, values: list[Value]) -> dict[Value, ValueType]:
        """Find the values' types by running the model."""
        from opscope.runtime.onnx.backend import BackendOptions
        from opscope.runtime.onnx.runner import Runner
        from opscope.runtime.onnx.type_probe import probe_types

        runner = Runner(self._model, BackendOptions(optimization="disable"))
        return probe_types(runner, values, self._input_files)

    def _report(self, draft: Draft, saved: Saved) -> Extraction:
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


@checked
def extract(
    model: ModelLike,
    *,
    inputs: str | Iterable[str] = (),
    outputs: str | Iterable[str] = (),
    nodes: str | Iterable[str] | None = None,
    modules: str | Iterable[str] | None = None,
    around: str | Iterable[str] | None = None,
    hops: int = 1,
    scope: str | None = None,
    load_inputs: Paths = (),
) -> Slice:
    """Select the smallest part of an ONNX model that computes some tensors from others.

    Every name may be a glob. Nodes, modules and neighbourhoods add up; inputs and outputs trim them.

    Args:
        model: Whatever `load` takes, or its result.
        inputs: The tensors to cut at, as `name` or `name:shape:dtype`. By default the model's inputs.
        outputs: The tensors to compute, as `name` or `name:dtype`. By default the model's outputs.
        nodes: Nodes to keep. Their inputs and outputs are worked out.
        modules: Modules to keep, by the paths that `summarize` shows.
        around: Nodes to keep with their neighbours.
        hops: How many steps upstream and downstream those neighbours reach.
        scope: The nested graph to look for names in, such as `"If_0/then_branch"`.
        load_inputs: Files of inputs, in case the model has to be run to find a type.

    Raises:
        OpscopeError: A name matches nothing or is ambiguous, or the selection cannot be one model.

    Example:
        >>> part = opscope.extract("examples/tiny_transformer.onnx", modules="encoder/layer.2")
        >>> part.save("layer.onnx").node_count
        35
    """
    loaded = read_model(model)
    onnx_storage(loaded)  # raises for a model of another format
    nodes = _non_empty_list("nodes", nodes)
    modules = _non_empty_list("modules", modules)
    around = _non_empty_list("around", around)
    if hops != 1 and not around:
        raise OpscopeError("`hops=` goes with `around=`")

    tensor_names = {value.name for graph in loaded.graph.walk() for value in graph.values()}
    lookup = Lookup(loaded, scope)
    input_names, input_types = _parse_tensor_specs(inputs, tensor_names, lookup)
    output_names, output_types = _parse_tensor_specs(outputs, tensor_names, lookup)
    selection = Selection(
        inputs=input_names,
        outputs=output_names,
        nodes=nodes,
        modules=modules,
        around=around,
        hops=hops,
        scope=scope,
    )

    files = as_paths(load_inputs)
    for path in _paths_in(files):  # they may never be read, so a wrong path could go unnoticed
        if not os.path.exists(path):
            raise OpscopeError(f"cannot read inputs from {path}: no such file or directory")
    return Slice(loaded, selection, input_types | output_types, files)


def _non_empty_list(argument: str, names: str | Iterable[str] | None) -> list[str]:
    """An argument's names as a list. An empty list is refused, as it would select the whole model."""
    name_list = as_list(names)
    if names is not None and not name_list:
        raise OpscopeError(f"the list given as {argument} is empty")
    return name_list


def _parse_tensor_specs(
    specs: str | Iterable[str], tensor_names: set[str], lookup: Lookup
) -> tuple[list[str], dict[Value, ValueType]]:
    """Split each `name:shape:dtype` into its name and its type. The types are by the values that match."""
    # "auto" asks for the default, unless a tensor has that name.
    parsed = [
        parse_tensor_spec(spec, tensor_names)
        for spec in as_list(specs)
        if spec != "auto" or spec in tensor_names
    ]
    types = {}
    for name, value_type in parsed:
        if value_type != UNKNOWN:
            for value in lookup.values([name]):
                types[value] = value_type
    return [name for name, _ in parsed], types


def _paths_in(files: Sequence[str]) -> list[str]:
    """The paths of the input files, without any `NAME=`."""
    if not files:  # spares the usual case the import of numpy
        return []
    from opscope.runtime.inputs.files import paths_in

    return paths_in(files)
