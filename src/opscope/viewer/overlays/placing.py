"""From an overlay's numbers for nodes and modules to numbers for boxes."""

from __future__ import annotations

from collections.abc import Iterable

from opscope.analysis.scene.boxes import Box, Scene, Tier
from opscope.graph.model import Overlay


def values_by_box(scene: Scene, overlay: Overlay) -> dict[Box, float | None]:
    """The boxes that have a value of their own. None is unknown."""
    box_of = {box.node: box for box in scene.boxes if box.node}
    totals: dict[Box, float | None] = {}
    for node, number in overlay.values.items():
        if node.category == "constant":
            # A constant has no box of its own, and counts in the first node that reads it.
            consumers = [consumer for value in node.writes() for consumer in value.consumers]
            node = next((consumer for consumer in consumers if consumer in box_of), node)
        box = box_of.get(node)
        if box is None:
            continue
        total = totals.get(box)
        if total is None or number is None:
            totals[box] = number
        else:
            totals[box] = max(total, number) if overlay.rollup == "max" else total + number
    # Where a module and one inside it are drawn as one box, the outer one's value stands.
    for nodes in sorted(overlay.module_values, key=len):
        boxes = [box_of[node] for node in nodes if node in box_of]
        if boxes := [box for box in boxes if box.tier is Tier.MAIN] or boxes:
            totals[_innermost_around(boxes)] = overlay.module_values[nodes]
    return totals


def _innermost_around(boxes: Iterable[Box]) -> Box:
    paths = ([*reversed(box.ancestors()), box] for box in boxes)
    shared: list[Box] = [level[0] for level in zip(*paths) if len(set(level)) == 1]
    return shared[-1]
