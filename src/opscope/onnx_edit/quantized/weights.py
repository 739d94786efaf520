"""The weights that a model holds as integer codes, and finer codes for them."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from opscope.analysis.roles import weight_behind
from opscope.formats.onnx.operators.operands import int_attribute, operand
from opscope.formats.onnx.operators.quantized import INTEGER_PRODUCTS, float_form, weight_scale
from opscope.graph.dtypes import BITS
from opscope.graph.model import Graph, Node, Value
from opscope.graph.weights import Weight

Array = NDArray[Any]

_MAX_SCALE_SPREAD = 4096
"""How much finer a channel's scale may be than the coarsest. The channel's bias must still fit in int32."""
_UINT8_MIDDLE = 128


@dataclass(frozen=True, slots=True, eq=False)
class QuantizedWeight:
    """A quantized weight, as one layer uses it."""

    layer: Node
    position: int
    """Which of the layer's inputs it is."""
    form: Literal["dequantized", "qlinear", "dynamic", "table", "packed"]
    """The layer reads a DequantizeLinear, or is a QLinear operator, a MatMulInteger or ConvInteger, a Gather
    of codes, or a MatMulNBits."""
    codes: Value
    scale: Value
    zero_point: Value | None
    decoder: Node
    """The node that has the scale as an input."""

    @property
    def stored(self) -> Weight:
        """The tensor that the file holds."""
        return _stored(self.codes)

    @property
    def dtype(self) -> str:
        """The type of the codes."""
        if self.zero_point is not None and self.form != "packed":
            return _stored(self.zero_point).dtype
        return self.stored.dtype

    @property
    def bits(self) -> int:
        """The width of one code."""
        return int_attribute(self.layer, "bits", 4) if self.form == "packed" else BITS[self.dtype]

    @property
    def block_size(self) -> int:
        """How many codes along the inner axis share a scale. 0 if it has no blocks."""
        return int_attribute(self.decoder, "block_size")

    @property
    def shape(self) -> tuple[int, ...]:
        """That of the floats which it stands for."""
        if self.form == "packed":
            return int_attribute(self.layer, "K"), int_attribute(self.layer, "N")
        return self.stored.shape

    @property
    def channel_axis(self) -> int:
        """The axis of the layer's output channels."""
        op = float_form(self.layer).op
        if op == "Conv" or int_attribute(self.layer, "transB"):
            return 0
        return 1 if op == "ConvTranspose" else len(self.shape) - 1

    @property
    def scale_axis(self) -> int | None:
        """The axis along which its scale varies. None if it has just one."""
        if _stored(self.scale).size == 1:
            return None
        if self.form == "dequantized":
            return int_attribute(self.decoder, "axis", 1) % len(self.shape)
        return self.channel_axis

    def unsigned(self) -> Codes:
        """Its int8 codes as uint8 ones that stand for the same numbers."""
        scale = _stored(self.scale).numpy()
        zero_point = np.zeros(() if self.layer.op == "ConvInteger" else scale.shape, np.int8)
        if self.zero_point is not None:
            zero_point = _stored(self.zero_point).numpy()
        codes, zero_point = (
            array.view(np.uint8) ^ _UINT8_MIDDLE for array in (self.stored.numpy(), zero_point)
        )
        return Codes(codes, scale, np.asarray(zero_point, np.uint8), self.scale_axis)

    def requantized(self, floats: Array, unsigned: bool) -> Codes:
        """Codes of 8 bits for these floats, with a scale for each channel, or for each of its blocks."""
        scale_dtype = _stored(self.scale).dtype
        if self.form == "packed":
            return _in_blocks(floats.T, self.block_size, scale_dtype)
        codes = _per_channel(floats, self.channel_axis, self._largest_code(), scale_dtype)
        if unsigned or self.dtype == "uint8":
            middle = np.full(codes.scale.shape, _UINT8_MIDDLE, np.uint8)
            codes = codes._replace(codes=codes.codes.view(np.uint8) ^ _UINT8_MIDDLE, zero_point=middle)
        if self.layer.op == "ConvInteger":  # ONNX Runtime takes one zero point there
            codes = codes._replace(zero_point=np.array(codes.zero_point.flat[0]))
        return codes

    def expected_error(self, floats: Array) -> float:
        """About the relative error of `requantized`, which spreads evenly over each step."""
        others = tuple(axis for axis in range(floats.ndim) if axis != self.channel_axis)
        steps = np.maximum(floats.max(others), -floats.min(others)) / self._largest_code()
        norm = float(np.linalg.norm(floats))
        return float(np.sqrt(np.mean(np.square(steps)) * floats.size / 12)) / norm if norm else 0

    def added_bytes(self) -> int:
        """About how much the file grows with `requantized`. Codes that other nodes read too stay in it."""
        readers = (self.decoder.writes()[0] if self.form == "dequantized" else self.codes).consumers
        freed = self.stored.nbytes if len(readers) == 1 else 0
        return max(0, math.prod(self.shape) - freed) + 9 * self.shape[self.channel_axis]

    def _largest_code(self) -> int:
        """127, or 64 for a weight that was quantized with `reduce_range` so that its sums do not saturate."""
        if self.stored.dtype != "int8":
            return 127
        return (
            64 if all(np.abs(chunk.astype(np.int16)).max() <= 64 for chunk in self.stored.chunks()) else 127
        )


class Codes(NamedTuple):
    """A quantized tensor."""

    codes: Array
    scale: Array
    zero_point: Array
    axis: int | None
    """The axis along which the scale varies."""


def find_weights(graph: Graph) -> dict[Node, QuantizedWeight]:
    """The quantized weight of each layer that has one, in a form that we can change."""
    weights = {}
    for node in graph.nodes:
        weight = _weight_of(node) if node.category != "other" and node.writes() else None
        if weight is None:
            continue
        operands = [value for value in (weight.codes, weight.scale, weight.zero_point) if value]
        if not all(map(weight_behind, operands)) or not weight.dtype.startswith(("int", "uint")):
            continue
        has_channels = len(weight.shape) == 2 or (len(weight.shape) > 2 and "Conv" in node.op)
        if has_channels and weight.bits <= 8 and _stored(weight.scale).dtype in ("float32", "float16"):
            weights[node] = weight
    return weights


def _stored(value: Value) -> Weight:
    weight = weight_behind(value)
    assert weight is not None, "find_weights has checked it"
    return weight


def _weight_of(layer: Node) -> QuantizedWeight | None:
    position = 3 if layer.op in ("QGemm", "QLinearConv", "QLinearMatMul") else int(layer.op != "Gather")
    value = operand(layer, position)
    if value is None:
        return None
    if layer.op in ("Conv", "ConvTranspose", "Gather", "Gemm", "MatMul") and not value.is_stored:
        decoder = value.producer
        if decoder is None or decoder.op != "DequantizeLinear":
            return None
        codes, scale = operand(decoder, 0), operand(decoder, 1)
        # After quantization-aware training, the file has the floats and a QuantizeLinear.
        if not codes or not scale or not (codes.is_stored or _encodes_stored(codes)):
            return None
        return QuantizedWeight(layer, position, "dequantized", codes, scale, operand(decoder, 2), decoder)
    if not value.is_stored:
        return None
    if layer.op == "MatMulNBits":
        scale = operand(layer, 2)
        if scale is None or operand(layer, 4):  # with group indices, its blocks are not runs of rows
            return None
        return QuantizedWeight(layer, 1, "packed", value, scale, operand(layer, 3), layer)
    if position != 3 and layer.op not in (*INTEGER_PRODUCTS, "Gather"):
        return None
    operands = weight_scale(layer, value)
    if operands is None:
        return None
    if position == 3:
        return QuantizedWeight(layer, 3, "qlinear", value, *operands, layer)
    if layer.op == "Gather":
        decoder, *others = layer.writes()[0].consumers
        if others or int_attribute(layer, "axis"):
            return None
        return QuantizedWeight(layer, 0, "table", value, *operands, decoder)
    product = dynamic_product(layer)
    if product is None or operands[0] not in product.scales.inputs:
        return None
    return QuantizedWeight(layer, 1, "dynamic", value, *operands, product.scales)


def _encodes_stored(codes: Value) -> bool:
    node = codes.producer
    return node is not None and node.op == "QuantizeLinear" and all(value.is_stored for value in node.reads())


class DynamicProduct(NamedTuple):
    """The nodes around a MatMulInteger or ConvInteger, as ONNX Runtime's dynamic quantization writes them."""

    encoder: Node
    """The DynamicQuantizeLinear."""
    scales: Node
    """The Mul of the activation's scale and the weight's."""
    result: Node
    """The Mul of that and the sums."""


def dynamic_product(layer: Node) -> DynamicProduct | None:
    """None if the layer is not part of that pattern, or shares the pattern's inner tensors."""
    codes = operand(layer, 0)
    if codes is None or codes.producer is None or codes.producer.op != "DynamicQuantizeLinear":
        return None
    node = layer
    for op in ("Cast", "Mul"):
        value = node.writes()[0]
        if [reader.op for reader in value.consumers] != [op] or value.capturing_nodes:
            return None
        node = value.consumers[0]
    scales = next((other.producer for other in node.reads() if other is not value), None)
    if scales is None or scales.op != "Mul" or len(scales.writes()[0].consumers) > 1:
        return None
    return DynamicProduct(codes.producer, scales, node)


def _per_channel(floats: Array, axis: int, largest_code: int, scale_dtype: str) -> Codes:
    others = tuple(other for other in range(floats.ndim) if other != axis)
    peaks = np.maximum(floats.max(others, keepdims=True), -floats.min(others, keepdims=True))
    scale = np.maximum(peaks, peaks.max() / _MAX_SCALE_SPREAD) / np.float32(largest_code)
    scale = np.maximum(scale, np.finfo(scale_dtype).tiny).astype(scale_dtype)
    scaled = floats / scale
    codes = np.rint(scaled, out=scaled).astype(np.int8)
    return Codes(codes, scale.ravel(), np.zeros(scale.size, np.int8), axis)


def _in_blocks(columns: Array, block_size: int, scale_dtype: str) -> Codes:
    """As MatMulNBits takes 8 bits: for each output column its blocks, around the implied zero point 128."""
    count, length = columns.shape
    padded = np.zeros((count, length + -length % block_size), np.float32)
    padded[:, :length] = columns
    blocks = padded.reshape(count, -1, block_size)
    peaks = np.maximum(blocks.max(2), -blocks.min(2))
    scale = np.maximum(peaks / np.float32(127), np.finfo(scale_dtype).tiny).astype(scale_dtype)
    blocks /= scale[..., None]
    codes = np.rint(blocks, out=blocks).astype(np.int8).view(np.uint8) ^ _UINT8_MIDDLE
    return Codes(codes, scale, np.array(_UINT8_MIDDLE, np.uint8), None)
