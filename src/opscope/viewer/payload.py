"""The JSON that the page gets. `static/scene.js` and `static/overlay.js` describe its fields."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

from opscope.analysis.scene.boxes import Box, Scene
from opscope.analysis.summary.listing import Filter, Lister
from opscope.analysis.summary.statistics import gather_histogram, gather_statistics, plain_values
from opscope.base.errors import OpscopeError
from opscope.graph.model import Node, Overlay, Types, Value
from opscope.graph.types import ValueType
from opscope.render import numbers
from opscope.render.listing_text import attribute_text
from opscope.render.numbers import Formulas
from opscope.viewer.drawing.box_text import BoxText, compact_shape, parameter_counts
from opscope.viewer.drawing.palette import hue_of

# How many elements are shown of a constant or weight, of a tensor attribute, and of a list attribute.
_MAX_LITERAL_ELEMENTS = 8
_MAX_TENSOR_ATTRIBUTE_ELEMENTS = 16
_MAX_LIST_ATTRIBUTE_ELEMENTS = 64
_DIGITS = 4


class Payload:
    """Turns a scene, and facts about it, into JSON data.

    The page knows a box by its index in `scene.boxes`, and a value by its index in `values`. -1 is none.
    """

    def __init__(self, scene: Scene, with_weight_values: bool) -> None:
        self.values = list(dict.fromkeys(value for box in scene.boxes for value in (*box.reads, *box.writes)))
        self._scene = scene
        self._with_weight_values = with_weight_values
        self._box_ids = {box: box_id for box_id, box in enumerate(scene.boxes)}
        max_values = _MAX_TENSOR_ATTRIBUTE_ELEMENTS if with_weight_values else 0
        self._lister = Lister(Types(), {}, Filter(), with_attributes=True, max_values=max_values)

    def structure(self, texts: Mapping[Box, BoxText], opened: Collection[Box]) -> dict[str, Any]:
        """All that the page needs for its first picture."""
        model = self._scene.model
        return {
            "title": os.path.basename(model.path or "") or model.graph.name or "model",
            "path": model.path,
            "canCut": model.dialect.is_runnable,
            "facts": self._size_text(),
            "warnings": model.warnings,
            "open": sorted(self._box_ids[box] for box in opened),
            "boxes": self._box_columns(texts),
            "values": self._value_columns(),
        }

    def types(self, types: Types) -> dict[str, Any]:
        """Each value's type, as an index into `full` and `short`, and the content of short constants."""
        type_ids: dict[ValueType, int] = {}
        type_id_by_value = []
        literals = {}
        for value_id, value in enumerate(self.values):
            literal = value.graph.dialect.literal(value) if value.is_stored else None
            value_type = literal.type if literal else types.of(value)
            type_id_by_value.append(type_ids.setdefault(value_type, len(type_ids)))
            if literal is None or literal.size > _MAX_LITERAL_ELEMENTS:
                continue
            if value.weight and not self._with_weight_values:
                continue
            try:
                elements = plain_values(literal.head(_MAX_LITERAL_ELEMENTS), literal.dtype)
            except OpscopeError:  # such as external data that is missing
                continue
            is_scalar = literal.shape == ()
            literals[value_id] = numbers.values(elements, len(elements), is_scalar, digits=_DIGITS)
        abbreviations, legend = _abbreviate_symbols(type_ids)
        return {
            "of": type_id_by_value,
            "full": [_full_type_text(value_type) for value_type in type_ids],
            "short": [_short_type_text(value_type, abbreviations) for value_type in type_ids],
            "legend": legend,
            "literals": literals,
        }

    def detail(self, box: Box) -> dict[str, Any]:
        """A node's attributes, source lines and domain, for the side panel. What is empty is left out."""
        node = box.node
        if node is None:
            return {}
        detail: dict[str, Any] = {}
        attributes, _ = self._lister.attributes(node)
        if attributes:
            detail["attributes"] = {
                name: attribute_text(attribute, _MAX_LIST_ATTRIBUTE_ELEMENTS)
                for name, attribute in attributes.items()
            }
        source = node.graph.dialect.source(node)
        if source:
            detail["source"] = list(source)
        if node.domain:
            detail["domain"] = node.domain
        return detail

    def weight(self, value: Value) -> dict[str, Any]:
        """A weight's statistics, histogram and first elements. This reads the whole weight."""
        weight = value.weight
        if weight is None:
            raise OpscopeError(f"'{value.name}' is not a weight")
        implicit_zeros = max(0, weight.size - weight.stored_size)  # those that a sparse weight leaves out
        statistics = gather_statistics(weight.chunks(), weight.dtype, implicit_zeros)
        histogram = gather_histogram(weight.chunks(), weight.dtype, statistics, implicit_zeros)
        first_elements = plain_values(weight.head(_MAX_LITERAL_ELEMENTS), weight.dtype)
        return {
            "figures": {
                "min": numbers.number(statistics.min, _DIGITS),
                "max": numbers.number(statistics.max, _DIGITS),
                "mean": numbers.number(statistics.mean, _DIGITS),
                "zeros": f"{statistics.zeros:,}",
                "NaN": f"{statistics.nan:,}",
                "inf": f"{statistics.inf:,}",
            },
            "histogram": histogram,
            "first": numbers.values(first_elements, weight.size, digits=_DIGITS),
        }

    def overlay(self, overlay: Overlay) -> dict[str, Any]:
        """An overlay by box, where the model's is by node."""
        box_ids = {box.node: box_id for box_id, box in enumerate(self._scene.boxes) if box.node}
        return {
            "name": overlay.name,
            "rollup": overlay.rollup,
            "unit": overlay.unit,
            "note": overlay.note,
            "values": _overlay_values(overlay, box_ids),
            "marks": {box_ids[node]: mark for node, mark in overlay.marks.items() if node in box_ids},
            "hues": dict(overlay.hues),
            "remarks": {box_ids[node]: text for node, text in overlay.remarks.items() if node in box_ids},
        }

    def _size_text(self) -> str:
        """The model's size for the page's header: `212 nodes · 44.6k parameters`."""
        model = self._scene.model
        text = numbers.plural(sum(len(graph.nodes) for graph in model.graph.walk()), "node")
        if "weights" not in model.unknown:
            root = self._scene.boxes[0]
            text += f" · {numbers.count(parameter_counts(self._scene)[root])} parameters"
        return text

    def _box_columns(self, texts: Mapping[Box, BoxText]) -> dict[str, Any]:
        """One list for each property of the boxes, which is far less JSON than an object for each box."""
        boxes = self._scene.boxes
        value_ids = {value: value_id for value_id, value in enumerate(self.values)}
        model_nodes = [box.call or box.node for box in boxes]
        return {
            "kind": [box.kind for box in boxes],
            "parent": [self._box_ids[box.parent] if box.parent else -1 for box in boxes],
            "title": [texts[box].title for box in boxes],
            "lines": [texts[box].lines for box in boxes],
            "name": [box.name for box in boxes],
            "op": [box.node.op if box.node else "" for box in boxes],
            "hue": [hue_of(box) for box in boxes],
            "colour": {box_id: texts[box].colour for box_id, box in enumerate(boxes) if texts[box].colour},
            "tier": [box.tier.value for box in boxes],
            "repeats": [box.repeats for box in boxes],
            "place": [box.node.position if box.node else -1 for box in boxes],
            "node": [node.id if node else -1 for node in model_nodes],
            "reads": [[value_ids[value] for value in box.reads] for box in boxes],
            "writes": [[value_ids[value] for value in box.writes] for box in boxes],
        }

    def _value_columns(self) -> dict[str, Any]:
        producers = self._scene.producers
        return {
            "name": [value.name for value in self.values],
            "producer": [
                self._box_ids[producers[value]] if value in producers else -1 for value in self.values
            ],
            "weight": [int(value.weight is not None) for value in self.values],
        }


def _abbreviate_symbols(value_types: Iterable[ValueType]) -> tuple[dict[str, str], list[str]]:
    """A letter for each symbolic dimension of these types, and lines that explain the letters."""
    symbols = [dim for value_type in value_types for dim in value_type.shape or () if isinstance(dim, str)]
    # Plain names choose before formulas do, so that they can get their own initials.
    names = [symbol for symbol in dict.fromkeys(symbols) if symbol.isidentifier()]
    formulas = Formulas()
    letters = {symbol: formulas.letter(symbol) for symbol in [*names, *symbols]}
    return letters, formulas.legend()


def _full_type_text(value_type: ValueType) -> str:
    """A type as the side panel shows it. Empty if nothing is known."""
    if value_type.name or value_type.shape is not None:
        return str(value_type)
    return ""


def _short_type_text(value_type: ValueType, abbreviations: Mapping[str, str]) -> str:
    """A type as an edge shows it."""
    if value_type.is_tensor:
        return compact_shape(value_type, abbreviations)
    return value_type.kind


def _overlay_values(overlay: Overlay, box_ids: Mapping[Node, int]) -> dict[int, float | str | None]:
    """The overlay's value for each box. None is unknown, and infinity is a string, as JSON has none."""
    combine: Callable[[list[float]], float] = max if overlay.rollup == "max" else sum
    totals: dict[int, float | None] = {}
    for node, number in overlay.values.items():
        if node.category == "constant":
            # A constant has no box of its own, and counts in the first node that reads it.
            consumers = [consumer for value in node.writes() for consumer in value.consumers]
            node = next((consumer for consumer in consumers if consumer in box_ids), node)
        box_id = box_ids.get(node)
        if box_id is None:
            continue
        total = totals.get(box_id)
        if total is None or number is None:
            totals[box_id] = number
        else:
            totals[box_id] = combine([total, number])
    values: dict[int, float | str | None] = dict(totals)
    for box_id, total in totals.items():
        if total is not None and not math.isfinite(total):
            values[box_id] = "Infinity"
    return values
