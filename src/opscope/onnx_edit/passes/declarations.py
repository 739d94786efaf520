"""What a file declares about itself: the types of its tensors, and its IR version."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from opscope.analysis.cuts import Cut
from opscope.formats.onnx.shapes.inference import infer_types
from opscope.graph.model import Model, Value
from opscope.graph.types import ValueType, fill_unknown
from opscope.onnx_edit.boundary import Probe, is_complete
from opscope.onnx_edit.draft import Draft, draft_everything, draft_model
from opscope.onnx_edit.editing import graphs_of
from opscope.onnx_edit.rewriter import FIRST_IR_WITH_PLAIN_INITIALIZERS

_FIRST_IR_WITH_METADATA = 10
_FIRST_IR_WITH_FUNCTIONS = 8


def restated(model: Model, probe: Probe, inputs: Mapping[Value, ValueType] | None = None) -> Draft:
    """The model with its outputs' types worked out anew, and none declared for inner tensors.

    Args:
        model: The model.
        probe: Finds the types that inference cannot.
        inputs: New types for some inputs.
    """
    graph = model.graph
    return with_ends(model, graph.inputs, graph.outputs, probe, inputs or {}, trusts_file=False)


def with_ends(
    model: Model,
    inputs: Sequence[Value],
    outputs: Sequence[Value],
    probe: Probe,
    input_types: Mapping[Value, ValueType],
    trusts_file: bool,
) -> Draft:
    """All the model's nodes, with these inputs and outputs."""
    graph = model.graph
    weights = [value for value in graph.weights if value.producer is None]
    types = {value: input_types.get(value, value.type) for value in (*inputs, *weights)}
    inferred = infer_types(model, input_types, trusts_file=trusts_file)
    for value in outputs:
        if trusts_file and value in graph.outputs:
            types[value] = value.type
        else:
            types.setdefault(value, inferred.of(value))
    if incomplete := [value for value in outputs if not is_complete(types[value])]:
        for value, found in probe(incomplete).items():
            types[value] = fill_unknown(
                types[value], replace(found, shape=found.shape and (None,) * len(found.shape))
            )
    cut = Cut(graph.nodes, list(inputs), list(dict.fromkeys(outputs)), weights)
    return draft_model(model, cut, types, keep_value_info=trusts_file)


def with_oldest_ir(model: Model) -> Draft:
    """The model with the oldest IR version that its opsets and its features allow."""
    import onnx

    draft = draft_everything(model)
    proto = draft.proto
    opsets = [onnx.helper.make_opsetid(opset.domain, opset.version) for opset in proto.opset_import]
    needed = [
        FIRST_IR_WITH_PLAIN_INITIALIZERS,
        onnx.helper.find_min_ir_version_for(opsets, ignore_unknown=True),
    ]
    if proto.functions:
        needed.append(_FIRST_IR_WITH_FUNCTIONS)
    if any(node.metadata_props or node.overload for graph in graphs_of(proto) for node in graph.node):
        needed.append(_FIRST_IR_WITH_METADATA)
    proto.ir_version = min(proto.ir_version, max(needed))
    return draft
