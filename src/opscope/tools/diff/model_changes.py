"""How two models differ as wholes: in inputs, outputs, opsets, optimization profiles and functions."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace

from opscope.graph.model import Graph, Model, Value
from opscope.graph.types import ValueType
from opscope.tools.diff.matching.labels import Labeller
from opscope.tools.diff.matching.match_graph import InterfacePairs, Vertex
from opscope.tools.diff.result import Change, ChangeKind
from opscope.tools.diff.value_changes import attribute_changes

_MAX_METADATA_KEYS = 4


def find_model_changes(old: Model, new: Model, interface: InterfacePairs, labeller: Labeller) -> list[Change]:
    """The changes that belong to no node, and that can be found without pairing the nodes."""
    changes = [
        *_interface_changes("input", old.graph.inputs, new.graph.inputs, interface.inputs),
        *_interface_changes("output", old.graph.outputs, new.graph.outputs, interface.outputs),
        *_entry_changes("opset", _opset_texts(old), _opset_texts(new)),
    ]
    if "profiles" in old.tables and "profiles" in new.tables:
        changes += _entry_changes("profile", _profile_texts(old), _profile_texts(new))
    changes += _function_changes(old, new, labeller)
    if "nodes" in old.unknown | new.unknown:
        changes += _named_weight_changes(old, new, labeller)
    return changes


def _interface_changes(
    kind: ChangeKind, old_values: list[Value], new_values: list[Value], new_to_old: Mapping[Value, Value]
) -> Iterator[Change]:
    """The inputs or the outputs that are removed, added, renamed, retyped or out of order."""
    kept = set(new_to_old.values())
    for value in old_values:
        if value not in kept:
            yield Change(kind, value.name, str(value.type), None)
    for new in new_values:
        old = new_to_old.get(new)
        if old is None:
            yield Change(kind, new.name, None, str(new.type))
        elif old.name != new.name:
            yield Change(kind, new.name, f"'{old.name}' {old.type}", f"'{new.name}' {new.type}")
        elif old.type != new.type:
            yield Change(kind, new.name, str(old.type), str(new.type))

    old_order = [value for value in old_values if value in kept]
    new_order = [new_to_old[value] for value in new_values if value in new_to_old]
    for position, (before, after) in enumerate(zip(old_order, new_order)):
        if before is not after:
            yield Change(kind, f"at place {position}", f"'{before.name}'", f"'{after.name}'")
            break  # the first is enough to tell that the order differs


def _entry_changes(kind: ChangeKind, old: Mapping[str, str], new: Mapping[str, str]) -> Iterator[Change]:
    """A change for each name whose text differs or is missing from one of the two."""
    for name in {**old, **new}:
        if old.get(name) != new.get(name):
            yield Change(kind, name, old.get(name), new.get(name))


def _opset_texts(model: Model) -> dict[str, str]:
    return {domain: str(version) for domain, version in model.opsets.items()}


def _profile_texts(model: Model) -> dict[str, str]:
    """An engine's range of shapes for each profile and input."""
    texts = {}
    for row in model.tables["profiles"]:
        shapes = [str(list(row[column])) for column in ("min", "opt", "max")]
        texts[f"{row['profile']} of {row['input']}"] = " to ".join(shapes)
    return texts


def _function_changes(old: Model, new: Model, labeller: Labeller) -> Iterator[Change]:
    """The changes of functions' signatures and default attributes. Their bodies are compared as nodes."""
    old_functions = _functions_by_name(old)
    new_functions = _functions_by_name(new)
    for name in {**old_functions, **new_functions}:
        old_function = old_functions.get(name)
        new_function = new_functions.get(name)
        before = _signature_text(old_function)
        after = _signature_text(new_function)
        if before != after:
            yield Change("function", name, before, after)
        if old_function and new_function:
            old_defaults = old_function.dialect.default_attributes(old_function)
            new_defaults = new_function.dialect.default_attributes(new_function)
            for change in attribute_changes(old_defaults, new_defaults, labeller):
                yield Change("function", f"{name}, default of {change.name}", change.before, change.after)


def _functions_by_name(model: Model) -> dict[str, Graph]:
    return {function.name: function for function in model.functions if not function.is_listed_only}


def _signature_text(function: Graph | None) -> str | None:
    if function is None:
        return None
    return f"{len(function.inputs)} in, {len(function.outputs)} out"


def _named_weight_changes(old: Model, new: Model, labeller: Labeller) -> Iterator[Change]:
    """Compare the weights by name. In a file of weights alone, nothing else tells which is which."""
    old_weights = {value.name: value.weight for value in old.graph.weights}
    new_weights = {value.name: value.weight for value in new.graph.weights}
    for change in attribute_changes(old_weights, new_weights, labeller):
        yield replace(change, kind="weight")


def find_output_changes(changes_by_vertex: Mapping[Vertex, list[Change]], new: Model) -> Iterator[Change]:
    """The outputs of the model or a function that are taken from elsewhere, or are another stored tensor."""
    for vertex, changes in changes_by_vertex.items():
        if vertex.node:
            continue
        change = changes[0]  # an output has just one operand
        name = next(value.name for value in vertex.operands if value)
        before = _producer_text(vertex.partner) or change.before
        after = _producer_text(vertex) or change.after
        if vertex.graph is new.graph:
            yield replace(change, kind="output", name=name, before=before, after=after)
        else:
            yield Change("function", f"{vertex.graph.name}, result {name}", before, after)


def _producer_text(output: Vertex | None) -> str | None:
    """Which result of which node a graph's output is. None if no node makes it."""
    if output is None:
        return None
    producer = output.producers[0]
    if producer is None or producer.node is None:
        return None
    return f"result {output.output_indices[0]} of {producer.node.label}"


def uncounted_differences(old: Model, new: Model, compare_weights: bool) -> list[str]:
    """Notes on what differs, or was not compared, and has no bearing on whether the models are equivalent."""
    notes = []
    if old.producer != new.producer:
        notes.append(f"producer {old.producer or 'none'} → {new.producer or 'none'}")
    if old.format_version != new.format_version:
        notes.append(f"format {old.format_version or 'none'} → {new.format_version or 'none'}")

    keys = [key for key in {**old.metadata, **new.metadata} if old.metadata.get(key) != new.metadata.get(key)]
    if len(keys) > _MAX_METADATA_KEYS:
        keys = [*keys[:_MAX_METADATA_KEYS], "…"]
    if keys:
        notes.append(f"metadata {', '.join(keys)}")

    old_unused = _count_unused_weights(old.graph)
    new_unused = _count_unused_weights(new.graph)
    if old_unused != new_unused and "nodes" not in new.unknown:
        notes.append(f"unused weights {old_unused.total():,} → {new_unused.total():,}")
    if not compare_weights:
        notes.append("the values of weights")
    return notes


def _count_unused_weights(graph: Graph) -> Counter[ValueType]:
    """How many weights of each type nothing reads."""
    unused = [value for value in graph.weights if not value.consumers and value not in graph.outputs]
    return Counter(value.type for value in unused)
