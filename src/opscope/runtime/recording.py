"""The tensors of one run of a PyTorch module or of another runtime, or saved tensors."""

from __future__ import annotations

import linecache
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from opscope.graph.model import Node, Value
from opscope.runtime.data import Data

WRITE = "write_through_view"
"""The operator of a node that brings a tensor up to date after a view of it has been changed in place."""

ReadKind = Literal["truth", "value", "size", "dropout"]
"""The last is no read, but leaves as little trace: a dropout outside training runs no operator."""


class Frame(NamedTuple):
    """A line of the user's program that is being run."""

    file: str
    line: int
    function: str
    call: int
    """Tells one call of the function from another."""

    @property
    def text(self) -> str:
        """The line's code, or nothing if the file cannot be read."""
        return linecache.getline(self.file, self.line).strip()

    def __str__(self) -> str:
        return f"{self.file}:{self.line} in {self.function}: {self.text}".removesuffix(": ")


class Place(NamedTuple):
    """Where in the user's program something happens."""

    module: str
    """As `named_modules` has it. Empty for the outermost."""
    frames: tuple[Frame, ...]
    """Innermost first, and none of torch's own."""
    is_training: bool = False


class Step(NamedTuple):
    """What is known of a recorded operator, besides its tensors."""

    place: Place
    weights: Mapping[str, Callable[[], Data]]
    """The parameters and buffers that it reads, by name. Each function fetches one."""
    numbers: tuple[float, ...]
    """Its arguments that are Python floats, or integers in arithmetic."""


class PythonRead(NamedTuple):
    """A moment at which Python reads a tensor's values or sizes. An export keeps only what came of it."""

    kind: ReadKind
    place: Place
    position: int
    """How many operators had run."""
    number: float | None
    """What was read, if it is one number."""


@dataclass(slots=True)
class Recording:
    """Every tensor that a side has shown in one run."""

    tensors: dict[Value, Data]
    """In the order in which they were computed, as far as that is known."""
    outputs: list[Value | None]
    """The tensor for each output that was asked for. None if it is not known which it is."""
    any_layout: bool = False
    """Whether a tensor's axes may be in another order than in the other model."""
    replay: Any = None
    """A `Side` that computes any of the tensors from others, with a node for each operator that ran."""
    side: Any = None
    """The `NativeSide` whose graph the tensors are of, if they are of one."""
    inputs: dict[Value, Data] = field(default_factory=dict)
    rounded_inputs: dict[str, Data] = field(default_factory=dict)
    """By the other side's name and in its layout, each input that has been quantized, as real numbers."""
    steps: dict[Node, Step] = field(default_factory=dict)
    python_reads: list[PythonRead] = field(default_factory=list)
    aliases: set[Value] = field(default_factory=set)
    """The tensors that only give another shape to an earlier one, or that have no values yet."""
