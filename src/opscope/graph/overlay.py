"""A number for each node. The viewer knows overlays, not the commands that make them."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from opscope.graph.model import Model, Node


@dataclass(frozen=True, slots=True)
class Overlay:
    name: str
    values: Mapping[Node, float | None]
    """None where the value is unknown. A node that is left out has none."""
    rollup: Literal["sum", "max"] = "sum"
    """How a group's value follows from its nodes'. A node's own value stands for all that is inside it."""
    unit: Literal["count", "bytes", "number"] = "number"
    note: str = ""
    remarks: Mapping[Node, str] = field(default_factory=dict)
    """Words for some nodes, shown when one is selected."""
    marks: Mapping[Node, str] = field(default_factory=dict)
    """In place of a node's number: a sign, which is drawn at its box, a space and a word."""
    hues: Mapping[str, int] = field(default_factory=dict)
    """The colour of each such word, in degrees."""


@dataclass(frozen=True, slots=True)
class Picture:
    """How a command's result is drawn. A result keeps a function that makes one as `_picture`."""

    model: Model
    overlays: Sequence[Overlay]
    focus: Collection[Node]
    """Their groups are open at first, and the first is selected."""
