"""The flags that make a build's optimization profiles.

A profile gives each input a range, and a range has three bounds: the shapes `min`, `opt` and `max`.
"""

from argparse import Action, ArgumentParser, Namespace
from typing import Any

from opscope.analysis.names import resolve_input_patterns
from opscope.analysis.shapes.shape_text import parse_shapes
from opscope.base.errors import OpscopeError
from opscope.cli.options.common import whole_number
from opscope.graph.model import Model
from opscope.graph.types import Shape
from opscope.runtime.tensorrt.profile import Profile

_BOUNDS = ("min", "opt", "max")

_Range = dict[str, Shape]
"""An input's shapes by bound. Bounds that were not given are absent."""
_Ranges = dict[str, _Range]
"""One profile's ranges, by input name."""
_ShapeFlag = tuple[tuple[str, ...] | None, Any]
"""The bounds that a flag sets, with its `NAME:SHAPE` values. For `--profile`, None with the number."""


class _AppendShapeFlag(Action):
    """Keeps the flags in order, since the profile that one belongs to depends on those before it."""

    def __call__(
        self, parser: ArgumentParser, namespace: Namespace, values: Any, option: str | None = None
    ) -> None:
        namespace.shape_flags = (*namespace.shape_flags, (self.const, values))
        # The same list as a plain option, so that a model that follows the shapes can be taken back from it.
        namespace.last_shapes = values


def add_profiles(parser: ArgumentParser) -> None:
    """Add `--min-shapes` and its like, also as Polygraphy and trtexec spell them."""
    group = parser.add_argument_group(
        "profiles (for a shape tensor give values; an input's second range starts the next profile)"
    )
    settings: dict[str, Any] = {
        "action": _AppendShapeFlag,
        "dest": "shape_flags",
        "default": (),
        "nargs": "+",
        "metavar": "NAME:SHAPE",
    }
    for bound, meaning in zip(_BOUNDS, ("the smallest", "the usual", "the largest")):
        spellings = (f"--{bound}-shapes", f"--trt-{bound}-shapes", f"--{bound}Shapes")
        group.add_argument(*spellings, **settings, const=(bound,), help=f"{meaning} shapes")
    group.add_argument(
        "--input-shapes",
        "--shapes",
        **settings,
        const=_BOUNDS,
        help="the usual shapes, and the other two unless they are given",
    )
    group.add_argument(
        "--profile",
        action=_AppendShapeFlag,
        dest="shape_flags",
        type=whole_number,
        metavar="N",
        help="what follows is for profile N",
    )


def parse_profiles(arguments: Namespace, model: Model) -> list[Profile]:
    """The profiles that the flags describe, with the bounds that they leave out filled in."""
    input_names = [value.name for value in model.graph.inputs]
    ranges_by_profile = _sort_into_profiles(arguments.shape_flags, input_names)
    for number in range(len(ranges_by_profile)):
        if not ranges_by_profile.get(number):
            raise OpscopeError(f"no shapes are given for profile {number}")

    declared_shapes = {value.name: value.type.shape or () for value in model.graph.inputs}
    profiles = []
    for number in sorted(ranges_by_profile):
        ranges = ranges_by_profile[number]
        for bound in _BOUNDS:
            _share_symbols(ranges, bound, declared_shapes)
        profiles.append(Profile({name: _complete_range(shapes) for name, shapes in ranges.items()}))
    return profiles


def _sort_into_profiles(flags: list[_ShapeFlag], input_names: list[str]) -> dict[int, _Ranges]:
    """Each profile's ranges, by its number. Without `--profile`, a repeated bound starts the next one."""
    ranges_by_profile: dict[int, _Ranges] = {}
    # Each bound moves on by itself, as Polygraphy's users may give all the smallest shapes first.
    current_profile: dict[str, int] = dict.fromkeys(_BOUNDS, 0)
    is_numbered = False
    for bounds, values in flags:
        if bounds is None:  # --profile N
            current_profile = dict.fromkeys(_BOUNDS, int(values))
            is_numbered = True
            ranges_by_profile.setdefault(values, {})
            continue

        shapes = resolve_input_patterns(parse_shapes(values, input_names), input_names)
        bound = "opt" if bounds == _BOUNDS else bounds[0]  # --input-shapes stands for the usual shapes
        bounds_to_set: tuple[str, ...] = (bound,)
        number = current_profile[bound]
        ranges = ranges_by_profile.get(number, {})
        repeated = [name for name in shapes if bound in ranges.get(name, ())]
        if repeated:
            if is_numbered:
                raise OpscopeError(f"profile {number} has two {bound} shapes for '{repeated[0]}'")
            number += 1
            current_profile |= dict.fromkeys(bounds, number)
            bounds_to_set = bounds
        for name, shape in shapes.items():
            input_range = ranges_by_profile.setdefault(number, {}).setdefault(name, {})
            input_range |= dict.fromkeys(bounds_to_set, shape)
    return ranges_by_profile


def _share_symbols(ranges: _Ranges, bound: str, declared_shapes: dict[str, Shape]) -> None:
    """Give the bound to the inputs that lack it, from inputs that have the same symbolic dimensions."""
    size_by_symbol = {}
    for name, input_range in ranges.items():
        for dim, size in zip(declared_shapes[name], input_range.get(bound, ())):
            if isinstance(dim, str):
                size_by_symbol[dim] = size

    for name, input_range in ranges.items():
        declared = declared_shapes[name]
        if bound in input_range or not any(dim in size_by_symbol for dim in declared):
            continue
        fallback = _complete_range(input_range)[_BOUNDS.index(bound)]
        if len(fallback) == len(declared):
            input_range[bound] = tuple(
                size_by_symbol.get(str(dim), size) for dim, size in zip(declared, fallback)
            )


def _complete_range(input_range: _Range) -> tuple[Any, Any, Any]:
    """The min, opt and max. A missing opt is the max, else the min. A missing min or max is the opt."""
    opt = next(input_range[bound] for bound in ("opt", "max", "min") if bound in input_range)
    return input_range.get("min", opt), opt, input_range.get("max", opt)
