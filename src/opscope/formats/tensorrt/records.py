"""Networks and engines as plain data, whichever source they come from."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from opscope.graph.weights import Weight


class TensorRecord(NamedTuple):
    """A tensor of a network or an engine. None is unknown."""

    name: str
    shape: tuple[int, ...] | None
    """With -1 for a dynamic dimension."""
    dtype: str | None
    format: str | None = None
    """Its layout in memory, as TensorRT's TensorFormat names it: `LINEAR`, `CHW32`."""
    is_shape_tensor: bool = False
    """Whether its values decide the shapes of other tensors."""
    symbols: tuple[str | None, ...] = ()
    """The names of its dimensions. It may be shorter than the shape."""

    @property
    def needs_range(self) -> bool:
        """Whether, as an input, it must have a range in each optimization profile."""
        return self.is_shape_tensor or -1 in (self.shape or ())


class ProfileRow(NamedTuple):
    """The range of one input in one optimization profile: shapes, or for a shape tensor its values."""

    profile: int
    input: str
    min: tuple[int, ...]
    opt: tuple[int, ...]
    max: tuple[int, ...]


@dataclass(slots=True)
class LayerRecord:
    """A layer of a network or an engine. It is the `origin` of the layer's node."""

    name: str
    type: str
    inputs: list[TensorRecord | None] = field(default_factory=list)
    """None stands for an omitted optional input."""
    outputs: list[TensorRecord] = field(default_factory=list)
    attributes: dict[str, Any] = field(default_factory=dict)
    metadata: str = ""
    """TensorRT's free text for the layer, in which its parser names the ONNX nodes."""
    weights: list[Weight] = field(default_factory=list)


@dataclass(slots=True)
class EngineRecord:
    """What one source knows of an engine. None is unknown."""

    source: str
    """Where the facts come from, in words: `the live engine`."""
    inputs: list[TensorRecord] | None = None
    outputs: list[TensorRecord] | None = None
    profiles: list[ProfileRow] | None = None
    layers: list[LayerRecord] | None = None
    device_memory: int | None = None
    """In bytes."""
    implicit_batch: int | None = None
    """The largest batch of an engine whose shapes leave out the batch dimension."""
    version: str | None = None
    bindings: list[str] | None = None
    """The names of inputs and outputs, where it is not known which are which."""
