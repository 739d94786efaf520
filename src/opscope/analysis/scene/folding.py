"""Which of a scene's groups are open, and the boxes and edges that are then visible."""

from __future__ import annotations

from collections.abc import Container

from opscope.analysis.scene.boxes import Box, Scene, Tier
from opscope.analysis.scene.rows import Rows, is_terminal
from opscope.graph.model import Value

# How many boxes the first picture shows.
_TARGET_BOXES = 32
"""Large modules are opened as long as they fit in this."""
_MIN_BOXES = 10
"""Below this smaller modules are opened too, as long as they fit in `_MAX_BOXES`."""
_MAX_BOXES = 40
_NEARLY_EMPTY_BOXES = 5
"""Below this even a stack is opened."""

_SCREEN_HEIGHT = 790
"""In pixels: what a window of 1440 × 900 has for a picture at its full size."""
_MIN_ROWS = 2
_MAX_TERMINALS = 4

# Shares of the model's computing nodes.
_LARGE_SHARE = 0.12
_DOMINANT_SHARE = 0.8

_MAX_DIRECT_NODES = 8
"""A group with more nodes of its own opens into a long chain of operators, which shows no architecture."""


def open_towards(scene: Scene, box: Box) -> set[Box]:
    """The groups around a box, from the outside in, for as long as the picture fits a screen."""
    root, *groups = reversed(box.ancestors())
    rows, opened = Rows(scene), {root}
    for group in groups:
        if rows.height(root, {*opened, group}) > _SCREEN_HEIGHT:
            break
        opened.add(group)
    return opened


def node_counts(scene: Scene) -> dict[Box, int]:
    """The number of computing nodes in each box."""
    counts = dict.fromkeys(scene.boxes, 0)
    for box in reversed(scene.boxes):
        if box.kind == "node" and box.tier is Tier.MAIN:
            counts[box] += 1
        if box.parent is not None:
            counts[box.parent] += counts[box]
    return counts


def open_groups(scene: Scene, depth: int | None = None) -> dict[Box, None]:
    """Choose the groups that are open at first, each after those that matter more.

    These are all down to `depth`, or else the large ones, level by level, until the boxes fill a screen.
    For that, the scene gains groups where one has too many rows.
    """
    if depth is None:
        return _ScreenFiller(scene).fill()
    root = scene.boxes[0]
    opened = {root: None}
    level = _shown_groups(root)
    for _ in range(depth - 1):
        if not level:
            break
        opened |= dict.fromkeys(level)
        level = [child for group in level for child in _shown_groups(group)]
    return opened


def visible_edges(scene: Scene, opened: Container[Box]) -> dict[tuple[Box, Box], set[Value]]:
    """One edge for each pair of visible boxes, with the values that flow along it."""
    visible_box: dict[Box, Box] = {}  # the box itself, or the closed group that hides it
    for box in scene.boxes:
        if box.tier is not Tier.MAIN or box.parent is None:
            continue
        if box.parent in opened:
            visible_box[box] = box
        else:
            visible_box[box] = visible_box[box.parent]
    edges: dict[tuple[Box, Box], set[Value]] = {}
    for box, target in visible_box.items():
        for value in box.reads:
            # A value whose producer is missing or not drawn has no edge.
            source = visible_box.get(scene.producers.get(value, box), target)
            if source is not target:
                edges.setdefault((source, target), set()).add(value)
    return edges


def _group_terminals(root: Box) -> None:
    """Put the inputs in one group if they are too many for a row, and likewise the outputs."""
    for kind in ("input", "output"):
        members = [box for box in root.children if is_terminal(box) and box.walk()[-1].kind == kind]
        if len(members) > _MAX_TERMINALS:
            root.wrap(members, f"{kind}s").repeats = sum(box.repeats for box in members)


def _shown_groups(box: Box) -> list[Box]:
    return [child for child in box.shown() if child.children]


class _ScreenFiller:
    """Opens one group after another until there are enough boxes for a screen."""

    def __init__(self, scene: Scene) -> None:
        root = scene.boxes[0]
        self._node_counts = node_counts(scene)
        self._total_nodes = self._node_counts[root]
        self._scene = scene
        self._rows = Rows(scene)
        self._opened = {root: None}
        self._make_room(root)
        _group_terminals(root)
        self._closed = [group for group in _shown_groups(root) if not is_terminal(group)]
        self._depths = dict.fromkeys(self._closed, 0)
        self._box_count = len(root.shown())

    def fill(self) -> dict[Box, None]:
        """Return the groups to open, the root among them."""
        while True:
            modules = self._closed_modules()
            group = self._next_large_module(modules)
            if group is None and self._box_count < _MIN_BOXES:
                group = self._next_for_sparse_screen(modules)
            if group is None:
                self._scene.boxes = self._scene.boxes[0].walk()
                return self._opened
            self._open(group)

    def _make_room(self, group: Box) -> bool:
        """Merge rows of a group that has just been opened, until all fits. Returns whether it does."""
        excess = self._rows.height(self._scene.boxes[0], self._opened) - _SCREEN_HEIGHT
        if group.repeats > 1 or group.node is not None:  # their rows are blocks and ports
            return excess <= 0
        min_rows = 1 if group.parent is None else _MIN_ROWS
        return self._rows.shrink(group, excess, self._node_counts, min_rows)

    def _open(self, group: Box) -> None:
        self._closed.remove(group)
        self._opened[group] = None
        if not self._make_room(group):
            del self._opened[group]
            return
        self._box_count = self._box_count_if_opened(group)
        for child in _shown_groups(group):
            self._closed.append(child)
            self._depths[child] = self._depths[group] + 1

    def _box_count_if_opened(self, group: Box) -> int:
        return self._box_count + len(group.shown()) - 1

    def _closed_modules(self) -> list[Box]:
        """The closed groups that are worth opening: single modules, and the stack that is most of the model.

        That stack opens into one of its blocks and the rest. Other stacks say more when they are closed.
        """
        modules = [group for group in self._closed if group.repeats == 1 and not group.is_made_up]
        for group in self._closed:
            is_tall_stack = group.repeats > 3 and len(group.shown()) == 2
            if is_tall_stack and 2 * self._node_counts[group] > self._total_nodes:
                modules.append(group)
        return modules

    def _next_large_module(self, modules: list[Box]) -> Box | None:
        """Of the large modules that fit, the outermost and then the largest."""
        choices = []
        for module in modules:
            if self._node_counts[module] < _LARGE_SHARE * self._total_nodes:
                continue
            direct_nodes = [child for child in module.shown() if not child.children]
            if self._box_count_if_opened(module) <= _TARGET_BOXES and len(direct_nodes) <= _MAX_DIRECT_NODES:
                choices.append(module)
        return min(
            choices, key=lambda module: (self._depths[module], -self._node_counts[module]), default=None
        )

    def _next_for_sparse_screen(self, modules: list[Box]) -> Box | None:
        """The largest group that may be opened, by looser rules, while the screen has too few boxes."""
        if self._box_count + len(self._opened) > _MIN_BOXES:
            # With the frames of its open groups, the screen has enough to do without a plain chain of nodes.
            modules = [module for module in modules if _shown_groups(module)]
        choices = [
            module
            for module in modules
            if self._fits(module) or self._node_counts[module] > _DOMINANT_SHARE * self._total_nodes
        ]
        if not choices:
            is_nearly_empty = self._box_count < _NEARLY_EMPTY_BOXES
            choices = [
                group for group in self._closed if self._fits(group) and (is_nearly_empty or group.is_made_up)
            ]
        return max(choices, key=lambda group: self._node_counts[group], default=None)

    def _fits(self, group: Box) -> bool:
        return self._box_count_if_opened(group) <= _MAX_BOXES
