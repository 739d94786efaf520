"""Options of the commands that run a model: its inputs and its back end."""

from __future__ import annotations

import math
import re
from argparse import ArgumentParser, Namespace, _ArgumentGroup
from typing import Any

from opscope.base.errors import OpscopeError
from opscope.cli.options import common
from opscope.graph.model import Model
from opscope.runtime.inputs.files import paths_in
from opscope.runtime.inputs.generate import Range
from opscope.runtime.inputs.samples import InputSource
from opscope.runtime.onnx.backend import BACKENDS, DEFAULT_OPTIMIZATION, OPTIMIZATIONS, BackendOptions
from opscope.tools.inputs import input_source

_RANGE = re.compile(r"(?:(.+):)?[\[(]?([^,:\[\]()]+),([^,:\[\]()]+)[\])]?", re.DOTALL)


def add_inputs(parser: ArgumentParser) -> None:
    many = common.MANY
    group = parser.add_argument_group("inputs (generated, unless loaded)")
    group.add_argument(
        "--load-inputs",
        **many,
        metavar="FILE",
        help=".npz, .npy, NAME=FILE.npy, JSON (also Polygraphy's) or a test_data_set folder",
    )
    group.add_argument(
        "--input-shapes", **many, metavar="NAME:SHAPE", help="generate these shapes: x:1x3x224x224"
    )
    group.add_argument(
        "--val-range", **many, metavar="RANGE", help="generate values in '[LOW,HIGH]' or 'NAME:[LOW,HIGH]'"
    )
    group.add_argument(
        "--seed", type=common.whole_number, default=0, metavar="N", help="for generating (default: 0)"
    )


def add_backend(
    parser: ArgumentParser, level: str = DEFAULT_OPTIMIZATION, is_chosen: bool = True
) -> _ArgumentGroup:
    many = common.MANY
    group = parser.add_argument_group("back end")
    if is_chosen:
        group.add_argument(
            "--backend", choices=BACKENDS, default="onnxruntime", help="what runs it (default: onnxruntime)"
        )
    group.add_argument(
        "--providers", **many, metavar="NAME", help="in order, such as: tensorrt cuda (default: cpu)"
    )
    group.add_argument(
        "--optimization", choices=OPTIMIZATIONS, help=f"graph optimization level (default: {level})"
    )
    group.add_argument("--threads", type=common.whole_number, metavar="N", help="threads for one operator")
    group.add_argument("--custom-ops", **many, metavar="LIBRARY", help="libraries of custom operators")
    return group


def settings(arguments: Namespace) -> BackendOptions:
    providers = split_providers(arguments.providers)
    return BackendOptions(
        arguments.backend, providers, arguments.optimization, arguments.threads, arguments.custom_ops
    )


def keywords(arguments: Namespace, model: Model) -> dict[str, Any]:
    """The inputs and the back end, as the public functions take them."""
    plain = ("backend", "optimization", "threads", "custom_ops")
    given = {name: held for name, held in vars(arguments).items() if name in plain}
    return given | _input_keywords(arguments, model) | {"providers": split_providers(arguments.providers)}


def feed(arguments: Namespace, model: Model) -> InputSource:
    return input_source(model, inputs=(), **_input_keywords(arguments, model))


def input_paths(arguments: Namespace) -> list[str]:
    return paths_in(arguments.load_inputs)


def split_providers(given: list[str]) -> list[str]:
    return [name for listed in given for name in listed.split(",") if name]


def _input_keywords(arguments: Namespace, model: Model) -> dict[str, Any]:
    return {
        "load_inputs": arguments.load_inputs,
        "input_shapes": common.input_shapes(arguments, model),
        "val_range": dict(map(_parse_range, arguments.val_range)),
        "seed": arguments.seed,
    }


def _parse_range(text: str) -> tuple[str | None, Range]:
    match = _RANGE.fullmatch(text)
    try:
        low, high = (float(match[2]), float(match[3])) if match else (math.nan, math.nan)
    except ValueError:
        low = high = math.nan
    if not (match and low <= high and math.isfinite(high - low)):
        raise OpscopeError(
            f"cannot read the range '{text}'. Write '[LOW,HIGH]' or 'NAME:[LOW,HIGH]', "
            "with finite ends, the lower first"
        )
    return match[1], (low, high)
