"""What the user asks of a comparison."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from opscope.base.progress import Progress, no_progress
from opscope.runtime.inputs.samples import InputSource
from opscope.runtime.metrics import Tolerance
from opscope.tools.blame.measures.metrics import L2, Metric


class FixOptions(NamedTuple):
    """Where a repaired candidate is written, and how much of it may come from the reference."""

    path: str
    max_restored: int
    input_files: Sequence[str]
    """The files that must not be overwritten."""


@dataclass(frozen=True, slots=True)
class BlameOptions:
    """What to compare, how strictly, and what to do after the verdict."""

    inputs: InputSource = field(default_factory=InputSource)
    outputs: Sequence[str] = ()
    tolerance: Tolerance = field(default_factory=Tolerance)
    metric: Metric = L2
    mask: str | None = None
    verdict_only: bool = False
    max_culprits: int = 8
    memory_bytes: int = 10**9
    fix: FixOptions | None = None
    """It needs `inputs` that can be read again."""
    repro_folder: str | None = None
    progress: Progress = no_progress
