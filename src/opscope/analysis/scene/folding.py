"""Which of a scene's groups are open, and the boxes and edges that one then sees."""

from __future__ import annotations

from collections.abc import Container

from opscope.analysis.scene.boxes import Box, Scene, Tier
from opscope.graph.model import Value

_FEWEST, _COMFORTABLE, _MOST = 10, 32, 40
_TELLING_SHARE = 0.12
_MOST_LOOSE_NODES = 8
"""A group with more nodes of its own opens into a long chain of operators, which is no architecture."""


def node_counts(scene: Scene) -> dict[Box, int]:
    """The computing nodes in each box."""
    counts = {box: int(box.kind == "node" and box.tier is Tier.MAIN) for box in scene.boxes}
    for box in reversed(scene.boxes):
        if box.parent is not None:
            counts[box.parent] += counts[box]
    return counts


def open_groups(scene: Scene, depth: int | None = None) -> set[Box]:
    """Down to a depth, or else the large ones level by level, until there is a screenful of boxes."""
    root = scene.boxes[0]
    opened = {root}
    closed = [box for box in root.shown() if box.children]
    if depth is not None:
        for _ in range(depth - 1):
            opened.update(closed)
            closed = [child for box in closed for child in box.shown() if child.children]
            if not closed:
                break
        return opened
    sizes = node_counts(scene)
    depths = dict.fromkeys(closed, 0)
    count = len(root.shown())
    while True:
        room = {box: count + len(box.shown()) - 1 for box in closed}
        # The stack that is most of a model shows one of its blocks. Other stacks say more closed.
        main_stacks = [
            box
            for box in closed
            if box.repeats > 3 and len(box.shown()) == 2 and 2 * sizes[box] > sizes[root]
        ]
        modules = [box for box in closed if box.repeats == 1 and not box.is_chore] + main_stacks
        fitting = [
            box
            for box in modules
            if room[box] <= _COMFORTABLE
            and sizes[box] >= _TELLING_SHARE * sizes[root]
            and sum(not child.children for child in box.shown()) <= _MOST_LOOSE_NODES
        ]
        largest = min(fitting, key=lambda box: (depths[box], -sizes[box]), default=None)
        if largest is None and count < _FEWEST:
            if count + len(opened) > _FEWEST:  # with its frames the screen has enough to forgo a plain chain
                modules = [box for box in modules if any(child.children for child in box.shown())]
            fitting = [box for box in modules if room[box] <= _MOST or sizes[box] > 0.8 * sizes[root]]
            fitting = fitting or [box for box in closed if room[box] <= _MOST and (count < 5 or box.is_chore)]
            largest = max(fitting, key=sizes.__getitem__, default=None)
        if largest is None:
            return opened
        depths |= dict.fromkeys(largest.shown(), depths[largest] + 1)
        opened.add(largest)
        closed.remove(largest)
        closed += [child for child in largest.shown() if child.children]
        count += len(largest.shown()) - 1


def visible_edges(scene: Scene, opened: Container[Box]) -> dict[tuple[Box, Box], set[Value]]:
    """One edge for each pair of visible boxes, with the values that flow along it."""
    standing_for: dict[Box, Box] = {}
    for box in scene.boxes[1:]:
        if box.tier is Tier.MAIN and box.parent is not None:
            standing_for[box] = box if box.parent in opened else standing_for[box.parent]
    edges: dict[tuple[Box, Box], set[Value]] = {}
    for box, target in standing_for.items():
        for value in box.reads:
            source = standing_for.get(scene.producers.get(value, box), target)
            if source is not target:
                edges.setdefault((source, target), set()).add(value)
    return edges
