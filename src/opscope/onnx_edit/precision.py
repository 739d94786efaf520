"""Computing in float32 while rounding as a 16-bit type would.

ONNX Runtime's CPU provider drops the conversions between float16 nodes, and with them any overflow.
A Cast down and up again that the model itself asks for is kept.
"""

from __future__ import annotations

from collections.abc import Container, Mapping

from opscope.formats.onnx.attributes import FLOAT
from opscope.formats.onnx.schema import Proto, is_function
from opscope.formats.onnx.types import CODES
from opscope.onnx_edit.editing import (
    FIRST_OPSET_WITH_WHERE,
    Steps,
    cast_node,
    graphs_of,
    new_node,
    opset_of,
    pass_through,
    rename_tensors,
    scalar_node,
    weights_of,
)

LARGEST = {"float16": 65504.0, "bfloat16": 3.3895313892515355e38}
NARROW_CODES = frozenset(CODES[dtype] for dtype in LARGEST)
_FLOAT32_CODE = CODES["float32"]
_FIRST_OPSET_WITH_BFLOAT16 = 13
_FIRST_OPSET_WITH_CLIP_OPERANDS = 11


def widen(model: Proto) -> None:
    """Makes every 16-bit float tensor a float32 one. Only the model's inputs stay, and are cast at once."""
    weights = {tensor.name for tensor in weights_of(model.graph)}
    narrow = [
        (info, info.type.tensor_type.elem_type)
        for info in model.graph.input
        if info.type.tensor_type.elem_type in NARROW_CODES and info.name not in weights
    ]
    for graph in graphs_of(model):
        _widen_graph(graph)
    widened = {info.name: f"{info.name}/opscope.wide" for info, _ in narrow}
    if widened:
        rename_tensors(model.graph, lambda name: widened.get(name, name))
    for (info, code), (name, wide) in zip(narrow, widened.items()):
        info.name, info.type.tensor_type.elem_type = name, code
        model.graph.node.insert(0, cast_node(name, wide, "float32"))


def round_tensors(model: Proto, dtypes: Mapping[str, str], constants: Container[str]) -> None:
    """Rounds float32 tensors, by name. `constants` are held to the type's range first, as converters do."""
    opset = opset_of(model)

    def steps_for(name: str) -> Steps | None:
        def steps(source: str, target: str) -> list[Proto]:
            dtype = dtypes[name]
            nodes = _clamp(source, LARGEST[dtype], opset) if name in constants else []
            start = nodes[-1].output[0] if nodes else source
            if dtype == "bfloat16" and opset < _FIRST_OPSET_WITH_BFLOAT16:
                return nodes + _keep_eight_bits(start, target, opset)
            return [
                *nodes,
                cast_node(start, f"{start}.16", dtype),
                cast_node(f"{start}.16", target, "float32"),
            ]

        return steps if name in dtypes else None

    for graph in graphs_of(model):
        if not is_function(graph):
            pass_through(graph, steps_for, "rounded")


def _widen_graph(graph: Proto) -> None:
    stored = {tensor.name for tensor in weights_of(graph) if tensor.data_type in NARROW_CODES}
    ends = [] if is_function(graph) else [*graph.input, *graph.output]
    listed = [info for info in ends[: len(graph.input)] if info.name in stored]
    for info in (*ends, *graph.value_info):
        held = info.type
        while (kind := held.WhichOneof("value")) in ("sequence_type", "optional_type"):
            held = getattr(held, kind).elem_type
        if held.tensor_type.elem_type in NARROW_CODES and not any(info is other for other in listed):
            held.tensor_type.elem_type = _FLOAT32_CODE
    for node in graph.node:
        for item in node.attribute:
            if item.name in ("to", "dtype", "output_dtype") and item.i in NARROW_CODES:
                item.i = _FLOAT32_CODE
            elif item.name == "value" and item.t.data_type in NARROW_CODES:
                stored.add(node.output[0])

    def steps(source: str, target: str) -> list[Proto]:
        return [cast_node(source, target, "float32")]

    pass_through(graph, lambda name: steps if name in stored else None, "narrow")


def _clamp(source: str, largest: float, opset: int) -> list[Proto]:
    clip = new_node("Clip", [source], f"{source}.within")
    bounds = {"min": -largest, "max": largest}
    if opset < _FIRST_OPSET_WITH_CLIP_OPERANDS:
        for name, bound in bounds.items():
            clip.attribute.add(name=name, type=FLOAT, f=bound)
        return [clip]
    clip.input.extend(f"{source}.{name}" for name in bounds)
    return [*(scalar_node(bound, f"{source}.{name}") for name, bound in bounds.items()), clip]


def _keep_eight_bits(source: str, target: str, opset: int) -> list[Proto]:
    """Veltkamp's splitting, in float64, leaves the leading bits. It makes NaN of inf, which is put back."""
    wide, factor, scaled, rest, high, back, lost = (f"{source}.{step}" for step in range(7))
    nodes = [
        cast_node(source, wide, "float64"),
        scalar_node(2.0 ** (53 - 8) + 1, factor, "float64"),
        new_node("Mul", [wide, factor], scaled),
        new_node("Sub", [scaled, wide], rest),
        new_node("Sub", [scaled, rest], high),
    ]
    if opset < FIRST_OPSET_WITH_WHERE:
        return [*nodes, cast_node(high, target, "float32")]
    restored = [new_node("IsNaN", [back], lost), new_node("Where", [lost, source, back], target)]
    return [*nodes, cast_node(high, back, "float32"), *restored]
