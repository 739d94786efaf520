"""One change to a model. It names nodes and tensors, so it also applies to a model that was retrained."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

Kind = Literal["float_activation", "range", "per_channel", "more_bits", "uint8_weights", "restore", "float32"]


class Joint(NamedTuple):
    """A tensor of the candidate and the reference's, where the nodes of the two are joined."""

    candidate: str
    reference: str
    candidate_dtype: str | None
    reference_dtype: str | None


@dataclass(frozen=True, slots=True)
class Remedy:
    """Each kind uses only some of the fields."""

    kind: Kind
    nodes: tuple[str, ...] = ()
    """The candidate's node that encodes the activation, or that has the weight."""
    reference_nodes: tuple[str, ...] = ()
    """The nodes that it is about. A weight is taken from the first, and `float32` keeps them all so."""
    bounds: tuple[float, float] | None = None
    """The new range. For `float_activation`, those of the Relu or Clip whose work the old range did."""
    inputs: tuple[Joint, ...] = ()
    """With `outputs`, the ends of the segment that is restored."""
    outputs: tuple[Joint, ...] = ()
    reason: str = field(default="", compare=False)
    """What is wrong there, for the report."""


class Step(NamedTuple):
    """A remedy in the order of a plan."""

    remedy: Remedy
    added_bytes: int = 0
    cost: float = 0
    """In size and speed together. 1 is about as bad as doubling the file."""
    gain: float = 0
    """The harm that it is expected to remove."""
    is_required: bool = False
    """Whether it is kept even if the samples do without it, since other inputs may not."""
    whole_gain: float = 0
    """The harm that it removes if the cheaper remedies for its segment are not taken. 0 for those."""
