"""Checking a model against ONNX's specification and its operator schemas.

onnx's checker stops at the first fault, so it is asked node by node.
"""

from __future__ import annotations

from collections.abc import Iterator

import onnx

from opscope.formats.onnx.schema import plain_domain, text
from opscope.formats.onnx.types import CODES
from opscope.graph.model import Flaw, Model, Node, Types, Value
from opscope.graph.types import ValueType

_OPSET_REMEDY = "Add the opset that it was exported for."
_SCHEMA_REMEDY = "Export the model again, or correct the node to fit its operator in this opset."
_TYPE_REMEDY = "Insert a Cast, or convert the weight."
_NONSTANDARD_NODE_REMEDY = "ONNX Runtime accepts it, and other runtimes may not."
_OMISSION_REMEDY = "Runtimes let this pass, and stricter tools do not."


def find_flaws(model: Model, types: Types) -> Iterator[Flaw]:
    """The model's breaches of the specification: those of the whole, and then at most one for each node."""
    if model.origin.ir_version >= 3 and not model.opsets:
        yield Flaw("error", "invalid", None, "the model imports no operator set", _OPSET_REMEDY)
        return
    for value in model.graph.inputs:
        if value.type.name is None:
            yield Flaw("error", "invalid", None, f"the input '{value.name}' has no type", "Declare its type.")
    for message in _tolerated_omissions(model):
        yield Flaw("warning", "not_standard", None, message, _OMISSION_REMEDY, ("--fix",))
    if model.origin.ir_version > onnx.IR_VERSION:
        message = f"its IR version, {model.origin.ir_version}, is newer than onnx's, {onnx.IR_VERSION}"
        yield Flaw(
            "warning", "newer_ir", None, message, "Runtimes refuse that. State an older one.", ("--fix",)
        )

    for root in (model.graph, *model.functions):
        importer = model.origin if root is model.graph else root.origin
        opsets = {plain_domain(entry.domain): entry.version for entry in importer.opset_import}
        context = onnx.checker.C.CheckerContext()
        context.ir_version = min(model.origin.ir_version, onnx.IR_VERSION)
        context.opset_imports = opsets or {"": 1}
        for graph in root.walk():
            for node in graph.nodes:
                flaw = _check_schema(node, context) or _check_input_types(node, opsets.get("", 1), types)
                if flaw is not None:
                    yield flaw


def _tolerated_omissions(model: Model) -> Iterator[str]:
    """A message for each omission that onnx's checker may refuse, and that runtimes let pass."""
    graph = model.graph
    for value in (*graph.inputs, *graph.outputs):
        if value.type.is_tensor and value.type.shape is None:
            yield f"'{value.name}' has no declared shape"
    for info in (*graph.origin.input, *graph.origin.output):
        if any(dim.dim_value < 0 for dim in info.type.tensor_type.shape.dim):
            yield f"'{text(info.name)}' has a negative size in place of an open one"
    if not graph.name:
        yield "the graph has no name"
    if 0 < model.origin.ir_version < 4:
        input_names = {text(info.name) for info in graph.origin.input}
        for value in graph.weights:
            if value.producer is None and value.name not in input_names:
                yield f"the weight '{value.name}' is not listed as an input, as IR 3 demands"


def _check_schema(node: Node, context: onnx.checker.C.CheckerContext) -> Flaw | None:
    """Ask onnx's checker about one node. What ONNX Runtime accepts anyway is only a warning."""
    try:
        onnx.checker.check_node(_copy_without_contents(node), context)
    except (onnx.checker.ValidationError, ValueError) as error:
        message = " ".join(str(error).partition("==> Context")[0].split())
        if _is_onnx_runtime_operator(node, message) or "is deprecated" in message:
            return Flaw("warning", "not_standard", node, message, _NONSTANDARD_NODE_REMEDY)
        return Flaw("error", "invalid", node, message.replace(f"({node.name})", ""), _SCHEMA_REMEDY)
    return None


def _is_onnx_runtime_operator(node: Node, checker_message: str) -> bool:
    """Whether the operator is one of ONNX Runtime's own. A few of those use the standard domain."""
    if node.category == "other":
        return False
    if node.domain.startswith("com.microsoft"):
        return True
    return checker_message.startswith("No Op") and not onnx.defs.has(node.op)


def _check_input_types(node: Node, opset: int, types: Types) -> Flaw | None:
    """Check the element types of a standard operator's inputs against its type constraints."""
    if plain_domain(node.domain) or not onnx.defs.has(node.op, opset):
        return None
    schema = onnx.defs.get_schema(node.op, opset)
    formals = schema.inputs
    if not formals:
        return None
    # A formal's own `types` cannot be read in onnx 1.20.
    allowed_types = {rule.type_param_str: rule.allowed_type_strs for rule in schema.type_constraints}
    bound_dtypes: dict[str, str] = {}  # by type parameter, such as `T`
    for index, value in enumerate(node.inputs):
        if value is None:
            continue
        value_type = _type_of(value, types)
        dtype = value_type.dtype
        if value_type.kind != "tensor" or dtype not in CODES:
            continue
        formal = formals[min(index, len(formals) - 1)]  # the last may be variadic
        type_string = f"tensor({onnx.TensorProto.DataType.Name(CODES[dtype]).lower()})"
        if type_string not in allowed_types.get(formal.type_str, [formal.type_str]):
            message = f"its {formal.name}, '{value.name}', cannot be {dtype}"
            return Flaw("error", "invalid", node, message, _TYPE_REMEDY)
        if formal.is_homogeneous:
            bound_dtype = bound_dtypes.setdefault(formal.type_str, dtype)
            if bound_dtype != dtype:
                message = f"it mixes {bound_dtype} with the {dtype} of '{value.name}'"
                return Flaw("error", "invalid", node, message, _TYPE_REMEDY)
    return None


def _type_of(value: Value, types: Types) -> ValueType:
    literal = value.graph.dialect.literal(value)
    if literal is not None:
        return literal.type
    return types.of(value)


def _copy_without_contents(node: Node) -> onnx.NodeProto:
    """A NodeProto with empty tensors and graphs in place of the node's own, which are checked elsewhere."""
    inputs = [value.name if value else "" for value in node.inputs]
    outputs = [value.name if value else "" for value in node.outputs]
    proto = onnx.helper.make_node(node.op, inputs, outputs, name=node.name, domain=plain_domain(node.domain))
    for attribute in node.origin.attribute:
        copy = proto.attribute.add(name=text(attribute.name), type=attribute.type)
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
    return proto
