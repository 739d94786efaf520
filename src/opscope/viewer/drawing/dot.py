"""A scene in Graphviz's language. Names appear only as escaped labels; identifiers are numbers."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping

from opscope.analysis.scene.boxes import Box, Scene
from opscope.analysis.scene.folding import visible_edges
from opscope.graph.model import Types
from opscope.render.terminal import escape_controls
from opscope.viewer.drawing.box_text import BoxText, flow_label
from opscope.viewer.drawing.palette import hue_of, light_colours

_FONT = 'fontname="Helvetica,Arial,sans-serif"'


def to_dot(scene: Scene, texts: Mapping[Box, BoxText], opened: Collection[Box], types: Types) -> str:
    numbers = {box: number for number, box in enumerate(scene.boxes)}

    def boxes(group: Box) -> Iterator[str]:
        for box in group.shown():
            text = texts[box]
            title = text.title + (f"  ×{box.repeats}" if box.repeats > 1 else "")
            if box in opened:
                yield f"subgraph cluster_{numbers[box]} {{ label=<<b>{_escaped(title or ' ')}</b>>;"
                yield from boxes(box)
                yield "}"
                continue
            fill, edge = light_colours(hue_of(box))
            small = "".join(
                f'<br/><font point-size="9" color="#566070">{_escaped(line)}</font>'
                for line in text.lines
                if line
            )
            shape = ", shape=box3d, style=filled" if box.repeats > 1 else ""
            label = f"<b>{_escaped(title or ' ')}</b>{small}"
            paint = f'fillcolor="{text.colour or fill}", color="{edge}"'
            yield f"n{numbers[box]} [label=<{label}>, {paint}{shape}];"

    lines = [
        "digraph model {",
        f'graph [{_FONT}, fontsize=11, fontcolor="#566070", labeljust=l, style=rounded, color="#c5ccd6", '
        "ranksep=0.3, nodesep=0.3, pad=0.2];",
        f'node [{_FONT}, fontsize=12, shape=box, style="rounded,filled", margin="0.16,0.07", height=0.3];',
        f'edge [{_FONT}, fontsize=9, color="#8b95a5", fontcolor="#566070", arrowsize=0.6];',
        *boxes(scene.boxes[0]),
    ]
    labelled = set()
    for (source, target), values in visible_edges(scene, opened).items():
        shape = "" if source.kind == "input" else flow_label(values, types)
        shape = "" if (source, shape) in labelled else shape
        labelled.add((source, shape))
        lines.append(
            f"n{numbers[source]} -> n{numbers[target]}"
            + (f" [label=< {_escaped(shape)}>];" if shape else ";")
        )
    return "\n".join([*lines, "}\n"])


def _escaped(text: str) -> str:
    # Graphviz expands backslash sequences such as \N even inside HTML labels.
    plain = escape_controls(text).replace("\\", "\\\\").replace("\ufffe", "").replace("\uffff", "")
    return "".join(f"&#{ord(c)};" if c in "&<>\"'[]" else c for c in plain)
