"""From two models, `old` and `new`, to a `Diff`. The steps are:

1. Pair the inputs and outputs of the two, by name or else by position.
2. Make each model a `MatchGraph`, whose vertices are labelled by what they do and not by their names. This
   reads the weights (`matching/match_graph.py`).
3. Pair the vertices (`matching/pairing.py`). A node with no partner is added or removed.
4. Find how paired nodes differ (`node_changes.py`), and how the models do as wholes (`model_changes.py`).
5. Group the same edit in many places (`edits.py`).

`text.py` words the result, and `picture.py` draws it if it is viewed.
"""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Mapping
from functools import partial

from opscope.analysis.cuts import graph_location
from opscope.analysis.modules.hierarchy import ModulePaths
from opscope.analysis.names import pair_by_name_or_position
from opscope.base.errors import OpscopeError
from opscope.base.progress import Progress
from opscope.graph.model import Graph, Model, Node
from opscope.render.result import PictureMaker
from opscope.tools.diff.edits import group_edits
from opscope.tools.diff.matching.labels import Labeller
from opscope.tools.diff.matching.match_graph import InterfacePairs, MatchGraph, Vertex
from opscope.tools.diff.matching.pairing import pair_vertices
from opscope.tools.diff.model_changes import find_model_changes, find_output_changes, uncounted_differences
from opscope.tools.diff.node_changes import find_changed_vertices
from opscope.tools.diff.picture import make_picture, make_weights_picture
from opscope.tools.diff.result import Change, ChangedNode, Diff, NodeName

_PROGRESS_STEPS = 4


def compare_models(old: Model, new: Model, *, compare_weights: bool, progress: Progress) -> Diff:
    """Find all that differs between two models. Without `compare_weights`, only weights' types count."""
    _require_comparable(old, new)
    interface = InterfacePairs(
        inputs=pair_by_name_or_position(old.graph.inputs, new.graph.inputs),
        outputs=pair_by_name_or_position(old.graph.outputs, new.graph.outputs),
    )

    labeller = Labeller(compare_weights)
    progress("Reading the first model's weights", 0, _PROGRESS_STEPS)
    old_graph = MatchGraph(old, labeller, interface)
    progress("Reading the second model's weights", 1, _PROGRESS_STEPS)
    new_graph = MatchGraph(new, labeller, interface)

    progress("Pairing the nodes", 2, _PROGRESS_STEPS)
    pair_vertices(old_graph, new_graph)
    removed = old_graph.unpaired_nodes()
    added = new_graph.unpaired_nodes()

    progress("Measuring the changes", 3, _PROGRESS_STEPS)
    changes_by_vertex = find_changed_vertices(old_graph, new_graph)
    model_changes = find_model_changes(old, new, interface, labeller)
    model_changes += find_output_changes(changes_by_vertex, new)

    name_of = _NodeNamer(old, new).name_of
    changed = _changed_nodes(changes_by_vertex, name_of)
    edits = group_edits(old_graph, new_graph, changes_by_vertex, name_of)

    result = Diff(
        a=old.path,
        b=new.path,
        equivalent=not (model_changes or added or removed or changed),
        unchanged=len(new_graph.vertex_of) - len(added) - len(changed),
        model=model_changes,
        added=list(map(name_of, added)),
        removed=list(map(name_of, removed)),
        changed=changed,
        edits=[edit.group for edit in edits],
        notes=uncounted_differences(old, new, compare_weights),
        warnings=_collect_warnings(old, new),
    )
    if _has_only_weights(new):
        differing = {change.name for change in model_changes if change.kind == "weight"}
        result._same_weights = sum(value.name not in differing for value in new.graph.weights)
        result._picture = PictureMaker(partial(make_weights_picture, new, model_changes))
        return result
    focus = [edit.first_node for edit in edits]
    result._picture = PictureMaker(
        partial(make_picture, old_graph, new_graph, interface, changes_by_vertex, focus)
    )
    return result


def _require_comparable(old: Model, new: Model) -> None:
    if old.format != new.format and not (_has_only_weights(old) and _has_only_weights(new)):
        raise OpscopeError(f"the models must be of one format, and these are {old.format} and {new.format}")
    for model in (old, new):
        if "nodes" in model.unknown and not model.graph.weights:
            name = model.path or "a model"
            raise OpscopeError(f"{name} does not reveal its nodes, so there is nothing to compare")


def _has_only_weights(model: Model) -> bool:
    return "nodes" in model.unknown and bool(model.graph.weights)


class _NodeNamer:
    """Names the nodes of both models for the result."""

    def __init__(self, old: Model, new: Model) -> None:
        self._main_graph_of = {graph: model.graph for model in (old, new) for graph in model.graphs()}
        self._modules = ModulePaths()
        self._name_counts: dict[Graph, Counter[str]] = {}

    def name_of(self, node: Node) -> NodeName:
        """The node's name and location. It goes by its number, as `Conv#12`, if its name is not unique."""
        graph = node.graph
        if graph not in self._name_counts:
            self._name_counts[graph] = Counter(other.name for other in graph.nodes)
        is_unique = self._name_counts[graph][node.name] == 1
        return NodeName(
            node=node.label if is_unique else node.id_label,
            op=node.op,
            graph=graph_location(graph, self._main_graph_of[graph]),
            _module=self._modules.if_recorded(node),
        )


def _changed_nodes(
    changes_by_vertex: Mapping[Vertex, list[Change]], name_of: Callable[[Node], NodeName]
) -> list[ChangedNode]:
    changed = []
    for vertex, changes in changes_by_vertex.items():
        if vertex.node and vertex.partner and vertex.partner.node:
            new = name_of(vertex.node)
            old = name_of(vertex.partner.node)
            changed.append(ChangedNode(new.node, new.op, new.graph, was=old.node, changes=changes))
    return changed


def _collect_warnings(old: Model, new: Model) -> list[str]:
    """The warnings from reading the models, each once and with its file's name."""
    warnings = []
    for model in (old, new):
        file_name = os.path.basename(model.path or "model")
        warnings += [f"{file_name}: {warning}" for warning in model.warnings]
    if "weights" in old.unknown | new.unknown:
        warnings.append("these files do not reveal their weights, so those are not compared")
    return list(dict.fromkeys(warnings))
