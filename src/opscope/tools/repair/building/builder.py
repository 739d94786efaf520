"""What repairing a candidate and converting a model have in common."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from opscope.analysis.names import unique_labels
from opscope.base.errors import OpscopeError, quote_names
from opscope.graph.model import Model, Node
from opscope.onnx_edit.draft import Draft
from opscope.tools.repair.remedy import Remedy


class Built(NamedTuple):
    """A model with remedies."""

    draft: Draft
    changed: dict[Remedy, list[Node]]
    """The nodes that each remedy has changed or removed. One that another makes needless is left out."""


class NodeNames:
    """The labels of a model's nodes, both ways."""

    def __init__(self, model: Model) -> None:
        nodes = [node for graph in model.graph.walk() for node in graph.nodes]
        self.label = dict(zip(nodes, unique_labels(model, nodes)))
        self.node = {label: node for node, label in self.label.items()}

    def labels(self, nodes: Iterable[Node]) -> tuple[str, ...]:
        """The label of each of the nodes, once."""
        return tuple(dict.fromkeys(self.label[node] for node in nodes))


class Builder(ABC):
    """Makes a model with any remedies."""

    def __init__(self, reference: Model, base: Model) -> None:
        self.base = base
        """The model whose nodes are changed."""
        self.reference_names = NodeNames(reference)
        self.names = self.reference_names if base is reference else NodeNames(base)

    @abstractmethod
    def build(self, remedies: Sequence[Remedy]) -> Built:
        """The model with these remedies."""

    @abstractmethod
    def missing_in(self, remedy: Remedy) -> Iterable[tuple[str, str]]:
        """The names in a remedy that do not fit, each with what was looked for: `the candidate's node`."""

    def check_fit(self, remedies: Sequence[Remedy]) -> None:
        """Raise an error unless a recipe's remedies all apply to the models."""
        missing: dict[str, list[str]] = {}
        for remedy in remedies:
            for what, name in self.missing_in(remedy):
                missing.setdefault(what, []).append(name)
        if missing:
            parts = [f"{what} {quote_names(dict.fromkeys(names), 8)}" for what, names in missing.items()]
            raise OpscopeError(f"the recipe does not fit: {'; '.join(parts)}")
