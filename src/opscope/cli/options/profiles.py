"""The flags that make a build's optimization profiles."""

from argparse import Action, ArgumentParser, Namespace
from typing import Any

from opscope.analysis.names import by_input
from opscope.analysis.shapes.shape_text import parse_shapes
from opscope.base.errors import OpscopeError
from opscope.cli.options import common
from opscope.graph.model import Model
from opscope.graph.types import Shape
from opscope.runtime.tensorrt.profile import Profile

_Ranges = dict[str, dict[str, Shape]]
"""One profile's shapes, by input and bound."""
_BOUNDS = ("min", "opt", "max")


class _InOrder(Action):
    """Which profile a flag belongs to depends on the flags before it."""

    def __call__(
        self, parser: ArgumentParser, namespace: Namespace, values: Any, option: str | None = None
    ) -> None:
        namespace.shape_flags = [*namespace.shape_flags, (self.const, values)]


def add_profiles(parser: ArgumentParser) -> None:
    ranges = parser.add_argument_group(
        "profiles (for a shape tensor give values; an input's second range starts the next profile)"
    )
    shapes: dict[str, Any] = {
        "action": _InOrder,
        "dest": "shape_flags",
        "default": (),
        "nargs": "+",
        "metavar": "NAME:SHAPE",
    }
    for bound, meaning in zip(_BOUNDS, ("the smallest", "the usual", "the largest")):
        spellings = (f"--{bound}-shapes", f"--trt-{bound}-shapes", f"--{bound}Shapes")
        ranges.add_argument(*spellings, **shapes, const=(bound,), help=f"{meaning} shapes")
    ranges.add_argument(
        "--input-shapes",
        "--shapes",
        **shapes,
        const=_BOUNDS,
        help="the usual shapes, and the other two unless they are given",
    )
    ranges.add_argument(
        "--profile",
        action=_InOrder,
        dest="shape_flags",
        type=common.whole_number,
        metavar="N",
        help="what follows is for profile N",
    )


def profiles(arguments: Namespace, model: Model) -> list[Profile]:
    given = _sort_into_profiles(arguments.shape_flags, [value.name for value in model.graph.inputs])
    if gap := [number for number in range(len(given)) if not given.get(number)]:
        raise OpscopeError(f"no shapes are given for profile {gap[0]}")
    declared = {value.name: value.type.shape or () for value in model.graph.inputs}
    for ranges in given.values():
        _share_symbols(ranges, declared)
    return [Profile({name: _filled(**held) for name, held in given[n].items()}) for n in sorted(given)]


def _sort_into_profiles(
    flags: list[tuple[tuple[str, ...] | None, Any]], names: list[str]
) -> dict[int, _Ranges]:
    """Each bound moves on by itself, as Polygraphy's users may give all the smallest shapes first."""
    given: dict[int, _Ranges] = {}
    current = dict.fromkeys(_BOUNDS, 0)
    is_numbered = False
    for bounds, words in flags:
        if bounds is None:
            current, is_numbered = dict.fromkeys(_BOUNDS, words), True
            given.setdefault(words, {})
            continue
        shapes = by_input(parse_shapes(words, names), names)
        bound = bounds[len(bounds) // 2]  # --input-shapes stands for the usual ones
        ranges = given.get(current[bound], {})
        again = next((name for name in shapes if bound in ranges.get(name, ())), None)
        if again is not None and is_numbered:
            raise OpscopeError(f"profile {current[bound]} has two {bound} shapes for '{again}'")
        if again is not None:
            current |= dict.fromkeys(bounds, current[bound] + 1)
        for name, shape in shapes.items():
            held = given.setdefault(current[bound], {}).setdefault(name, {})
            held |= dict.fromkeys([bound] if again is None else bounds, shape)
    return given


def _share_symbols(ranges: _Ranges, declared: dict[str, Shape]) -> None:
    """A bound that is given for one input also holds for others with the same symbols."""
    for bound in _BOUNDS:
        sizes = {
            symbol: size
            for name, held in ranges.items()
            for symbol, size in zip(declared[name], held.get(bound, ()))
            if isinstance(symbol, str)
        }
        for name, held in ranges.items():
            if any(dim in sizes for dim in declared[name]) and bound not in held:
                otherwise = _filled(**held)[_BOUNDS.index(bound)]
                if len(otherwise) == len(declared[name]):
                    held[bound] = tuple(
                        sizes.get(str(dim), size) for dim, size in zip(declared[name], otherwise)
                    )


def _filled(min: Any = None, opt: Any = None, max: Any = None) -> tuple[Any, Any, Any]:
    usual = next(bound for bound in (opt, max, min) if bound is not None)
    return usual if min is None else min, usual, usual if max is None else max
