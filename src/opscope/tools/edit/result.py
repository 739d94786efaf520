"""The result of `edit`. The fields are also the keys of its JSON."""

from __future__ import annotations

from dataclasses import dataclass, field

from opscope.render.result import Result


@dataclass(frozen=True, slots=True)
class EditChange:
    """One edit that was made."""

    kind: str
    """The argument that has asked for it, such as `fold_constants`."""
    description: str
    names: list[str] = field(default_factory=list)
    """The nodes or tensors that it is about."""


@dataclass
class Edit(Result):
    """An edited model, and its proof."""

    path: str
    written: bool
    """False if the proof has failed."""
    changes: list[EditChange]
    verified: bool | None
    """Whether the edits that should keep the results do, and the model still runs. None if unknown."""
    error: float | None
    """The relative L2 error of those edits, in the worst output and sample."""
    changed_by: float | None
    """The same for the edits that are meant to change the results. None if there are none."""
    at_fault: str | None
    """The `kind` of the edit at which the proof has failed."""
    samples: int
    node_count: int
    source_node_count: int
    """Both with nested graphs and functions."""
    file_size: int | None
    """With its external data."""
    data_path: str | None
    notes: list[str]
    warnings: list[str]
