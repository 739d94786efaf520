"""The result of `blame`. The fields are also the keys of its JSON, and `text.py` has its wording."""

from __future__ import annotations

from dataclasses import dataclass, field
from warnings import warn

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
    """By the output's metric. Infinite if shapes, NaN or inf differ, or if the candidate fails."""
    cosine: float | None
    largest_error: float | None
    nan: int
    inf: int
    reference_nan: int
    reference_inf: int
    shape: tuple[int, ...] | None
    reference_shape: tuple[int, ...] | None


@dataclass(frozen=True, slots=True)
class OutputTotal:
    """The error of one output over all samples."""

    name: str
    match: bool
    metric: str
    """The comparison's metric, or `l2` for an output that this does not judge."""
    error: float
    l2: float
    """The relative L2 error of the whole output, in its worst sample."""
    top1_agreement: float | None
    """The share of labels that are the same. None unless it looks like logits, or the metric is `top1`."""
    labels: int
    """How many labels that share is of."""
    ruined_part: str | None
    """The channels or columns that are ruined although the whole is not, as in `indices 4-6 of axis 1`."""
    ruined_part_error: float | None
    worst_samples: list[int]
    is_cache: bool


@dataclass(frozen=True, slots=True)
class Coverage:
    """What the samples have tested, and what they have not."""

    sizes: dict[str, list[int]] = field(default_factory=dict)
    """The sizes that each open dimension had."""
    generated_samples: list[str] = field(default_factory=list)
    """What sets each generated sample apart. Empty if the inputs were given, or have nothing to vary."""
    samples_as_written: int = 0
    """On how many samples the candidate was also run with no optimization."""
    branches: int = 0
    branches_not_run: list[str] = field(default_factory=list)
    inputs_without_effect: list[str] = field(default_factory=list)
    """The candidate's inputs whose change changed no output."""
    inputs_ignored: list[str] = field(default_factory=list)
    """The reference's inputs that change its outputs, but that the candidate lacks or ignores."""
    constant_inputs: dict[str, float] = field(default_factory=dict)
    """The inputs that had one value throughout, such as a mask with no padding."""
    generated_inputs: list[str] = field(default_factory=list)
    """The inputs that the given samples leave out, and that were made to fit them."""
    empty_outputs: list[str] = field(default_factory=list)
    """The outputs that had no elements in any sample."""
    outputs_not_compared: list[str] = field(default_factory=list)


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
    """The error at the outputs, by the metric, when that result is put into the reference."""
    reference_nodes: list[str]
    """The reference's nodes for the segment or, where it has none, the node next to that place."""
    reasons: list[Reason]
    module: str
    """The path of the module, as `summarize` shows it or, against PyTorch, as `named_modules` does."""
    source: list[str]
    """The lines that the first node was exported from, outermost first, if the file has them.

    Against a PyTorch module they are the user's lines, innermost first.
    """
    _is_from_module: bool = field(default=False, kw_only=True, repr=False, compare=False)
    _reference_ops: list[str] = field(default_factory=list, kw_only=True, repr=False, compare=False)
    """Only where the two graphs have different operators, so that the report names both."""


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
    recorded: int = 0
    """How many tensors were saved, or recorded from a module. 0 for two ONNX models."""
    recorded_aligned: int = 0
    transposed: int = 0
    """How many of those are aligned with their axes in another order."""


@dataclass(frozen=True, slots=True)
class Paired:
    """An input or output of a module, of saved tensors or of another format's model, and the other side's."""

    kind: str
    """`input` or `output`."""
    reference: str
    candidate: str
    by: str
    """`name`, `position`, `shape` or `values`. After commas, how it is adapted, such as `channels last`."""


@dataclass(frozen=True, slots=True)
class Fix:
    """The repaired candidate that `fix` has written. Its figures are measured on the saved file."""

    path: str
    restored: list[list[str]]
    """For each change, all the candidate's nodes that it has changed or removed."""
    match: bool
    budget_spent: bool
    """Whether it is `max_restored` that kept more changes from being made."""
    error: float
    file_size: int
    error_before: float
    file_size_before: int | None
    _descriptions: list[tuple[str, str]] = field(repr=False, compare=False)
    """For the report: where each change is, and what it is."""


@dataclass
class Blame(Result):
    """The verdict, and the segments of the candidate that cause a mismatch."""

    match: bool
    error: float
    """Of the worst output. For `l2` it is that of the worst sample, and for other metrics the mean loss."""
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
    metric: str = "l2"
    """Its name, or that of the user's function."""
    totals: list[OutputTotal] = field(default_factory=list)
    """For each output. `outputs` has each in each sample."""
    worst_samples: list[int] = field(default_factory=list)
    """Up to five, the worst first, numbered from 0."""
    searched_samples: list[int] = field(default_factory=list)
    """The samples that the culprits' figures are measured on."""
    as_written: bool = False
    """Whether the figures are for the models run with no optimization, as they only match with it."""
    coverage: Coverage = field(default_factory=Coverage)
    pairs: list[Paired] = field(default_factory=list)
    """Empty for two ONNX models."""
    searched_outputs: list[str] = field(default_factory=list)
    """The outputs that effects are measured at. Empty if those are all."""
    provider_nodes: dict[str, int] = field(default_factory=dict)
    """How many of the candidate's nodes each execution provider has run. Empty on the CPU alone."""

    def __bool__(self) -> bool:
        """Always true, like any object. That would let `assert opscope.blame(...)` pass unnoticed."""
        if not self.match:
            message = "a Blame is true even for a mismatch. Test its `match`, or use opscope.assert_match"
            warn(message, stacklevel=2)
        return True
