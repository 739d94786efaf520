"""Extra inputs through which a running model's inner tensors can be changed."""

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
    Steps,
    cast_node,
    new_node,
    opset_of,
    pass_through,
)

_OFFSET_TYPES = {dtype: dtype for dtype in ("bool", "float32", "float64", "int32", "int64")}
_OFFSET_TYPES |= dict.fromkeys(("float16", "bfloat16"), "float32")
_OFFSET_TYPES |= dict.fromkeys(("int8", "uint8", "int16", "uint16"), "int32")


def offset_type(dtype: str) -> str | None:
    """The type in which a tensor is changed. None if it cannot be."""
    return _OFFSET_TYPES.get(dtype)


def add_taps(
    model: Proto, dtypes: Mapping[str, str]
) -> tuple[dict[str, tuple[str, str | None]], dict[str, NDArray[Any]]]:
    """Each tensor gets an input that is added to it, and a float one also a mask for where that replaces it.

    Returns the two inputs' names for each tensor, and the values for all inputs that change nothing.
    """
    inlets: dict[str, tuple[str, str | None]] = {}
    idle = {}
    can_replace = opset_of(model) >= FIRST_OPSET_WITH_WHERE
    for opset in model.opset_import:
        if not opset.domain:  # ONNX Runtime has no older Add, nor anything else that opset 7 has changed
            opset.version = max(opset.version, 7)
    for name, dtype in dtypes.items():
        inlets[name] = (
            f"{name}/opscope.offset",
            f"{name}/opscope.mask" if can_replace and is_float(dtype) else None,
        )
        for inlet, held in zip(inlets[name], (_OFFSET_TYPES[dtype], "bool")):
            if inlet:
                write_type(ValueType(held), model.graph.input.add(name=inlet).type)
                idle[inlet] = np.zeros((), held)

    def steps_for(name: str) -> Steps | None:
        def steps(source: str, target: str) -> list[Proto]:
            (offset, mask), dtype = inlets[name], dtypes[name]
            casts = _OFFSET_TYPES[dtype] != dtype
            nodes = [cast_node(source, f"{source}.wide", _OFFSET_TYPES[dtype])] if casts else []
            start = nodes[-1].output[0] if nodes else source
            nodes.append(new_node("Xor" if dtype == "bool" else "Add", [start, offset], f"{source}.moved"))
            if mask:
                nodes.append(new_node("Where", [mask, offset, f"{source}.moved"], f"{source}.set"))
            if casts:
                nodes.append(cast_node(nodes[-1].output[0], target, dtype))
            nodes[-1].output[0] = target
            return nodes

        return steps if name in dtypes else None

    pass_through(model.graph, steps_for, "tapped")
    return inlets, idle
