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


@dataclass(frozen=True, slots=True)
class _Sizes:
    node: Node
    types: Types

    def shape(self, position: int) -> Shape | None:
        value = operand(self.node, position)
        return self.types.of(value).shape if value else None

    def dim(self, position: int, axis: int) -> Dim:
        shape = self.shape(position) or ()
        return shape[axis] if -len(shape) <= axis < len(shape) else None

    def elements(self, position: int, axes: slice = slice(None)) -> Quantity:
        shape = self.shape(position)
        return product(None if shape is None else shape[axes])

    def result(self) -> Quantity:
        value = self.node.outputs[0] if self.node.outputs else None
        return product(self.types.of(value).shape if value else None)

    def cached(self, position: int, axis: int) -> Quantity:
        """The length of an optional key-value cache."""
        return ZERO if operand(self.node, position) is None else product([self.dim(position, axis)])


def count_macs(node: Node, types: Types) -> Quantity:
    if node.category == "other":
        return NOT_KNOWN
    if node.category != "layer" or node.op.startswith("TreeEnsemble"):
        return ZERO
    macs = _RULES[node.op](_Sizes(node, types)) if node.op in _RULES else NOT_KNOWN
    return NOT_KNOWN if macs.unknown else macs


def _matmul(sizes: _Sizes) -> Quantity:
    node = sizes.node
    depth = sizes.dim(0, -2 if int_attribute(node, "transA") else -1)
    if not isinstance(depth, int) and node.op in ("MatMul", "MatMulInteger", "Gemm"):
        from_weight = sizes.dim(1, -1 if int_attribute(node, "transB") else -2)
        depth = depth if from_weight is None else from_weight
    return sizes.result() * product([int_attribute(node, "K") or depth])


def _convolution(weight: int) -> Callable[[_Sizes], Quantity]:
    return lambda sizes: sizes.result() * sizes.elements(weight, slice(1, None))


def _recurrent(sizes: _Sizes) -> Quantity:
    return sizes.elements(0, slice(2)) * (sizes.elements(1) + sizes.elements(2))


def _einsum(sizes: _Sizes) -> Quantity:
    terms = str(sizes.node.attributes.get("equation")).replace(" ", "").split("->")[0].split(",")
    if len(terms) != 2:
        return ZERO if len(terms) == 1 else NOT_KNOWN  # with more, it depends on the order chosen
    extents: dict[str | int, Dim] = {}
    for position, term in enumerate(terms):
        shape = sizes.shape(position)
        if shape is None:
            return NOT_KNOWN
        before, _, after = term.partition("...")
        labels: list[str | int] = [*before, *range(len(before) + len(after) - len(shape), 0), *after]
        for label, dim in zip(labels, shape):
            if extents.get(label, 1) == 1 or (extents[label] is None and dim != 1):
                extents[label] = dim
    return product(extents.values())


def _attention(sizes: _Sizes) -> Quantity:
    """Each query element meets every key once, and each result element sums over every value."""
    node = sizes.node
    if node.op == "QAttention" or (node.op == "Attention" and node.domain == "com.microsoft"):
        keys = product([sizes.dim(0, 1)]) + sizes.cached(8 if node.op == "QAttention" else 4, 3)
        return sizes.elements(0, slice(2)) * sizes.elements(1) + (sizes.result() * keys).scaled(2)
    past = {"Attention": 4, "MultiHeadAttention": 6, "GroupQueryAttention": 3}.get(node.op, 99)
    packed = operand(node, 1) is None
    key = 0 if packed else 1
    if sizes.shape(key) is None:
        return NOT_KNOWN
    keys = product([sizes.dim(key, 2 if len(sizes.shape(key) or ()) == 4 else 1)]) + sizes.cached(past, 2)
    return ((sizes.result() if packed else sizes.elements(0)) + sizes.result()) * keys


def _linear_model(sizes: _Sizes) -> Quantity:
    coefficients = sum(
        len(item.floats) for item in sizes.node.origin.attribute if item.name == "coefficients"
    )
    return sizes.elements(0, slice(-1)).scaled(coefficients)


_MATMULS = """
    DynamicQuantizeMatMul FusedGemm FusedMatMul Gemm GemmFastGelu GemmFloat8 GroupedMatMul MatMul MatMulBnb4
    MatMulInteger MatMulIntegerToFloat MatMulNBits QGemm QLinearMatMul TransposeMatMul
"""
_ATTENTIONS = "Attention FlexAttention GroupQueryAttention MultiHeadAttention QAttention"
_RULES: dict[str, Callable[[_Sizes], Quantity]] = {
    **dict.fromkeys(_MATMULS.split(), _matmul),
    **dict.fromkeys(_ATTENTIONS.split(), _attention),
    **dict.fromkeys(("CausalConvWithState", "Conv", "ConvInteger", "DeformConv"), _convolution(1)),
    **dict.fromkeys(("FusedConv", "NhwcConv"), _convolution(1)),
    **dict.fromkeys(("DynamicQuantizeLSTM", "GRU", "LSTM", "RNN"), _recurrent),
    **dict.fromkeys(("LinearClassifier", "LinearRegressor"), _linear_model),
    "QLinearConv": _convolution(3),
    "ConvTranspose": lambda sizes: sizes.elements(0) * sizes.elements(1, slice(1, None)),
    "Einsum": _einsum,
}
