"""The result of `repair`. The fields are also the keys of its JSON, and `text.py` has its wording."""

from __future__ import annotations

from dataclasses import dataclass, field

from opscope.render.result import Result


@dataclass(frozen=True, slots=True)
class ModelFigures:
    """How accurate, large and fast one model is."""

    name: str
    error: float
    """By the metric, on the same samples as the result's."""
    file_size: int | None
    """With its external data. None for a model in memory."""
    latency_ms: float | None
    """The median on one sample. None if the runtime cannot run it in its own types."""


@dataclass(frozen=True, slots=True)
class RepairChange:
    """One change that was made."""

    kind: str
    """One of the kinds that the manual lists, such as `float_activation` or `restore`."""
    nodes: list[str]
    """All the nodes of the candidate that it has changed or removed or, in a conversion, kept in float32."""
    reference_nodes: list[str]
    description: str
    _place: str = field(default="", kw_only=True, repr=False, compare=False)
    """Where it is, for the report."""


@dataclass
class Repair(Result):
    """A repaired or converted model, which has been saved, and how it does on unseen samples."""

    match: bool
    """Whether it meets the budget: on the held-out samples, on those of the search, and in size."""
    error: float
    """On the held-out samples or, if there are none, on all."""
    file_size: int
    changes: list[RepairChange]
    path: str
    to: str | None
    """The type that the model was converted to."""
    metric: str
    tolerance: float | None
    """None where `atol` and `rtol` decide."""
    max_size: int | None
    latency_ms: float | None
    reference: ModelFigures
    candidate: ModelFigures | None
    backend: str
    samples: int
    """How many `error` is of."""
    search_samples: int
    """0 for a recipe."""
    search_error: float | None
    held_out: bool
    """Whether the search has seen none of the samples that `error` is of."""
    seed: int | None
    """None if the inputs were given."""
    quantizer_argument: str
    """The argument of ONNX Runtime's tools that takes `quantizer_nodes`."""
    quantizer_nodes: list[str]
    """The reference's nodes to leave alone when it is quantized or converted anew."""
    notes: list[str]
    """For a model that misses the budget, the first says how far off it is, and why."""
    warnings: list[str]
