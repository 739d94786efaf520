"""A diff for the viewer: the merged model, with each added, removed and changed node marked."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice

from opscope.analysis.cuts import enclosing_graphs
from opscope.analysis.modules.from_weights import with_a_node_per_weight
from opscope.analysis.summary.statistics import gather_statistics
from opscope.graph.model import Model, Node, Overlay
from opscope.render import numbers
from opscope.render.result import Picture
from opscope.tools.diff.matching.match_graph import InterfacePairs, MatchGraph, Vertex
from opscope.tools.diff.merged_model import merge_models
from opscope.tools.diff.result import MAX_SHOWN_VALUES, Change
from opscope.tools.diff.weights import differing_elements

_ADDED = "+ added"
_REMOVED = "− removed"
_CHANGED = "~ changed"
_HUES = {_ADDED: 140, _REMOVED: 0, _CHANGED: 42}  # green, red and amber
_MAX_FOCUSED_NODES = 6
_MAX_DIFFERING_SHOWN = 3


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
    remarks, comparisons = {}, {}
    for vertex, changes in changes_by_vertex.items():
        if vertex.node:
            marks[vertex.node] = _CHANGED
            comparisons[vertex.node] = [row for change in changes for row in _comparisons(vertex, change)]
            remarks[vertex.node] = "\n".join(
                str(change) for change in changes if change.differing is not None
            )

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
        note="Groups count the nodes of both models. A constant is part of the node that reads it.",
        remarks=_for_copies(remarks, copies),
        marks=marks,
        hues=_HUES,
        comparisons={copies[node]: rows for node, rows in comparisons.items() if node in copies},
    )
    focused_copies = [copies[node] for node in focus[:_MAX_FOCUSED_NODES] if node in copies]
    return Picture(model, [overlay], focused_copies, size_text=_size_text(old.model, new.model))


def make_weights_picture(model: Model, changes: Sequence[Change]) -> Picture:
    """For files of weights alone: the new model's names, with those marked that were added or changed."""
    drawn = with_a_node_per_weight(model)
    by_name = {change.name: change for change in changes if change.kind == "weight"}
    changed = {node: by_name[node.name] for node in drawn.graph.nodes if node.name in by_name}
    marks = {node: _ADDED if change.before is None else _CHANGED for node, change in changed.items()}
    overlay = Overlay(
        "Changes",
        dict.fromkeys(marks, 1),
        rollup="sum",
        unit="count",
        note="These are the second file's weights. Those that were removed are only in the report.",
        remarks={node: change.outcome() for node, change in changed.items()},
        marks=marks,
        hues={mark: _HUES[mark] for mark in (_ADDED, _CHANGED)},
    )
    return Picture(drawn, [overlay], [])


def _comparisons(vertex: Vertex, change: Change) -> Iterator[tuple[str, str, str]]:
    """A change as its name, the old and the new. For a large weight, also its range and a few values."""
    yield change.name, change.before or "none", change.after or "none"
    position = change.name.removeprefix("input ")
    if change.kind != "weight" or not change.differing or not position.isdecimal() or not vertex.partner:
        return
    values = (side.operands[int(position)] for side in (vertex.partner, vertex))
    old, new = (value and value.graph.dialect.literal(value) for value in values)
    if not old or not new or old.size <= MAX_SHOWN_VALUES:
        return
    found = [gather_statistics(weight.chunks(), weight.decoded_dtype, 0) for weight in (old, new)]
    for name in ("min", "max", "mean"):
        yield name, numbers.number(getattr(found[0], name), 3), numbers.number(getattr(found[1], name), 3)
    for index, before, after in islice(differing_elements(old, new), _MAX_DIFFERING_SHOWN):
        yield str(index), numbers.number(before), numbers.number(after)


def _size_text(old: Model, new: Model) -> str:
    """The counts of the two models, as those of the merged one mean nothing."""
    nodes, parameters = [], []
    for model in (old, new):
        nodes.append(f"{sum(len(graph.nodes) for graph in model.graph.walk()):,}")
        weights = (value.weight for graph in model.graphs() for value in graph.weights if value.weight)
        parameters.append(numbers.count(sum(weight.parameters for weight in weights)))
    text = f"{' → '.join(dict.fromkeys(nodes))} nodes"
    if "weights" in old.unknown | new.unknown:
        return text
    return f"{text} · {' → '.join(dict.fromkeys(parameters))} parameters"


def _for_copies(texts: Mapping[Node, str], copies: Mapping[Node, Node]) -> dict[Node, str]:
    """The same texts, keyed by the nodes of the merged model."""
    return {copies[node]: text for node, text in texts.items() if node in copies}
