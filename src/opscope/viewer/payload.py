"""The JSON that the page gets. `static/scene.js` and `static/overlay.js` describe its fields."""

from __future__ import annotations

import math
import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

from opscope.analysis.roles import before_conversions
from opscope.analysis.scene.boxes import Box, Scene
from opscope.analysis.summary.statistics import plain_values
from opscope.base.errors import OpscopeError
from opscope.graph.model import Overlay, Types
from opscope.graph.types import ValueType
from opscope.render import numbers
from opscope.render.numbers import Formulas
from opscope.viewer.details import DIGITS, FIRST_ELEMENTS, Details
from opscope.viewer.drawing.box_text import BoxText, compact_shape, parameter_counts, type_lines
from opscope.viewer.drawing.palette import hue_of
from opscope.viewer.overlays.placing import values_by_box


class Payload:
    """Turns a scene, and facts about it, into JSON data.

    The page knows a box by its index in `scene.boxes`, and a value by its index in `values`. -1 is none.
    """

    def __init__(self, scene: Scene, with_weight_values: bool) -> None:
        values = [value for box in scene.boxes for value in (*box.reads, *box.writes)]
        values += [value for pair in scene.aliases.items() for value in pair]
        values += [value for box in scene.boxes if box.node and box.children for value in box.node.reads()]
        self.values = list(dict.fromkeys(values))
        self.title = os.path.basename(scene.model.path or "") or scene.model.graph.name or "model"
        self._scene = scene
        self._with_weight_values = with_weight_values
        self._box_ids = {box: box_id for box_id, box in enumerate(scene.boxes)}
        self._value_ids = {value: value_id for value_id, value in enumerate(self.values)}
        self.details = Details(self._value_ids, with_weight_values)

    def structure(
        self, texts: Mapping[Box, BoxText], opened: Collection[Box], size_text: str
    ) -> dict[str, Any]:
        """All that the page needs for its first picture."""
        model = self._scene.model
        return {
            "title": self.title,
            "path": model.path,
            "canCut": model.dialect.is_runnable,
            "facts": size_text or self._size_text(),
            "warnings": model.warnings,
            "open": [self._box_ids[box] for box in opened],
            "boxes": self._box_columns(texts),
            "values": self._value_columns(),
        }

    def types(self, types: Types) -> dict[str, Any]:
        """Each value's type, as an index into `full` and `short`, and the content of short constants."""
        type_ids: dict[ValueType, int] = {}
        type_id_by_value = []
        literals, unread = {}, {}
        for value_id, value in enumerate(self.values):
            literal = value.graph.dialect.literal(value) if value.is_stored else None
            value_type = literal.type if literal else types.of(value)
            type_id_by_value.append(type_ids.setdefault(value_type, len(type_ids)))
            if literal is None:
                continue
            if literal.size > FIRST_ELEMENTS:
                unread[value_id] = 1
                continue
            if value.weight and not self._with_weight_values:
                continue
            try:
                elements = plain_values(literal.head(FIRST_ELEMENTS), literal.decoded_dtype)
            except OpscopeError:  # such as external data that is missing
                continue
            is_scalar = literal.shape == ()
            literals[value_id] = numbers.values(elements, len(elements), is_scalar, digits=DIGITS)
        abbreviations, legend = _abbreviate_symbols(type_ids)
        return {
            "of": type_id_by_value,
            "full": [_full_type_text(value_type) for value_type in type_ids],
            "short": [_short_type_text(value_type, abbreviations) for value_type in type_ids],
            "legend": legend,
            "outputLines": {
                box_id: type_lines(box, types)
                for box, box_id in self._box_ids.items()
                if box.kind == "output"
            },
            "literals": literals,
            "unread": unread,
            "madeFrom": self._weights_behind(),
        }

    def overlay(self, overlay: Overlay) -> dict[str, Any]:
        """An overlay by box, where the model's is by node."""
        box_ids = {box.node: box_id for box_id, box in enumerate(self._scene.boxes) if box.node}
        values = values_by_box(self._scene, overlay)
        return {
            "name": overlay.name,
            "rollup": overlay.rollup,
            "unit": overlay.unit,
            "note": overlay.note,
            "values": {self._box_ids[box]: _json_number(number) for box, number in values.items()},
            "marks": {box_ids[node]: mark for node, mark in overlay.marks.items() if node in box_ids},
            "hues": dict(overlay.hues),
            "remarks": {box_ids[node]: text for node, text in overlay.remarks.items() if node in box_ids},
            "comparisons": {
                box_ids[node]: rows for node, rows in overlay.comparisons.items() if node in box_ids
            },
        }

    def _size_text(self) -> str:
        """The model's size for the page's header: `212 nodes · 44.6k parameters`."""
        model = self._scene.model
        noun = "tensor" if "nodes" in model.unknown else "node"
        text = numbers.plural(sum(len(graph.nodes) for graph in model.graph.walk()), noun)
        if "weights" not in model.unknown:
            root = self._scene.boxes[0]
            text += f" · {numbers.count(parameter_counts(self._scene)[root])} parameters"
        return text

    def _box_columns(self, texts: Mapping[Box, BoxText]) -> dict[str, Any]:
        """One list for each property of the boxes, which is far less JSON than an object for each box."""
        boxes = self._scene.boxes
        value_ids = self._value_ids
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
            "argument": dict(self._arguments()),
            "aliases": [[self._value_ids[value] for value in pair] for pair in self._scene.aliases.items()],
        }

    def _weights_behind(self) -> dict[int, int]:
        """For each value that is only another form of a weight, that weight."""
        weights = {}
        for value_id, value in enumerate(self.values):
            source = before_conversions(value)
            if source is not value and source.weight is not None and source in self._value_ids:
                weights[value_id] = self._value_ids[source]
        return weights

    def _arguments(self) -> Iterator[tuple[int, tuple[int, int, int]]]:
        """For each input of a function's body: the call's box, the operand, and its position."""
        for box in self._scene.boxes if self._scene.aliases else ():
            call = box.node
            if call is None or not box.children or (call.callee is None and call.category != "call"):
                continue
            body = call.graph.dialect.instance(call) if call.callee else next(iter(call.subgraphs), None)
            for position, formal in enumerate(body.inputs if body else ()):
                if (actual := self._scene.aliases.get(formal)) is not None:
                    yield self._value_ids[formal], (self._box_ids[box], self._value_ids[actual], position)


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


def _json_number(number: float | None) -> float | str | None:
    """Infinity is a string, as JSON has none."""
    if number is None or math.isnan(number):
        return None
    if math.isinf(number):
        return "Infinity" if number > 0 else "-Infinity"
    return number
