"""The result of `opscope run`."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from opscope.analysis.summary.listing import TensorInfo
from opscope.render.result import Result
from opscope.runtime.tensor_report import TensorReport

NonFiniteKind = Literal["nan", "inf"]


@dataclass(frozen=True, slots=True)
class InputReport(TensorInfo):
    """An input that the model was run on. It has the fields of `TensorInfo` too.

    Attributes:
        generated_as: How the values were made. None if they came from a file.
        sample: The sample that it belongs to, from 0.
    """

    generated_as: str | None
    sample: int


@dataclass(frozen=True, slots=True)
class Origin:
    """Where a NaN or an infinity first appears on the way to the reported tensors.

    Attributes:
        kind: `"nan"` or `"inf"`.
        node: The first node that has it in an output. None if no node reads it before it is observed.
        op: That node's operator.
        graph: The nested graph or function that the node is in. Empty for the main graph.
        iteration: The iteration of the innermost loop around the node, from 0. None outside loops.
        inherited_from: The input or constant that holds it already. None if the node makes it.
        inputs: The node's inputs in that run.
        outputs: The node's outputs in that run.
    """

    kind: NonFiniteKind
    node: str | None
    op: str | None
    graph: str
    iteration: int | None
    inherited_from: str | None
    inputs: list[TensorReport]
    outputs: list[TensorReport]
    _module: str = field(default="", kw_only=True, repr=False, compare=False)
    """The node's module, where the exporter recorded one. It is shown in the text only."""


@dataclass
class RunReport(Result):
    """The statistics of the chosen tensors, for each sample that the model was run on.

    The fields are the keys of `opscope run --json`.

    Attributes:
        path: The model's file.
        backend: What ran the model.
        generated: Whether the inputs were generated, and not loaded.
        seed: The seed that they were generated from. None if they were loaded.
        samples: The number of samples.
        inputs: The inputs of every sample.
        tensors: The chosen tensors of every sample.
        first_non_finite: Where the first NaN or infinity in those tensors comes from. None if there is none.
        first_nan: Where the first NaN comes from. It is `first_non_finite`, unless an infinity came first.
        non_finite_sample: The sample in which those two were found, from 0.
        warnings: What the command prints on standard error.
        provider_nodes: How many nodes each execution provider has run. Empty on the CPU alone.
    """

    path: str | None
    backend: str
    generated: bool
    seed: int | None
    samples: int = 0
    inputs: list[InputReport] = field(default_factory=list)
    tensors: list[TensorReport] = field(default_factory=list)
    first_non_finite: Origin | None = None
    first_nan: Origin | None = None
    non_finite_sample: int | None = None
    warnings: list[str] = field(default_factory=list)
    provider_nodes: dict[str, int] = field(default_factory=dict)
