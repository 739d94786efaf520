"""The edits that are meant to change the results."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opscope.analysis.names import unique_labels
from opscope.base.errors import OpscopeError, quote_names
from opscope.graph.dtypes import is_float, is_integer, numpy_dtype
from opscope.graph.model import Model, Node, Value
from opscope.graph.types import ValueType, format_shape
from opscope.onnx_edit.passes import nodes
from opscope.runtime.inputs.conform import conform
from opscope.tools.edit.editor import Editor, all_nodes
from opscope.tools.edit.request import find_nodes, find_values
from opscope.tools.edit.result import EditChange


def set_attributes(editor: Editor, by_node: Mapping[str, Mapping[str, nodes.Setting]]) -> None:
    """Set or remove attributes."""
    settings = [
        (node, name, setting)
        for pattern, attributes in by_node.items()
        for node in find_nodes(editor.model, pattern)
        for name, setting in attributes.items()
    ]
    labels = unique_labels(editor.model, list(dict.fromkeys(node for node, _, _ in settings)))
    words = dict.fromkeys(
        f"removed {name}" if setting is None else f"{name}={setting}" for _, name, setting in settings
    )
    change = EditChange("set_attribute", f"{', '.join(words)} in {quote_names(labels, 3)}", labels)
    editor.add_with_new_shapes(nodes.with_attributes(editor.model, settings), change)


def bypass(editor: Editor, source: Model, patterns: Sequence[str]) -> None:
    """Take nodes out. They are looked up in `source`, as an id such as `Conv#12` changes with each step."""
    places = {_place_of(node) for pattern in patterns for node in find_nodes(source, pattern)}
    found = [node for node in all_nodes(editor.model) if _place_of(node) in places]
    labels = unique_labels(editor.model, found)
    change = EditChange("bypass", quote_names(labels, 3), labels)
    editor.add_with_new_shapes(nodes.bypassed(editor.model, found), change)


def replace_weights(editor: Editor, by_name: Mapping[str, NDArray[Any]]) -> None:
    """Give weights or constants other values, in the type that they have."""
    arrays = {
        value: _as_weight(editor, value, array)
        for pattern, array in by_name.items()
        for value in find_values(editor.model, pattern)
    }
    names = [value.name for value in arrays]
    change = EditChange("replace_weight", quote_names(names, 3), names)
    editor.add_with_new_shapes(nodes.with_weights(editor.model, arrays, editor.folder), change)


def bound(editor: Editor, limits: Mapping[str, float]) -> None:
    """Limit tensors' values. `*` stands for all that set a size and have no bound."""
    bounds = dict(_bounds(editor, limits))
    words = ", ".join(f"'{value.name}' to at most {limit}" for value, limit in bounds.items())
    change = EditChange("bound", words, [value.name for value in bounds])
    editor.add(nodes.with_bounds(editor.model, bounds), change, "changes")


def _place_of(node: Node) -> tuple[str, ...]:
    return node.graph.path, *(value.name for value in node.writes())


def _as_weight(editor: Editor, value: Value, array: NDArray[Any]) -> NDArray[Any]:
    stored = value.graph.dialect.literal(value)
    if stored is None or stored.dtype == "string":
        raise OpscopeError(f"'{value.name}' is not a weight or a constant of numbers")

    def warn(message: str) -> None:
        editor.warn(message.replace("input", "weight", 1))

    try:
        converted: NDArray[Any] = conform(array, ValueType(stored.dtype), value.name, warn)
    except OpscopeError as error:
        raise OpscopeError(str(error).replace("input", "weight", 1)) from None
    if converted.shape != stored.shape:
        editor.warn(
            f"'{value.name}' was {format_shape(stored.shape)}, and is now {format_shape(converted.shape)}"
        )
    return converted


def _bounds(editor: Editor, limits: Mapping[str, float]) -> Iterator[tuple[Value, NDArray[Any]]]:
    model = editor.model
    types = model.dialect.infer_types(model, {})
    causes = {
        size.cause.name: size.cause for size in model.dialect.data_dependent_sizes(model) if not size.bounded
    }
    for pattern, limit in limits.items():
        if pattern == "*" and not causes:
            raise OpscopeError("the model has no size without a bound")
        for value in causes.values() if pattern == "*" else find_values(model, pattern):
            dtype = types.of(value).dtype
            if not (is_float(dtype) or is_integer(dtype)) or not value.consumers:
                raise OpscopeError(f"'{value.name}' is not known to be a number that a node reads")
            with np.errstate(all="ignore"):
                bound = np.array(limit, np.float64).astype(numpy_dtype(dtype or ""))
            if is_integer(dtype) and bound != limit:
                raise OpscopeError(f"'{value.name}' is {dtype}, which cannot hold the bound {limit}")
            yield value, bound
