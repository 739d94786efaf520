"""The result of `opscope run`."""

from __future__ import annotations

from dataclasses import dataclass, field

from opscope.analysis.summary.listing import TensorInfo
from opscope.render.result import Result
from opscope.runtime.tensor_report import TensorReport


@dataclass(frozen=True, slots=True)
class InputReport(TensorInfo):
    generated_as: str | None
    """How the values were made; None if they came from a file."""
    sample: int


@dataclass(frozen=True, slots=True)
class Origin:
    kind: str
    """`nan` or `inf`."""
    node: str | None
    """None if no node reads it before it is observed."""
    op: str | None
    graph: str
    iteration: int | None
    """Of the innermost loop around the node, from 0."""
    inherited_from: str | None
    """The input or constant that holds it already; None if the node makes it."""
    inputs: list[TensorReport]
    outputs: list[TensorReport]
    _module: str = field(default="", kw_only=True, repr=False, compare=False)


@dataclass
class RunReport(Result):
    path: str | None
    backend: str
    generated: bool
    seed: int | None
    samples: int = 0
    inputs: list[InputReport] = field(default_factory=list)
    tensors: list[TensorReport] = field(default_factory=list)
    first_non_finite: Origin | None = None
    first_nan: Origin | None = None
    """The same as `first_non_finite`, unless an infinity came first."""
    non_finite_sample: int | None = None
    warnings: list[str] = field(default_factory=list)
