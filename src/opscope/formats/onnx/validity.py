"""Nodes against their schemas. onnx's checker stops at the first fault, so it is asked node by node."""

from __future__ import annotations

from collections.abc import Iterator

import onnx

from opscope.formats.onnx.schema import plain_domain, text
from opscope.formats.onnx.types import CODES
from opscope.graph.model import Flaw, Model, Node, Types

_REMEDY = "Export the model again, or correct the node to fit its operator in this opset."
_CAST = "Insert a Cast, or convert the weight."


def schema_flaws(model: Model, types: Types) -> Iterator[Flaw]:
    if model.origin.ir_version >= 3 and not model.opsets:
        yield Flaw(
            "error",
            "invalid",
            None,
            "the model imports no operator set",
            "Add the opset that it was exported for.",
        )
        return
    for value in (value for value in model.graph.inputs if value.type.name is None):
        yield Flaw("error", "invalid", None, f"the input '{value.name}' has no type", "Declare its type.")
    yield from _formalities(model)
    for root in (model.graph, *model.functions):
        imports = model.origin.opset_import if root is model.graph else root.origin.opset_import
        opsets = {plain_domain(entry.domain): entry.version for entry in imports}
        context = onnx.checker.C.CheckerContext()
        context.ir_version, context.opset_imports = (
            min(model.origin.ir_version, onnx.IR_VERSION),
            opsets or {"": 1},
        )
        for node in (node for graph in root.walk() for node in graph.nodes):
            if flaw := _flaw(node, context) or _type_flaw(node, opsets.get("", 1), types):
                yield flaw


def _flaw(node: Node, context: onnx.checker.C.CheckerContext) -> Flaw | None:
    try:
        onnx.checker.check_node(_hollow(node), context)
    except (onnx.checker.ValidationError, ValueError) as error:
        why = " ".join(str(error).partition("==> Context")[0].split())
        is_runtimes_own = node.category != "other" and (
            node.domain.startswith("com.microsoft")
            or (why.startswith("No Op") and not onnx.defs.has(node.op))
        )
        if is_runtimes_own or "is deprecated" in why:
            return Flaw(
                "warning", "not_standard", node, why, "ONNX Runtime accepts it, and other runtimes may not."
            )
        return Flaw("error", "invalid", node, why.replace(f"({node.name})", ""), _REMEDY)
    return None


def _formalities(model: Model) -> Iterator[Flaw]:
    """What onnx's checker refuses and runtimes let pass."""
    graph = model.graph
    lacking = [
        f"'{value.name}' has no declared shape"
        for value in (*graph.inputs, *graph.outputs)
        if value.type.is_tensor and value.type.shape is None
    ]
    lacking += ["the graph has no name"] * (not graph.name)
    if 0 < model.origin.ir_version < 4:
        listed = {text(info.name) for info in graph.origin.input}
        unlisted = (value for value in graph.weights if value.producer is None and value.name not in listed)
        lacking += [
            f"the weight '{value.name}' is not listed as an input, as IR 3 demands" for value in unlisted
        ]
    for message in lacking:
        yield Flaw(
            "warning",
            "not_standard",
            None,
            message,
            "onnx's checker refuses this; `opscope extract` mends it.",
        )


def _type_flaw(node: Node, opset: int, types: Types) -> Flaw | None:
    if plain_domain(node.domain) or not onnx.defs.has(node.op, opset):
        return None
    schema = onnx.defs.get_schema(node.op, opset)
    formals = schema.inputs
    # A formal's own `types` cannot be read in onnx 1.20.
    allowed = {rule.type_param_str: rule.allowed_type_strs for rule in schema.type_constraints}
    bound: dict[str, str] = {}
    for place, value in enumerate(node.inputs if formals else ()):
        literal = node.graph.dialect.literal(value) if value else None
        held = literal.type if literal else types.of(value) if value else None
        if value is None or held is None or held.kind != "tensor" or held.dtype not in CODES:
            continue
        formal = formals[min(place, len(formals) - 1)]
        spelled = f"tensor({onnx.TensorProto.DataType.Name(CODES[held.dtype]).lower()})"
        if spelled not in allowed.get(formal.type_str, [formal.type_str]):
            return Flaw(
                "error", "invalid", node, f"its {formal.name}, '{value.name}', cannot be {held.dtype}", _CAST
            )
        if formal.is_homogeneous and bound.setdefault(formal.type_str, held.dtype) != held.dtype:
            message = f"it mixes {bound[formal.type_str]} with the {held.dtype} of '{value.name}'"
            return Flaw("error", "invalid", node, message, _CAST)
    return None


def _hollow(node: Node) -> onnx.NodeProto:
    """With empty tensors and graphs in place of its own, which are checked elsewhere."""
    origin = node.origin
    domain = plain_domain(node.domain)
    inputs, outputs = (
        [value.name if value else "" for value in side] for side in (node.inputs, node.outputs)
    )
    hollow = onnx.helper.make_node(node.op, inputs, outputs, name=node.name, domain=domain)
    for attribute in origin.attribute:
        copy = hollow.attribute.add(name=text(attribute.name), type=attribute.type)
        if attribute.ref_attr_name:
            copy.ref_attr_name = text(attribute.ref_attr_name)
        elif attribute.type == copy.TENSOR:
            copy.t.CopyFrom(onnx.TensorProto(dims=[0], data_type=onnx.TensorProto.FLOAT))
        elif attribute.type == copy.SPARSE_TENSOR:
            copy.sparse_tensor.values.CopyFrom(onnx.TensorProto(dims=[0], data_type=onnx.TensorProto.FLOAT))
            copy.sparse_tensor.dims.append(1)
        elif attribute.type == copy.GRAPH:
            copy.g.name = "checked apart"
        elif attribute.type not in (copy.TENSORS, copy.GRAPHS, copy.SPARSE_TENSORS):
            copy.ParseFromString(attribute.SerializeToString())
    return hollow
