"""Types for a cut's inputs and outputs: from the user, the file, inference or a run, in that order."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from opscope.analysis.cuts import Cut, enclosing_nodes
from opscope.base.errors import OpscopeError, quoted
from opscope.graph.model import Model, Node, Types, Value
from opscope.graph.types import UNKNOWN, ValueType, fill_unknown, is_invented

Probe = Callable[[list[Value]], Mapping[Value, ValueType]]
"""Runs the model and tells the types that it saw, with only those sizes that hold for every run."""


@dataclass(slots=True)
class Boundary:
    types: dict[Value, ValueType]
    origins: dict[Value, str]
    """`given`, `file`, `inference` or `run`; `unknown` where the type is incomplete."""
    changed: bool
    """Whether the user gave an input another type, so that the file's types no longer hold downstream."""
    warnings: list[str] = field(default_factory=list)


def is_complete(held: ValueType) -> bool:
    """Whether onnx's checker accepts it for a model's input or output."""
    if held.is_tensor:
        return held.dtype is not None and held.shape is not None
    return all(part.name is not None and (part.is_tensor or is_complete(part)) for part in held.parts)


def find_boundary(model: Model, cut: Cut, given: Mapping[Value, ValueType], probe: Probe) -> Boundary:
    """In `given`, a dtype or a shape of None leaves that part to be found."""
    values = list(dict.fromkeys([*cut.inputs, *cut.outputs]))
    types = {value: _overlaid(given.get(value), _stated(value)) for value in values}
    changed = any(value in given and types[value] != _stated(value) for value in cut.inputs)
    origins = {value: "given" if value in given else "file" for value in values}
    boundary = Boundary(types, origins, changed)

    def improve(found: Mapping[Value, ValueType], origin: str) -> None:
        for value, held in found.items():
            better = _overlaid(given.get(value), fill_unknown(types[value], held))
            if better != types[value] and value not in given:
                origins[value] = origin
            types[value] = better

    def incomplete() -> list[Value]:
        return [value for value in values if not is_complete(types[value])]

    # What a nested graph declares is often loose, as nothing checks it there.
    nested = [value for value in values if value.graph.owner is not None and not value.is_stored]
    if wanted := list(dict.fromkeys([*incomplete(), *nested, *given])):
        # These are not worth an inference by themselves.
        vague = [v for v in values if v not in given and any(map(is_invented, types[v].shape or ()))]
        inferred = _infer(model, [*wanted, *vague], {})
        for value in vague:
            if (better := fill_unknown(inferred.of(value), types[value])) != types[value]:
                types[value], origins[value] = better, "inference"
        types |= {
            value: _overlaid(given.get(value), inferred.of(value))
            for value in nested
            if is_complete(inferred.of(value))
        }
        improve({value: inferred.of(value) for value in wanted if value in types}, "inference")
        for value, stated in given.items():
            if (
                stated.dtype
                and (own := inferred.of(value).dtype)
                and own != stated.dtype
                and not (changed and value in cut.outputs)
            ):
                boundary.warnings.append(
                    f"'{value.name}' is {own} in the model, and no Cast is added, "
                    f"so as {stated.dtype} it may not load"
                )
    if changed:
        free = [value for value in cut.outputs if value not in given and value not in cut.inputs]
        inferred = _infer(model, free, {value: types[value] for value in cut.inputs})
        kept = set(cut.nodes)
        clashes = [
            f"with the given types, {n.op} '{n.label}' fails: {why}"
            for n, why in inferred.conflicts
            if n in kept and "is declared" not in why
        ]
        boundary.warnings += clashes[:1]
        for value in free:
            held = inferred.of(value)
            # The rank still holds where inference cannot follow the new sizes.
            rank_only = None if types[value].shape is None else (None,) * len(types[value].shape or ())
            types[value], origins[value] = (
                fill_unknown(held, ValueType(types[value].dtype, rank_only)),
                "inference",
            )
    failure = ""
    if wanted := incomplete():
        try:
            improve(probe(wanted), "run")
        except OpscopeError as error:
            failure = f", and running the model to find out failed: {error}"
    if untyped := [value.name for value in cut.inputs if types[value].name is None]:
        raise OpscopeError(
            f"the type of {quoted(untyped)} is not known{failure}. "
            f"State it: `inputs='{untyped[0]}:[SIZES]:DTYPE'`"
        )
    if wanted := incomplete():
        origins |= dict.fromkeys(wanted, "unknown")
        boundary.warnings.append(
            f"the full type of {quoted(value.name for value in wanted)} is not known{failure}. "
            "onnx's checker will object; NAME:SHAPE:DTYPE states a type"
        )
    return boundary


def _stated(value: Value) -> ValueType:
    literal = value.graph.dialect.literal(value)
    return literal.type if literal else value.type


def _overlaid(given: ValueType | None, found: ValueType) -> ValueType:
    if given is None or given == UNKNOWN:
        return found
    return ValueType(given.dtype or found.dtype, found.shape if given.shape is None else given.shape)


def _infer(model: Model, wanted: list[Value], fixed: Mapping[Value, ValueType]) -> Types:
    """Only the main graph's nodes that the wanted values come from are looked at."""
    nodes: set[Node] = set()
    pending = list(wanted)
    while pending:
        value = pending.pop()
        node = (
            enclosing_nodes(value.graph)[-1]
            if value.graph.owner
            else None
            if value in fixed
            else value.producer
        )
        if node is not None and node not in nodes:
            nodes.add(node)
            pending += node.reads()
    return model.dialect.infer_types(model, fixed, nodes)
