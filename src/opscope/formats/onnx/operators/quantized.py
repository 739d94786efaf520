"""What quantized and fused operators stand for, and where their scales are."""

from __future__ import annotations

from collections.abc import Iterator

from opscope.formats.onnx.operators.operands import operand
from opscope.graph.model import FloatForm, Node, Value

_FLOAT_FORMS: dict[str, tuple[str, tuple[int, ...]]] = {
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
    "QLinearAveragePool": ("AveragePool", (0,)),
    "QLinearConv": ("Conv", (0, 3, 8)),
    "QLinearGlobalAveragePool": ("GlobalAveragePool", (0,)),
    "QLinearLeakyRelu": ("LeakyRelu", (0,)),
    "QLinearMatMul": ("MatMul", (0, 3)),
    "QLinearMul": ("Mul", (0, 3)),
    "QLinearReduceMean": ("ReduceMean", (0,)),
    "QLinearSigmoid": ("Sigmoid", (0,)),
    "QLinearSoftmax": ("Softmax", (0,)),
}
"""For each operator, the float operator that it stands for, and the positions of that one's inputs."""

OUTPUT_SCALE_POSITIONS = {
    "QGemm": 7,
    "QLinearAdd": 6,
    "QLinearAveragePool": 3,
    "QLinearConcat": 0,
    "QLinearConv": 6,
    "QLinearGlobalAveragePool": 3,
    "QLinearLeakyRelu": 3,
    "QLinearMatMul": 6,
    "QLinearMul": 6,
    "QLinearReduceMean": 3,
    "QLinearSigmoid": 3,
    "QLinearSoftmax": 3,
    "QuantizeLinear": 1,
}
"""Which input is the output's scale. Its zero point is the next."""

INTEGER_PRODUCTS = ("ConvInteger", "MatMulInteger")
"""Their results are int32 sums, which a Cast and a Mul then scale."""
DATA_MOVING_OPS = ("Flatten", "Gather", "MaxPool", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze")
"""Their output has the scale of their input."""
_MAX_DATA_MOVES = 16
"""How many of those `activation_scale` looks through. It needs a bound, as the graph may have a cycle."""

ScaleAndZeroPoint = tuple[Value, Value | None]


def float_form(node: Node) -> FloatForm:
    """The node as it was before quantization, fusion or a change of precision."""
    op = node.op
    if node.category in ("other", "call"):
        return FloatForm(op, node.inputs)
    if op in ("Cast", "CastLike", "Dropout", "Identity"):
        return FloatForm(op, node.inputs[:1], "keeps")
    if op in ("QuantizeLinear", "DynamicQuantizeLinear"):
        return FloatForm(op, node.inputs[:1], "encodes")
    if op == "DequantizeLinear":
        return FloatForm(op, node.inputs[:1], "decodes")
    if op == "Mul":
        for value in node.inputs:
            if _is_unscaled_product(value):
                return FloatForm(op, [value], "decodes")
    if op == "Add" and _adds_convolution_bias(node):
        return FloatForm(op, node.inputs[:1], "decodes")
    if op == "QLinearConcat":
        # After the output's scale and zero point, each tensor is followed by its own.
        return FloatForm("Concat", node.inputs[2::3])
    if op in _FLOAT_FORMS:
        float_op, positions = _FLOAT_FORMS[op]
        return FloatForm(float_op, [operand(node, position) for position in positions])
    return FloatForm(op, node.inputs)


def activation_scale(value: Value) -> ScaleAndZeroPoint | None:
    """The scale and zero point of a quantized activation. None unless they are stored single numbers."""
    node = value.producer
    for _ in range(_MAX_DATA_MOVES):
        if node is None or node.op not in DATA_MOVING_OPS:
            break
        source = operand(node, 0)
        if source is None:
            break
        node = source.producer
    if node is None or node.op not in OUTPUT_SCALE_POSITIONS:
        return None
    position = OUTPUT_SCALE_POSITIONS[node.op]
    scale = operand(node, position)
    zero_point = operand(node, position + 1)
    if scale is None or not _is_stored_scalar(scale):
        return None
    if zero_point is not None and not _is_stored_scalar(zero_point):
        return None
    return scale, zero_point


def weight_scale(node: Node, codes: Value) -> ScaleAndZeroPoint | None:
    """The scale and zero point of a quantized weight that the node reads without dequantizing it."""
    position = node.inputs.index(codes)
    if node.op in ("DynamicQuantizeMatMul", "QGemm") or node.op.startswith("QLinear"):
        if position > 3:  # a bias has no scale of its own
            return None
        return _scale_and_zero_point(node, position + 1)
    consumers = node.writes()[0].consumers
    if node.op in INTEGER_PRODUCTS:
        for factor in _scale_factors(consumers):
            if factor.is_stored:
                return factor, operand(node, 3)
        return None
    for consumer in consumers:
        if consumer.op == "DequantizeLinear":
            return _scale_and_zero_point(consumer, 1)
    return None


def _scale_and_zero_point(node: Node, scale_position: int) -> ScaleAndZeroPoint | None:
    scale = operand(node, scale_position)
    if scale is None:
        return None
    return scale, operand(node, scale_position + 1)


def _scale_factors(casts: list[Node]) -> Iterator[Value]:
    """The values that may be scales in `Mul(Cast(integer product), Mul(input scale, weight scale))`."""
    multiplications = [mul for cast in casts for output in cast.writes() for mul in output.consumers]
    for mul in multiplications:
        for value in mul.reads():
            if value.producer is not None:
                yield from value.producer.reads()


def _is_stored_scalar(value: Value) -> bool:
    literal = value.graph.dialect.literal(value)
    return literal is not None and literal.size == 1


def _is_unscaled_product(value: Value | None) -> bool:
    """Whether the value is the result of an integer product, cast to floats and not yet scaled."""
    if value is None or value.producer is None or value.producer.op != "Cast":
        return False
    sums = operand(value.producer, 0)
    return sums is not None and sums.producer is not None and sums.producer.op in INTEGER_PRODUCTS


def _adds_convolution_bias(add: Node) -> bool:
    """Whether an Add applies the bias of a Conv that became a ConvInteger.

    That has no bias input, so the bias is reshaped and added once the sums are scaled.
    """
    scaled = operand(add, 0)
    bias = operand(add, 1)
    if scaled is None or bias is None:
        return False
    mul = scaled.producer
    reshape = bias.producer
    if mul is None or reshape is None or mul.op != "Mul" or reshape.op != "Reshape":
        return False
    return any(map(_is_unscaled_product, mul.inputs)) and all(value.is_stored for value in reshape.reads())
