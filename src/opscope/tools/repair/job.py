"""What is asked of a repair, and what all its steps share."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from opscope.graph.model import Model
from opscope.runtime.activations import MemoryBudget
from opscope.runtime.onnx.side import OnnxSide
from opscope.runtime.options import BackendOptions
from opscope.tools.blame.options import BlameOptions
from opscope.tools.repair.building.builder import Builder
from opscope.tools.repair.recipe import Recipe


@dataclass(frozen=True, slots=True)
class Request:
    """The models, the budget and the output."""

    reference: OnnxSide
    candidate: OnnxSide | None
    """None if the reference is to be converted."""
    backend: BackendOptions
    """How the result is run."""
    options: BlameOptions
    path: str
    input_files: Sequence[str]
    """The files that must not be overwritten."""
    to: str | None = None
    recipe: Recipe | None = None
    max_size: float = math.inf
    max_changes: int | None = None
    time_limit: float = math.inf
    """In seconds."""
    is_for_other_samples: bool = True
    """Whether samples are held out and a margin is kept. If not, the given samples are all that counts."""


@dataclass(frozen=True, slots=True)
class Job:
    """A request that is being worked on."""

    request: Request
    builder: Builder
    budget: MemoryBudget
    start: float = field(default_factory=time.monotonic)

    @property
    def reference(self) -> OnnxSide:
        """The original."""
        return self.request.reference

    @property
    def options(self) -> BlameOptions:
        """What counts as a match."""
        return self.request.options

    @property
    def path(self) -> str:
        """Where the result is saved."""
        return self.request.path

    @property
    def has_external_data(self) -> bool:
        """Whether the result's weights go in a file of their own, as those of the changed model do."""
        return len(self.builder.base.dialect.files()) > 1

    def has_used(self, share: float) -> bool:
        """Whether this share of the time limit is over."""
        return time.monotonic() - self.start >= share * self.request.time_limit

    def side_of(self, model: Model) -> OnnxSide:
        """A repaired model, run as the candidate is."""
        return OnnxSide(model, self.request.backend, "as stored")
