"""The `opscope` command: finds the subcommand, runs it, and turns errors into exit statuses.

Each subcommand is a module of this package, and only the one that runs is imported. It defines:

- `configure(parser)`, which adds its flags;
- `execute(arguments)`, which calls the tool, prints the result and returns the exit status;
- `ACTIVITY`, for the status line, and `EXAMPLES`, one command a line, for `--help`;
- `USAGE`, unless its only positional argument is `MODEL`.
"""

from __future__ import annotations

import os
import sys
from argparse import ArgumentParser, Namespace, RawDescriptionHelpFormatter
from collections.abc import Sequence
from importlib import import_module
from itertools import takewhile
from typing import NoReturn

from opscope import __version__
from opscope.base.errors import OpscopeError, reason
from opscope.cli import console, exit_status
from opscope.cli.status import status

COMMANDS = {
    "inspect": "tell what is in a model",
    "view": "draw a model, in a browser or to a file",
    "extract": "cut out a part of a model, as a model of its own",
    "run": "run a model and see any tensor's values",
    "blame": "name the nodes that make a converted model wrong",
    "repair": "make the smallest changes that bring a converted model within a tolerance",
    "diff": "tell what differs between two models",
    "time": "tell where a model's time goes",
    "reduce": "shrink a model to the least part with which a command still fails",
    "check": "list what is wrong with a model, and what TensorRT would reject",
    "edit": "fold, rename, reshape or mend a model, with proof that its results stay",
    "build": "build a TensorRT engine",
}
"""Each subcommand's name, which is also its module's, and its line in `opscope --help`."""


class _Parser(ArgumentParser):
    """A parser that raises on bad usage, so that it is reported like any other error."""

    def error(self, message: str) -> NoReturn:
        raise OpscopeError(f"{message}. See: {self.prog} --help")


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command line, by default the process's, and return the exit status."""
    console.prepare_streams()
    if argv is None:
        argv = sys.argv[1:]
    as_json = "--json" in takewhile(lambda word: word != "--", argv)  # the line may not even parse
    try:
        return _run(list(argv))
    except OpscopeError as error:
        console.print_error(str(error), as_json)
        return exit_status.BAD_INPUT
    except KeyboardInterrupt:
        return exit_status.INTERRUPTED
    except OSError as error:  # a full disk under stdout or the temporary folder
        message = f"cannot go on: {reason(error)}"
        if error.filename:
            message += f" ({error.filename})"
        console.print_error(message, as_json)
        console.discard_output()
        return exit_status.BAD_INPUT
    except MemoryError:
        console.print_error("there is not enough memory for this model or these inputs", as_json)
        return exit_status.BAD_INPUT


def build_parser(command: str | None) -> ArgumentParser:
    """A parser that lists every subcommand, but has the flags of `command` alone."""
    parser = _Parser(
        prog="opscope",
        description="See inside a neural network model and find what is wrong with it.",
        epilog="example: opscope inspect model.onnx",
    )
    parser.add_argument("--version", action="version", version=f"opscope {__version__}")
    subparsers = parser.add_subparsers(dest="command", metavar="COMMAND", title="commands")
    for name, purpose in COMMANDS.items():
        subparser = subparsers.add_parser(
            name,
            help=purpose,
            description=f"{purpose[0].upper()}{purpose[1:]}.",
            formatter_class=RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        if name == command:
            _configure_command(subparser, name)
    return parser


def _configure_command(subparser: ArgumentParser, name: str) -> None:
    """Import a subcommand's module, and give its parser the usage, examples and flags."""
    module = import_module(f"opscope.cli.{name}")
    usage = getattr(module, "USAGE", "MODEL")
    if "[options]" not in usage:
        usage += " [options]"
    subparser.usage = f"%(prog)s {usage}"
    subparser.epilog = "\n  ".join(["examples:", *module.EXAMPLES.strip().splitlines()])
    module.configure(subparser)
    subparser.set_defaults(execute=module.execute, activity=module.ACTIVITY)


def _run(argv: list[str]) -> int:
    if _is_polygraphy_spelling(argv):
        del argv[1]
    command = argv[0] if argv else None
    if command is not None and command not in COMMANDS and os.path.isfile(command):
        raise OpscopeError(f"name a command first, such as: opscope inspect {command}")

    # What follows `--` in `opscope reduce` is another program's command line, and is not parsed.
    failing_command: tuple[str, ...] = ()
    if command == "reduce" and "--" in argv:
        separator = argv.index("--")
        failing_command = tuple(argv[separator + 1 :])
        argv = argv[:separator]

    parser = build_parser(command)
    arguments, unknown = parser.parse_known_args(
        argv, Namespace(argv=tuple(argv), failing_command=failing_command)
    )
    # Older argparse gives up on the second model at the first flag, as in `diff A --all B`.
    if unknown and getattr(arguments, "second_model", "") is None and not unknown[0].startswith("-"):
        arguments.second_model = unknown.pop(0)
    if unknown:
        parser.error(f"unrecognized arguments: {' '.join(unknown)}")
    if arguments.command is None:
        parser.print_help(sys.stderr)
        return exit_status.BAD_INPUT
    status.start("Starting")
    try:
        return int(arguments.execute(arguments))
    finally:
        status.stop()


def _is_polygraphy_spelling(argv: list[str]) -> bool:
    """Whether the line is `inspect model FILE`, and not about a file that is itself called `model`."""
    if argv[:2] != ["inspect", "model"]:
        return False
    return not os.path.isfile("model") or any(os.path.isfile(word) for word in argv[2:])
