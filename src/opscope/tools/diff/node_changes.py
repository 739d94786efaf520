"""How two paired nodes differ, and how the models do as wholes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace

from opscope.analysis.summary.statistics import plain_values
from opscope.graph.model import AttributeReference, AttributeValue, Graph, Model, Value
from opscope.graph.weights import Weight
from opscope.tools.diff.matching.match_graph import Labels, Vertex, Web, inner_ends, result_count
from opscope.tools.diff.matching.wiring import is_rewired, is_wired_alike
from opscope.tools.diff.result import SHORT, Change, Kind
from opscope.tools.diff.weights import distance


def vertex_changes(a: Vertex, b: Vertex, first: Web, second: Web) -> list[Change]:
    changes: list[Change] = []
    labels = first.labels
    if a.node and b.node and a.labels != b.labels:
        if a.op != b.op:
            changes.append(Change("operator", "operator", a.op, b.op))
        changes += _attribute_changes(a.node.attributes, b.node.attributes, labels)
        if (counts := (result_count(a.node), result_count(b.node)))[0] != counts[1]:
            changes.append(Change("wiring", "results", *map(str, counts)))
    for at in (
        range(max(len(a.operands), len(b.operands)))
        if a.labels != b.labels or not is_wired_alike(a, b)
        else ()
    ):
        if change := _operand_change(a, b, at, labels):
            changes.append(change)
    if a.node and b.node and (a.node.after or b.node.after):
        ours = {first.of[node] for node in a.node.after if node in first.of}
        if ours != {second.of[node].partner for node in b.node.after if node in second.of}:
            waits = (", ".join(node.label for node in side.after) or None for side in (a.node, b.node))
            changes.append(Change("wiring", "runs after", *waits))
    return changes


def _attribute_changes(
    ours: Mapping[str, AttributeValue], theirs: Mapping[str, AttributeValue], labels: Labels
) -> Iterator[Change]:
    for name in {**ours, **theirs}:
        old, new = ours.get(name), theirs.get(name)
        if (name in ours, labels.attribute(old)) == (name in theirs, labels.attribute(new)):
            continue
        if isinstance(old, Weight) and isinstance(new, Weight):
            yield _weight_change("attribute", name, old, new, labels)
        elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new) > SHORT:
            at = next(
                at for at, pair in enumerate(zip(old, new)) if len(set(map(labels.attribute, pair))) > 1
            )
            yield Change("attribute", f"{name}[{at}]", _text(old[at], labels), _text(new[at], labels))
        else:
            shown = (_text(side[name], labels) if name in side else None for side in (ours, theirs))
            yield Change("attribute", name, *shown)


def _operand_change(a: Vertex, b: Vertex, at: int, labels: Labels) -> Change | None:
    old, new = (side.operands[at] if at < len(side.operands) else None for side in (a, b))
    if old is None and new is None:
        return None
    name = _operand_name(b if new else a, at)
    if old and new:
        ours, theirs = a.sources[at], b.sources[at]
        if ours is None and theirs is None:
            weights = [value.graph.dialect.literal(value) for value in (old, new)]
            same = labels.stored(old) == labels.stored(new)
            return (
                None
                if same or not (weights[0] and weights[1])
                else _weight_change("weight", name, weights[0], weights[1], labels)
            )
        if not is_rewired(a, b, at):
            return None
    return Change("wiring", name, _operand_text(old, labels), _operand_text(new, labels))


def _operand_name(vertex: Vertex, at: int) -> str:
    node = vertex.node
    if node and node.subgraphs and at >= len(node.inputs):
        return inner_ends(node)[at - len(node.inputs)][0]
    return f"input {at}"


def _operand_text(value: Value | None, labels: Labels) -> str | None:
    if value is None:
        return None
    literal = value.graph.dialect.literal(value) if value.is_stored else None
    return _text(literal, labels) if literal else f"'{value.name}'"


def _weight_change(kind: Kind, name: str, old: Weight, new: Weight, labels: Labels) -> Change:
    texts = _text(old, labels), _text(new, labels)
    if old.dtype != new.dtype and old.size <= SHORT and new.size <= SHORT and labels.with_weights:
        texts = f"{old.dtype} {texts[0]}", f"{new.dtype} {texts[1]}"
    apart = distance(old, new) if labels.with_weights else None
    if apart is None:
        return Change(kind, name, *texts)
    return Change(
        kind,
        name,
        *texts,
        differing=apart.differing,
        elements=old.size,
        relative_error=apart.relative,
        largest_error=apart.largest,
    )


def _text(held: AttributeValue, labels: Labels) -> str:
    if isinstance(held, Weight):
        if held.size > SHORT or len(held.shape) > 1 or not (labels.with_weights or held.size == 1):
            return str(held.type)
        content = plain_values(held.head(SHORT), held.dtype)
        return _text(content if held.shape else content[0], labels)
    if isinstance(held, list | tuple):
        rest = [f"… {len(held):,} in all"] * (len(held) > SHORT)
        return f"[{', '.join([*(_text(item, labels) for item in held[:SHORT]), *rest])}]"
    if isinstance(held, Graph):
        return "a graph"
    return f"@{held.name}" if isinstance(held, AttributeReference) else str(held)


def model_changes(
    a: Model, b: Model, ends: Mapping[str, Mapping[Value, Value]], labels: Labels
) -> Iterator[Change]:
    """`ends` maps the second's inputs and outputs to the first's."""
    sides: list[tuple[Kind, list[Value], list[Value]]] = [
        ("input", a.graph.inputs, b.graph.inputs),
        ("output", a.graph.outputs, b.graph.outputs),
    ]
    for kind, ours, theirs in sides:
        pairs = ends[kind]
        kept = set(pairs.values())
        yield from (Change(kind, value.name, str(value.type), None) for value in ours if value not in kept)
        for value in theirs:
            if (old := pairs.get(value)) is None:
                yield Change(kind, value.name, None, str(value.type))
            elif old.name != value.name:
                yield Change(kind, value.name, f"'{old.name}' {old.type}", f"'{value.name}' {value.type}")
            elif old.type != value.type:
                yield Change(kind, value.name, str(old.type), str(value.type))
        orders = [value for value in ours if value in kept], [pairs[v] for v in theirs if v in pairs]
        for at, (was, now) in enumerate(zip(*orders)):
            if was is not now:
                yield Change(kind, f"at place {at}", f"'{was.name}'", f"'{now.name}'")
                break
    for domain in {**a.opsets, **b.opsets}:
        if (versions := [model.opsets.get(domain) for model in (a, b)])[0] != versions[1]:
            yield Change("opset", domain, *(None if v is None else str(v) for v in versions))
    if all("profiles" in model.tables for model in (a, b)):
        yield from _profile_changes(a, b)
    yield from _function_changes(a, b, labels)
    if "nodes" in a.unknown | b.unknown:
        yield from _named_weight_changes(a, b, labels)


def _profile_changes(a: Model, b: Model) -> Iterator[Change]:
    ours, theirs = (
        {
            f"{row['profile']} of {row['input']}": " to ".join(
                str(list(row[end])) for end in ("min", "opt", "max")
            )
            for row in model.tables["profiles"]
        }
        for model in (a, b)
    )
    for name in {**ours, **theirs}:
        if ours.get(name) != theirs.get(name):
            yield Change("profile", name, ours.get(name), theirs.get(name))


def _named_weight_changes(a: Model, b: Model, labels: Labels) -> Iterator[Change]:
    """In a file of weights alone, only the names tell which is which."""
    ours, theirs = ({value.name: value.weight for value in model.graph.weights} for model in (a, b))
    return (replace(change, kind="weight") for change in _attribute_changes(ours, theirs, labels))


def _function_changes(a: Model, b: Model, labels: Labels) -> Iterator[Change]:
    ours, theirs = ({f.name: f for f in model.functions if not f.is_listed_only} for model in (a, b))
    for name in {**ours, **theirs}:
        old, new = ours.get(name), theirs.get(name)
        ends = [f"{len(f.inputs)} in, {len(f.outputs)} out" if f else None for f in (old, new)]
        if ends[0] != ends[1]:
            yield Change("function", name, *ends)
        if old and new:
            defaults = (function.dialect.default_attributes(function) for function in (old, new))
            for change in _attribute_changes(next(defaults), next(defaults), labels):
                yield Change("function", f"{name}, default of {change.name}", change.before, change.after)


def model_notes(a: Model, b: Model) -> Iterator[str]:
    for label, old, new in (
        ("producer", a.producer, b.producer),
        ("format", a.format_version, b.format_version),
    ):
        if old != new:
            yield f"{label} {old or 'none'} → {new or 'none'}"
    if keys := [key for key in {**a.metadata, **b.metadata} if a.metadata.get(key) != b.metadata.get(key)]:
        yield f"metadata {', '.join(keys[:4])}{', …' * (len(keys) > 4)}"
    unused = [
        Counter(v.type for v in m.graph.weights if not v.consumers and v not in m.graph.outputs)
        for m in (a, b)
    ]
    if unused[0] != unused[1]:
        yield f"unused weights {unused[0].total():,} → {unused[1].total():,}"
