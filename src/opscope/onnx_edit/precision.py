"""Changing a model so that it computes in float32 but rounds as a 16-bit type would.

ONNX Runtime's CPU provider drops the conversions between float16 nodes, and with them any overflow.
It does keep a Cast down and up again that the model itself asks for.
"""

from __future__ import annotations

import math
from collections.abc import Container, Mapping

from opscope.formats.onnx.attributes import FLOAT
from opscope.formats.onnx.schema import Proto, is_function
from opscope.formats.onnx.types import CODES
from opscope.graph.dtypes import MAX_FINITE_16_BIT
from opscope.onnx_edit.editing import (
    FIRST_OPSET_WITH_WHERE,
    cast_node,
    graphs_of,
    initializers_of,
    insert_nodes_after,
    new_node,
    opset_of,
    rename_tensors,
    scalar_node,
)

NARROW_CODES = frozenset(CODES[dtype] for dtype in MAX_FINITE_16_BIT)
"""ONNX's `data_type` numbers for the 16-bit float types."""

_FLOAT32_CODE = CODES["float32"]
_FIRST_OPSET_WITH_BFLOAT16 = 13
_FIRST_OPSET_WITH_CLIP_OPERANDS = 11
_VELTKAMP_FACTOR = 2.0 ** (53 - 8) + 1
"""Splits float64's 53 significant bits after the 8 that bfloat16 has."""


def widen_to_float32(model: Proto) -> None:
    """Turn every 16-bit float tensor into a float32 one. The model's inputs keep their type, and are cast."""
    initializer_names = {tensor.name for tensor in initializers_of(model.graph)}
    narrow_inputs = [
        (info, info.type.tensor_type.elem_type)
        for info in model.graph.input
        if info.type.tensor_type.elem_type in NARROW_CODES and info.name not in initializer_names
    ]
    for graph in graphs_of(model):
        _widen_graph(graph)
    if not narrow_inputs:
        return
    wide_names = {info.name: f"{info.name}/opscope.wide" for info, _ in narrow_inputs}
    rename_tensors(model.graph, lambda name: wide_names.get(name, name))
    # That has renamed and widened the inputs too, so they are set back.
    for (info, elem_type), (name, wide_name) in zip(narrow_inputs, wide_names.items()):
        info.name = name
        info.type.tensor_type.elem_type = elem_type
        model.graph.node.insert(0, cast_node(name, wide_name, "float32"))


def round_tensors(model: Proto, dtypes: Mapping[str, str], constants: Container[str]) -> None:
    """Round each float32 tensor that is named in `dtypes` to that 16-bit type. It stays float32.

    Those in `constants` are first clipped to the type's range, as converters do.
    """
    opset = opset_of(model)

    def make_nodes(source: str, target: str) -> list[Proto]:
        dtype = dtypes[target]
        nodes = []
        if target in constants:
            limit = MAX_FINITE_16_BIT[dtype]
            nodes = clip_nodes(source, -limit, limit, opset, f"{source}.within")
            source = nodes[-1].output[0]
        if dtype == "bfloat16" and opset < _FIRST_OPSET_WITH_BFLOAT16:
            return nodes + _emulate_bfloat16(source, target, opset)
        narrow = f"{source}.16"
        return [*nodes, cast_node(source, narrow, dtype), cast_node(narrow, target, "float32")]

    for graph in graphs_of(model):
        if not is_function(graph):
            insert_nodes_after(graph, dtypes, make_nodes, tag="rounded")


def _widen_graph(graph: Proto) -> None:
    """Widen the types that one graph declares or asks for. Stored tensors stay 16-bit, and are cast."""
    narrow_constants = {tensor.name for tensor in initializers_of(graph) if tensor.data_type in NARROW_CODES}
    if not is_function(graph):
        for info in graph.input:
            if info.name not in narrow_constants:
                _widen_type(info.type)
        for info in graph.output:
            _widen_type(info.type)
    for info in graph.value_info:
        _widen_type(info.type)
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.name in ("to", "dtype", "output_dtype") and attribute.i in NARROW_CODES:
                attribute.i = _FLOAT32_CODE
            elif attribute.name == "value" and attribute.t.data_type in NARROW_CODES:
                narrow_constants.add(node.output[0])

    def make_nodes(source: str, target: str) -> list[Proto]:
        return [cast_node(source, target, "float32")]

    insert_nodes_after(graph, narrow_constants, make_nodes, tag="narrow")


def _widen_type(type_proto: Proto) -> None:
    """Widen a tensor type, or the one inside a sequence or optional."""
    while (kind := type_proto.WhichOneof("value")) in ("sequence_type", "optional_type"):
        type_proto = getattr(type_proto, kind).elem_type
    if type_proto.tensor_type.elem_type in NARROW_CODES:
        type_proto.tensor_type.elem_type = _FLOAT32_CODE


def clip_nodes(source: str, low: float, high: float, opset: int, output: str) -> list[Proto]:
    """Nodes that clip a float32 tensor. The last one has the result."""
    if (low, high) == (0, math.inf):
        return [new_node("Relu", [source], output)]
    clip = new_node("Clip", [source], output)
    nodes = []
    for name, bound in (("min", low), ("max", high)):
        if opset < _FIRST_OPSET_WITH_CLIP_OPERANDS:
            clip.attribute.add(name=name, type=FLOAT, f=bound)
        else:
            nodes.append(scalar_node(bound, f"{output}.{name}"))
            clip.input.append(f"{output}.{name}")
    return [*nodes, clip]


def _emulate_bfloat16(source: str, target: str, opset: int) -> list[Proto]:
    """Nodes that round to bfloat16's precision without that type, by Veltkamp's splitting in float64."""
    wide, factor, scaled, difference, leading_bits, rounded, is_nan = (f"{source}.{i}" for i in range(7))
    nodes = [
        cast_node(source, wide, "float64"),
        scalar_node(_VELTKAMP_FACTOR, factor, "float64"),
        new_node("Mul", [wide, factor], scaled),
        new_node("Sub", [scaled, wide], difference),
        new_node("Sub", [scaled, difference], leading_bits),
    ]
    if opset < FIRST_OPSET_WITH_WHERE:
        return [*nodes, cast_node(leading_bits, target, "float32")]
    # The splitting turns infinities into NaN, so they are put back.
    return [
        *nodes,
        cast_node(leading_bits, rounded, "float32"),
        new_node("IsNaN", [rounded], is_nan),
        new_node("Where", [is_nan, source, rounded], target),
    ]
