"""A group's boxes in rows, as a layout will place them, and merging rows so that the group fits a screen."""

from __future__ import annotations

from collections.abc import Container, Mapping
from graphlib import CycleError, TopologicalSorter
from itertools import chain

from opscope.analysis.scene.boxes import Box, Scene, Tier

# About what `viewer/static` makes of each, in pixels.
_NODE_HEIGHT, _LINE_HEIGHT, _GROUP_HEIGHT, _TERMINAL_HEIGHT = 28, 15, 64, 42
_ROW_GAP, _BYPASSED_ROW_GAP, _WIDE_ROW_GAP = 32, 38, 60
_FRAME_HEIGHT = 36
_MAX_BOXES_IN_ROW = 4
_MAX_BYPASSES = 2
"""The usual gap leaves room for the bends of this many edges that skip a row, as residual connections do."""

Row = list[Box]


class Rows:
    """The rows of each group that has been asked about. Inputs and outputs are in none."""

    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        self._by_group: dict[Box, list[Row]] = {}
        self._gaps: dict[Box | None, int] = {}
        """For the groups whose edges fan out or go round rows, and so need more room between the rows."""

    def of(self, group: Box) -> list[Row]:
        """From top to bottom. Each box is in the last row that is above all its consumers."""
        if group not in self._by_group:
            self._by_group[group] = self._find(group)
        return self._by_group[group]

    def height(self, group: Box, opened: Container[Box]) -> int:
        """The height of an open group."""
        if group.parent is None:
            return self._height_of(self.of(group), opened) + 2 * _TERMINAL_HEIGHT + _ROW_GAP
        return self._height_of(self.of(group), opened) + _FRAME_HEIGHT

    def shrink(self, group: Box, excess: int, sizes: dict[Box, int], min_rows: int) -> bool:
        """Merge neighbouring rows into new groups until the group is `excess` pixels lower.

        The smallest go first, so the main modules stay in sight. Returns False, and does nothing, if that
        leaves fewer than `min_rows`. `sizes` has each box's node count, and gains those of the new ones.
        """
        rows = self.of(group)
        bands = [[row] for row in rows]
        # Hiding a module's name costs more than hiding as many loose nodes.
        penalty = sizes[group] / 30
        costs = [sum(sizes[box] + penalty * _is_module(box) for box in row) for row in rows]
        heights = [self._height_of([row], ()) for row in rows]
        goal = sum(heights) - excess
        while sum(heights) > goal:
            if len(bands) <= min_rows:
                return False
            at = min(range(len(bands) - 1), key=lambda at: costs[at] + costs[at + 1])
            bands[at : at + 2] = [bands[at] + bands[at + 1]]
            costs[at : at + 2] = [costs[at] + costs[at + 1]]
            heights[at : at + 2] = [_GROUP_HEIGHT + self._gaps.get(group, _ROW_GAP)]

        self._by_group[group] = merged = [list(chain(*band)) for band in bands]
        names = [_module_name(band[0], sizes) if len(band) == 1 else None for band in bands]
        for at, (band, members) in enumerate(zip(bands, merged)):
            if len(band) > 1 or len(members) > _MAX_BOXES_IN_ROW:
                before, after = [None, *names][at], [*names, None][at + 1]
                new_group = group.wrap(members, _band_label(band, before, after, sizes))
                sizes[new_group] = sum(sizes[box] for box in members)
                merged[at] = [new_group]
        return True

    def _height_of(self, rows: list[Row], opened: Container[Box]) -> int:
        def height(box: Box) -> int:
            if box in opened:
                return self.height(box, opened)
            if box.children:
                return _GROUP_HEIGHT
            node = box.node
            attributes = node is not None and node.graph.dialect.key_attributes(node)
            has_weight = any(value.weight for value in box.reads)
            return _NODE_HEIGHT + _LINE_HEIGHT * sum(map(bool, (box.caption, attributes, has_weight)))

        return sum(max(map(height, row)) + self._gaps.get(row[0].parent, _ROW_GAP) for row in rows)

    def _find(self, group: Box) -> list[Row]:
        members = [box for box in group.shown() if not is_terminal(box)]
        if group.repeats > 1:  # each block of a stack feeds the next
            return [[box] for box in members]
        member_of = {box: member for member in members for box in member.walk() if box.tier is Tier.MAIN}
        producers = self._scene.producers
        consumers: dict[Box, dict[Box, None]] = {member: {} for member in members}
        for box, member in member_of.items():
            for value in box.reads:
                source = member_of.get(producers.get(value, box), member)
                if source is not member:
                    consumers[source][member] = None
        heights: dict[Box, int] = {}
        for member in _consumers_first(consumers):
            heights[member] = 1 + max((heights[consumer] for consumer in consumers[member]), default=-1)
        rows: list[Row] = [[] for _ in range(1 + max(heights.values(), default=-1))]
        for member in members:
            rows[-1 - heights[member]].append(member)
        bypass_count = sum(
            any(heights[member] - heights[consumer] > 1 for consumer in consumers[member])
            for member in members
        )
        if any(len(row) > _MAX_BOXES_IN_ROW for row in rows):
            self._gaps[group] = _WIDE_ROW_GAP
        elif bypass_count > _MAX_BYPASSES:
            self._gaps[group] = _BYPASSED_ROW_GAP
        return rows


def is_terminal(box: Box) -> bool:
    """Whether the box is an input or an output of the model, or a group of those."""
    while box.children:
        box = box.children[0]
    return box.kind in ("input", "output")


def _consumers_first(consumers: dict[Box, dict[Box, None]]) -> list[Box]:
    """Sort the boxes. Modules may feed each other, so an edge of each cycle is removed."""
    while True:
        try:
            return list(TopologicalSorter(consumers).static_order())
        except CycleError as error:
            target, source = error.args[1][:2]
            del consumers[source][target]


def _is_module(box: Box) -> bool:
    return bool(box.children) and not box.is_made_up


def _module_name(row: Row, sizes: Mapping[Box, int]) -> str | None:
    modules = sorted(filter(_is_module, row), key=sizes.__getitem__)
    return modules[-1].label.partition(" · ")[0] if modules else None  # without a remark, such as a target


def _band_label(band: list[Row], before: str | None, after: str | None, sizes: Mapping[Box, int]) -> str:
    """Name merged rows after their modules, after the modules around them, or else after their operators."""
    members = list(chain(*band))
    names = [box.label for box in members if _is_module(box)]
    if len(names) > max(len(band), _MAX_BOXES_IN_ROW):  # many are side by side, and so are no range
        return f"{_module_name(members, sizes)} and {len(names) - 1} more"
    if len(names) != 1:
        names = [name for box in members if (name := box.label if _is_module(box) else box.caption)]
    if len(names) == 1:
        return f"{names[0]} and nearby nodes"
    if not names and before and after:
        return f"between {before} and {after}"
    if not names and (before or after):
        return f"after {before}" if before else f"before {after}"
    names = names or [box.label for member in members for box in member.walk() if box.node] or ["ports"]
    return f"{names[0]} … {names[-1]}"
