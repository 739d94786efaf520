"""The activations that a model quantizes, each with the nodes that encode and decode it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from opscope.analysis.roles import Role, find_roles
from opscope.formats.onnx.operators.operands import int_attribute, operand, stored_numbers
from opscope.formats.onnx.operators.quantized import (
    DATA_MOVING_OPS,
    OUTPUT_SCALE_POSITIONS,
    activation_scale,
    float_form,
)
from opscope.graph.model import Graph, Node, Value

_MOVING_OPS = (*DATA_MOVING_OPS, "DepthToSpace", "Expand", "Identity", "Resize", "Split", "Tile")
"""These work on codes as they do on floats, so their results keep the scale."""
_CODE_TYPES = ("int8", "uint8", "int16", "uint16")


class Range(NamedTuple):
    """The lowest and the highest real number that the codes stand for."""

    low: float
    high: float


class Encoding(NamedTuple):
    """How the codes of an activation stand for real numbers."""

    scale: float
    zero_point: int
    dtype: str

    @property
    def range(self) -> Range:
        """What it can hold."""
        limits = np.iinfo(self.dtype)
        return Range(*((code - self.zero_point) * self.scale for code in (limits.min, limits.max)))

    def covering(self, new_range: Range) -> Encoding:
        """The encoding of this type for another range. A symmetric one stays so, as TensorRT needs that."""
        limits = np.iinfo(self.dtype)
        low, high = min(new_range.low, 0), max(new_range.high, 0)
        if limits.min and not self.zero_point:
            return Encoding(max(-low, high) / limits.max or 1, 0, self.dtype)
        scale = (high - low) / (limits.max - limits.min) or 1
        return Encoding(scale, round(limits.min - low / scale), self.dtype)

    def unsigned(self) -> Encoding:
        """For int8, the same numbers in uint8."""
        return Encoding(self.scale, self.zero_point + 128, "uint8")

    def rounded(self, array: NDArray[Any]) -> NDArray[Any]:
        """Real numbers as they come back from their codes."""
        limits, scale = np.iinfo(self.dtype), np.float32(self.scale)
        with np.errstate(all="ignore"):
            codes = (np.rint(array / scale) + self.zero_point).clip(limits.min, limits.max)
            return np.asarray((codes - self.zero_point) * scale)


@dataclass(slots=True, eq=False)
class QuantizedActivation:
    """A tensor with a fixed scale, with all that is only moved about from it and keeps that scale."""

    encoding: Encoding
    encoders: list[Node]
    """QuantizeLinear nodes or operators such as QLinearConv. The first names the activation."""
    codes: list[Value]
    decoders: list[Node]
    """DequantizeLinear nodes or operators such as QLinearConv."""

    def neighbours(self) -> list[Node]:
        """The nodes that compute it, and those that compute with it."""
        nodes: list[Node | None] = []
        for node in self.encoders:
            nodes.append(node.reads()[0].producer if node.op == "QuantizeLinear" else node)
        for node in self.decoders:
            nodes += node.writes()[0].consumers if node.op == "DequantizeLinear" else [node]
        return list(filter(None, nodes))


def find_activations(graph: Graph) -> list[QuantizedActivation]:
    """The statically quantized activations of a graph whose codes are read only by operators that we know."""
    roles = find_roles(graph)
    activations = []
    by_decoder: dict[Node, QuantizedActivation] = {}
    for node in graph.nodes:
        if roles[node] is Role.CONSTANT or not (node.op == "QuantizeLinear" or is_qlinear(node)):
            continue
        found = _activation_from(node)
        if found is None:
            continue
        # Taking out one pair of such a chain would change nothing, as the next rounds in the same way.
        earlier = by_decoder.get(_node_before_moves(node) or node)
        if earlier and earlier.encoding == found.encoding:
            earlier.encoders += found.encoders
            earlier.codes += found.codes
            earlier.decoders += found.decoders
        else:
            activations.append(earlier := found)
        by_decoder |= {decoder: earlier for decoder in found.decoders if decoder.op == "DequantizeLinear"}
    return activations


def is_qlinear(node: Node) -> bool:
    """Whether it is an operator on codes that DequantizeLinear, a float operator and QuantizeLinear equal."""
    if node.op in ("QuantizeLinear", "QLinearReduceMean") or int_attribute(node, "channels_last"):
        return False
    return node.op in OUTPUT_SCALE_POSITIONS and node.category != "other"


def code_positions(node: Node) -> list[int]:
    """Where a DequantizeLinear or a QLinear operator takes codes. Their scale and zero point follow them."""
    if node.op == "DequantizeLinear":
        return [0]
    if node.op == "QLinearConcat":
        return list(range(2, len(node.inputs), 3))
    return [0, 3][: len(float_form(node).operands)]


def _activation_from(encoder: Node) -> QuantizedActivation | None:
    codes = encoder.writes()[:1]
    operands = activation_scale(codes[0]) if codes else None
    if operands is None:
        return None
    scale, zero_point = operands
    literal = zero_point.graph.dialect.literal(zero_point) if zero_point else None
    dtype = literal.dtype if literal else "uint8"
    scale_literal = scale.graph.dialect.literal(scale)
    if dtype not in _CODE_TYPES or int_attribute(encoder, "output_dtype") or scale_literal is None:
        return None
    if scale_literal.dtype != "float32":
        return None
    decoders = []
    for value in codes:  # grows
        if value.capturing_nodes or value in value.graph.outputs:
            return None
        for reader in dict.fromkeys(value.consumers):
            if reader.op == "DequantizeLinear" or is_qlinear(reader):
                decoders.append(reader)
            elif reader.op in _MOVING_OPS and reader.inputs[0] is value:
                codes += reader.writes()[: None if reader.op == "Split" else 1]
            elif reader.category != "shape":
                return None
    (step,), (offset,) = stored_numbers(scale) or [0], stored_numbers(zero_point) or [0]
    return QuantizedActivation(Encoding(step, offset, dtype), [encoder], codes, decoders) if step else None


def _node_before_moves(encoder: Node) -> Node | None:
    """The node whose result a QuantizeLinear encodes, once that has been moved about."""
    value = operand(encoder, 0) if encoder.op == "QuantizeLinear" else None
    node = value.producer if value else None
    while node is not None and node.op in _MOVING_OPS:
        value = operand(node, 0)
        node = value.producer if value and value.position < node.position else None
    return node
