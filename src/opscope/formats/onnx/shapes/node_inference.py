"""One node's output types, from onnx-shape-inference ("the library") or, failing that, from onnx itself."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import onnx
import onnx_ir as ir
from onnx_shape_inference import OpUsageError, ShapeInferenceContext, ShapeInferenceError, registry

from opscope.base.errors import OpscopeError
from opscope.formats.onnx.attributes import value_field
from opscope.formats.onnx.schema import plain_domain
from opscope.formats.onnx.shapes import integer_values, rule_gaps
from opscope.formats.onnx.shapes.ir_conversion import to_ir_attribute, to_ir_type, type_of_ir_value
from opscope.formats.onnx.types import read_type, write_type
from opscope.graph.model import Node
from opscope.graph.types import UNKNOWN, Dim, ValueType
from opscope.graph.weights import Weight

_MAX_CONSTANT_SIZE = 4096
"""Larger constants are never read, as shapes depend only on short lists."""
_RECENT_OPSET = 23
"""The opset whose rule is used for an operator that the model's own opset lacks."""


@dataclass(slots=True)
class InferredValue:
    """What inference knows of a value."""

    type: ValueType
    ir_value: ir.Value
    """The library's object for it, through which that also tracks the contents of shape tensors."""


Operands = Sequence[InferredValue | None]
"""A node's inputs, with None for an omitted one."""


class ConflictError(Exception):
    """A node's operands do not fit together."""


class NodeInference:
    """Infers the outputs of one model's nodes from their inputs, a node at a time."""

    def __init__(self, opsets: Mapping[str, int]) -> None:
        registry.collect()
        self._opsets = {plain_domain(domain): version for domain, version in opsets.items()}
        self._context = ShapeInferenceContext(self._opsets, policy="override")

    def make_value(self, value_type: ValueType, ir_value: ir.Value | None = None) -> InferredValue:
        """A value of this type. A given `ir_value` is retyped in place, and so keeps its known contents.

        Each unknown size gets a symbol of its own, so that it can be found equal to itself.
        """
        if value_type.shape is not None and None in value_type.shape:
            shape = list(value_type.shape)
            for axis, dim in enumerate(shape):
                if dim is None:
                    shape[axis] = self._context.new_symbolic_dim().value
            value_type = replace(value_type, shape=tuple(shape))
        if ir_value is None:
            ir_value = ir.Value(name="value")
        ir_value.type = to_ir_type(value_type)
        ir_value.shape = None if value_type.shape is None else ir.Shape(value_type.shape)
        return InferredValue(value_type, ir_value)

    def make_constant(self, weight: Weight) -> InferredValue:
        """A value for a stored tensor, with its contents if a shape could depend on them."""
        constant = self.make_value(weight.type)
        if weight.size <= _MAX_CONSTANT_SIZE and len(weight.shape) <= 1 and weight.dtype != "string":
            try:
                constant.ir_value.const_value = ir.Tensor(weight.numpy())
            except OpscopeError:  # missing external data: the sizes that depend on it stay unknown
                return constant
        return constant

    def single_element(self, value: InferredValue) -> Dim:
        """The one integer or boolean that a tensor holds, as a number or a symbol, if that is known."""
        elements = self._contents(value)
        if elements is not None and len(elements) == 1:
            return elements[0]
        return None

    def fixed_contents(self, value: InferredValue) -> list[int] | None:
        """The elements of an integer or boolean tensor of rank 0 or 1, if all are known as numbers."""
        shape = value.type.shape
        if value.type.dtype not in ("bool", "int32", "int64") or shape is None or len(shape) > 1:
            return None
        elements = self._context.get_symbolic_value(value.ir_value)
        if elements is None or len(elements) != (shape[0] if shape else 1):
            return None
        numbers = [element for element in elements if isinstance(element, int)]
        return numbers if len(numbers) == len(elements) else None

    def infer_outputs(self, node: Node, operands: Operands) -> list[InferredValue]:
        """The node's outputs, as far as they can be inferred. Raises `ConflictError` for unfit operands."""
        domain = plain_domain(node.domain)
        version = self._opsets.get(domain, 1)
        shapes = [operand.type.shape if operand else None for operand in operands]
        second = operands[1] if len(operands) > 1 else None
        second_is_constant = second is not None and second.ir_value.const_value is not None
        if not domain and (reason := rule_gaps.unfit_recurrent_weight(node, shapes)):
            raise ConflictError(reason)
        if node.op == "Reshape" and second and operands[0] and rule_gaps.is_long_vector(second.type.shape):
            return [self.make_value(ValueType(operands[0].type.dtype))]

        outputs = None
        if not rule_gaps.is_library_unreliable(node, shapes, second_is_constant):
            outputs = self._infer_with_library(node, domain, version, operands)
        if not outputs or outputs[0].type.shape is None:
            onnx_types = _infer_with_onnx(node, domain, version, operands)
            if not outputs or onnx_types[0].shape is not None:
                return [self.make_value(value_type) for value_type in onnx_types]
            for index, (output, onnx_type) in enumerate(zip(outputs, onnx_types)):
                if output.type == UNKNOWN and onnx_type.is_tensor:  # a rule that gives up drops the type too
                    outputs[index] = self.make_value(ValueType(onnx_type.dtype), output.ir_value)

        outputs[0] = self._correct_library_output(node, operands, outputs[0])
        if node.op == "MaxPool" and len(outputs) > 1:  # the indices
            outputs[1] = self.make_value(replace(outputs[1].type, shape=outputs[0].type.shape))
        for index, output in enumerate(outputs):
            if output.type.shape is not None and None in output.type.shape:
                outputs[index] = self.make_value(output.type, output.ir_value)
        return outputs

    def _infer_with_library(
        self, node: Node, domain: str, version: int, operands: Operands
    ) -> list[InferredValue] | None:
        """Run the library's rule for the node. None if there is none, or it fails."""
        rule = _find_rule(domain, node.op, version)
        if rule is None:
            return None
        ir_outputs = [ir.Value(name="" if value is None else "value") for value in node.outputs]
        try:
            attributes = [to_ir_attribute(proto) for proto in node.origin.attribute if value_field(proto)]
            ir_inputs = [operand.ir_value if operand else None for operand in operands]
            rule(self._context, ir.Node(domain, node.op, ir_inputs, attributes, outputs=ir_outputs))
            outputs = [InferredValue(type_of_ir_value(ir_value), ir_value) for ir_value in ir_outputs]
            if node.op in integer_values.OPERATORS:
                self._propagate_contents(node, operands, outputs[0])
        except (ShapeInferenceError, OpUsageError) as error:
            raise ConflictError(error.message) from None
        except Exception:  # the rule did not expect this node; that says nothing against the model
            return None
        if ir_outputs and node.category in ("layer", "pooling"):
            _check_window_fits(operands, ir_outputs[0])
        return outputs

    def _correct_library_output(self, node: Node, operands: Operands, output: InferredValue) -> InferredValue:
        """The node's first output, mended for the operators whose rule gets it wrong."""
        if node.op == "Slice":
            data = operands[0]
            if data is not None and data.type.shape and output.type.shape:
                shape = rule_gaps.clamp_slice(node, data.type.shape, output.type.shape)
                return self.make_value(replace(output.type, shape=shape), output.ir_value)
        elif node.op == "MatMulIntegerToFloat" and len(operands) > 2:
            scale = operands[2]
            if scale is not None:  # MatMul's rule stands in, and gives the integer inputs' type
                return self.make_value(replace(output.type, dtype=scale.type.dtype))
        elif node.op in rule_gaps.SIZE_CORRECTIONS and operands[0] is not None:
            found, given = output.type.shape, operands[0].type.shape
            if found is not None and given is not None and len(found) == len(given):
                corrected = rule_gaps.SIZE_CORRECTIONS[node.op](node, given, found)
                if corrected != found:
                    return self.make_value(replace(output.type, shape=corrected))
        elif node.op == "QGemm" and len(operands) > 8 and (zero_point := operands[8]):
            return self.make_value(replace(output.type, dtype=zero_point.type.dtype))
        return output

    def _contents(self, value: InferredValue | None) -> integer_values.Contents | None:
        """The elements of a small integer or boolean tensor, if they are known."""
        if value is None:
            return None
        if value.type.dtype == "bool":
            constant = value.ir_value.const_value
            if constant is None:
                return None
            return [int(element) for element in constant.numpy().ravel()]
        elements = self._context.get_symbolic_value(value.ir_value)
        if elements is None:
            return None
        return [getattr(element, "value", element) for element in elements]  # a SymbolicDim or an int

    def _propagate_contents(self, node: Node, operands: Operands, output: InferredValue) -> None:
        """Work out the elements of a small integer output, for one of `integer_values.OPERATORS`."""
        shape = output.type.shape
        if shape is None:
            if node.op == "ConstantOfShape" and (sizes := self._contents(operands[0])):
                output.type = self.make_value(replace(output.type, shape=tuple(sizes)), output.ir_value).type
            return
        if len(shape) > 1 or output.type.dtype not in ("bool", "int32", "int64"):
            return
        length = shape[0] if shape else 1
        if not isinstance(length, int) or length > integer_values.MAX_LENGTH:
            return
        contents = integer_values.evaluate(node, [self._contents(operand) for operand in operands], length)
        if not contents:
            return
        if output.type.dtype == "bool" and not set(contents) <= {0, 1}:
            return
        elements = [dim if isinstance(dim, int) else ir.SymbolicDim(dim) for dim in contents]
        self._context.set_symbolic_value(output.ir_value, elements)


@cache
def _find_rule(domain: str, op: str, version: int) -> Any:
    """The library's inference function for an operator or an equivalent one, or None."""
    if domain == "com.microsoft" and op in rule_gaps.STANDARD_EQUIVALENTS:
        return registry.get("", rule_gaps.STANDARD_EQUIVALENTS[op], _RECENT_OPSET)
    if domain or onnx.defs.has(op, version, domain):
        return registry.get(domain, op, version)
    # ONNX Runtime's optimizer writes LayerNormalization and the like into opsets that lack them.
    if onnx.defs.has(op):
        return registry.get("", op, max(_RECENT_OPSET, onnx.defs.get_schema(op).since_version))
    return registry.get("com.microsoft", op, 1)


def _check_window_fits(operands: Operands, ir_output: ir.Value) -> None:
    """Raise `ConflictError` if a convolution's or a pool's output has a negative size."""
    if any(isinstance(size, int) and size < 0 for size in ir_output.shape or ()):
        input_type = operands[0].type if operands[0] else ""
        raise ConflictError(f"its window is larger than its input, {input_type}")


def _infer_with_onnx(node: Node, domain: str, version: int, operands: Operands) -> list[ValueType]:
    """The output types by onnx's own inference, which does no arithmetic on symbols."""
    unknown = [UNKNOWN] * len(node.outputs)
    present = {f"in{index}": operand for index, operand in enumerate(operands) if operand is not None}
    if any(operand.type.name is None for operand in present.values()):
        return unknown
    if node.category == "other" and not onnx.defs.has(node.op, domain):
        return unknown

    proto = onnx.NodeProto.FromString(node.origin.SerializeToString())
    proto.input[:] = [f"in{index}" if operand else "" for index, operand in enumerate(operands)]
    proto.output[:] = [f"out{index}" if value else "" for index, value in enumerate(node.outputs)]
    input_types = {}
    constants = {}
    for name, operand in present.items():
        input_types[name] = onnx.TypeProto()
        write_type(operand.type, input_types[name])
        if operand.ir_value.const_value is not None:
            constants[name] = onnx.numpy_helper.from_array(operand.ir_value.const_value.numpy())
    try:
        schema = onnx.defs.get_schema(node.op, version, domain)
        output_types = onnx.shape_inference.infer_node_outputs(schema, proto, input_types, constants)
    except Exception as error:  # no such operator, or a node that it rejects
        conflict = _describe_conflict(error, [operand.type for operand in present.values()])
        if conflict is not None:
            raise ConflictError(conflict) from None
        return unknown
    return [read_type(output_types[name]) if name in output_types else UNKNOWN for name in proto.output]


def _describe_conflict(error: Exception, input_types: Sequence[ValueType]) -> str | None:
    """Reword an error of onnx's inference. None unless it is about shapes, and every input has one."""
    _, marker, reason = str(error).rpartition("[ShapeInferenceError] ")
    if not marker or any(input_type.shape is None for input_type in input_types):
        return None
    if "merge shape info" in reason:
        reason = "their sizes differ"
    return f"it cannot take {', '.join(map(str, input_types))}: {reason.strip()}"
