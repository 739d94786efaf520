"""A diff for the viewer: the merged model, with each added, removed and changed node marked."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from opscope.analysis.cuts import enclosing_graphs
from opscope.graph.model import Node, Overlay
from opscope.render.result import Picture
from opscope.tools.diff.matching.match_graph import InterfacePairs, MatchGraph, Vertex
from opscope.tools.diff.merged_model import merge_models
from opscope.tools.diff.result import Change

_ADDED = "+ added"
_REMOVED = "− removed"
_CHANGED = "~ changed"
_HUES = {_ADDED: 140, _REMOVED: 0, _CHANGED: 42}  # green, red and amber
_MAX_FOCUSED_NODES = 6


def make_picture(
    old: MatchGraph,
    new: MatchGraph,
    interface: InterfacePairs,
    changes_by_vertex: Mapping[Vertex, list[Change]],
    focus: Sequence[Node],
) -> Picture:
    """Merge the two models and mark the edits. The picture opens at the first few nodes of `focus`."""
    model, copies = merge_models(old, new, interface)

    marks = dict.fromkeys(new.unpaired_nodes(), _ADDED) | dict.fromkeys(old.unpaired_nodes(), _REMOVED)
    remarks = {}
    for vertex, changes in changes_by_vertex.items():
        if vertex.node:
            marks[vertex.node] = _CHANGED
            remarks[vertex.node] = "\n".join(map(str, changes))

    # A function's body is drawn only at its first call, so the other calls get a mark of their own.
    edited_functions = {enclosing_graphs(node.graph)[-1].name for node in marks}
    for node, copy in copies.items():
        if node.callee and node.callee.name in edited_functions and not copy.subgraphs and node not in marks:
            marks[node] = _CHANGED
            remarks[node] = "Its function differs. The first call shows how."

    marks = _for_copies(marks, copies)
    overlay = Overlay(
        "Changes",
        dict.fromkeys(marks, 1),
        rollup="sum",
        unit="count",
        remarks=_for_copies(remarks, copies),
        marks=marks,
        hues=_HUES,
    )
    focused_copies = [copies[node] for node in focus[:_MAX_FOCUSED_NODES] if node in copies]
    return Picture(model, [overlay], focused_copies)


def _for_copies(texts: Mapping[Node, str], copies: Mapping[Node, Node]) -> dict[Node, str]:
    """The same texts, keyed by the nodes of the merged model."""
    return {copies[node]: text for node, text in texts.items() if node in copies}
