"""A model as nested boxes and the values that flow between them: what every picture is drawn from."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Literal

from opscope.analysis.roles import Role
from opscope.graph.model import Model, Node, Value


class Tier(IntEnum):
    """How much a box matters. Only `MAIN` boxes are drawn until the user asks for the others."""

    MAIN = 0
    SHAPE = 1
    CONSTANT = 2


@dataclass(slots=True, eq=False, repr=False)
class Box:
    """One box of a picture: a node, an input or an output, or a group of other boxes."""

    kind: Literal["group", "node", "input", "output", "port"]
    """A port is where values enter or leave a nested graph."""
    label: str
    parent: Box | None
    node: Node | None = None
    """Also set for the group that an If, a Loop or a call opens into."""
    name: str = ""
    """A node's or a tensor's name, or a module's path."""
    reads: Sequence[Value] = ()
    writes: Sequence[Value] = ()
    tier: Tier = Tier.MAIN
    repeats: int = 1
    """For a stack, which is a group of like blocks or tensors: how many it holds."""
    caption: str = ""
    """The modules that held only this box and were dropped, or `graph` for the group of a nested graph."""
    is_made_up: bool = False
    """Whether it is a group that is no module: a chain of minor steps, or rows merged to fit a screen."""
    children: list[Box] = field(default_factory=list)
    call: Node | None = None
    """Inside a function's body: the model's own node that calls the function."""

    def add(self, box: Box) -> Box:
        """Add a box, whose `parent` is already this one, and return it."""
        box.call = self.call
        if box.call is None and self.node is not None and self.node.callee is not None:
            box.call = self.node
        self.children.append(box)
        return box

    def wrap(self, members: list[Box], label: str) -> Box:
        """Move some of the children into a new group, and return that."""
        group = Box("group", label, self, is_made_up=True, children=members, call=members[0].call)
        for box in members:
            box.parent = group
        self.children = [*(box for box in self.children if box.parent is self), group]
        return group

    def ancestors(self) -> list[Box]:
        """The groups around this box, innermost first, up to the root."""
        groups = []
        group = self.parent
        while group is not None:
            groups.append(group)
            group = group.parent
        return groups

    def shown(self) -> list[Box]:
        """The children that are drawn by default."""
        return [child for child in self.children if child.tier is Tier.MAIN]

    def walk(self) -> list[Box]:
        """This box and all inside it, parents first."""
        boxes = [self]
        for box in boxes:  # the list grows during the loop
            boxes += box.children
        return boxes


@dataclass(slots=True)
class Scene:
    """All the boxes of a model, or of a cut of it."""

    model: Model
    boxes: list[Box]
    """Parents first. The first is the root, which is never drawn."""
    producers: dict[Value, Box]
    """The box at which each value's edges start."""
    roles: dict[Node, Role]
    aliases: dict[Value, Value]
    """A call's results stand for those of its body, and the body's inputs for the call's operands."""
