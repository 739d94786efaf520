"""One node's result types, from onnx-shape-inference or, where that has no rule, from onnx itself."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import onnx
import onnx_ir as ir
from onnx_shape_inference import OpUsageError, ShapeInferenceContext, ShapeInferenceError, registry

from opscope.base.errors import OpscopeError
from opscope.formats.onnx.attributes import value_field
from opscope.formats.onnx.schema import Proto, plain_domain, text
from opscope.formats.onnx.shapes import integer_values, rule_gaps
from opscope.formats.onnx.types import CODES, dtype_name, read_type, write_type
from opscope.graph.model import Node
from opscope.graph.types import UNKNOWN, Dim, ValueType
from opscope.graph.weights import Weight

_LONGEST_CONSTANT = 4096
"""Shapes depend only on short lists. Larger constants are never read."""
_RECENT_OPSET = 23
_LONGEST_EXPRESSION = 160
"""Each node can double an expression's length. A longer one counts as unknown."""
_CONTAINERS = {"sequence": ir.SequenceType, "optional": ir.OptionalType}
_LIBRARY_CODES = frozenset(ir.DataType)


@dataclass(slots=True)
class Fact:
    """What is known of a value. The library's own record also tracks the contents of shape tensors."""

    type: ValueType
    record: ir.Value


class ConflictError(Exception):
    """A node's operands do not fit together."""


class NodeInference:
    def __init__(self, opsets: Mapping[str, int]) -> None:
        registry.collect()
        self.opsets = {plain_domain(domain): version for domain, version in opsets.items()}
        self._context = ShapeInferenceContext(self.opsets, policy="override")

    def fact(self, value_type: ValueType, record: ir.Value | None = None) -> Fact:
        """Each unknown size gets a symbol of its own, so that it can be found equal to itself."""
        if value_type.shape is not None and None in value_type.shape:
            named = [
                self._context.new_symbolic_dim().value if dim is None else dim for dim in value_type.shape
            ]
            value_type = replace(value_type, shape=tuple(named))
        record = record or ir.Value(name="value")
        record.type = _to_library(value_type)
        record.shape = None if value_type.shape is None else ir.Shape(value_type.shape)
        return Fact(value_type, record)

    def constant(self, weight: Weight) -> Fact:
        fact = self.fact(weight.type)
        if weight.size <= _LONGEST_CONSTANT and len(weight.shape) <= 1 and weight.dtype != "string":
            try:
                fact.record.const_value = ir.Tensor(weight.numpy())
            except OpscopeError:  # missing external data: the sizes that depend on it stay unknown
                return fact
        return fact

    def content(self, fact: Fact) -> Dim:
        """The one integer or boolean that a tensor holds, as a number or a symbol, if that is known."""
        elements = self._contents(fact)
        return elements[0] if elements and len(elements) == 1 else None

    def _contents(self, fact: Fact | None) -> integer_values.Contents | None:
        if fact is None:
            return None
        if fact.type.dtype == "bool":
            constant = fact.record.const_value
            return None if constant is None else [int(item) for item in constant.numpy().ravel()]
        elements = self._context.get_symbolic_value(fact.record)
        return None if elements is None else [getattr(item, "value", item) for item in elements]

    def _carry_contents(self, node: Node, operands: Sequence[Fact | None], result: Fact) -> None:
        shape = result.type.shape
        if node.op == "ConstantOfShape" and shape is None and (sizes := self._contents(operands[0])):
            result.type = self.fact(replace(result.type, shape=tuple(sizes)), result.record).type
        if shape is None or len(shape) > 1 or result.type.dtype not in ("bool", "int32", "int64"):
            return
        length = shape[0] if shape else 1
        if not isinstance(length, int) or length > integer_values.LONGEST:
            return
        found = integer_values.result_contents(
            node, [self._contents(operand) for operand in operands], length
        )
        if found and (result.type.dtype != "bool" or set(found) <= {0, 1}):
            elements = [item if isinstance(item, int) else ir.SymbolicDim(item) for item in found]
            self._context.set_symbolic_value(result.record, elements)

    def results(self, node: Node, operands: Sequence[Fact | None]) -> list[Fact]:
        domain = plain_domain(node.domain)
        version = self.opsets.get(domain, 1)
        shapes = [operand.type.shape if operand else None for operand in operands]
        is_constant = any(operand and operand.record.const_value is not None for operand in operands[1:2])
        guesses = rule_gaps.library_guesses(node, shapes, is_constant)
        facts = None if guesses else self._ask_library(node, domain, version, operands)
        if not facts or facts[0].type.shape is None:
            found = self._ask_onnx(node, domain, version, operands)
            if not facts or found[0].shape is not None:
                return [self.fact(result) for result in found]
        first = facts[0].type
        if node.op == "Slice" and shapes[0] and first.shape:
            facts[0] = self.fact(
                replace(first, shape=rule_gaps.clamp_slice(node, shapes[0], first.shape)), facts[0].record
            )
        elif node.op == "MatMulIntegerToFloat" and len(operands) > 2 and operands[2]:
            facts[0] = self.fact(replace(first, dtype=operands[2].type.dtype))
        return [
            self.fact(fact.type, fact.record) if None in (fact.type.shape or ()) else fact for fact in facts
        ]

    def _ask_library(
        self, node: Node, domain: str, version: int, operands: Sequence[Fact | None]
    ) -> list[Fact] | None:
        rule = _rule(domain, node.op, version)
        if rule is None:
            return None
        results = [ir.Value(name="" if value is None else "value") for value in node.outputs]
        try:
            attributes = [_attribute(item) for item in node.origin.attribute if value_field(item)]
            records = [operand.record if operand else None for operand in operands]
            rule(self._context, ir.Node(domain, node.op, records, attributes, outputs=results))
            facts = [Fact(_from_library(record), record) for record in results]
            if node.op in integer_values.OPERATORS:
                self._carry_contents(node, operands, facts[0])
        except (ShapeInferenceError, OpUsageError) as error:
            raise ConflictError(error.message) from None
        except Exception:  # the rule did not expect this node; that says nothing against the model
            return None
        sizes = (results[0].shape or ()) if results and node.category in ("layer", "pooling") else ()
        if any(isinstance(size, int) and size < 0 for size in sizes):
            raise ConflictError(
                f"its window is larger than its input, {operands[0].type if operands[0] else ''}"
            )
        return facts

    def _ask_onnx(
        self, node: Node, domain: str, version: int, operands: Sequence[Fact | None]
    ) -> list[ValueType]:
        unknown = [UNKNOWN] * len(node.outputs)
        if any(operand is not None and operand.type.name is None for operand in operands):
            return unknown
        if node.category == "other" and not onnx.defs.has(node.op, domain):
            return unknown
        proto = onnx.NodeProto.FromString(node.origin.SerializeToString())
        proto.input[:] = [f"in{at}" if operand else "" for at, operand in enumerate(operands)]
        proto.output[:] = [f"out{at}" if value else "" for at, value in enumerate(node.outputs)]
        types = {name: onnx.TypeProto() for name in proto.input if name}
        constants = {}
        for name, operand in zip(proto.input, operands):
            if operand is not None:
                write_type(operand.type, types[name])
                if operand.record.const_value is not None:
                    constants[name] = onnx.numpy_helper.from_array(operand.record.const_value.numpy())
        try:
            schema = onnx.defs.get_schema(node.op, version, domain)
            found = onnx.shape_inference.infer_node_outputs(schema, proto, types, constants)
        except Exception as error:  # no such operator, or a node that it rejects
            _, is_about_shapes, why = str(error).rpartition("[ShapeInferenceError] ")
            if is_about_shapes and all(
                operand is None or operand.type.shape is not None for operand in operands
            ):
                given = ", ".join(str(operand.type) for operand in operands if operand)
                why = "their sizes differ" if "merge shape info" in why else why.strip()
                raise ConflictError(f"it cannot take {given}: {why}") from None
            return unknown
        return [read_type(found[name]) if name in found else UNKNOWN for name in proto.output]


@cache
def _rule(domain: str, op: str, version: int) -> Any:
    if domain == "com.microsoft" and op in rule_gaps.STAND_INS:
        domain, op, version = "", rule_gaps.STAND_INS[op], _RECENT_OPSET
    elif not domain and not onnx.defs.has(op, version, domain):
        # ONNX Runtime's optimizer writes LayerNormalization and the like into opsets that lack them.
        domain, version = ("", _RECENT_OPSET) if onnx.defs.has(op) else ("com.microsoft", 1)
        version = max(version, onnx.defs.get_schema(op).since_version) if not domain else version
    return registry.get(domain, op, version)


def _attribute(proto: Proto) -> ir.Attr:
    name = text(proto.name)
    match value_field(proto):
        case "i":
            return ir.AttrInt64(name, proto.i)
        case "ints":
            return ir.AttrInt64s(name, proto.ints[:])
    # Read alone, a nested graph that captures values would be logged as invalid.
    log = logging.getLogger("onnx_ir.serde")
    was_disabled, log.disabled = log.disabled, True
    try:
        return ir.serde.deserialize_attribute(onnx.AttributeProto.FromString(proto.SerializeToString()))
    finally:
        log.disabled = was_disabled


def _to_library(value_type: ValueType) -> ir.TypeProtocol | None:
    if value_type.is_tensor:
        code = CODES.get(value_type.dtype or "")
        return ir.TensorType(ir.DataType(code)) if code in _LIBRARY_CODES else None
    if value_type.kind in _CONTAINERS and (held := _to_library(value_type.parts[0])) is not None:
        container: ir.TypeProtocol = _CONTAINERS[value_type.kind](held)
        return container
    return None


def _from_library(record: ir.Value) -> ValueType:
    if record.type is None or isinstance(record.type, ir.TensorType):
        shape = None if record.shape is None else tuple(map(_from_library_dim, record.shape.dims))
        return ValueType(None if record.type is None else dtype_name(record.type.dtype), shape)
    return _from_library_type(record.type)


def _from_library_type(held: ir.TypeProtocol | ir.DataType) -> ValueType:
    if isinstance(held, ir.SequenceType):
        return ValueType(kind="sequence", parts=(_from_library_type(held.elem_type),))
    if isinstance(held, ir.OptionalType):
        return ValueType(kind="optional", parts=(_from_library_type(held.elem_type),))
    return ValueType(dtype_name(held if isinstance(held, ir.DataType) else held.dtype or 0))


def _from_library_dim(dim: int | ir.SymbolicDim) -> Dim:
    size = dim.value if isinstance(dim, ir.SymbolicDim) else int(dim)
    if isinstance(size, str) and size.removeprefix("-").isdecimal():
        size = int(size)
    if isinstance(size, str):
        return size if len(size) <= _LONGEST_EXPRESSION else None
    return None if size is None or size < 0 else size
