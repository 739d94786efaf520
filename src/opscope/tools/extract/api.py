"""`opscope.extract`."""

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
from opscope.onnx_edit.saving import save_draft, to_model_proto
from opscope.tools.arguments import Path, Paths, as_list, as_paths, checked
from opscope.tools.extract.result import Extraction, report_extract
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
        self._model, self._given, self._input_files = model, given, files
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
            self.warnings.append(
                f"the outputs do not depend on {quoted(v.name for v in selected.unused_inputs)}"
            )

    @cached_property
    def nodes(self) -> list[str]:
        return unique_labels(self._model, self._cut.nodes)

    @checked
    def save(self, path: Path, *, external_data: bool = False, force: bool = False) -> Extraction:
        """Write the model, copying weights by byte range, and return what `extract --json` prints.

        Args:
            path: Where to write. It appears whole or not at all.
            external_data: Put the weights in `PATH.data`. Above 2 GB they always are.
            force: Replace existing files. The source model's own never are.
        """
        sources = [*self._model.dialect.files(), *_paths_in(self._input_files)]
        check_output(os.fspath(path), force, sources)
        draft = self._draft()
        saved = save_draft(draft, os.fspath(path), external_data, force, sources)
        return report_extract(
            self._model, self._cut, self._boundary, draft, saved, self.extra_inputs, self.warnings
        )

    def to_onnx(self) -> onnx.ModelProto:
        """The model in memory, with its weights."""
        model: onnx.ModelProto = to_model_proto(self._draft())
        return model

    def __repr__(self) -> str:
        return f"<Slice of {len(self._cut.nodes):,} nodes: {quoted(self.inputs)} to {quoted(self.outputs)}>"

    def _draft(self) -> Draft:
        with gc_paused():
            return draft_model(self._model, self._cut, self._boundary.types, not self._boundary.changed)

    @cached_property
    def _boundary(self) -> Boundary:
        boundary = find_boundary(self._model, self._cut, self._given, self._probe)
        self.warnings += boundary.warnings
        return boundary

    def _probe(self, wanted: list[Value]) -> dict[Value, ValueType]:
        from opscope.runtime.onnx.backend import BackendOptions
        from opscope.runtime.onnx.runner import Runner
        from opscope.runtime.onnx.type_probe import probe_types

        return probe_types(
            Runner(self._model, BackendOptions(optimization="disable")), wanted, self._input_files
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
    """Select the least part of an ONNX model that computes some tensors from others.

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
    onnx_storage(loaded)
    nodes, modules, around = _chosen("nodes", nodes), _chosen("modules", modules), _chosen("around", around)
    if hops != 1 and not around:
        raise OpscopeError("`hops=` goes with `around=`")
    names = {value.name for graph in loaded.graph.walk() for value in graph.values()}
    lookup = Lookup(loaded, scope)
    given: dict[Value, ValueType] = {}

    def plain_names(specs: str | Iterable[str] | None) -> list[str]:
        parsed = [
            parse_tensor_spec(spec, names) for spec in as_list(specs) if spec != "auto" or spec in names
        ]
        given.update(
            {value: held for name, held in parsed if held != UNKNOWN for value in lookup.values([name])}
        )
        return [name for name, _ in parsed]

    selection = Selection(
        plain_names(inputs),
        plain_names(outputs),
        nodes,
        modules,
        around,
        hops,
        scope,
    )
    files = as_paths(load_inputs)
    for path in _paths_in(files):  # they may never be read, and a wrong path would pass
        if not os.path.exists(path):
            raise OpscopeError(f"cannot read inputs from {path}: no such file or directory")
    return Slice(loaded, selection, given, files)


def _chosen(argument: str, names: str | Iterable[str] | None) -> list[str]:
    """An empty list must not pass for the whole model."""
    listed = as_list(names)
    if names is not None and not listed:
        raise OpscopeError(f"the list given as {argument} is empty")
    return listed


def _paths_in(files: Sequence[str]) -> list[str]:
    if not files:  # spares the usual case the import of numpy
        return []
    from opscope.runtime.inputs.files import paths_in

    return paths_in(files)
