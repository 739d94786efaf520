"""The nodes that must stay in float32, because 16 bits cannot hold their values, or soon could not."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from opscope.analysis.roles import Role, find_roles
from opscope.graph.dtypes import HUGE_NEGATIVE, MAX_FINITE_16_BIT
from opscope.graph.model import Graph, Node, Value
from opscope.onnx_edit.mixed_precision import MixedPrecision
from opscope.tools.repair.planning.ranges import Extent

HEADROOM = 4
"""A tensor is only put in 16 bits if those hold this many times its largest value."""
_SMALLEST_NORMAL = {"float16": 2.0**-14, "bfloat16": 2.0**-126}
_SMALLEST_USABLE = {"float16": 2.0**-21, "bfloat16": 2.0**-126}
"""A constant below this is changed by more than a few percent."""
_MEANS = ("GlobalAveragePool", "ReduceMean")
_ROOTS_OF_SQUARES = ("GlobalLpPool", "ReduceL2")
_NEEDING_ALL_DIGITS = ("Ceil", "Cos", "Floor", "Mod", "Range", "Round", "Sin")
_MAX_TABLE_SIZE = 4096
"""Positions are multiplied with a short table of frequencies. A larger weight starts the network proper."""


def wide_tensors(extents: Mapping[Value, Extent], dtype: str, headroom: float) -> dict[Value, str]:
    """The tensors that are too large or too small for the type, each with words that say so."""
    limit, wide = MAX_FINITE_16_BIT[dtype], {}
    for value, extent in extents.items():
        if extent.peak > limit:
            wide[value] = f"values reach {extent.peak:.3g}, and {dtype} ends at {limit:.5g}"
        elif extent.peak * headroom > limit:
            wide[value] = f"values reach {extent.peak:.3g}, close to {dtype}'s end at {limit:.5g}"
        elif 0 < extent.peak < _SMALLEST_NORMAL[dtype] and extent.elements > 1:
            wide[value] = f"values only reach {extent.peak:.2g}, where {dtype} has few digits"
    return wide


def find_wide_nodes(
    graph: Graph, precision: MixedPrecision, extents: Mapping[Value, Extent], dtype: str
) -> list[tuple[list[Node], str]]:
    """Groups of connected nodes that stay in float32, each with the reason."""
    graphs = list(graph.walk())
    constants = _constant_extents(graphs, precision)
    wide = wide_tensors(extents, dtype, HEADROOM)
    reasons: dict[Node, str] = {}
    for value, extent in constants.items():
        if extent.peak > MAX_FINITE_16_BIT[dtype] or 0 < extent.peak < _SMALLEST_USABLE[dtype]:
            wide[value] = f"{dtype} cannot hold the constant {extent.peak:.3g}"
            for node in value.consumers:  # an epsilon has to reach the Sqrt, Log or Div that it is for
                if node.op in ("Add", "Clip", "Max", "Cast", "Expand") and extent.peak < 1:
                    wide |= dict.fromkeys(node.writes(), wide[value])
    by_size = sorted(wide, key=lambda value: -(extents.get(value) or constants.get(value, Extent())).peak)
    for value in by_size:
        for node in filter(None, (value.producer, *value.consumers)):
            if node.category != "shape":
                reasons.setdefault(node, wide[value])
    for node, total in _inner_sums(extents):
        if total * HEADROOM > MAX_FINITE_16_BIT[dtype]:
            reasons.setdefault(node, f"its sum may reach {total:.3g}, too much for {dtype}")
    for inner in graphs:
        for node in _exact_arithmetic(inner, precision, constants):
            reasons.setdefault(node, "they compute sizes or positions, which need all their digits")
        if inner.owner is not None and not any(value in extents for value in inner.values()):
            reasons |= dict.fromkeys(inner.nodes, "no sample has run them")
    return _connected({node: reason for node, reason in reasons.items() if node in precision.convertible})


def _constant_extents(graphs: list[Graph], precision: MixedPrecision) -> dict[Value, Extent]:
    extents = {}
    for value in (value for graph in graphs for value in graph.values() if value in precision.floats):
        if value.is_stored and (stored := value.graph.dialect.literal(value)):
            extents[value] = Extent()
            for chunk in stored.chunks():
                extents[value] = extents[value].including(chunk)
    return extents


def _inner_sums(extents: Mapping[Value, Extent]) -> Iterator[tuple[Node, float]]:
    """The nodes whose result is smaller than the sum that it comes from, with that sum."""
    for value, extent in extents.items():
        node = value.producer
        if node is not None and node.op in _ROOTS_OF_SQUARES:
            yield node, extent.peak**2
        elif node is not None and node.op in _MEANS and extent.elements:
            yield node, extent.peak * extents.get(node.reads()[0], extent).elements / extent.elements


def _exact_arithmetic(
    graph: Graph, precision: MixedPrecision, constants: Mapping[Value, Extent]
) -> set[Node]:
    """The nodes that compute, from integers and constants alone, what is rounded or taken as an angle."""
    roles = find_roles(graph)
    counting: set[Node] = set()
    for node in graph.nodes:
        floats = [value for value in node.reads() if value in precision.floats]
        is_small = all(
            value.producer in counting or (value in constants and _size_of(value) <= _MAX_TABLE_SIZE)
            for value in floats
        )
        is_lookup = node.op == "Gather" and roles[node] is Role.COMPUTE and node.reads()[0].is_stored
        if is_small and not is_lookup and not node.op.startswith("Conv") and not any(map(_is_mask, floats)):
            counting.add(node)

    def needs_all_digits(node: Node) -> bool:
        makes_integers = node.op == "Cast" and node.writes()[0] not in precision.floats
        return (
            makes_integers
            or node.op in _NEEDING_ALL_DIGITS
            or (node.category == "logic" and node.op != "Where")
        )

    pending: list[Node | None] = [node for node in counting if needs_all_digits(node)]
    for node in graph.nodes:  # such as the scales of a Resize
        narrow = set(precision.narrow_positions(node))
        settings = [
            value for at, value in enumerate(node.inputs) if value in precision.floats and at not in narrow
        ]
        pending += [value.producer for value in settings if value]
    exact: set[Node] = set()
    while pending:
        last = pending.pop()
        if last is not None and last in counting and last not in exact:
            exact.add(last)
            pending += [value.producer for value in last.reads() if value in precision.floats]
    return exact


def _size_of(value: Value) -> int:
    stored = value.graph.dialect.literal(value)
    return stored.size if stored else 0


def _is_mask(value: Value) -> bool:
    """Whether it is the constant that stands for minus infinity. In float32 that could not be cast later."""
    stored = value.graph.dialect.literal(value) if value.is_stored else None
    return stored is not None and stored.size == 1 and bool(stored.numpy() <= HUGE_NEGATIVE)


def _connected(reasons: dict[Node, str]) -> list[tuple[list[Node], str]]:
    """Group neighbours. A group has the reason of its earliest entry."""
    groups = []
    remaining = set(reasons)
    for first, reason in reasons.items():
        if first not in remaining:
            continue
        group = [first]
        remaining.remove(first)
        for node in group:  # grows
            producers = [value.producer for value in node.reads()]
            for other in (*producers, *(reader for value in node.writes() for reader in value.consumers)):
                if other is not None and other in remaining:
                    remaining.remove(other)
                    group.append(other)
        groups.append((sorted(group, key=lambda node: node.id), reason))
    return sorted(groups, key=lambda group: group[0][0].id)
