"""The edits that the user asks for, and finding what their names mean."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from numpy.typing import NDArray

from opscope.analysis.names import matching, resolve
from opscope.graph.model import Graph, Model, Node, Value
from opscope.graph.types import Dim
from opscope.onnx_edit.passes.nodes import Setting

_Item = TypeVar("_Item", Node, Value)


@dataclass(frozen=True, slots=True)
class Edits:
    """As `opscope.edit` describes them."""

    set_attribute: Mapping[str, Mapping[str, Setting]]
    replace_weight: Mapping[str, NDArray[Any]]
    bypass: Sequence[str]
    bound: Mapping[str, float]
    add_outputs: Sequence[str]
    remove_outputs: Sequence[str]
    remove_inputs: Sequence[str]
    input_shapes: Mapping[str, Sequence[Dim]]
    fix: bool
    opset: int | None
    fold_constants: bool
    remove_dead: bool
    rename: Mapping[str, str]


def find_nodes(model: Model, pattern: str) -> list[Node]:
    """The nodes that a name, a glob or an id such as `Conv#12` selects."""

    def named(graph: Graph) -> Iterable[tuple[str, Node]]:
        return ((node.label if node.id_label != pattern else pattern, node) for node in graph.nodes)

    return _find(model, pattern, named, "node")


def find_values(model: Model, pattern: str) -> list[Value]:
    """The tensors that a name or a glob selects."""
    return _find(model, pattern, lambda graph: ((value.name, value) for value in graph.values()), "tensor")


def _find(
    model: Model, pattern: str, named: Callable[[Graph], Iterable[tuple[str, _Item]]], noun: str
) -> list[_Item]:
    """A glob reaches into all nested graphs and functions. So does a name, unless the main graph has it."""
    if in_main := [item for name, item in named(model.graph) if name == pattern]:
        return in_main
    by_name: dict[str, list[_Item]] = {}
    for graph in model.graphs():
        for name, item in named(graph):
            by_name.setdefault(name, []).append(item)
    names = matching(pattern, by_name) or resolve([pattern], by_name, noun)  # which raises, with a suggestion
    return [item for name in names for item in by_name[name]]
