"""The text on a scene's boxes and edges, the same in every kind of picture."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from opscope.analysis.roles import before_conversions
from opscope.analysis.scene.boxes import Box, Scene
from opscope.analysis.scene.folding import node_counts
from opscope.analysis.scene.rows import is_terminal
from opscope.analysis.summary.module_table import weights_by_node
from opscope.graph.model import Node, Types, Value
from opscope.graph.types import ValueType, is_generated_symbol
from opscope.graph.weights import Weight
from opscope.render import numbers
from opscope.render.terminal import escape_controls, shorten
from opscope.viewer.drawing.captions import group_captions

# Widths are in characters.
_MAX_TITLE_WIDTH = 44
_MAX_LINE_WIDTH = 34
_MAX_GROUP_LINE_WIDTH = 42
_MAX_TYPE_WIDTH = 60
_MAX_WEIGHT_LINES = 3

_NUMBERED_MODULE = re.compile(r".*\d|self|dense")
"""A name that says little about the module, such as `layer.0-3`, `norm1` or `self`."""
_SUM_OR_PRODUCT = re.compile(r" [+-] |\*")


class BoxText(NamedTuple):
    """What is written on one box."""

    title: str
    lines: list[str]
    """The smaller text below the title."""
    colour: str | None = None
    """The fill that the user chose, if any."""


NodeStyle = Callable[[Node], Mapping[str, str]]
"""Gives a node's box another `label`, another `color`, both or neither."""


def box_texts(scene: Scene, style: NodeStyle | None = None) -> dict[Box, BoxText]:
    """The text of every box. Inputs and outputs show the types that the file declares."""
    parameters = parameter_counts(scene)
    nodes = node_counts(scene)
    noun, captions = "tensor", {}
    if "nodes" not in scene.model.unknown:
        noun, captions = "compute node", group_captions(scene)
    texts = {}
    for box in scene.boxes:
        width = _MAX_GROUP_LINE_WIDTH if box.children else _MAX_LINE_WIDTH
        if box.kind == "group":
            lines = _group_lines(
                box, captions.get(box, ""), numbers.plural(nodes[box], noun), parameters[box]
            )
        elif box.node is not None:
            lines = _node_lines(box, box.node)
        elif box.kind == "port":
            lines = []
        else:
            lines = type_lines(box, Types())
            width = _MAX_TYPE_WIDTH
        label, colour = box.label, None
        if style and box.node:
            overrides = style(box.node)
            label, colour = overrides.get("label", label), overrides.get("color")
        title = shorten(escape_controls(label), _MAX_TITLE_WIDTH, keep_end=True)
        texts[box] = BoxText(title, [shorten(escape_controls(line), width) for line in lines], colour)
    return texts


def with_types(texts: Mapping[Box, BoxText], types: Types) -> dict[Box, BoxText]:
    """A copy of the texts in which the inputs and outputs show these types."""
    updated = dict(texts)
    for box, text in texts.items():
        if box.kind in ("input", "output"):
            updated[box] = text._replace(lines=type_lines(box, types))
    return updated


def edge_label(values: Collection[Value], types: Types) -> str:
    """The label for the values on an edge: the shape that they share, scalars aside, or else their number."""
    shapes = {compact_shape(types.of(value)) for value in values}
    if len(shapes) > 1:
        shapes.discard("scalar")
    if len(shapes) == 1:
        return shapes.pop()
    return f"{len(values)} tensors"


def parameter_counts(scene: Scene) -> dict[Box, int]:
    """The number of parameters in each box, with those of all boxes inside it."""
    weights = weights_by_node(scene.model, scene.roles)
    counts = dict.fromkeys(scene.boxes, 0)
    for box in reversed(scene.boxes):
        if box.node is not None and box.node in weights:
            counts[box] += sum(weight.parameters for weight in weights[box.node])
        if box.parent is not None:
            counts[box.parent] += counts[box]
    return counts


def compact_shape(value_type: ValueType, abbreviations: Mapping[str, str] | None = None) -> str:
    """A shape as `batch×3×?` or `scalar`. Empty if the value is no tensor, or its rank is unknown.

    `abbreviations` gives shorter names for symbolic dimensions.
    """
    if not value_type.is_tensor or value_type.shape is None:
        return ""
    names = abbreviations or {}
    dims = ["?" if dim is None else names.get(str(dim), str(dim)) for dim in value_type.shape]
    if len(dims) > 1:
        dims = [f"({dim})" if _SUM_OR_PRODUCT.search(dim) else dim for dim in dims]
    return "×".join(dims) or "scalar"


def type_lines(box: Box, types: Types) -> list[str]:
    """The line with an input's or output's type, or no line if that is unknown."""
    value = (box.writes or box.reads)[0]
    value_type = types.of(value)
    if not value_type.name:
        return []
    if box.kind == "output" and value_type.shape:
        shape = tuple(None if is_generated_symbol(dim) else dim for dim in value_type.shape)
        value_type = replace(value_type, shape=shape)
    line = f"{value_type.name} {compact_shape(value_type)}".rstrip()
    return [shorten(escape_controls(line), _MAX_TYPE_WIDTH)]


def _node_lines(box: Box, node: Node) -> list[str]:
    """A node's caption, the shapes of its weights, and its key attributes."""
    lines = []
    if box.caption and box.caption != box.label:
        lines.append(box.caption)
    weights = []
    # A quantized layer's bias is int32.
    size_dtypes = ("int64",) if node.category == "layer" else ("int64", "int32")
    for value in node.reads():  # not the box's, which include the nodes that must run first
        weight = before_conversions(value).weight
        if weight is None or weight.size <= 1:
            continue
        # Short lists of integers are sizes and axes, which the edges' shapes tell better.
        if weight.dtype not in size_dtypes or weight.size > 8:
            weights.append(weight)
    if weights:
        lines += _weight_lines(weights)
    if attributes := node.graph.dialect.key_attributes(node):
        lines.append(attributes)
    return lines


def _weight_lines(weights: Sequence[Weight]) -> list[str]:
    """The weights' shapes in angle brackets: on one line if they fit, or else one to a line."""
    shapes = []
    for weight in weights:
        shape = compact_shape(weight.type)
        if weight.dtype != "float32":
            shape += f" {weight.dtype}"
        shapes.append(shape)
    if len(shapes) >= 3 and len(set(shapes)) == 1:
        line = f"{len(shapes)} weights ⟨{shapes[0]}⟩"
    else:
        line = f"⟨{', '.join(shapes)}⟩"
    if len(line) < _MAX_LINE_WIDTH:
        return [line]
    lines = [f"⟨{shape}⟩" for shape in shapes]
    if len(lines) > _MAX_WEIGHT_LINES:
        shown = _MAX_WEIGHT_LINES - 1
        lines[shown:] = [f"and {len(lines) - shown} more weights"]
    return lines


def _group_lines(group: Box, work: str, size: str, parameter_count: int) -> list[str]:
    """What a group is, and its size."""
    if group.parent is not None and is_terminal(group):
        kinds = f"{group.walk()[-1].kind}s"
        if group.label == kinds:  # the title says that already
            return [", ".join(child.label for child in group.children)]
        return [kinds]
    lines = []
    if group.caption not in ("", "graph"):
        lines.append(group.caption)
    if summary := " · ".join(_module_names(group)) or work:
        lines.append(summary)
    if parameter_count:
        size += f" · {numbers.count(parameter_count)} params"
    lines.append(size)
    return lines


def _module_names(group: Box) -> list[str]:
    """The names of a group's modules, if they are few, and say more than its operators do."""
    if group.repeats > 1:  # one block stands for the whole stack
        group = next((child for child in group.shown() if child.children), group)
    parts = [part for child in group.shown() for part in (child.shown() if child.is_made_up else [child])]
    names = list(dict.fromkeys(part.label for part in parts if part.children and not part.is_made_up))
    is_telling = len(names) >= 2 and not any(map(_NUMBERED_MODULE.fullmatch, names))
    return names if is_telling and len(" · ".join(names)) <= _MAX_GROUP_LINE_WIDTH else []
