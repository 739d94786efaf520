"""The forms that the public functions' arguments may take."""

from __future__ import annotations

import inspect
import math
import os
from collections.abc import Callable, Iterable, Mapping
from functools import wraps
from numbers import Integral, Real
from typing import Any, ParamSpec, TypeVar

from opscope.analysis.shapes.input_shapes import InputShapes
from opscope.analysis.shapes.shape_text import parse_shapes
from opscope.base.errors import OpscopeError
from opscope.graph.model import Model

Path = str | os.PathLike[str]
Paths = Path | Iterable[Path]

_Given = ParamSpec("_Given")
_Result = TypeVar("_Result")


def _is_path(held: Any) -> bool:
    return isinstance(held, str | os.PathLike)


_KINDS: list[tuple[str, str, Callable[[Any], bool]]] = [
    (
        "depth max_values hops seed warmup threads",
        "a whole number of at least 0",
        lambda n: isinstance(n, Integral) and int(n) >= 0,
    ),
    (
        "top runs memory_budget max_restored",
        "a whole number of at least 1",
        lambda n: isinstance(n, Integral) and int(n) >= 1,
    ),
    (
        "tolerance atol rtol",
        "a finite number of 0 or more",
        lambda x: isinstance(x, Real) and 0 <= float(x) < math.inf,
    ),
    (
        "path fix save_repro external_data_dir layer_info layer_times combine_tensor_info load_profile",
        "a path",
        _is_path,
    ),
    ("progress style fails", "a function", callable),
    ("input_shapes", "a mapping from inputs' names to shapes", lambda held: isinstance(held, str | Mapping)),
    (
        "val_range",
        "(low, high) with finite ends, or a mapping from inputs' names to such",
        lambda held: all(map(_is_range, held.values() if isinstance(held, Mapping) else [held])),
    ),
]
"""An argument's name tells its kind, in every function."""
_KIND_OF = {name: (wanted, fits) for names, wanted, fits in _KINDS for name in names.split()}


def _is_range(held: Any) -> bool:
    is_pair = isinstance(held, tuple | list) and len(held) == 2 and all(isinstance(end, Real) for end in held)
    return is_pair and 0 <= held[1] - held[0] < math.inf


def checked(function: Callable[_Given, _Result]) -> Callable[_Given, _Result]:
    """For a public function: a wrong argument is named at once, and does not fail deep inside."""

    @wraps(function)
    def checking(*positional: _Given.args, **named: _Given.kwargs) -> _Result:
        signature = inspect.signature(function)
        for name, held in signature.bind(*positional, **named).arguments.items():
            if name in _KIND_OF and held is not signature.parameters[name].default:
                wanted, fits = _KIND_OF[name]
                if not fits(held):
                    raise OpscopeError(f"{name} must be {wanted}, not {held!r:.60}")
        return function(*positional, **named)

    return checking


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
    listed: list[Any] = (
        list(paths) if isinstance(paths, Iterable) and not isinstance(paths, str | Mapping) else [paths]
    )
    for path in (path for path in listed if not _is_path(path)):
        raise OpscopeError(f"expected a path or a list of paths, and got a {type(path).__name__}")
    return [os.fspath(path) for path in listed]


def as_shapes(shapes: InputShapes | str | None, model: Model) -> InputShapes | None:
    return (
        parse_shapes([shapes], {value.name for value in model.graph.inputs})
        if isinstance(shapes, str)
        else shapes
    )
