"""Options of the commands that run a model: its inputs and its back end."""

from __future__ import annotations

import math
import re
from argparse import ArgumentParser, Namespace, _ArgumentGroup
from contextlib import suppress
from typing import Any

from opscope.base.errors import OpscopeError
from opscope.cli.options.common import MANY, parse_input_shapes, whole_number
from opscope.graph.model import Model
from opscope.runtime.inputs.files import paths_in
from opscope.runtime.inputs.generate import Range
from opscope.runtime.onnx.backend import BACKENDS
from opscope.runtime.options import DEFAULT_OPTIMIZATION, OPTIMIZATIONS, short_name

_RANGE = re.compile(
    r"""
    (?: (?P<name>.+) : )?  # the name may itself have colons
    [\[(]? (?P<low>[^,:\[\]()]+) , (?P<high>[^,:\[\]()]+) [\])]?  # in brackets, in parentheses or bare
    """,
    re.DOTALL | re.VERBOSE,
)
_PROVIDER_OPTION = re.compile(r"(?:(?P<name>\w+):)?(?P<key>[\w.]+)=(?P<value>.*)", re.DOTALL)


def add_inputs(parser: ArgumentParser, with_shapes: bool = True) -> None:
    """Add the flags that load or generate inputs. Without `with_shapes`, the command has that flag itself."""
    group = parser.add_argument_group("inputs (generated, unless loaded)")
    group.add_argument(
        "--load-inputs",
        **MANY,
        metavar="FILE",
        help=".npz, .npy, NAME=FILE.npy, JSON (also Polygraphy's) or a test_data_set folder",
    )
    if with_shapes:
        group.add_argument(
            "--input-shapes", **MANY, metavar="NAME:SHAPE", help="generate these shapes: x:1x3x224x224"
        )
    group.add_argument(
        "--val-range", **MANY, metavar="RANGE", help="generate values in '[LOW,HIGH]' or 'NAME:[LOW,HIGH]'"
    )
    group.add_argument(
        "--seed", type=whole_number, default=0, metavar="N", help="for generating (default: 0)"
    )


def add_backend(
    parser: ArgumentParser,
    *,
    default_optimization: str = DEFAULT_OPTIMIZATION,
    only_onnxruntime: bool = False,
) -> _ArgumentGroup:
    """Add `--backend` and ONNX Runtime's settings. Returns their group, for the command to add to.

    `default_optimization` only words the help. The tool itself applies the default.
    """
    group = parser.add_argument_group("back end")
    if not only_onnxruntime:
        group.add_argument(
            "--backend", choices=BACKENDS, default="onnxruntime", help="what runs it (default: onnxruntime)"
        )
    group.add_argument(
        "--providers",
        **MANY,
        metavar="NAME",
        help="in order, such as: tensorrt cuda (default: cpu); or LiteRT's kernels, or OpenVINO's device",
    )
    group.add_argument(
        "--provider-option",
        **MANY,
        metavar="[NAME:]KEY=VALUE",
        help="for the first provider, or the one named: trt_fp16_enable=1 cuda:device_id=1",
    )
    group.add_argument(
        "--optimization",
        choices=OPTIMIZATIONS,
        help=f"graph optimization level (default: {default_optimization})",
    )
    group.add_argument("--threads", type=whole_number, metavar="N", help="threads for one operator")
    group.add_argument("--custom-ops", **MANY, metavar="LIBRARY", help="libraries of custom operators")
    return group


def input_keywords(arguments: Namespace, model: Model) -> dict[str, Any]:
    """The flags of `add_inputs`, as the public functions take them."""
    return {
        "load_inputs": arguments.load_inputs,
        "input_shapes": parse_input_shapes(arguments, model),
        "val_range": dict(_parse_range(text) for text in arguments.val_range),
        "seed": arguments.seed,
    }


def onnxruntime_keywords(arguments: Namespace) -> dict[str, Any]:
    """The flags of `add_backend` other than `--backend`, as the public functions take them."""
    return {
        "providers": parse_providers(arguments.providers, arguments.provider_option),
        "optimization": arguments.optimization,
        "threads": arguments.threads,
        "custom_ops": arguments.custom_ops,
    }


def input_paths(arguments: Namespace) -> list[str]:
    """The paths that `--load-inputs` reads, which no output may replace."""
    return paths_in(arguments.load_inputs)


def parse_providers(values: list[str], options: list[str]) -> list[tuple[str, dict[str, str]]]:
    """The providers, whether spaces or commas separate their names, each with its options."""
    providers: list[tuple[str, dict[str, str]]] = [
        (name, {}) for value in values for name in value.split(",") if name
    ]
    for text in options:
        match = _PROVIDER_OPTION.fullmatch(text)
        if match is None:
            raise OpscopeError(f"cannot read the provider option '{text}'. Write KEY=VALUE or NAME:KEY=VALUE")
        owners = [
            settings
            for name, settings in providers
            if match["name"] is None or short_name(name) == short_name(match["name"])
        ]
        if not owners:
            raise OpscopeError(f"the option '{text}' is for a provider that has not been chosen")
        owners[0][match["key"]] = match["value"]
    return providers


def _parse_range(text: str) -> tuple[str | None, Range]:
    """One value of `--val-range`: the input's name, or None for every input, and the range."""
    if match := _RANGE.fullmatch(text):
        with suppress(ValueError):
            low, high = float(match["low"]), float(match["high"])
            if low <= high and math.isfinite(high - low):
                return match["name"], (low, high)
    raise OpscopeError(
        f"cannot read the range '{text}'. Write '[LOW,HIGH]' or 'NAME:[LOW,HIGH]', "
        "with finite ends, the lower first"
    )
