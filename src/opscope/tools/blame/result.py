"""The result of `blame`. The fields are also the keys of its JSON, and `text.py` has its wording."""

from __future__ import annotations

from dataclasses import dataclass, field

from opscope.render.result import Result


@dataclass(frozen=True, slots=True)
class OutputError:
    """The error of one output in one sample.

    A figure is None where shapes, NaN or inf leave it undefined.
    """

    name: str
    sample: int
    match: bool
    error: float
    """The L2 norm of the difference over that of the reference. Infinite if shapes, NaN or inf differ."""
    cosine: float | None
    largest_error: float | None
    nan: int
    inf: int
    reference_nan: int
    reference_inf: int
    shape: tuple[int, ...] | None
    reference_shape: tuple[int, ...] | None


@dataclass(frozen=True, slots=True)
class Reason:
    """Why a segment differs from the reference."""

    kind: str
    """One of the kinds that the manual lists, such as `weight` or `overflow`."""
    message: str


@dataclass(frozen=True, slots=True)
class Culprit:
    """A segment of the candidate, often one node, that harms the outputs."""

    nodes: list[str]
    """The candidate's segment, with the node that matters most first."""
    ops: list[str]
    local_error: float
    """The error of the segment's result when it is given the reference's values."""
    effect: float
    """The error at the outputs when that result is put into the reference."""
    reference_nodes: list[str]
    reasons: list[Reason]
    module: str
    """The path of the first node's module, as `summarize` shows it."""
    source: list[str]
    """The lines of the exported program that the first node comes from, if the file has them."""


@dataclass(frozen=True, slots=True)
class AlignmentCounts:
    """How many of the candidate's computed tensors have a counterpart in the reference."""

    tensors: int
    aligned: int
    by_name: int
    by_structure: int
    by_values: int
    largest_segment: int
    """The number of nodes in the largest segment that differs."""


@dataclass(frozen=True, slots=True)
class Fix:
    """The repaired candidate that `fix` has written. Its figures are measured on the saved file."""

    path: str
    restored: list[list[str]]
    """The candidate's nodes, segment by segment."""
    match: bool
    budget_spent: bool
    """Whether it is `max_restored` that kept more segments from being restored."""
    error: float
    file_size: int
    error_before: float
    file_size_before: int | None
    _modules: list[str] = field(repr=False, compare=False)
    """The module of each restored segment, for the report."""


@dataclass
class Blame(Result):
    """The verdict, and the segments of the candidate that cause a mismatch."""

    match: bool
    error: float
    """The worst relative L2 error of all outputs and samples."""
    tolerance: float | None
    atol: float | None
    rtol: float | None
    reference: str
    candidate: str
    reference_backend: str
    candidate_backend: str
    samples: int
    seed: int | None
    """None if the inputs were given."""
    outputs: list[OutputError]
    culprits: list[Culprit] = field(default_factory=list)
    """Worst first. Empty on a match."""
    other_segments: int = 0
    """How many more segments differ."""
    other_effect: float | None = None
    """The effect of those together."""
    alignment: AlignmentCounts | None = None
    self_error: float = 0
    """How far either model is from its own second run."""
    notes: list[str] = field(default_factory=list)
    fix: Fix | None = None
    repro_command: str | None = None
    """The command that reproduces the first culprit from the saved files."""
    warnings: list[str] = field(default_factory=list)
