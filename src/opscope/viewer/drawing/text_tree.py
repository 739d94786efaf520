"""A scene as a tree of text."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping

from opscope.analysis.scene.boxes import Box, Scene
from opscope.graph.model import Types
from opscope.render.terminal import Cell, Style
from opscope.viewer.drawing.box_text import BoxText, compact_shape


def scene_lines(
    scene: Scene, texts: Mapping[Box, BoxText], opened: Collection[Box], types: Types, style: Style
) -> Iterator[str]:
    places = {
        box: (-2 if box.kind == "input" else box.node.position if box.node else 1 << 60)
        for box in scene.boxes
    }
    for box in reversed(scene.boxes):
        if box.kind == "port" and not box.label.startswith("end of"):
            places[box] = -1
        elif box.children and box.node is None:
            places[box] = min(places[child] for child in box.shown() or box.children)

    def rows(group: Box, stem: str) -> Iterator[list[Cell]]:
        children = sorted(group.shown(), key=places.__getitem__)
        for box in children:
            fork, below = (
                ("", "") if group.parent is None else ("└ ", "  ") if box is children[-1] else ("├ ", "│ ")
            )
            text = texts[box]
            title = text.title + (f" ×{box.repeats}" if box.repeats > 1 else "")
            result = compact_shape(types.of(box.writes[0])) if box.kind == "node" and box.writes else ""
            kind = [box.kind] if box.kind in ("input", "output") else []
            details = text.lines[-1:] if box in opened else [*kind, *text.lines]
            yield [stem + fork + title, (result, "type"), ("  ".join(details), "dim")]
            if box in opened:
                yield from rows(box, stem + below)

    return style.table(rows(scene.boxes[0], ""), "<<<", indent="")
