"""How two attributes or two weights differ, and the short texts that show them in a `Change`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from opscope.analysis.summary.statistics import plain_values
from opscope.graph.model import AttributeReference, AttributeValue, Graph
from opscope.graph.weights import Weight
from opscope.tools.diff.matching.labels import Labeller
from opscope.tools.diff.result import MAX_SHOWN_VALUES, Change, ChangeKind
from opscope.tools.diff.weights import measure_distance


def attribute_changes(
    old: Mapping[str, AttributeValue], new: Mapping[str, AttributeValue], labeller: Labeller
) -> Iterator[Change]:
    """A change for each attribute that is added, removed or given another value."""
    for name in {**old, **new}:
        old_value = old.get(name)
        new_value = new.get(name)
        has_same_label = labeller.label_attribute(old_value) == labeller.label_attribute(new_value)
        if name not in old:
            yield Change("attribute", name, None, value_text(new_value, labeller.compare_weights))
        elif name not in new:
            yield Change("attribute", name, value_text(old_value, labeller.compare_weights), None)
        elif not has_same_label:
            yield _attribute_change(name, old_value, new_value, labeller)


def _attribute_change(name: str, old: AttributeValue, new: AttributeValue, labeller: Labeller) -> Change:
    compare_weights = labeller.compare_weights
    if isinstance(old, Weight) and isinstance(new, Weight):
        return weight_change("attribute", name, old, new, compare_weights)
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new) > MAX_SHOWN_VALUES:
        # A long list is cut short in the text, so show the first item that differs.
        label_of = labeller.label_attribute
        index = next(index for index in range(len(old)) if label_of(old[index]) != label_of(new[index]))
        name, old, new = f"{name}[{index}]", old[index], new[index]
    return Change("attribute", name, value_text(old, compare_weights), value_text(new, compare_weights))


def weight_change(kind: ChangeKind, name: str, old: Weight, new: Weight, compare_weights: bool) -> Change:
    """The change from one stored tensor to another, with their distance if it can be measured."""
    before = value_text(old, compare_weights)
    after = value_text(new, compare_weights)
    if not compare_weights:
        return Change(kind, name, before, after)
    if old.dtype != new.dtype and old.size <= MAX_SHOWN_VALUES and new.size <= MAX_SHOWN_VALUES:
        # The values alone would not show that the type has changed.
        before = f"{old.dtype} {before}"
        after = f"{new.dtype} {after}"
    distance = measure_distance(old, new)
    if distance is None:
        return Change(kind, name, before, after)
    return Change(
        kind,
        name,
        before,
        after,
        differing=distance.differing,
        elements=old.size,
        relative_error=distance.relative_error,
        largest_error=distance.largest_error,
    )


def value_text(value: AttributeValue, compare_weights: bool) -> str:
    """An attribute's value or a stored tensor, in a few words."""
    if isinstance(value, Weight):
        return _tensor_text(value, compare_weights)
    if isinstance(value, list | tuple):
        items = [value_text(item, compare_weights) for item in value[:MAX_SHOWN_VALUES]]
        if len(value) > MAX_SHOWN_VALUES:
            items.append(f"… {len(value):,} in all")
        return f"[{', '.join(items)}]"
    if isinstance(value, Graph):
        return "a graph"
    if isinstance(value, AttributeReference):
        return f"@{value.name}"
    return str(value)


def _tensor_text(tensor: Weight, compare_weights: bool) -> str:
    """The values of a scalar or a short vector, and the type of any other tensor."""
    is_short = tensor.size <= MAX_SHOWN_VALUES and len(tensor.shape) <= 1
    may_read = compare_weights or tensor.size == 1
    if not (is_short and may_read):
        return str(tensor.type)
    elements = plain_values(tensor.head(MAX_SHOWN_VALUES), tensor.decoded_dtype)
    if not tensor.shape:
        return value_text(elements[0], compare_weights)
    return value_text(elements, compare_weights)
