"""What can be wrong with a graph of any format. Each public function yields the flaws of one sort."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping

from opscope.analysis.cuts import enclosing_graphs, enclosing_nodes, graph_location
from opscope.analysis.summary.statistics import gather_statistics
from opscope.base.errors import OpscopeError
from opscope.base.progress import Progress
from opscope.graph.dtypes import is_float
from opscope.graph.model import Flaw, Graph, Model, Node, Types, Value
from opscope.graph.order import dependency_order

_SCALAR_OR_ONE_ELEMENT = re.compile(r"(\w+)\[1?\] but works out as \1\[1?\]$")
"""The end of a conflict between shapes `[]` and `[1]` of one type. Runtimes take one for the other."""
FIX = ("--fix",)
_RESTATE = "Declare the type that it has, unless the node is what is wrong."


def order_flaws(model: Model) -> Iterator[Flaw]:
    """Cycles, and nodes that are stored before what they read. For formats whose nodes must be in order."""
    for graph in model.graphs():
        _, node_on_cycle = dependency_order(graph.nodes)
        if node_on_cycle:
            remedy = "Break the cycle; a recurrence needs a Loop."
            yield Flaw("error", "cycle", node_on_cycle, "it depends on its own result", remedy)
            continue
        for node in graph.nodes:
            for value in node.reads():
                # `graph.nodes` is already sorted, but the ids follow the file.
                if value.graph is graph and value.producer and value.producer.id > node.id:
                    message = f"it is stored before the node that makes '{value.name}'"
                    yield Flaw("error", "unsorted", node, message, "Sort the nodes.", FIX)
                    break


def name_flaws(model: Model) -> Iterator[Flaw]:
    """Names that are used twice, or that hide an outer one. For formats in which a name is an identity."""
    for graph in model.graphs():
        yield from _duplicate_node_names(graph)
    for root in (model.graph, *model.functions):
        yield from _value_name_flaws(root)


def _duplicate_node_names(graph: Graph) -> Iterator[Flaw]:
    """A flaw for each node but the first of its name."""
    counts = Counter(node.name for node in graph.nodes if node.name)
    seen: set[str] = set()
    for node in graph.nodes:
        if node.name in seen:
            message = f"{counts[node.name]} nodes are called '{node.name}'"
            yield Flaw("error", "duplicate_name", node, message, "Rename them.", FIX)
        elif counts[node.name] > 1:
            seen.add(node.name)


def _value_name_flaws(root: Graph) -> Iterator[Flaw]:
    scopes: dict[Graph, dict[str, Value]] = {}
    for graph in root.walk():  # outer graphs first, so their scopes are complete
        scope = scopes[graph] = {}
        for value in graph.values():
            if scope.setdefault(value.name, value) is not value:
                message = f"the tensor '{value.name}' is defined more than once"
                remedy = "Give each its own name."
                yield Flaw("error", "duplicate_name", _node_to_report(value), message, remedy, FIX)
            if _shadows_outer_value(value, scopes):
                yield Flaw(
                    "error" if value.producer else "warning",
                    "shadowed_name",
                    _node_to_report(value),
                    message=f"'{value.name}' in {value.graph.path} hides the outer tensor of that name",
                    remedy="Rename the inner one.",
                    edit_flags=FIX,
                )


def _shadows_outer_value(value: Value, scopes: Mapping[Graph, Mapping[str, Value]]) -> bool:
    """Whether a graph around the value's own defines the same name, before the control node that holds it."""
    if value in value.graph.dangling:
        return False
    outer_graphs = enclosing_graphs(value.graph)[1:]
    for control_node, outer_graph in zip(enclosing_nodes(value.graph), outer_graphs):
        outer_value = scopes[outer_graph].get(value.name)
        if outer_value is not None and outer_value.position < control_node.position:
            return True
    return False


def _node_to_report(value: Value) -> Node | None:
    """The node at which a value's flaw is shown: its producer, its first consumer or its graph's owner."""
    if value.producer:
        return value.producer
    if value.consumers:
        return value.consumers[0]
    return value.graph.owner


def usage_flaws(model: Model) -> Iterator[Flaw]:
    """Values that are used but not defined, and nodes, weights and inputs that are defined but not used."""
    for graph in model.graphs():
        yield from _undefined_values(graph)
        if graph.outputs:
            yield from _unused_parts(graph, model)
        elif graph is model.graph and "inputs_and_outputs" not in model.unknown:
            remedy = "Name the tensors that it is to return."
            yield Flaw("error", "invalid", None, "the model has no outputs", remedy)


def _undefined_values(graph: Graph) -> Iterator[Flaw]:
    remedy = "Restore the node or weight that makes it, or make it an input."
    for value in graph.dangling:
        use = "read" if value.consumers else "an output"
        message = f"'{value.name}' is {use}, but nothing defines it"
        yield Flaw("error", "undefined", _node_to_report(value), message, remedy)


def _unused_parts(graph: Graph, model: Model) -> Iterator[Flaw]:
    remedy = "Remove it."
    needed = _needed_nodes(graph)
    for node in graph.nodes:
        if node not in needed:
            yield Flaw("warning", "dead_node", node, "no output depends on it", remedy, FIX)

    unread = {
        value for value in graph.values() if not (value.consumers or value.capturing_nodes or value.producer)
    }
    unread.difference_update(graph.outputs)
    location = graph_location(graph, model.graph)
    for value in graph.weights:
        if value in unread:
            message = f"no node reads the weight '{value.name}'"
            if location:
                message += f" in {location}"
            yield Flaw("warning", "unused_weight", None, message, remedy, FIX)
    if graph is model.graph:  # the inputs of other graphs are set by their operator or their callers
        for value in graph.inputs:
            if value in unread:
                message, flags = f"no node reads the input '{value.name}'", (f"--remove-inputs={value.name}",)
                yield Flaw(
                    "warning", "unused_input", None, message, "Remove it, unless callers give it.", flags
                )


def _needed_nodes(graph: Graph) -> set[Node]:
    """The nodes that an output depends on. One with no outputs is there for its effect, so it counts too."""
    roots = [value.producer for value in graph.outputs if value.producer and value.graph is graph]
    roots += [node for node in graph.nodes if not node.outputs]
    needed, _ = dependency_order(roots)
    return set(needed)


def shape_conflicts(types: Types) -> Iterator[Flaw]:
    """The conflicts that shape inference met, and the declared sizes that it has overruled."""
    for node, message in types.conflicts:
        if " is declared " not in message:
            yield Flaw("error", "shape_conflict", node, message, "Correct the node or its operands.")
        elif _SCALAR_OR_ONE_ELEMENT.search(message):
            yield Flaw("warning", "shape_conflict", node, message, _RESTATE, FIX)
        else:
            yield Flaw("error", "shape_conflict", node, message, _RESTATE, FIX)
    for value in types.stale:
        message = f"'{value.name}' is declared {value.type} but works out as {types.of(value)}"
        yield Flaw("warning", "stale_shape", value.producer, message, _RESTATE, FIX)


def recursive_calls(model: Model) -> Iterator[Flaw]:
    """For each function that comes to call itself, the call that leads there."""
    calls = {
        function: [node for graph in function.walk() for node in graph.nodes if node.callee]
        for function in model.functions
    }
    for function, own_calls in calls.items():
        first_call = {node.callee: node for node in reversed(own_calls)}
        pending = list(first_call)
        for callee in pending:  # grows
            for node in calls.get(callee, ()) if callee else ():
                if node.callee not in first_call:
                    first_call[node.callee] = first_call[callee]
                    pending.append(node.callee)
        if function in first_call:
            message = f"the function '{function.name}' calls itself, which ONNX forbids"
            yield Flaw("error", "recursion", first_call[function], message, "Write it as a Loop.")


def weight_flaws(model: Model, progress: Progress) -> Iterator[Flaw]:
    """Weights and constants whose values cannot be read, or hold NaN or inf. This reads them all."""
    stored = [value for graph in model.graphs() for value in graph.values() if value.is_stored]
    for done, value in enumerate(stored):
        progress("Reading the weights", done, len(stored))
        flaw = _weight_flaw(value)
        if flaw is not None:
            yield flaw


def _weight_flaw(value: Value) -> Flaw | None:
    literal = value.graph.dialect.literal(value)
    if literal is None:
        return None
    if value.weight is None and not is_float(literal.dtype):
        return None  # a small constant of this type can be neither missing nor NaN
    node = next(iter(value.consumers), value.producer)
    try:
        statistics = gather_statistics(literal.chunks(), literal.dtype)
    except OpscopeError as error:
        remedy = "Copy the model again with its data files, or name their folder with `external_data_dir=`."
        return Flaw("error", "missing_data", node, f"'{value.name}' has no values: {error}", remedy)

    # In a tensor of one element, such as the fill value of a mask, NaN or inf is taken to be meant, unless
    # it is computed with.
    is_computed_with = any(
        reader.category in ("layer", "math", "normalization") for reader in value.consumers
    )
    if statistics.nan and (literal.size > 1 or is_computed_with):
        noun = "weight" if value.producer is None else "constant"
        message = f"the {noun} '{value.name}' holds {statistics.nan:,} NaN"
        return Flaw("error", "non_finite", node, message, "Export again, from a checkpoint that is sound.")
    if statistics.inf and literal.size > 1:
        message = f"the weight '{value.name}' holds {statistics.inf:,} inf"
        remedy = "Unless it is a mask, a conversion has overflowed: keep it in float32."
        return Flaw("warning", "non_finite", node, message, remedy)
    return None


def nan_attributes(model: Model) -> Iterator[Flaw]:
    """Nodes that compute with an attribute that is NaN, such as an `alpha` or an `epsilon`."""
    for graph in model.graphs():
        for node in graph.nodes:
            if node.category in ("activation", "layer", "normalization"):
                for name, number in node.attributes.items():
                    if isinstance(number, float) and math.isnan(number):
                        yield Flaw("error", "non_finite", node, f"its {name} is NaN", "Set it to a number.")


def unbounded_sizes(model: Model) -> Iterator[Flaw]:
    """Nodes whose result's size depends on the data and has no upper bound, which TensorRT needs."""
    for size in model.dialect.data_dependent_sizes(model):
        if not size.bounded:
            message = f"its {size.argument}, '{size.cause.name}', depends on the data and has no upper bound"
            remedy = (
                "Choose its largest value, MAX. If it is an input, give it a range in the profile instead."
            )
            yield Flaw(
                "warning", "unbounded_size", size.node, message, remedy, (f"--bound={size.cause.name}=MAX",)
            )
