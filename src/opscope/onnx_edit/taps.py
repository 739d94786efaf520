"""Taps: extra inputs through which a model's inner tensors can be changed from one run to the next."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opscope.formats.onnx.schema import Proto
from opscope.formats.onnx.types import write_type
from opscope.graph.dtypes import is_float
from opscope.graph.types import ValueType
from opscope.onnx_edit.editing import (
    FIRST_OPSET_WITH_WHERE,
    cast_node,
    insert_nodes_after,
    new_node,
    opset_of,
)

TapInputs = tuple[str, str | None]
"""The names of a tap's offset input and, if it has one, of its mask input."""

_OFFSET_TYPES = {
    **{dtype: dtype for dtype in ("bool", "float32", "float64", "int32", "int64")},
    **dict.fromkeys(("float16", "bfloat16"), "float32"),
    **dict.fromkeys(("int8", "uint8", "int16", "uint16"), "int32"),
}
_MIN_OPSET = 7
"""ONNX Runtime has no older Add, nor an older form of anything else that opset 7 changed."""


def offset_type(dtype: str) -> str | None:
    """The type of the offset for a tensor of this type. None if such a tensor cannot be tapped."""
    return _OFFSET_TYPES.get(dtype)


def add_taps(
    model: Proto, dtypes: Mapping[str, str], ranks: Mapping[str, int]
) -> tuple[dict[str, TapInputs], dict[str, NDArray[Any]]]:
    """Give each tensor that is named in `dtypes` an offset input, which is added to it.

    A float tensor also gets a mask input. Where that is true, the offset replaces the tensor's element.
    The inputs of a tensor that is in `ranks` have its rank, and the others any.

    Returns:
        The names of each tensor's new inputs, and for each of those the value that changes nothing.
    """
    has_where = opset_of(model) >= FIRST_OPSET_WITH_WHERE
    for opset in model.opset_import:
        if not opset.domain:
            opset.version = max(opset.version, _MIN_OPSET)

    tap_inputs: dict[str, TapInputs] = {}
    neutral_values: dict[str, NDArray[Any]] = {}

    def add_input(name: str, dtype: str, rank: int | None) -> str:
        shape = None if rank is None else (None,) * rank
        write_type(ValueType(dtype, shape), model.graph.input.add(name=name).type)
        neutral_values[name] = np.zeros((1,) * (rank or 0), dtype)
        return name

    for name, dtype in dtypes.items():
        offset = add_input(f"{name}/opscope.offset", _OFFSET_TYPES[dtype], ranks.get(name))
        mask = None
        if has_where and is_float(dtype):
            mask = add_input(f"{name}/opscope.mask", "bool", ranks.get(name))
        tap_inputs[name] = (offset, mask)

    def make_nodes(source: str, target: str) -> list[Proto]:
        return _tap_nodes(source, target, dtypes[target], tap_inputs[target])

    insert_nodes_after(model.graph, dtypes, make_nodes, tag="tapped")
    return tap_inputs, neutral_values


def _tap_nodes(source: str, target: str, dtype: str, inputs: TapInputs) -> list[Proto]:
    """The nodes that apply one tap's offset and mask."""
    offset, mask = inputs
    needs_cast = _OFFSET_TYPES[dtype] != dtype
    nodes = []
    operand = source
    if needs_cast:
        operand = f"{source}.wide"
        nodes.append(cast_node(source, operand, _OFFSET_TYPES[dtype]))
    shifted = f"{source}.moved"
    nodes.append(new_node("Xor" if dtype == "bool" else "Add", [operand, offset], shifted))
    if mask:
        nodes.append(new_node("Where", [mask, offset, shifted], f"{source}.set"))
    if needs_cast:
        nodes.append(cast_node(nodes[-1].output[0], target, dtype))
    else:
        nodes[-1].output[0] = target
    return nodes
