"""The flags of `polygraphy inspect model` that have no counterpart among our own. None is in the help."""

from __future__ import annotations

import os
from argparse import SUPPRESS, ArgumentParser, Namespace

from opscope.base.errors import OpscopeError
from opscope.cli import console
from opscope.cli.options.common import MANY

_REFUSED = {
    "--fp-to-fp16": "convert it first: opscope repair MODEL --to float16 -o half.onnx",
    "--log-file": "redirect the output: opscope inspect MODEL > FILE",
}
_WITHOUT_EFFECT = {
    "--freeze-graph": "variables are shown as weights anyway",
    "--no-onnxruntime-shape-inference": "ONNX Runtime's shape inference is never used",
    "--save-timing-cache": "nothing is built. `opscope build` has --timing-cache",
    "--dla-workspace-allocation-strategy": "the engine is not run",
}
_WITH_A_VALUE = ("--log-file", "--save-timing-cache", "--dla-workspace-allocation-strategy")
_VERBOSITIES = {
    **dict.fromkeys(("ULTRA_VERBOSE", "SUPER_VERBOSE", "EXTRA_VERBOSE"), 2),
    "VERBOSE": 1,
    **dict.fromkeys(("INFO", "START", "FINISH", "WARNING"), 0),
    **dict.fromkeys(("ERROR", "CRITICAL"), -1),
}


def add_flags(parser: ArgumentParser) -> None:
    """Add them."""
    for flag in (*_REFUSED, *_WITHOUT_EFFECT):
        action = "store" if flag in _WITH_A_VALUE else "store_true"
        parser.add_argument(flag, dest=flag, action=action, help=SUPPRESS)
    parser.add_argument("-v", "--verbose", action="count", default=0, help=SUPPRESS)
    parser.add_argument("-q", "--quiet", action="count", default=0, help=SUPPRESS)
    parser.add_argument("--verbosity", **MANY, help=SUPPRESS)
    parser.add_argument("--silent", action="store_true", help=SUPPRESS)
    parser.add_argument("--log-format", **MANY, help=SUPPRESS)
    parser.add_argument("--ckpt", help=SUPPRESS)
    parser.add_argument(
        "--enable-uint8-asymmetric-quantization-dla",
        dest="onnx_flags",
        action="append_const",
        const="enable_uint8_and_asymmetric_quantization_dla",
        help=SUPPRESS,
    )


def apply_flags(arguments: Namespace) -> None:
    """Act on them, once `arguments.model` is known and before it is read."""
    for flag, instead in _REFUSED.items():
        if getattr(arguments, flag):
            raise OpscopeError(f"there is no {flag}. Instead, {instead}")
    for word in arguments.log_format:
        if word != "no-colors":
            raise OpscopeError(
                f"there is no --log-format {word}, as the report is no log. For programs, use --json"
            )
        console.settings.has_colour = False
    verbosity = _verbosity(arguments)
    console.settings.shows_warnings = verbosity >= 0 and not arguments.silent
    if verbosity > 0:
        from opscope.formats.tensorrt import bindings  # only then, to spare `inspect` its imports

        bindings.log_settings.verbosity = verbosity
    for flag, reason in _WITHOUT_EFFECT.items():
        if getattr(arguments, flag):
            console.print_warning(f"{flag} has no effect: {reason}")
    if arguments.ckpt:
        arguments.model = os.path.join(arguments.model, arguments.ckpt)


def _verbosity(arguments: Namespace) -> int:
    """Above 0, TensorRT's log is shown. Below, not even warnings are."""
    levels = []
    for word in arguments.verbosity:
        name = word.rpartition(":")[2].upper()  # before the colon is one of Polygraphy's own files
        if name not in _VERBOSITIES:
            raise OpscopeError(f"unknown verbosity '{word}'. Choose from: {', '.join(_VERBOSITIES).lower()}")
        levels.append(_VERBOSITIES[name])
    return int(max(levels, default=arguments.verbose - arguments.quiet))
