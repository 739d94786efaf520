"""A few words on the work that is done inside a group, such as `6 attention · 37 Conv`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from opscope.analysis.scene.boxes import Box, Scene, Tier
from opscope.graph.model import Node, Value

_MAX_KINDS = 3
_NOTABLE_CATEGORIES = ("layer", "other", "normalization", "activation", "pooling", "random")
_MAX_STEPS_TO_PRODUCT = 4

_Kind = tuple[int, str]
"""How little it says, and its name."""


def group_captions(scene: Scene) -> dict[Box, str]:
    """The kinds of work that say most about each group, with their counts."""
    counts: dict[Box, Counter[_Kind]] = {box: Counter() for box in scene.boxes if box.children}
    for box in reversed(scene.boxes):
        if box.parent is None or box.tier is not box.parent.tier:
            continue
        if box.children:
            counts[box.parent].update(counts[box])
        elif box.node is not None:
            counts[box.parent][_kind_of(box.node, box.tier)] += 1
    return {box: _caption(kinds) for box, kinds in counts.items()}


def _caption(kinds: Counter[_Kind]) -> str:
    ranked = sorted(kinds, key=lambda kind: (kind[0], -kinds[kind]))
    notable = [kind for kind in ranked if kind[0] <= len(_NOTABLE_CATEGORIES)] or ranked
    words = [f"{kinds[kind]:,} {kind[1]}" if kinds[kind] > 1 else kind[1] for kind in notable[:_MAX_KINDS]]
    return " · ".join(words)


def _kind_of(node: Node, tier: Tier) -> _Kind:
    """Exporters spell out some blocks in plain operators. One node of each then stands for it."""
    op = node.op
    if tier is Tier.MAIN:
        if op.endswith("Attention") or (op == "Softmax" and _feeds_product(node.writes())):
            return 0, "attention"
        if op == "Gather" and (table := node.reads()[0].weight) is not None and len(table.shape) == 2:
            return 0, "embedding"
        if op == "Sqrt" and _follows_mean(node):
            return 1 + _NOTABLE_CATEGORIES.index("normalization"), "normalization"
        if op == "Erf":
            return 1 + _NOTABLE_CATEGORIES.index("activation"), "Gelu"
    if node.category in _NOTABLE_CATEGORIES:
        return 1 + _NOTABLE_CATEGORIES.index(node.category), op
    return 1 + len(_NOTABLE_CATEGORIES), op


def _feeds_product(values: Iterable[Value]) -> bool:
    """Whether a Softmax's result goes into a product with another computed tensor."""
    for _ in range(_MAX_STEPS_TO_PRODUCT):
        readers = [reader for value in values for reader in value.consumers][:_MAX_STEPS_TO_PRODUCT]
        for reader in readers:
            if reader.category == "layer":
                return not any(value.is_stored for value in reader.reads()[:2])
        values = [value for reader in readers for value in reader.writes()]
    return False


def _follows_mean(node: Node) -> bool:
    """Whether a Sqrt is of a variance, with or without an epsilon."""
    producers = [value.producer for value in node.reads() if value.producer]
    producers += [value.producer for other in producers for value in other.reads() if value.producer]
    return any(producer.op == "ReduceMean" for producer in producers)
