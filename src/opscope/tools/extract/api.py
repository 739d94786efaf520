"""`opscope.extract`."""

from __future__ import annotations

import os
from collections.abc import Iterable

from opscope.analysis.select.lookup import Lookup
from opscope.analysis.select.selection import Selection
from opscope.analysis.select.tensor_specs import parse_tensor_spec
from opscope.base.errors import OpscopeError
from opscope.formats.onnx.dialect import require_onnx
from opscope.graph.model import Value
from opscope.graph.model_like import ModelLike
from opscope.graph.types import UNKNOWN, ValueType
from opscope.tools.arguments import Paths, as_names, as_paths, check_arguments
from opscope.tools.extract.method import Slice, input_paths
from opscope.tools.loading import as_model


@check_arguments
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
    drop_unused_inputs: bool = False,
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
        drop_unused_inputs: Leave out those of `inputs` that the outputs do not need.

    Raises:
        OpscopeError: A name matches nothing or is ambiguous, or the selection cannot be one model.

    Example:
        >>> part = opscope.extract("examples/tiny_transformer.onnx", modules="encoder/layer.2")
        >>> part.save("layer.onnx").node_count
        35
    """
    loaded = as_model(model)
    require_onnx(loaded)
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
        drop_unused_inputs=drop_unused_inputs,
    )

    files = as_paths(load_inputs)
    for path in input_paths(files):  # they may never be read, so a wrong path could go unnoticed
        if not os.path.exists(path):
            raise OpscopeError(f"cannot read inputs from {path}: no such file or directory")
    return Slice(loaded, selection, input_types | output_types, files)


def _non_empty_list(argument: str, names: str | Iterable[str] | None) -> list[str]:
    """An argument's names as a list. An empty list is refused, as it would select the whole model."""
    name_list = as_names(names)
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
        for spec in as_names(specs)
        if spec != "auto" or spec in tensor_names
    ]
    types = {}
    for name, value_type in parsed:
        if value_type != UNKNOWN:
            for value in lookup.values([name]):
                types[value] = value_type
    return [name for name, _ in parsed], types
