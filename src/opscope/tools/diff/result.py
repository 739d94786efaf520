"""The result of `diff`."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass, field
from typing import Literal

from opscope.render.result import Result

SHORT = 8
"""Up to so many values are spelled out."""

Kind = Literal["operator", "attribute", "weight", "wiring", "input", "output", "opset", "function", "profile"]


@dataclass(frozen=True, slots=True)
class Change:
    kind: Kind
    name: str
    """What changed: an attribute's name, `input 1`, a domain."""
    before: str | None
    """None if the first model has no such thing."""
    after: str | None
    _: KW_ONLY
    differing: int | None = None
    """With the next three, for weights that can be compared element by element."""
    elements: int | None = None
    relative_error: float | None = None
    largest_error: float | None = None

    def outcome(self) -> str:
        same = self.before == self.after
        text = f"{self.before or 'none'} → {self.after or 'none'}"
        if self.differing is None or ((self.elements or 0) <= SHORT and not same):
            return f"other values of {self.after}" if same else text
        how_many = f"{self.differing:,} of {self.elements:,} values differ"
        figures = f"relative error {self.relative_error:.3g}, largest {self.largest_error:.3g}"
        return f"{how_many}, {figures}" if same else f"{text}, {figures}"

    def __str__(self) -> str:
        return f"{self.name}: {self.outcome()}"


@dataclass(frozen=True, slots=True)
class NodeName:
    node: str
    op: str
    graph: str
    """The nested graph or function that it is in. Empty for the main graph."""
    _module: str = field(default="", kw_only=True, repr=False, compare=False)


@dataclass(frozen=True, slots=True)
class ChangedNode(NodeName):
    was: str
    """Its name in the first model."""
    changes: list[Change]


@dataclass(frozen=True, slots=True)
class EditGroup:
    """One kind of edit, with all the places where it was made."""

    kind: Literal["added", "removed", "replaced", "changed"]
    before: list[str]
    """The operators at one place."""
    after: list[str]
    changes: list[Change]
    """At the first place, which for weights is where they differ most."""
    places: list[NodeName]


@dataclass
class Diff(Result):
    """What differs between two models. The fields are the keys of `opscope diff --json`."""

    a: str | None
    b: str | None
    equivalent: bool
    unchanged: int
    model: list[Change]
    """Of inputs, outputs, opsets and functions."""
    added: list[NodeName]
    removed: list[NodeName]
    changed: list[ChangedNode]
    edits: list[EditGroup]
    """The three lists above, with the same edit in many places taken together."""
    notes: list[str]
    """Differences that do not count."""
    warnings: list[str]
