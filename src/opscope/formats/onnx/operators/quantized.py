"""What quantized and fused operators stand for, and where their scales are."""

from __future__ import annotations

from opscope.formats.onnx.operators.operands import operand
from opscope.graph.model import FloatForm, Node, Value

_FORMS: dict[str, tuple[str, tuple[int, ...]]] = {
    "ConvInteger": ("Conv", (0, 1)),
    "DynamicQuantizeMatMul": ("MatMul", (0, 1, 4)),
    "FusedConv": ("Conv", (0, 1, 2, 3)),
    "FusedGemm": ("MatMul", (0, 1, 2)),
    "FusedMatMul": ("MatMul", (0, 1)),
    "GatherBlockQuantized": ("Gather", (0, 1)),
    "Gemm": ("MatMul", (0, 1, 2)),
    "MatMulBnb4": ("MatMul", (0, 1)),
    "MatMulInteger": ("MatMul", (0, 1)),
    "MatMulIntegerToFloat": ("MatMul", (0, 1, 6)),
    "MatMulNBits": ("MatMul", (0, 1, 5)),
    "QGemm": ("MatMul", (0, 3, 6)),
    "QLinearAdd": ("Add", (0, 3)),
    "QLinearConv": ("Conv", (0, 3, 8)),
    "QLinearMatMul": ("MatMul", (0, 3)),
    "QLinearMul": ("Mul", (0, 3)),
    **{
        f"QLinear{op}": (op, (0,))
        for op in ("AveragePool", "GlobalAveragePool", "LeakyRelu", "ReduceMean", "Sigmoid", "Softmax")
    },
}
"""The plain operator, and the positions of the operands that it has too."""

_RESULT_SCALES = {"QuantizeLinear": 1, "QLinearConcat": 0, "QGemm": 7}
"""Where the result's scale is. Its zero point follows."""
_RESULT_SCALES |= {
    op: 6 if len(kept) > 1 else 3 for op, (_, kept) in _FORMS.items() if op.startswith("QLinear")
}

ACCUMULATING = ("ConvInteger", "MatMulInteger")
_MOVING_CODES = ("Flatten", "Gather", "MaxPool", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze")


def plain_form(node: Node) -> FloatForm:
    op = node.op
    if node.category in ("other", "call"):
        return FloatForm(op, node.inputs)
    if op in ("Cast", "CastLike", "Dropout", "Identity"):
        return FloatForm(op, node.inputs[:1], "keeps")
    if op in ("QuantizeLinear", "DynamicQuantizeLinear"):
        return FloatForm(op, node.inputs[:1], "encodes")
    if op == "DequantizeLinear":
        return FloatForm(op, node.inputs[:1], "decodes")
    if op == "Mul" and (sums := next(filter(_is_accumulated, node.inputs), None)):
        return FloatForm(op, [sums], "decodes")
    if op == "Add" and _is_convolution_bias(node):
        return FloatForm(op, node.inputs[:1], "decodes")
    if op == "QLinearConcat":
        return FloatForm("Concat", node.inputs[2::3])
    if op in _FORMS:
        plain, positions = _FORMS[op]
        return FloatForm(plain, [operand(node, position) for position in positions])
    return FloatForm(op, node.inputs)


def scale_of_codes(value: Value) -> tuple[Value, Value | None] | None:
    """The stored scale and zero point that turn a tensor of integer codes into numbers."""
    node = value.producer
    for _ in range(16):
        if node is None or node.op not in _MOVING_CODES or (source := operand(node, 0)) is None:
            break
        node = source.producer
    if node is None or node.op not in _RESULT_SCALES:
        return None
    scale, zero = (operand(node, _RESULT_SCALES[node.op] + step) for step in (0, 1))
    stored = [node.graph.dialect.literal(given) for given in (scale, zero) if given]
    return (scale, zero) if scale and all(held is not None and held.size == 1 for held in stored) else None


def weight_scale(node: Node, codes: Value) -> tuple[Value, Value | None] | None:
    """The scale and zero point for stored integer codes that the node reads as they are."""
    place = node.inputs.index(codes)
    if node.op in ("DynamicQuantizeMatMul", "QGemm") or node.op.startswith("QLinear"):
        scale = operand(node, place + 1) if place <= 3 else None  # a bias has no scale of its own
        return (scale, operand(node, place + 2)) if scale else None
    readers = node.writes()[0].consumers
    if node.op in ACCUMULATING:
        scaling = [mul for cast in readers for value in cast.writes() for mul in value.consumers]
        factors = [
            v for mul in scaling for both in mul.reads() if both.producer for v in both.producer.reads()
        ]
        return next(((value, operand(node, 3)) for value in factors if value.is_stored), None)
    decoder = next((reader for reader in readers if reader.op == "DequantizeLinear"), None)
    scale = operand(decoder, 1) if decoder else None
    return (scale, operand(decoder, 2)) if decoder and scale else None


def _is_accumulated(value: Value | None) -> bool:
    """Whether it is the integer sums of a product, cast to floats and not yet scaled."""
    cast = value.producer if value else None
    sums = operand(cast, 0) if cast and cast.op == "Cast" else None
    return sums is not None and sums.producer is not None and sums.producer.op in ACCUMULATING


def _is_convolution_bias(add: Node) -> bool:
    """ConvInteger has no bias, so a Conv's is reshaped and added once the sums are scaled."""
    scaled, bias = (value.producer if value else None for value in (operand(add, 0), operand(add, 1)))
    if scaled is None or bias is None or (scaled.op, bias.op) != ("Mul", "Reshape"):
        return False
    return any(map(_is_accumulated, scaled.inputs)) and all(value.is_stored for value in bias.reads())
