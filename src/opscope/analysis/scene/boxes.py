"""A model as nested boxes and the values that flow between them: what every picture is drawn from."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Literal

from opscope.analysis.roles import Role
from opscope.graph.model import Model, Node, Value


class Tier(IntEnum):
    """Only the first is drawn until the user asks for the others."""

    MAIN = 0
    SHAPE = 1
    CONSTANT = 2


@dataclass(slots=True, eq=False, repr=False)
class Box:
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
    caption: str = ""
    is_chore: bool = False
    """A group of ours around a row of small steps, such as those that prepare a mask."""
    children: list[Box] = field(default_factory=list)
    call: Node | None = None
    """Inside a function's body: the model's own node that calls it."""

    def add(self, box: Box) -> Box:
        box.call = self.call or (self.node if self.node and self.node.callee else None)
        self.children.append(box)
        return box

    def shown(self) -> list[Box]:
        return [child for child in self.children if child.tier is Tier.MAIN]

    def walk(self) -> list[Box]:
        """This box and all inside it, parents first."""
        boxes = [self]
        for box in boxes:
            boxes += box.children
        return boxes


@dataclass(slots=True)
class Scene:
    model: Model
    boxes: list[Box]
    """Parents first. The first is the root, which is never drawn."""
    producers: dict[Value, Box]
    roles: dict[Node, Role]
