"""`opscope build`."""

from __future__ import annotations

from argparse import Action, ArgumentParser, Namespace
from typing import Any

from opscope.analysis.names import resolve
from opscope.analysis.shape_text import parse_shapes
from opscope.api.engines import build_engine
from opscope.cli import console, options
from opscope.cli.status import status
from opscope.graph.errors import OpscopeError
from opscope.graph.model import Model
from opscope.render.build_text import build_lines
from opscope.runtime.tensorrt.profile import Profile

ACTIVITY = "Building"
EXAMPLES = """
opscope build model.onnx -o model.engine
opscope build model.onnx --min-shapes '*:1x1' --opt-shapes '*:4x64' --max-shapes '*:8x128' -o model.engine
opscope build model.onnx --input-shapes x:1x3x224x224 --input-shapes x:8x3x224x224 -o two_profiles.engine
"""

_BOUNDS = ("min", "opt", "max")


class _InOrder(Action):
    """Which profile a flag belongs to depends on the flags before it."""

    def __call__(
        self, parser: ArgumentParser, namespace: Namespace, values: Any, option: str | None = None
    ) -> None:
        namespace.shape_flags = [*namespace.shape_flags, (self.const, values)]


def configure(parser: ArgumentParser) -> None:
    options.add_model(parser, for_tensorrt=True)
    options.add_json(parser)
    ranges = parser.add_argument_group("profiles (a flag that comes again starts the next one)")
    shapes: dict[str, Any] = {
        "action": _InOrder,
        "dest": "shape_flags",
        "default": (),
        "nargs": "+",
        "metavar": "NAME:SHAPE",
    }
    for bound, meaning in zip(_BOUNDS, ("the smallest", "the usual", "the largest")):
        spellings = (f"--{bound}-shapes", f"--trt-{bound}-shapes", f"--{bound}Shapes")
        ranges.add_argument(
            *spellings, **shapes, const=(bound,), help=f"{meaning} shapes; for a shape tensor, values"
        )
    ranges.add_argument("--input-shapes", "--shapes", **shapes, const=_BOUNDS, help="all three at once")
    ranges.add_argument(
        "--profile",
        action=_InOrder,
        dest="shape_flags",
        type=options.whole_number,
        metavar="N",
        help="what follows is for profile N",
    )
    built = parser.add_argument_group("building")
    built.add_argument(
        "--compute-capability",
        **options.MANY,
        metavar="SM",
        help="GPUs to build for with TensorRT-RTX, such as 8.9 (default: all)",
    )
    built.add_argument("--fp16", action="store_true", help="let TensorRT 10 or older choose float16")
    built.add_argument("-o", "--output", metavar="ENGINE", required=True, help="the engine to write")
    options.add_force(built)


def execute(arguments: Namespace) -> int:
    model = options.load_model(arguments)
    built = build_engine(
        model,
        arguments.output,
        profiles=_profiles(arguments.shape_flags, model),
        compute_capability=arguments.compute_capability,
        fp16=arguments.fp16,
        plugins=arguments.plugins,
        onnx_flags=arguments.onnx_flags,
        force=arguments.force,
        progress=status.tell,
    )
    console.report(built, built.warnings, arguments.json, lambda style: build_lines(built, style))
    return 0


def _profiles(flags: list[tuple[tuple[str, ...] | None, Any]], model: Model) -> list[Profile]:
    """Without --profile, the second --min-shapes is for the second profile, and so on."""
    names = [value.name for value in model.graph.inputs]
    given: dict[int, dict[str, dict[str, Any]]] = {}
    counts = dict.fromkeys(_BOUNDS, 0)
    chosen = None
    for bounds, words in flags:
        chosen = chosen if bounds else words
        shapes = parse_shapes(words, names) if bounds else {}
        for bound in bounds or ():
            inputs = given.setdefault(counts[bound] if chosen is None else chosen, {})
            counts[bound] += 1
            for pattern in sorted(shapes, key=lambda pattern: pattern in names):  # exact names last: they win
                for name in resolve([pattern], names, "input"):
                    inputs.setdefault(name, {})[bound] = shapes[pattern]
    if gap := [number for number in range(len(given)) if number not in given]:
        raise OpscopeError(f"no shapes are given for profile {gap[0]}")
    return [
        Profile({name: _filled(**held) for name, held in given[number].items()}) for number in sorted(given)
    ]


def _filled(min: Any = None, opt: Any = None, max: Any = None) -> tuple[Any, Any, Any]:
    usual = next(bound for bound in (opt, max, min) if bound is not None)
    return usual if min is None else min, usual, usual if max is None else max
