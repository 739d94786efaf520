"""The words on a scene's boxes and edges, the same in every kind of picture."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace

from opscope.analysis.roles import weight_behind
from opscope.analysis.scene.boxes import Box, Scene, Tier
from opscope.analysis.scene.folding import node_counts
from opscope.analysis.summary.module_table import weights_by_node
from opscope.graph.model import Types, Value
from opscope.graph.types import ValueType, is_invented
from opscope.render import numbers
from opscope.render.terminal import escape_controls, shorten

_MOST_WEIGHT_LINES = 3
_LONGEST_LINE = 34
_LONGEST_TYPE = 60


@dataclass(frozen=True, slots=True)
class BoxText:
    title: str
    lines: list[str]
    colour: str | None = None


Restyle = Callable[[Box], Mapping[str, str] | None]
"""May give a node's box another `label` or `color`."""


def box_texts(scene: Scene, restyle: Restyle | None = None) -> dict[Box, BoxText]:
    parameters = parameter_counts(scene)
    sizes = node_counts(scene)
    texts = {}
    for box in scene.boxes:
        if box.kind == "group":
            lines = _group_lines(box, sizes[box], parameters[box])
        elif box.kind == "node":
            lines = _node_lines(box)
        else:
            lines = _terminal_lines(box, Types())
        changed = (restyle(box) if restyle and box.node else None) or {}
        title = shorten(escape_controls(changed.get("label", box.label)), 44, keep_end=True)
        widest = _LONGEST_TYPE if box.kind in ("input", "output") else _LONGEST_LINE + 8 * bool(box.children)
        texts[box] = BoxText(
            title, [shorten(escape_controls(line), widest) for line in lines], changed.get("color")
        )
    return texts


def with_types(texts: Mapping[Box, BoxText], types: Types) -> dict[Box, BoxText]:
    """The inputs and outputs say what is known of them beyond the file."""
    ends = [box for box in texts if box.kind in ("input", "output")]
    return {**texts, **{box: replace(texts[box], lines=_terminal_lines(box, types)) for box in ends}}


def flow_label(values: Collection[Value], types: Types) -> str:
    """For all that leaves one box: the shape that they share, scalars aside, or else their number."""
    shapes = {compact_shape(types.of(value)) for value in values}
    shapes = shapes - {"scalar"} or shapes
    return shapes.pop() if len(shapes) == 1 else f"{len(values)} tensors"


def parameter_counts(scene: Scene) -> dict[Box, int]:
    owned = weights_by_node(scene.model, scene.roles)
    counts = dict.fromkeys(scene.boxes, 0)
    for box in reversed(scene.boxes):
        if box.node in owned and box.node is not None:
            counts[box] += sum(weight.size for weight in owned[box.node])
        if box.parent is not None:
            counts[box.parent] += counts[box]
    return counts


def compact_shape(held: ValueType, letters: Mapping[str, str] | None = None) -> str:
    if not held.is_tensor or held.shape is None:
        return ""
    names = letters or {}
    return "×".join("?" if dim is None else names.get(str(dim), str(dim)) for dim in held.shape) or "scalar"


def _terminal_lines(box: Box, types: Types) -> list[str]:
    held = None if box.kind == "port" else types.of((box.writes or box.reads)[0])
    if held is None or not held.name:
        return []
    if box.kind == "output" and held.shape:
        held = replace(held, shape=tuple(None if is_invented(dim) else dim for dim in held.shape))
    return [shorten(escape_controls(f"{held.name} {compact_shape(held)}".rstrip()), _LONGEST_TYPE)]


def _node_lines(box: Box) -> list[str]:
    lines = [box.caption] if box.caption else []
    weights = [weight for value in box.reads if (weight := weight_behind(value)) and weight.size > 1]
    # Short lists of integers are sizes and axes, which the edges' shapes tell better.
    weights = [weight for weight in weights if weight.dtype != "int64" or weight.size > 8]
    if weights:
        shapes = [compact_shape(w.type) + ("" if w.dtype == "float32" else f" {w.dtype}") for w in weights]
        joined = ", ".join(
            shapes if len(set(shapes)) > 1 or len(shapes) < 3 else [f"{len(shapes)} of {shapes[0]}"]
        )
        lines += (
            [f"⟨{joined}⟩"]
            if len(joined) < _LONGEST_LINE - 2
            else [f"⟨{s}⟩" for s in shapes[:_MOST_WEIGHT_LINES]]
        )
    if box.node is not None and (attributes := box.node.graph.dialect.key_attributes(box.node)):
        lines.append(attributes)
    return lines


def _group_lines(box: Box, nodes: int, parameters: int) -> list[str]:
    first = box.children[0] if box.children else box
    if first.kind in ("input", "output") and box.parent is not None:
        return [f"{first.kind}s"]
    inside = next((child for child in box.shown() if child.children), box) if box.repeats > 1 else box
    parts = [child for child in inside.children if child.tier is Tier.MAIN and child.kind != "port"]
    modules = [c.label for c in parts if c.children and not c.is_chore and not c.label.startswith("part_")]
    if len(modules) < 2 or all(re.fullmatch(r"(layer|norm)\.?[-\d]+", name) for name in modules):
        for _ in range(8):
            parts = [inner for child in parts[:40] for inner in child.shown() or [child]]
        telling = ("layer", "other", "normalization", "activation", "pooling")
        ops = [child for child in parts if child.node]
        modules = [child.label for child in ops if child.node and child.node.category in telling] or [
            c.label for c in ops
        ]
    figures = numbers.plural(nodes, "node") + (f" · {numbers.count(parameters)} params" if parameters else "")
    caption = [box.caption] if box.caption not in ("", "graph") else []
    return [*caption, " · ".join(dict.fromkeys(modules)), figures] if modules else [*caption, figures]
