"""The record that both profile readers make, and that the tables of a `Timing` are built from."""

from __future__ import annotations

from dataclasses import dataclass, field

from opscope.graph.model import Node


@dataclass(slots=True)
class ProfiledKernel:
    """A kernel's time in a profile, and the original nodes that it is then traced to."""

    name: str
    op: str
    ms: float
    """In one run of the model, without the kernels that run inside it."""
    calls: float = 1
    """In one run of the model, on average."""
    nodes: list[Node] = field(default_factory=list)
    """The main one first. Empty if they are not known."""
    is_conversion: bool = False
    """Whether the runtime added it to change the layout for those nodes."""
