"""A scene as a tree of text."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping

from opscope.analysis.scene.boxes import Box, Scene
from opscope.graph.model import Types
from opscope.render.terminal import Cell, Style
from opscope.viewer.drawing.box_text import BoxText, compact_shape

# Sort keys for the boxes that have no node, and so no position in a graph.
_INPUT_KEY = -2
_ENTRY_PORT_KEY = -1
_LAST_KEY = 1 << 60


def tree_lines(
    scene: Scene, texts: Mapping[Box, BoxText], opened: Collection[Box], types: Types, style: Style
) -> Iterator[str]:
    """A line for each visible box, in running order: its title, its first output's shape, and details."""
    sort_keys = _sort_keys(scene)

    def rows(group: Box, indent: str) -> Iterator[list[Cell]]:
        children = sorted(group.shown(), key=sort_keys.__getitem__)
        for box in children:
            if group.parent is None:
                branch, child_indent = "", ""
            elif box is children[-1]:
                branch, child_indent = "└ ", "  "
            else:
                branch, child_indent = "├ ", "│ "
            text = texts[box]
            title = text.title
            if box.repeats > 1:
                title += f" ×{box.repeats}"
            shape = ""
            if box.kind == "node" and box.writes:
                shape = compact_shape(types.of(box.writes[0]))
            if box in opened:
                details = text.lines[-1:]  # only its size, as its contents follow
            elif box.kind in ("input", "output"):
                details = [box.kind, *text.lines]
            else:
                details = text.lines
            yield [indent + branch + title, (shape, "type"), ("  ".join(details), "dim")]
            if box in opened:
                yield from rows(box, indent + child_indent)

    return style.table(rows(scene.boxes[0], ""), "<<<", indent="")


def _sort_keys(scene: Scene) -> dict[Box, int]:
    """Keys that put the boxes of one group in running order. A module goes where its first box does."""
    keys: dict[Box, int] = {}
    for box in reversed(scene.boxes):  # children first
        if box.kind == "port" and not box.label.startswith("end of"):
            keys[box] = _ENTRY_PORT_KEY
        elif box.kind == "input":
            keys[box] = _INPUT_KEY
        elif box.node is not None:
            keys[box] = box.node.position
        elif box.children:
            keys[box] = min(keys[child] for child in box.shown() or box.children)
        else:
            keys[box] = _LAST_KEY
    return keys
