"""The result of `build_engine`."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from opscope.render.result import Result


@dataclass(frozen=True)
class Build(Result):
    """A saved engine. The fields are the keys of `opscope build --json`."""

    path: str
    file_size: int
    description_path: str
    """The JSON file beside the engine, which lets it be inspected with no GPU."""
    tensorrt: str
    """The product and version that built it."""
    seconds: float
    profiles: list[dict[str, Any]]
    """One row for each range, with `profile`, `input`, `min`, `opt` and `max`."""
    warnings: list[str] = field(default_factory=list)
