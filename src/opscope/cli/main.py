"""The `opscope` command: finds the subcommand, runs it, and turns errors into exit statuses."""

from __future__ import annotations

import gc
import os
import sys
from argparse import ArgumentParser, Namespace, RawDescriptionHelpFormatter
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

from opscope import __version__
from opscope.base.errors import OpscopeError, reason
from opscope.cli import console
from opscope.cli.status import status

COMMANDS = {
    "inspect": "tell what is in a model",
    "view": "draw a model, in a browser or to a file",
    "extract": "cut out a part of a model, as a model of its own",
    "run": "run a model and see any tensor's values",
    "blame": "name the nodes that make a converted model wrong",
    "diff": "tell what differs between two models",
    "time": "tell where a model's time goes",
    "reduce": "shrink a model to the least part with which a command still fails",
    "check": "list what is wrong with a model, and what TensorRT would reject",
    "build": "build a TensorRT engine",
}
"""Each has a module with `ACTIVITY`, `EXAMPLES`, `configure` and `execute`. Only one is imported."""

BAD_INPUT = 2


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise OpscopeError(f"{message}. See: {self.prog} --help")


def main(argv: Sequence[str] | None = None) -> int:
    console.prepare_streams()
    try:
        return _run(list(sys.argv[1:] if argv is None else argv))
    except OpscopeError as error:
        console.complain("error", str(error))
        return BAD_INPUT
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        console.discard_output()
        return 0
    except OSError as error:  # a full disk under stdout or the temporary folder
        where = f" ({error.filename})" if error.filename else ""
        console.complain("error", f"cannot go on: {reason(error)}{where}")
        console.discard_output()
        return BAD_INPUT
    except MemoryError:
        console.complain("error", "there is not enough memory for this model or these inputs")
        return BAD_INPUT


def entry_point() -> NoReturn:
    """A command makes many objects and little garbage, so looking for it often only costs time."""
    gc.set_threshold(1_000_000)
    outcome = main()
    if "h5py" not in sys.modules:  # HDF5 crashes at exit over a failed file that was never collected
        gc.freeze()  # spares the collection at exit
    raise SystemExit(outcome)


def build_parser(command: str | None) -> ArgumentParser:
    parser = _Parser(
        prog="opscope",
        description="See inside a neural network model and find what is wrong with it.",
        epilog="example: opscope inspect model.onnx",
    )
    parser.add_argument("--version", action="version", version=f"opscope {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", title="commands")
    for name, purpose in COMMANDS.items():
        subparser = commands.add_parser(
            name,
            help=purpose,
            description=f"{purpose[0].upper()}{purpose[1:]}.",
            formatter_class=RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        if name == command:
            module = import_module(f"opscope.cli.{name}")
            usage = getattr(module, "USAGE", "MODEL")
            subparser.usage = f"%(prog)s {usage}" + " [options]" * ("[options]" not in usage)
            subparser.epilog = "examples:" + module.EXAMPLES.rstrip().replace("\n", "\n  ")
            module.configure(subparser)
            subparser.set_defaults(execute=module.execute, activity=module.ACTIVITY)
    return parser


def _run(words: list[str]) -> int:
    if words[:2] == ["inspect", "model"] and _names_another_file(words[2:]):
        del words[1]  # Polygraphy's spelling
    if words and words[0] not in COMMANDS and os.path.isfile(words[0]):
        raise OpscopeError(f"name a command first, such as: opscope inspect {words[0]}")
    parser = build_parser(words[0] if words else None)
    end = words.index("--") if words[:1] == ["reduce"] and "--" in words else len(words)
    arguments = parser.parse_args(words[:end], Namespace(words=tuple(words[end + 1 :])))
    if arguments.command is None:
        parser.print_help(sys.stderr)
        return BAD_INPUT
    status.start("Starting")
    try:
        return int(arguments.execute(arguments))
    finally:
        status.stop()


def _names_another_file(words: list[str]) -> bool:
    """A model may itself be called `model`."""
    return not os.path.isfile("model") or any(os.path.isfile(word) for word in words)
