"""What the user can say about how a model is read."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class ReadOptions:
    external_data_dir: str | None = None
    ignore_external_data: bool = False
