"""The forms that the public functions' arguments may take."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping

from opscope.analysis.input_shapes import InputShapes
from opscope.analysis.shape_text import parse_shapes
from opscope.graph.errors import OpscopeError
from opscope.graph.model import Model

Path = str | os.PathLike[str]
Paths = Path | Iterable[Path]


def as_list(names: str | Iterable[str] | None) -> list[str]:
    listed = (
        [names]
        if isinstance(names, str | Mapping) or not isinstance(names, Iterable | None)
        else list(names or ())
    )
    for name in listed:
        if not isinstance(name, str):
            raise OpscopeError(f"expected a name or a list of names, and got a {type(name).__name__}")
    return [str(name) for name in listed]


def as_paths(paths: Paths) -> list[str]:
    return [os.fspath(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]


def as_shapes(shapes: InputShapes | str | None, model: Model) -> InputShapes | None:
    return (
        parse_shapes([shapes], {value.name for value in model.graph.inputs})
        if isinstance(shapes, str)
        else shapes
    )
