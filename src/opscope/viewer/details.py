"""What the side panel asks for about one box or one weight."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

from opscope.analysis.scene.boxes import Box
from opscope.analysis.summary.listing import Filter, Lister
from opscope.analysis.summary.statistics import gather_histogram, gather_statistics, plain_values
from opscope.base.errors import OpscopeError
from opscope.graph.dtypes import BITS
from opscope.graph.model import Node, Types, Value
from opscope.render import numbers
from opscope.render.listing_text import attribute_text

DIGITS = 4
FIRST_ELEMENTS = 8
# How many elements are shown at first of a tensor attribute and of a list, and how many on request.
_FIRST_TENSOR_ELEMENTS, _FIRST_LIST_ELEMENTS = 16, 64
_MAX_ELEMENTS, _MAX_ELEMENTS_IN_A_FILE = 1_000_000, 4096
_MAX_WEIGHT_ELEMENTS = 4096


class Details:
    """Makes the JSON that `static/widgets/panel.js` and `tensor.js` describe."""

    def __init__(self, value_ids: Mapping[Value, int], with_weight_values: bool) -> None:
        self._value_ids = value_ids
        self._with_weight_values = with_weight_values

    def of_box(self, box: Box) -> dict[str, Any]:
        """A node's attributes, operands and source lines. What is empty is left out."""
        node = box.node
        detail: dict[str, Any] = {"outer": self._ids(_from_outside(box))}
        if node is not None:
            input_roles, output_roles = node.graph.dialect.roles(node)
            detail |= {
                "attributes": self._attributes(node, _FIRST_TENSOR_ELEMENTS, _FIRST_LIST_ELEMENTS),
                "source": list(node.graph.dialect.source(node)),
                "domain": node.domain,
                "inputs": self._operands(node.inputs, input_roles),
                "outputs": self._operands(node.outputs, output_roles),
            }
        return {key: item for key, item in detail.items() if item}

    def whole_attributes(self, box: Box) -> dict[str, str]:
        """Those of a node's attributes that `of_box` cuts short."""
        if box.node is None:
            return {}
        limit = _MAX_ELEMENTS if self._with_weight_values else _MAX_ELEMENTS_IN_A_FILE
        short = self._attributes(box.node, _FIRST_TENSOR_ELEMENTS, _FIRST_LIST_ELEMENTS)
        return {
            name: text
            for name, text in self._attributes(box.node, limit, limit).items()
            if text != short[name]
        }

    def of_weight(self, value: Value) -> dict[str, Any]:
        """A weight's statistics, histogram and elements. This reads the whole weight."""
        weight = value.graph.dialect.literal(value)
        if weight is None:
            raise OpscopeError(f"'{value.name}' is not a weight")
        implicit_zeros = max(0, weight.size - weight.stored_size)  # those that a sparse weight leaves out
        statistics = gather_statistics(weight.chunks(), weight.decoded_dtype, implicit_zeros)
        elements = plain_values(weight.head(_MAX_WEIGHT_ELEMENTS), weight.decoded_dtype)
        ends = [statistics.min, statistics.max]
        return {
            "figures": {
                "min": numbers.number(statistics.min, DIGITS),
                "max": numbers.number(statistics.max, DIGITS),
                "mean": numbers.number(statistics.mean, DIGITS),
                "zeros": f"{statistics.zeros:,}",
                "NaN": f"{statistics.nan:,}",
                "inf": f"{statistics.inf:,}",
            },
            "histogram": gather_histogram(weight.chunks(), weight.decoded_dtype, statistics, implicit_zeros),
            "range": [end if end is not None and math.isfinite(end) else 0 for end in ends],
            "elements": numbers.values(elements, weight.size, digits=9),
            "note": f"The first {len(elements):,} of {weight.size:,}:" if len(elements) < weight.size else "",
        }

    def _attributes(self, node: Node, tensor_elements: int, list_elements: int) -> dict[str, str]:
        max_values = tensor_elements if self._with_weight_values else 0
        attributes, _ = Lister(Types(), {}, Filter(), with_attributes=True, max_values=max_values).attributes(
            node
        )
        texts = {name: attribute_text(item, list_elements) for name, item in (attributes or {}).items()}
        # The node's box spells out a type's code, as in `to float32`.
        for part in node.graph.dialect.key_attributes(node).split(" · "):
            name, _, word = part.partition(" ")
            if word in BITS and texts.get(name, "").isdecimal():
                texts[name] += f" ({word})"
        return texts

    def _operands(self, values: Sequence[Value | None], roles: Sequence[str]) -> list[tuple[str, int]]:
        """Each position's role and value, which is -1 if it is omitted. Empty if that adds nothing."""
        if not roles and None not in values:
            return []
        ids = [-1 if value is None else self._value_ids.get(value, -1) for value in values]
        return list(zip([*roles, *[""] * len(values)], ids))

    def _ids(self, values: list[Value]) -> list[int]:
        return [self._value_ids[value] for value in values if value in self._value_ids]


def _from_outside(box: Box) -> list[Value]:
    """The values and weights of enclosing graphs that a node, a loop or a branch reads."""
    if box.node is not None:
        captured = [value for value in box.reads if value.graph is not box.node.graph]
        return list(dict.fromkeys([*captured, *box.node.captures]))
    if box.caption == "graph" and box.parent is not None and box.parent.node is not None:
        read = {value for inner in box.walk() for value in inner.reads}
        return [value for value in box.parent.node.captures if value in read]
    return []
