"""Dropping groups that say nothing, and making groups of what would crowd the picture."""

from __future__ import annotations

from opscope.analysis.scene.boxes import Box, Tier
from opscope.graph.model import Node, Value

_SHORTEST_CHORE = 4


def tidy(root: Box) -> None:
    for box in reversed(root.walk()):
        if box.kind == "group":
            _simplify(box)
    for box in root.walk():
        if any(child.children for child in box.shown()):
            _bundle_chores(box)


def _simplify(group: Box) -> None:
    """A module around one box gives way to it, an empty one goes, and the rest take their best tier."""
    children = []
    for child in group.children:
        shown = child.shown()
        is_module = child.kind == "group" and child.node is None and child.caption != "graph"
        if child.kind == "group" and not child.children:
            continue
        if is_module and len(shown) == 1 and not (group.repeats > 1 and shown[0].repeats > 1):
            only = shown[0]
            if only.kind == "group" and only.node is None:
                only.label = f"{child.label}/{only.label}" if child.label else only.label
            elif child.repeats == 1:
                only.caption = f"{child.label}/{only.caption}".rstrip("/")
            for inner in child.children:
                inner.parent = group
            children += child.children
        else:
            children.append(child)
    group.children = children
    if group.repeats > 1:
        group.repeats = max(1, sum(child.repeats for child in group.shown()))
        if group.repeats == 1 and group.shown():  # a cut kept one block of the stack, which then gives way
            group.label = ""
    group.tier = Tier.MAIN if group.node else min((child.tier for child in children), default=Tier.MAIN)


def _bundle_chores(group: Box) -> None:
    """Beside real modules, a long row of small steps without weights would take all the room."""
    rows: dict[Value, list[Box]] = {}
    finished = []
    for box in group.shown():
        if (
            box.kind != "node"
            or box.caption
            or (box.node and box.node.category == "layer")
            or any(value.weight and value.weight.size > 8 for value in box.reads)
        ):
            continue
        feeding = [
            value
            for value in box.reads
            if value in rows and len(set(value.consumers) - _shape_readers(value)) == 1
        ]
        row = rows[feeding[0]] if feeding and not feeding[0].capturing_nodes else []
        finished += [] if row else [row]
        row.append(box)
        rows |= dict.fromkeys(box.writes[:1], row) if len(box.writes) == 1 else {}
    for row in finished:
        if len(row) >= _SHORTEST_CHORE:
            source = next(
                (value for value in row[0].reads if value.producer is None and not value.is_stored), None
            )
            label = f"from {source.name}" if source else f"{row[0].label} … {row[-1].label}"
            chore = Box("group", label, group, is_chore=True, children=row, call=row[0].call)
            for box in row:
                box.parent = chore
            group.children = [*(box for box in group.children if box.parent is group), chore]


def _shape_readers(value: Value) -> set[Node]:
    return {node for node in value.consumers if node.category == "shape"}
