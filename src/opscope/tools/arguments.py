"""The forms that the public functions' arguments may take: checking them, and making them uniform."""

from __future__ import annotations

import inspect
import math
import os
from collections.abc import Callable, Iterable, Mapping
from functools import wraps
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, NamedTuple, ParamSpec, TypeVar

from opscope.analysis.shapes.input_shapes import InputShapes
from opscope.analysis.shapes.shape_text import parse_shapes
from opscope.base.errors import OpscopeError
from opscope.formats.registry import read_options
from opscope.graph.model import Model

if TYPE_CHECKING:
    from opscope.runtime.options import Provider

Path = str | os.PathLike[str]
Paths = Path | Iterable[Path]
_NameOrPair = str | tuple[str, Mapping[str, Any]]
Providers = _NameOrPair | Iterable[_NameOrPair]
"""Execution providers as ONNX Runtime takes them: each a name, or a name with its options."""

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")


class _Rule(NamedTuple):
    """What some arguments must be. An argument's name means the same in every public function."""

    names: tuple[str, ...]
    accepts: Callable[[Any], bool]
    requirement: str
    """Completes the message "`NAME=` must be …"."""


def _is_path(argument: Any) -> bool:
    return isinstance(argument, str | os.PathLike)


def _is_range(argument: Any) -> bool:
    """Whether it is a pair of finite numbers, the lower first."""
    if not isinstance(argument, tuple | list) or len(argument) != 2:
        return False
    if not all(isinstance(bound, Real) for bound in argument):
        return False
    low, high = argument
    return bool(0 <= high - low < math.inf)


def _is_val_range(argument: Any) -> bool:
    if isinstance(argument, Mapping):
        return all(_is_range(input_range) for input_range in argument.values())
    return _is_range(argument)


_RULES = (
    _Rule(
        names=(
            "depth",
            "max_values",
            "hops",
            "seed",
            "warmup",
            "threads",
            "log_verbosity_level",
        ),
        accepts=lambda number: isinstance(number, Integral) and int(number) >= 0,
        requirement="a whole number of at least 0",
    ),
    _Rule(
        names=("top", "runs", "memory_budget", "max_restored", "opset"),
        accepts=lambda number: isinstance(number, Integral) and int(number) >= 1,
        requirement="a whole number of at least 1",
    ),
    _Rule(
        names=("log_severity_level",),
        accepts=lambda level: isinstance(level, Integral) and level in range(5),
        requirement="from 0, for verbose, to 4",
    ),
    _Rule(
        names=("tolerance", "atol", "rtol"),
        accepts=lambda number: isinstance(number, Real) and 0 <= float(number) < math.inf,
        requirement="a finite number of 0 or more",
    ),
    _Rule(
        names=("time_limit",),
        accepts=lambda number: isinstance(number, Real) and float(number) > 0,
        requirement="a number of seconds above 0",
    ),
    _Rule(
        names=(
            "path",
            "fix",
            "save_repro",
            "recipe",
            "save_recipe",
            "save_inputs",
            "save_outputs",
            "external_data_dir",
            "layer_info",
            "layer_times",
            "combine_tensor_info",
            "load_profile",
            "optimized_model_filepath",
            "timing_cache",
        ),
        accepts=_is_path,
        requirement="a path",
    ),
    _Rule(names=("mask", "scope"), accepts=lambda name: isinstance(name, str), requirement="a name"),
    _Rule(names=("progress", "style", "fails"), accepts=callable, requirement="a function"),
    _Rule(
        names=("input_shapes",),
        accepts=lambda shapes: isinstance(shapes, str | Mapping),
        requirement="a mapping from inputs' names to shapes",
    ),
    _Rule(
        names=("val_range",),
        accepts=_is_val_range,
        requirement="(low, high) with finite ends, or a mapping from inputs' names to such",
    ),
)
_RULE_BY_NAME = {name: rule for rule in _RULES for name in rule.names}


def check_arguments(function: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result]:
    """Decorate a public function, so that a wrong argument is named at once and does not fail deep inside.

    Each argument is checked by the rule for its name, if there is one. Its default is always accepted,
    and a switch is not checked: `fix` is one for `edit`, and a path for `blame`.
    """

    @wraps(function)
    def wrapper(*args: _Parameters.args, **kwargs: _Parameters.kwargs) -> _Result:
        signature = inspect.signature(function)
        for name in kwargs.keys() - signature.parameters.keys():
            if name in read_options() and "other_options" not in signature.parameters:
                raise TypeError(f"{function.__qualname__}() takes no `{name}=`. Give that to opscope.load")
        for name, argument in signature.bind(*args, **kwargs).arguments.items():
            rule, default = _RULE_BY_NAME.get(name), signature.parameters[name].default
            if rule is None or argument is default or default is False:
                continue
            if not rule.accepts(argument):
                raise OpscopeError(f"`{name}=` must be {rule.requirement}, not {argument!r:.60}")
        return function(*args, **kwargs)

    return wrapper


def as_names(names: str | Iterable[str] | None) -> list[str]:
    """One name, several or None, as a list of names."""
    if names is None:
        return []
    items = _items_of(names)
    for item in items:
        if not isinstance(item, str):
            raise OpscopeError(f"expected a name or a list of names, and got a {type(item).__name__}")
    return [str(item) for item in items]


def as_paths(paths: Paths) -> list[str]:
    """One path or several, as a list of strings."""
    items = _items_of(paths)
    for item in items:
        if not _is_path(item):
            raise OpscopeError(f"expected a path or a list of paths, and got a {type(item).__name__}")
    return [os.fspath(item) for item in items]


def as_providers(providers: Providers | None) -> list[Provider]:
    """One provider, several or None, as a list."""
    from opscope.runtime.options import Provider  # `inspect` does without the runtime's imports

    def is_pair(item: Any) -> bool:
        return isinstance(item, tuple | list) and len(item) == 2 and isinstance(item[1], Mapping)

    chosen = []
    for item in _items_of([providers] if is_pair(providers) else providers or ()):
        name, options = item if is_pair(item) else (item, {})
        if not isinstance(name, str):
            raise OpscopeError(f"a provider is a name or a pair (name, options), and not {item!r:.60}")
        chosen.append(Provider(name, {str(key): setting for key, setting in options.items()}))
    return chosen


def as_shapes(shapes: InputShapes | str | None, model: Model) -> InputShapes | None:
    """Parse shapes that are written as on the command line. Others are returned as they are."""
    if isinstance(shapes, str):
        return parse_shapes([shapes], {value.name for value in model.graph.inputs})
    return shapes


def _items_of(argument: Any) -> list[Any]:
    """A collection's items, or else the argument alone. A string or a mapping counts as one item."""
    if isinstance(argument, Iterable) and not isinstance(argument, str | Mapping):
        return list(argument)
    return [argument]
