"""Changes to single nodes and weights."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from opscope.base.errors import OpscopeError, quote_names
from opscope.formats.onnx.schema import Proto, plain_domain
from opscope.formats.onnx.types import CODES
from opscope.graph.model import Graph, Model, Node, Value
from opscope.onnx_edit.draft import Draft, draft_everything
from opscope.onnx_edit.editing import copy_message, keep_only
from opscope.onnx_edit.new_weights import WeightFolder
from opscope.onnx_edit.rewriter import Rewriter

Setting = int | float | str | Sequence[int | float | str] | None
"""An attribute's value. None removes the attribute."""

_KINDS = {"INT": Integral, "FLOAT": Real, "STRING": str}
_FIRST_OPSET_WITH_INTEGER_MIN = 12
_SYMMETRIC = ("Add", "And", "Concat", "Div", "MatMul", "Max", "Mean", "Min", "Mul", "Or", "Sub", "Sum")
"""Any operand of these may be the data. For other operators it is the first."""


def bypassed(model: Model, nodes: Sequence[Node]) -> Draft:
    """The model without these nodes. What read the result of one reads its data input."""
    rewriter = Rewriter(model, draft_everything(model))
    for node in nodes:
        operands = [value for value in node.inputs if value is not None]
        if node.op in _SYMMETRIC:
            operands.sort(key=lambda value: value.is_stored)
        elif node.op == "Where":
            operands = sorted(operands[1:], key=lambda value: value.is_stored)
        if not operands or not node.writes():
            raise OpscopeError(f"{node.op} '{node.label}' has no input that could take its place")
        for value in node.writes()[1:]:
            if value.consumers or value in node.graph.outputs:
                raise OpscopeError(
                    f"'{node.label}' cannot be bypassed, as its result '{value.name}' is used too"
                )
        rewriter.bypass(node, rewriter.name_of(operands[0]))
    return rewriter.finish(keep_unread=True)


def with_attributes(model: Model, settings: Sequence[tuple[Node, str, Setting]]) -> Draft:
    """The model with these attributes set."""
    rewriter = Rewriter(model, draft_everything(model))
    for node, name, setting in settings:
        message = rewriter.change(node)
        kind = _attribute_kind(model, node, name)
        keep_only(message.attribute, lambda attribute, name=name: attribute.name != name)  # type: ignore[misc]
        if setting is not None:
            copy_message(_make_attribute(node, name, setting, kind), message.attribute.add())
    return rewriter.finish(keep_unread=True)


def _attribute_kind(model: Model, node: Node, name: str) -> str | None:
    """The attribute's type, such as `INTS`, by the operator's schema or else by the node."""
    if node.callee is not None:
        return _function_attribute_kind(node.callee, name)
    domain = plain_domain(node.domain)
    version = model.opsets.get(domain or model.default_domain or "", model.opsets.get("", 1))
    if onnx.defs.has(node.op, version, domain):
        known = onnx.defs.get_schema(node.op, version, domain).attributes
        if name in known:
            return str(known[name].type).rpartition(".")[2]
        if name not in node.attributes:
            raise OpscopeError(
                f"{node.op} has no attribute '{name}'. It has: {quote_names(known, 12) or 'none'}"
            )
    stated = next((attribute.type for attribute in node.origin.attribute if attribute.name == name), 0)
    return str(onnx.AttributeProto.AttributeType.Name(stated)) if stated else None


def _function_attribute_kind(function: Graph, name: str) -> str | None:
    """By the attribute's default, or by a node that refers to it."""
    known = function.dialect.default_attributes(function)
    if name not in known:
        raise OpscopeError(
            f"{function.name} has no attribute '{name}'. It has: {quote_names(known, 12) or 'none'}"
        )
    kinds = [item.type for item in function.origin.attribute_proto if item.name == name]
    for node in (node for graph in function.walk() for node in graph.nodes):
        kinds += [item.type for item in node.origin.attribute if item.ref_attr_name == name]
    return next((str(onnx.AttributeProto.AttributeType.Name(kind)) for kind in kinds if kind), None)


def _make_attribute(node: Node, name: str, setting: Setting, kind: str | None) -> onnx.AttributeProto:
    if kind is None:
        return onnx.helper.make_attribute(name, setting)
    items: list[Any] = list(setting) if isinstance(setting, list | tuple | np.ndarray) else [setting]
    if name in ("to", "dtype"):
        items = [CODES.get(item, item) for item in items]
    element = kind.removesuffix("S")
    is_list = kind != element
    if element == "STRING":
        items = list(map(str, items))
    if (
        element not in _KINDS
        or not all(isinstance(item, _KINDS[element]) for item in items)
        or (not is_list and len(items) != 1)
    ):
        raise OpscopeError(
            f"the attribute '{name}' of {node.op} takes {kind.lower()}, and not {setting!r:.60}"
        )
    if element == "FLOAT":
        items = list(map(float, items))
    try:
        return onnx.helper.make_attribute(
            name, items if is_list else items[0], attr_type=getattr(onnx.AttributeProto, kind)
        )
    except ValueError:
        raise OpscopeError(f"{setting!r:.60} is out of range for the attribute '{name}'") from None


def with_weights(model: Model, arrays: Mapping[Value, NDArray[Any]], folder: WeightFolder) -> Draft:
    """The model with other values in these weights or constants."""
    rewriter = Rewriter(model, draft_everything(model))
    for value, array in arrays.items():
        rewriter.store(value, folder.add_if_large(array))
    return rewriter.finish(keep_unread=True)


def with_bounds(model: Model, bounds: Mapping[Value, NDArray[Any]]) -> Draft:
    """The model with a Min between each of these tensors and the nodes that read it."""
    rewriter = Rewriter(model, draft_everything(model))
    for value, bound in bounds.items():
        readers = [node for node in dict.fromkeys(value.consumers) if node.category != "shape"]
        by_graph: dict[object, str] = {}
        for node in sorted(readers, key=lambda node: node.position):
            if node.graph not in by_graph:
                added = _minimum(rewriter, node, value, bound)
                rewriter.insert_before(node, added)
                by_graph[node.graph] = added[-1].output[0]
            for position, operand in enumerate(node.inputs):
                if operand is value:
                    rewriter.set_input(node, position, by_graph[node.graph])
    return rewriter.finish(keep_unread=True)


def _minimum(rewriter: Rewriter, reader: Node, value: Value, bound: NDArray[Any]) -> list[Proto]:
    """The nodes that limit a value. Old opsets have a Min only for floats."""
    source, wish = rewriter.name_of(value), f"{value.name}_bounded"
    if bound.dtype.kind == "f" or rewriter.opset >= _FIRST_OPSET_WITH_INTEGER_MIN:
        limit = rewriter.add_constant(reader, f"{value.name}_bound", bound)
        return [rewriter.new_node("Min", [source, limit], wish)]
    limit = rewriter.add_constant(reader, f"{value.name}_bound", bound.astype(np.float32))
    as_float = rewriter.new_node("Cast", [source], f"{value.name}_float", to=CODES["float32"])
    limited = rewriter.new_node("Min", [as_float.output[0], limit], f"{wish}_float")
    return [as_float, limited, rewriter.new_node("Cast", limited.output, wish, to=CODES[bound.dtype.name])]
