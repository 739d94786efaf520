"""Multiply-accumulates of matrix products, convolutions, attention and recurrent cells.

Elementwise work and bias additions are not counted, as is the custom.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from opscope.formats.onnx.operators.operands import int_attribute, operand
from opscope.graph.model import Node, Types
from opscope.graph.quantity import NOT_KNOWN, ZERO, Quantity, product
from opscope.graph.types import Dim, Shape

_PAST_KEY_POSITIONS = {"Attention": 4, "MultiHeadAttention": 6, "GroupQueryAttention": 3}
_NO_SUCH_INPUT = 99
"""A position at which no attention operator has an input."""


@dataclass(frozen=True, slots=True)
class _NodeShapes:
    """The shapes of a node's inputs, by position, and of its first output."""

    node: Node
    types: Types

    def shape(self, position: int) -> Shape | None:
        """An input's shape. None if it is unknown or the input is omitted."""
        value = operand(self.node, position)
        if value is None:
            return None
        return self.types.of(value).shape

    def dim(self, position: int, axis: int) -> Dim:
        """The size of one axis of an input."""
        shape = self.shape(position) or ()
        if -len(shape) <= axis < len(shape):
            return shape[axis]
        return None

    def elements(self, position: int, axes: slice = slice(None)) -> Quantity:
        """The product of the sizes of an input's axes: all of them, or a slice."""
        shape = self.shape(position)
        if shape is None:
            return NOT_KNOWN
        return product(shape[axes])

    def output_elements(self) -> Quantity:
        """The number of elements in the first output."""
        outputs = self.node.outputs
        if not outputs or outputs[0] is None:
            return NOT_KNOWN
        return product(self.types.of(outputs[0]).shape)

    def cache_length(self, position: int, axis: int) -> Quantity:
        """The sequence length of an optional key-value cache. Zero if the node has none."""
        if operand(self.node, position) is None:
            return ZERO
        return product([self.dim(position, axis)])


def count_macs(node: Node, types: Types) -> Quantity:
    """The multiply-accumulates of one node, without those of its subgraphs or callee."""
    if node.category == "other":
        return NOT_KNOWN
    if node.category != "layer" or node.op.startswith("TreeEnsemble"):
        return ZERO
    if node.op not in _RULES:
        return NOT_KNOWN
    macs = _RULES[node.op](_NodeShapes(node, types))
    if macs.unknown:
        return NOT_KNOWN
    return macs


def _matmul_macs(shapes: _NodeShapes) -> Quantity:
    """Each output element is a dot product along the inner dimension."""
    node = shapes.node
    inner_size = shapes.dim(0, -2 if int_attribute(node, "transA") else -1)
    if not isinstance(inner_size, int) and node.op in ("MatMul", "MatMulInteger", "Gemm"):
        weight_inner_size = shapes.dim(1, -1 if int_attribute(node, "transB") else -2)
        if weight_inner_size is not None:
            inner_size = weight_inner_size
    stated_size = int_attribute(node, "K")  # operators with packed weights state it
    return shapes.output_elements() * product([stated_size or inner_size])


def _conv_macs(shapes: _NodeShapes) -> Quantity:
    """Each output element takes one whole filter."""
    weight_position = 3 if shapes.node.op == "QLinearConv" else 1
    return shapes.output_elements() * shapes.elements(weight_position, slice(1, None))


def _conv_transpose_macs(shapes: _NodeShapes) -> Quantity:
    """Each input element takes one whole filter."""
    return shapes.elements(0) * shapes.elements(1, slice(1, None))


def _recurrent_macs(shapes: _NodeShapes) -> Quantity:
    """Each step of each sequence in the batch takes all of the weights W and R."""
    steps = shapes.elements(0, slice(2))
    return steps * (shapes.elements(1) + shapes.elements(2))


def _einsum_macs(shapes: _NodeShapes) -> Quantity:
    """With two inputs, there is one for each combination of the equation's indices."""
    equation = str(shapes.node.attributes.get("equation")).replace(" ", "")
    terms = equation.partition("->")[0].split(",")
    if len(terms) == 1:
        return ZERO
    if len(terms) > 2:
        return NOT_KNOWN  # it depends on the order of contraction
    sizes: dict[str | int, Dim] = {}
    for position, term in enumerate(terms):
        shape = shapes.shape(position)
        if shape is None:
            return NOT_KNOWN
        # The axes under an ellipsis are labelled ..., -2, -1, so that they line up as in broadcasting.
        before, _, after = term.partition("...")
        ellipsis_rank = len(shape) - len(before) - len(after)
        labels: list[str | int] = [*before, *range(-ellipsis_rank, 0), *after]
        for label, dim in zip(labels, shape):
            size_so_far = sizes.get(label, 1)
            if size_so_far == 1 or (size_so_far is None and dim != 1):
                sizes[label] = dim
    return product(sizes.values())


def _attention_macs(shapes: _NodeShapes) -> Quantity:
    """Each query element meets every key once, and each output element sums over every value."""
    node = shapes.node
    if node.op == "QAttention" or (node.op == "Attention" and node.domain == "com.microsoft"):
        return _projecting_attention_macs(shapes)
    if operand(node, 1) is None:  # the first input packs queries, keys and values
        key_position = 0
        query_elements = shapes.output_elements()
    else:
        key_position = 1
        query_elements = shapes.elements(0)
    key_shape = shapes.shape(key_position)
    if key_shape is None:
        return NOT_KNOWN
    sequence_axis = 2 if len(key_shape) == 4 else 1  # with four axes, the heads come first
    new_keys = product([shapes.dim(key_position, sequence_axis)])
    past_keys = shapes.cache_length(_PAST_KEY_POSITIONS.get(node.op, _NO_SUCH_INPUT), axis=2)
    return (query_elements + shapes.output_elements()) * (new_keys + past_keys)


def _projecting_attention_macs(shapes: _NodeShapes) -> Quantity:
    """The count for ONNX Runtime's Attention, which also projects its input to queries, keys and values."""
    past_position = 8 if shapes.node.op == "QAttention" else 4
    keys = product([shapes.dim(0, 1)]) + shapes.cache_length(past_position, axis=3)
    projection = shapes.elements(0, slice(2)) * shapes.elements(1)
    return projection + (shapes.output_elements() * keys).scaled(2)


def _linear_model_macs(shapes: _NodeShapes) -> Quantity:
    """Each input row takes all of the coefficients."""
    attributes = shapes.node.origin.attribute
    coefficients = sum(len(attribute.floats) for attribute in attributes if attribute.name == "coefficients")
    return shapes.elements(0, slice(-1)).scaled(coefficients)


_MATMULS = """
    DynamicQuantizeMatMul FusedGemm FusedMatMul Gemm GemmFastGelu GemmFloat8 GroupedMatMul MatMul MatMulBnb4
    MatMulInteger MatMulIntegerToFloat MatMulNBits QGemm QLinearMatMul TransposeMatMul
"""
_ATTENTIONS = "Attention FlexAttention GroupQueryAttention MultiHeadAttention QAttention"
_CONVOLUTIONS = "CausalConvWithState Conv ConvInteger DeformConv FusedConv NhwcConv QLinearConv"
_RULES: dict[str, Callable[[_NodeShapes], Quantity]] = {
    **dict.fromkeys(_MATMULS.split(), _matmul_macs),
    **dict.fromkeys(_ATTENTIONS.split(), _attention_macs),
    **dict.fromkeys(_CONVOLUTIONS.split(), _conv_macs),
    **dict.fromkeys(("DynamicQuantizeLSTM", "GRU", "LSTM", "RNN"), _recurrent_macs),
    **dict.fromkeys(("LinearClassifier", "LinearRegressor"), _linear_model_macs),
    "ConvTranspose": _conv_transpose_macs,
    "Einsum": _einsum_macs,
}
