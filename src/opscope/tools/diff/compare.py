"""From two models to a `Diff`."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import partial

from opscope.analysis.cuts import enclosing, graph_location
from opscope.analysis.modules.hierarchy import ModulePaths
from opscope.analysis.names import pair_up
from opscope.base.errors import OpscopeError
from opscope.base.progress import Progress
from opscope.graph.model import Graph, Model, Node, Overlay, Value
from opscope.render.result import Picture, PictureMaker
from opscope.tools.diff.edits import group_edits
from opscope.tools.diff.matching.match_graph import Labels, Vertex, Web
from opscope.tools.diff.matching.pairing import pair_webs
from opscope.tools.diff.merged_model import Merger
from opscope.tools.diff.node_changes import model_changes, model_notes, vertex_changes
from opscope.tools.diff.result import Change, ChangedNode, Diff, NodeName

_HUES = {"+ added": 140, "− removed": 0, "~ changed": 42}
_MOST_OPENED = 6


def compare_models(a: Model, b: Model, with_weights: bool, progress: Progress) -> Diff:
    if a.format != b.format:
        raise OpscopeError(f"the models must be of one format, and these are {a.format} and {b.format}")
    for model in (model for model in (a, b) if "nodes" in model.unknown and not model.graph.weights):
        raise OpscopeError(
            f"{model.path or 'a model'} does not reveal its nodes, so there is nothing to compare"
        )
    ends = {
        "input": pair_up(a.graph.inputs, b.graph.inputs),
        "output": pair_up(a.graph.outputs, b.graph.outputs),
    }
    labels = Labels(with_weights)
    progress("Reading the first model's weights", 0, 4)
    first = Web(a, labels, _end_keys(a, {}))
    progress("Reading the second model's weights", 1, 4)
    second = Web(b, labels, _end_keys(b, ends))
    progress("Pairing the nodes", 2, 4)
    pair_webs(first, second)
    progress("Measuring the changes", 3, 4)
    changed = {
        v: found
        for v in second.vertices
        if v.partner and (found := vertex_changes(v.partner, v, first, second))
    }
    whole = [
        *model_changes(a, b, ends, labels),
        *(_end_change(v, found[0], b) for v, found in changed.items() if not v.node),
    ]
    name_of = _namer(a, b)
    removed, added = (
        [node for node, vertex in web.of.items() if not vertex.partner] for web in (first, second)
    )
    altered = [
        ChangedNode(name.node, name.op, name.graph, name_of(vertex.partner.node).node, changes)
        for vertex, changes in changed.items()
        if vertex.node and vertex.partner and vertex.partner.node and (name := name_of(vertex.node))
    ]
    edits = group_edits(first, second, changed, name_of)
    notes = [*model_notes(a, b), *["the values of weights"] * (not with_weights)]
    warnings = [
        f"{os.path.basename(model.path or 'model')}: {warning}"
        for model in (a, b)
        for warning in model.warnings
    ]
    if "weights" in a.unknown | b.unknown:
        warnings.append("these files do not reveal their weights, so those are not compared")
    marks = dict.fromkeys(added, "+ added") | dict.fromkeys(removed, "− removed")
    result = Diff(
        a.path,
        b.path,
        not (whole or added or removed or altered),
        len(second.of) - len(added) - len(altered),
        whole,
        [*map(name_of, added)],
        [*map(name_of, removed)],
        altered,
        [edit for edit, _ in edits],
        notes,
        list(dict.fromkeys(warnings)),
    )
    merge = partial(Merger, a, b, first, second, ends["input"])
    result._picture = PictureMaker(partial(_picture, merge, marks, changed, [node for _, node in edits]))
    return result


def _end_keys(model: Model, ends: Mapping[str, Mapping[Value, Value]]) -> dict[tuple[str, Value], Hashable]:
    """Both models' inputs and outputs go by the first's names."""
    sides = {"input": model.graph.inputs, "output": model.graph.outputs}
    return {(kind, v): ends.get(kind, {}).get(v, v).name for kind, values in sides.items() for v in values}


def _end_change(vertex: Vertex, change: Change, b: Model) -> Change:
    """A graph's output that is taken from elsewhere, or is another stored tensor."""
    name = next(value.name for value in vertex.operands if value)
    origins = [
        _origin_text(side, text) for side, text in ((vertex.partner, change.before), (vertex, change.after))
    ]
    if vertex.graph is b.graph:
        return replace(change, kind="output", name=name, before=origins[0], after=origins[1])
    return Change("function", f"{vertex.graph.name}, result {name}", *origins)


def _origin_text(output: Vertex | None, otherwise: str | None) -> str | None:
    source = output.sources[0] if output else None
    return (
        f"result {output.slots[0]} of {source.node.label}" if output and source and source.node else otherwise
    )


def _namer(a: Model, b: Model) -> Callable[[Node], NodeName]:
    homes = {graph: model.graph for model in (a, b) for graph in model.graphs()}
    modules = ModulePaths()
    counts: dict[Graph, Counter[str]] = {}

    def name_of(node: Node) -> NodeName:
        graph = node.graph
        if graph not in counts:
            counts[graph] = Counter(other.name for other in graph.nodes)
        label = node.label if counts[graph][node.name] == 1 else node.numbered
        return NodeName(
            label, node.op, graph_location(graph, homes[graph]), _module=modules.if_recorded(node)
        )

    return name_of


def _picture(
    merge: Callable[[], Merger],
    marks: Mapping[Node, str],
    changed: Mapping[Vertex, list[Change]],
    firsts: Sequence[Node],
) -> Picture:
    merger = merge()
    remarks = {
        vertex.node: "\n".join(map(str, changes)) for vertex, changes in changed.items() if vertex.node
    }
    marks = {**marks, **dict.fromkeys(remarks, "~ changed")}
    edited = {enclosing(node.graph)[-1].name: node for node in marks}
    for node, copy in merger.nodes.items():
        if node.callee and node.callee.name in edited and not copy.subgraphs and node not in marks:
            marks[node], remarks[node] = "~ changed", "Its function differs. The first call shows how."
    shown = {merger.nodes[node]: mark for node, mark in marks.items() if node in merger.nodes}
    words = {merger.nodes[node]: remark for node, remark in remarks.items() if node in merger.nodes}
    overlay = Overlay("Changes", dict.fromkeys(shown, 1), "sum", "count", "", words, shown, _HUES)
    return Picture(
        merger.model,
        [overlay],
        [merger.nodes[node] for node in firsts[:_MOST_OPENED] if node in merger.nodes],
    )
