"""What the user can say about how a model is read."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class ReadOptions:
    external_data_dir: str | None = None
    ignore_external_data: bool = False
    plugins: Sequence[str] = ()
    layer_info: str | None = None
    layer_times: str | None = None
    signature: str | None = None
    tags: Sequence[str] = ()
    params: object = None
