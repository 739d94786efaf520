"""The result of `reduce`."""

from __future__ import annotations

from dataclasses import dataclass, field

from opscope.render.result import Result


@dataclass
class Reduction(Result):
    """What `reduce` has written. The fields are the keys of `opscope reduce --json`."""

    path: str
    inputs_path: str
    file_size: int = 0
    nodes: list[str] = field(default_factory=list)
    """By their names in the original, without Constants."""
    ops: list[str] = field(default_factory=list)
    source_node_count: int = 0
    runs: int = 0
    interrupted: bool = False
    failure: str | None = None
    """How the command fails."""
    warnings: list[str] = field(default_factory=list)
