"""The result of `diff`."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass, field
from typing import Literal

from opscope.render.result import Result

MAX_SHOWN_VALUES = 8
"""A change spells out a list or a tensor of up to this many values."""

ChangeKind = Literal[
    "operator", "attribute", "weight", "wiring", "input", "output", "opset", "function", "profile"
]


@dataclass(frozen=True, slots=True)
class Change:
    """One difference in a node or in the model as a whole. It prints as a line, such as `axis: -1 → 2`.

    Attributes:
        kind: For a node `operator`, `attribute`, `weight` or `wiring`. For the model `input`, `output`,
            `opset`, `function` or `profile`, and `weight` if the files hold weights alone.
        name: What changed, such as an attribute's name, `input 1` or an opset's domain.
        before: How it is in the old model, as short text. None if that model has no such thing.
        after: How it is in the new model. None if that model has no such thing.
        differing: How many elements differ. It and the next three are None unless the change is between
            two tensors that can be compared element by element.
        elements: How many elements each of the two tensors has.
        relative_error: The L2 norm of their difference, over that of the old tensor.
        largest_error: The largest absolute difference of two elements.
    """

    kind: ChangeKind
    name: str
    before: str | None
    after: str | None
    _: KW_ONLY
    differing: int | None = None
    elements: int | None = None
    relative_error: float | None = None
    largest_error: float | None = None

    def outcome(self) -> str:
        """The change in words, without its name: `-1 → 2`, or how far apart two weights are."""
        if self.before == self.after:  # the text is a weight's type, and only its values differ
            if self.differing is None:
                return f"other values of {self.after}"
            return f"{self.differing:,} of {self.elements:,} values differ, {self._errors_text()}"
        text = f"{self.before or 'none'} → {self.after or 'none'}"
        if self.differing is None or (self.elements or 0) <= MAX_SHOWN_VALUES:
            return text
        return f"{text}, {self._errors_text()}"

    def _errors_text(self) -> str:
        return f"relative error {self.relative_error:.3g}, largest {self.largest_error:.3g}"

    def __str__(self) -> str:
        return f"{self.name}: {self.outcome()}"


@dataclass(frozen=True, slots=True)
class NodeName:
    """A node of one of the two models, and where it is.

    Attributes:
        node: Its name. If it has none, or shares it in its graph, its operator and number: `Conv#12`.
        op: Its operator.
        graph: The nested graph or function that it is in. Empty for the main graph.
    """

    node: str
    op: str
    graph: str
    _module: str = field(default="", kw_only=True, repr=False, compare=False)


@dataclass(frozen=True, slots=True)
class ChangedNode(NodeName):
    """A node that both models have, but not alike. `node`, `op` and `graph` are as in the new model.

    Attributes:
        was: Its name in the old model.
        changes: Each way in which it differs.
    """

    was: str
    changes: list[Change]


@dataclass(frozen=True, slots=True)
class EditGroup:
    """One edit, with all the places where it was made. It is one entry of the printed report.

    Attributes:
        kind: Whether nodes were `added`, `removed` or `replaced` by others, or one node was `changed`.
        before: The old model's operators at one place. Empty if nodes were only added.
        after: The new model's operators there. Empty if nodes were only removed.
        changes: For `changed`, the changes at the first place, which for weights is where they differ most.
        places: One node for each place: of the old model for `removed` and `replaced`, else of the new one.
    """

    kind: Literal["added", "removed", "replaced", "changed"]
    before: list[str]
    after: list[str]
    changes: list[Change]
    places: list[NodeName]


@dataclass
class Diff(Result):
    """What differs between two models. The fields are the keys of `opscope diff --json`.

    Attributes:
        a: The old model's path. None for a model in memory.
        b: The new model's path. None for a model in memory.
        equivalent: Whether `model`, `added`, `removed` and `changed` are all empty.
        unchanged: How many nodes are the same in both models. Constants count as part of their readers.
        model: The changes of inputs, outputs, opsets, functions and an engine's profiles.
        added: The nodes that only the new model has.
        removed: The nodes that only the old model has.
        changed: The nodes that both have, with another operator, attribute, weight or wiring.
        edits: The three lists above, with the same edit in many places taken together, largest first.
        notes: Differences that do not count, such as the producer and the metadata.
        warnings: Problems in reading the models, and what their files do not reveal.
    """

    a: str | None
    b: str | None
    equivalent: bool
    unchanged: int
    model: list[Change]
    added: list[NodeName]
    removed: list[NodeName]
    changed: list[ChangedNode]
    edits: list[EditGroup]
    notes: list[str]
    warnings: list[str]
    _same_weights: int | None = field(default=None, kw_only=True, repr=False, compare=False)
    """Only for files of weights alone."""
