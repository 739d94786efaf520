"""What the page is told, as JSON. The columns are described in `static/scene.js`."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Collection, Mapping
from typing import Any

from opscope.analysis.scene.boxes import Box, Scene
from opscope.analysis.summary.listing import Filter, Lister
from opscope.analysis.summary.statistics import gather_histogram, gather_statistics, plain_values
from opscope.base.errors import OpscopeError
from opscope.graph.model import Overlay, Types, Value
from opscope.graph.types import ValueType
from opscope.render import numbers
from opscope.render.listing_text import attribute_text
from opscope.render.numbers import Formulas
from opscope.viewer.drawing.box_text import BoxText, compact_shape, parameter_counts
from opscope.viewer.drawing.palette import hue_of

_LONGEST_LITERAL = 8


class Payload:
    def __init__(self, scene: Scene, with_weight_values: bool) -> None:
        self.scene = scene
        self.with_weight_values = with_weight_values
        self.box_numbers = {box: number for number, box in enumerate(scene.boxes)}
        self.values = list(dict.fromkeys(value for box in scene.boxes for value in (*box.reads, *box.writes)))

    def structure(self, texts: Mapping[Box, BoxText], opened: Collection[Box]) -> dict[str, Any]:
        boxes, model = self.scene.boxes, self.scene.model
        number = {value: at for at, value in enumerate(self.values)}
        producers = self.scene.producers
        nodes = sum(len(graph.nodes) for graph in model.graph.walk())
        parameters = parameter_counts(self.scene)[boxes[0]]
        return {
            "title": os.path.basename(model.path or "") or model.graph.name or "model",
            "path": model.path,
            "canCut": model.dialect.is_runnable,
            "facts": numbers.plural(nodes, "node")
            + f" · {numbers.count(parameters)} parameters" * ("weights" not in model.unknown),
            "warnings": model.warnings,
            "open": sorted(self.box_numbers[box] for box in opened),
            "boxes": {
                "kind": [box.kind for box in boxes],
                "parent": [self.box_numbers[box.parent] if box.parent else -1 for box in boxes],
                "title": [texts[box].title for box in boxes],
                "lines": [texts[box].lines for box in boxes],
                "name": [box.name for box in boxes],
                "op": [box.node.op if box.node else "" for box in boxes],
                "hue": [hue_of(box) for box in boxes],
                "colour": {at: texts[box].colour for at, box in enumerate(boxes) if texts[box].colour},
                "tier": [box.tier.value for box in boxes],
                "repeats": [box.repeats for box in boxes],
                "place": [box.node.position if box.node else -1 for box in boxes],
                "node": [node.id if (node := box.call or box.node) else -1 for box in boxes],
                "reads": [[number[value] for value in box.reads] for box in boxes],
                "writes": [[number[value] for value in box.writes] for box in boxes],
            },
            "values": {
                "name": [value.name for value in self.values],
                "producer": [self.box_numbers[producers[v]] if v in producers else -1 for v in self.values],
                "weight": [int(value.weight is not None) for value in self.values],
            },
        }

    def types(self, types: Types) -> dict[str, Any]:
        """For each value a number into `full` and `short`, and the content of short constants."""
        table: dict[ValueType, int] = {}
        numbered, literals = [], {}
        for at, value in enumerate(self.values):
            literal = value.graph.dialect.literal(value) if value.is_stored else None
            numbered.append(table.setdefault(literal.type if literal else types.of(value), len(table)))
            if literal and literal.size <= _LONGEST_LITERAL and (self.with_weight_values or not value.weight):
                try:
                    content = plain_values(literal.head(_LONGEST_LITERAL), literal.dtype)
                except OpscopeError:
                    continue
                literals[at] = numbers.values(content, 0, literal.shape == (), digits=4)
        formulas = Formulas()
        symbols = [dim for held in table for dim in held.shape or () if isinstance(dim, str)]
        named = [symbol for symbol in dict.fromkeys(symbols) if symbol.isidentifier()]
        letters = {symbol: formulas.letter(symbol) for symbol in [*named, *symbols]}
        return {
            "of": numbered,
            "full": [str(held) if held.name or held.shape is not None else "" for held in table],
            "short": [compact_shape(held, letters) if held.is_tensor else held.kind for held in table],
            "legend": formulas.legend(),
            "literals": literals,
        }

    def detail(self, box: Box) -> dict[str, Any]:
        node = box.node
        if node is None:
            return {}
        lister = Lister(Types(), {}, Filter(), True, 16 * self.with_weight_values)
        attributes = {name: attribute_text(held, 64) for name, held in lister.attributes(node)[0].items()}
        found = {
            "attributes": attributes,
            "source": list(node.graph.dialect.source(node)),
            "domain": node.domain,
        }
        return {key: held for key, held in found.items() if held}

    def weight(self, value: Value) -> dict[str, Any]:
        weight = value.weight
        if weight is None:
            raise OpscopeError(f"'{value.name}' is not a weight")
        zeros = max(0, weight.size - weight.stored_size)
        found = gather_statistics(weight.chunks(), weight.dtype, zeros)
        figures = {"min": found.min, "max": found.max, "mean": found.mean}
        counts = {"zeros": found.zeros, "NaN": found.nan, "inf": found.inf}
        return {
            "figures": {key: numbers.number(held, 4) for key, held in figures.items()}
            | {k: f"{n:,}" for k, n in counts.items()},
            "histogram": gather_histogram(weight.chunks(), weight.dtype, found, zeros),
            "first": numbers.values(plain_values(weight.head(8), weight.dtype), weight.size, digits=4),
        }

    def overlay(self, overlay: Overlay) -> dict[str, Any]:
        """By box. JSON has no infinity, so that is a string; null is unknown."""
        homes = {box.node: at for at, box in enumerate(self.scene.boxes) if box.node}
        combine: Callable[[list[float]], float] = max if overlay.rollup == "max" else sum
        values: dict[int, float | None] = {}
        for node, figure in overlay.values.items():
            # A constant has no box of its own, and counts in the first node that reads it.
            users = (user for value in node.writes() for user in value.consumers if user in homes)
            home = homes.get(node if node.category != "constant" else next(users, node))
            if home is not None:
                before = values.get(home)
                values[home] = figure if before is None or figure is None else combine([before, figure])
        written = {
            at: "Infinity" if held is not None and not math.isfinite(held) else held
            for at, held in values.items()
        }
        return {
            "name": overlay.name,
            "rollup": overlay.rollup,
            "unit": overlay.unit,
            "note": overlay.note,
            "values": written,
            "marks": {homes[node]: mark for node, mark in overlay.marks.items() if node in homes},
            "hues": dict(overlay.hues),
            "remarks": {homes[node]: remark for node, remark in overlay.remarks.items() if node in homes},
        }
