"""A scene in Graphviz's language. Names appear only as escaped labels; identifiers are numbers."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence

from opscope.analysis.scene.boxes import Box, Scene
from opscope.analysis.scene.folding import visible_edges
from opscope.graph.model import Types
from opscope.render.terminal import Span, escape_controls
from opscope.viewer.drawing.box_text import BoxText, edge_label
from opscope.viewer.drawing.heat import Heat
from opscope.viewer.drawing.palette import GREY, hue_of, light_colours

_HEADLINE_COLOURS = {"good": "#1a7f37", "bad": "#cf222e", "op": "#9a6700"}
_POINTS_PER_INCH = 72
_PAD_INCHES = 0.2
_SLIDE_RATIO = 16 / 9
_FONT = 'fontname="Helvetica,Arial,sans-serif"'
_DEFAULT_ATTRIBUTES = (
    f'graph [{_FONT}, fontsize=11, fontcolor="#566070", labeljust=l, style=rounded, color="#c5ccd6", '
    f"ranksep=0.3, nodesep=0.3, pad={_PAD_INCHES}];",
    f'node [{_FONT}, fontsize=12, shape=box, style="rounded,filled", margin="0.16,0.07", height=0.3];',
    f'edge [{_FONT}, fontsize=9, color="#8b95a5", fontcolor="#566070", arrowsize=0.6];',
)


def to_dot(
    scene: Scene,
    texts: Mapping[Box, BoxText],
    opened: Collection[Box],
    types: Types,
    heat: Heat | None,
    title: Sequence[Span],
) -> str:
    """The DOT source of a scene. An open group is a cluster, and any other visible box is a node."""
    ids = {box: index for index, box in enumerate(scene.boxes)}
    lines = [
        "digraph model {",
        *_DEFAULT_ATTRIBUTES,
        *_box_statements(scene.boxes[0], texts, opened, ids, heat),
        *_edge_statements(scene, opened, types, ids),
        *_title_statements(heat, title),
        "}\n",
    ]
    return "\n".join(lines)


def padding_for_a_slide(bounding_box: str) -> str:
    """The attribute `pad` that makes a picture 16:9, given its attribute `bb`."""
    left, bottom, right, top = (float(points) / _POINTS_PER_INCH for points in bounding_box.split(","))
    width, height = right - left, top - bottom
    slide_height = max(height + 2 * _PAD_INCHES, (width + 2 * _PAD_INCHES) / _SLIDE_RATIO)
    return f"{(slide_height * _SLIDE_RATIO - width) / 2:.3f},{(slide_height - height) / 2:.3f}"


def _title_statements(heat: Heat | None, title: Sequence[Span]) -> Iterator[str]:
    """The title's lines and the legend, above the picture. They come last, or clusters would inherit."""
    rows = []
    for text, style in title[:1]:
        colour = _HEADLINE_COLOURS.get(style or "", "#1b2230")
        rows.append(f'<font point-size="18" color="{colour}"><b>{_escape(text)}</b></font>')
    rows += [f'<font point-size="13">{_escape(text)}</font>' for text, _ in title[1:] if text]
    if heat is not None and (legend := heat.legend()):
        cells = "".join(f'<td bgcolor="{colour}">{_escape(text)}</td>' for colour, text in legend)
        name = f"<td><b>{_escape(heat.overlay.name or ' ')}</b></td>"
        rows.append(f'<table border="0" cellspacing="0" cellpadding="5"><tr>{name}{cells}</tr></table>')
    if rows:
        body = "".join(f'<tr><td align="left">{row}</td></tr>' for row in rows)
        label = f'<table border="0" cellpadding="4">{body}</table>'
        yield f"graph [fontcolor=black, labelloc=t, labeljust=c, label=<{label}>];"


def _box_statements(
    group: Box,
    texts: Mapping[Box, BoxText],
    opened: Collection[Box],
    ids: Mapping[Box, int],
    heat: Heat | None,
) -> Iterator[str]:
    small_colour = "#566070" if heat is None else "#1b2230"  # which stays readable on the whole ramp
    for box in group.shown():
        text = texts[box]
        title = text.title
        if box.repeats > 1:
            title += f"  ×{box.repeats}"
        label = f"<b>{_escape(title or ' ')}</b>"
        if box in opened:
            yield f"subgraph cluster_{ids[box]} {{ label=<{label}>;"
            yield from _box_statements(box, texts, opened, ids, heat)
            yield "}"
            continue
        for line in text.lines:
            if line:
                label += f'<br/><font point-size="9" color="{small_colour}">{_escape(line)}</font>'
        fill, outline = light_colours(hue_of(box))
        fill = text.colour or fill
        if heat is not None:
            fill, outline = heat.fill(box), light_colours(GREY)[1]
            if figure := heat.text(box):
                label += f"<br/><b>{_escape(figure)}</b>"
        attributes = f'label=<{label}>, fillcolor="{fill}", color="{outline}"'
        if box.repeats > 1:
            attributes += ", shape=box3d, style=filled"
        yield f"n{ids[box]} [{attributes}];"


def _edge_statements(
    scene: Scene, opened: Collection[Box], types: Types, ids: Mapping[Box, int]
) -> Iterator[str]:
    """The edges. A shape is written once for each source, and never for an input, whose box shows it."""
    labelled = set()
    for (source, target), values in visible_edges(scene, opened).items():
        edge = f"n{ids[source]} -> n{ids[target]}"
        if source.kind != "input":
            label = edge_label(values, types)
            if label and (source, label) not in labelled:
                labelled.add((source, label))
                edge += f" [label=< {_escape(label)}>]"
        yield f"{edge};"


def _escape(text: str) -> str:
    """Make any text safe inside an HTML label."""
    # Graphviz expands backslash sequences such as \N even there.
    text = escape_controls(text).replace("\\", "\\\\")
    text = text.replace("\ufffe", "").replace("\uffff", "")  # XML forbids these two
    return "".join(f"&#{ord(char)};" if char in "&<>\"'[]" else char for char in text)
