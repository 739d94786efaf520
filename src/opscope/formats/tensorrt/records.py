"""Networks and engines as plain data, whichever source they come from."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from opscope.graph.weights import Weight


class TensorRecord(NamedTuple):
    name: str
    shape: tuple[int, ...] | None
    """With -1 for what is dynamic."""
    dtype: str | None
    format: str | None = None
    is_shape_tensor: bool = False
    symbols: tuple[str | None, ...] = ()


class ProfileRow(NamedTuple):
    """For a shape tensor these are values, not shapes."""

    profile: int
    input: str
    min: tuple[int, ...]
    opt: tuple[int, ...]
    max: tuple[int, ...]


@dataclass(slots=True)
class LayerRecord:
    name: str
    type: str
    inputs: list[TensorRecord | None] = field(default_factory=list)
    outputs: list[TensorRecord] = field(default_factory=list)
    attributes: dict[str, Any] = field(default_factory=dict)
    metadata: str = ""
    weights: list[Weight] = field(default_factory=list)


@dataclass(slots=True)
class EngineRecord:
    """What one source tells of an engine. None is unknown."""

    source: str
    inputs: list[TensorRecord] | None = None
    outputs: list[TensorRecord] | None = None
    profiles: list[ProfileRow] | None = None
    layers: list[LayerRecord] | None = None
    device_memory: int | None = None
    implicit_batch: int | None = None
    version: str | None = None
    bindings: list[str] | None = None
    """The names of inputs and outputs, where it is not known which are which."""
