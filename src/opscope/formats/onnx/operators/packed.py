"""How many parameters the tensors of a block-quantized weight stand for."""

from __future__ import annotations

from opscope.formats.onnx.operators.operands import int_attribute, operand
from opscope.graph.dtypes import BITS
from opscope.graph.model import Model, Node
from opscope.graph.weights import Weight

_OPERANDS = {
    "DequantizeLinear": (0, (1, 2)),
    "GatherBlockQuantized": (0, (2, 3)),
    "MatMulBnb4": (1, (2,)),
    "MatMulNBits": (1, (2, 3, 4)),
}
"""For each operator, the position of the codes, and those of their scales, zero points and group indices."""


def count_packed_parameters(model: Model) -> None:
    """Let the codes of each such weight count as the floats that they replace, and its scales as none."""
    for graph in model.graphs():
        for node in graph.nodes:
            if node.op not in _OPERANDS or node.callee is not None:
                continue
            position, other_positions = _OPERANDS[node.op]
            codes = _weight_at(node, position)
            if codes is None or (count := _parameters_in(codes, node)) is None:
                continue
            codes.stands_for = count
            for other in other_positions:
                if (weight := _weight_at(node, other)) is not None:
                    weight.stands_for = 0


def _parameters_in(codes: Weight, node: Node) -> int | None:
    """None if the weight is not block-quantized, or the node does not tell."""
    if node.op == "DequantizeLinear":
        has_blocks = BITS.get(codes.dtype, 8) < 8 and int_attribute(node, "block_size")
        return codes.size if has_blocks else None
    if node.op == "GatherBlockQuantized":
        bits = int_attribute(node, "bits", 4)
        return codes.size * 8 // bits if codes.dtype == "uint8" and 0 < bits <= 8 else codes.size
    count = int_attribute(node, "K") * int_attribute(node, "N")  # the last block may be padded
    return count if 0 < count <= 8 * codes.nbytes else None


def _weight_at(node: Node, position: int) -> Weight | None:
    value = operand(node, position)
    return value.weight if value else None
