"""What can be wrong with a graph of any format."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator

from opscope.analysis.cuts import enclosing, enclosing_nodes, graph_location
from opscope.analysis.summary.statistics import gather_statistics
from opscope.base.errors import OpscopeError
from opscope.base.progress import Progress
from opscope.graph.dtypes import is_float
from opscope.graph.model import Flaw, Graph, Model, Node, Types, Value
from opscope.graph.order import dependency_order


def find_flaws(model: Model, types: Types, progress: Progress) -> Iterator[Flaw]:
    yield from model.dialect.flaws(model, types)
    for graph in model.graphs():
        yield from _undefined(graph)
        yield from _unused(graph, model)
    for node, why in types.conflicts:
        is_harmless = re.search(
            r"(\w+)\[1?\] but works out as \1\[1?\]$", why
        )  # runtimes take one for the other
        yield Flaw(
            "warning" if is_harmless else "error",
            "shape_conflict",
            node,
            why,
            "Correct the shapes, or remove the stale ones that the file declares.",
        )
    stored = [value for graph in model.graphs() for value in graph.values() if value.is_stored]
    for done, value in enumerate(stored):
        progress("Reading the weights", done, len(stored))
        yield from _stored(value)


def name_flaws(model: Model) -> Iterator[Flaw]:
    """For formats in which a name is an identity."""
    for graph in model.graphs():
        counts = Counter(node.name for node in graph.nodes if node.name)
        seen: set[str] = set()
        for node in (node for node in graph.nodes if counts[node.name] > 1):
            if node.name in seen:
                message = f"{counts[node.name]} nodes are called '{node.name}'"
                yield Flaw("error", "duplicate_name", node, message, "Rename them; `opscope extract` does.")
            seen.add(node.name)
    for root in (model.graph, *model.functions):
        named: dict[Graph, dict[str, Value]] = {}
        for graph in root.walk():
            named[graph] = {}
            for value in graph.values():
                if named[graph].setdefault(value.name, value) is not value:
                    message = f"the tensor '{value.name}' is defined more than once"
                    yield Flaw(
                        "error",
                        "duplicate_name",
                        _node_of(value),
                        message,
                        "Give each its own name; `opscope extract` does.",
                    )
                yield from _shadowing(value, named)


def order_flaws(model: Model) -> Iterator[Flaw]:
    """For formats whose nodes must be stored in order. A node's id follows the file."""
    for graph in model.graphs():
        if on_cycle := dependency_order(graph.nodes)[1]:
            yield Flaw(
                "error",
                "cycle",
                on_cycle,
                "it depends on its own result",
                "Break the cycle; a recurrence needs a Loop.",
            )
            continue
        for node in graph.nodes:
            late = (v for v in node.reads() if v.graph is graph and v.producer and v.producer.id > node.id)
            if value := next(late, None):
                message = f"it is stored before the node that makes '{value.name}'"
                yield Flaw("error", "unsorted", node, message, "Sort the nodes; `opscope extract` does.")


def unbounded_sizes(model: Model) -> Iterator[Flaw]:
    for size in model.dialect.data_dependent_sizes(model):
        if not size.bounded:
            message = f"its {size.argument}, '{size.cause.name}', depends on the data and has no upper bound"
            remedy = "Bound it with Min or Clip. If it is an input, give its values a range in the profile."
            yield Flaw("warning", "unbounded_size", size.node, message, remedy)


def _node_of(value: Value) -> Node | None:
    return value.producer or next(iter(value.consumers), value.graph.owner)


def _shadowing(value: Value, named: dict[Graph, dict[str, Value]]) -> Iterator[Flaw]:
    if value in value.graph.dangling:
        return
    for holder, outer in zip(enclosing_nodes(value.graph), enclosing(value.graph)[1:]):
        other = named[outer].get(value.name)
        if other is not None and other.position < holder.position:
            message = f"'{value.name}' in {value.graph.path} hides the outer tensor of that name"
            remedy = "Rename the inner one; `opscope extract` does."
            yield Flaw(
                "error" if value.producer else "warning", "shadowed_name", _node_of(value), message, remedy
            )
            return


def _undefined(graph: Graph) -> Iterator[Flaw]:
    for value in graph.dangling:
        message = f"'{value.name}' is {'read' if value.consumers else 'an output'}, but nothing defines it"
        yield Flaw(
            "error",
            "undefined",
            _node_of(value),
            message,
            "Restore the node or weight that makes it, or make it an input.",
        )


def _unused(graph: Graph, model: Model) -> Iterator[Flaw]:
    if not graph.outputs:
        if graph is model.graph and "ends" not in model.unknown:
            yield Flaw(
                "error", "invalid", None, "the model has no outputs", "Name the tensors that it is to return."
            )
        return
    roots = [value.producer for value in graph.outputs if value.producer and value.graph is graph]
    needed = set(dependency_order([*roots, *(node for node in graph.nodes if not node.outputs)])[0])
    remedy = "`opscope extract MODEL -o OUT` leaves out what no output needs."
    for node in (node for node in graph.nodes if node not in needed):
        yield Flaw("warning", "dead_node", node, "no output depends on it", remedy)
    where = f" in {place}" if (place := graph_location(graph, model.graph)) else ""
    idle = {
        value for value in graph.values() if not (value.consumers or value.capturing_nodes or value.producer)
    }
    for value in (value for value in graph.weights if value in idle and value not in graph.outputs):
        yield Flaw(
            "warning", "unused_weight", None, f"no node reads the weight '{value.name}'{where}", remedy
        )
    for value in graph.inputs if graph is model.graph else ():
        if value in idle and value not in graph.outputs:
            yield Flaw("warning", "unused_input", None, f"no node reads the input '{value.name}'", remedy)


def _stored(value: Value) -> Iterator[Flaw]:
    weight = value.graph.dialect.literal(value)
    if weight is None or not (value.weight or is_float(weight.dtype)):
        return
    user = next(iter(value.consumers), value.producer)
    try:
        found = gather_statistics(weight.chunks(), weight.dtype)
    except OpscopeError as error:
        remedy = "Copy the model again with its data files, or name their folder with `external_data_dir=`."
        yield Flaw("error", "missing_data", user, f"'{value.name}' has no values: {error}", remedy)
        return
    if found.nan and weight.size > 1:
        message = f"the weight '{value.name}' holds {found.nan:,} NaN"
        yield Flaw("error", "non_finite", user, message, "Export again, from a checkpoint that is sound.")
    elif found.inf and weight.size > 1:
        message = f"the weight '{value.name}' holds {found.inf:,} inf"
        yield Flaw(
            "warning",
            "non_finite",
            user,
            message,
            "Unless it is a mask, a conversion has overflowed: keep it in float32.",
        )
