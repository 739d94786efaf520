"""`opscope reduce`: the flags of `opscope.reduce`."""

from __future__ import annotations

import signal
import threading
from argparse import ArgumentParser, Namespace

from opscope.base.errors import OpscopeError
from opscope.cli import console, exit_status
from opscope.cli.options import common, reading, running
from opscope.cli.status import status
from opscope.tools.reduce.api import reduce
from opscope.tools.reduce.command import Command
from opscope.tools.reduce.text import report_lines

USAGE = "MODEL -o OUT [options] -- COMMAND {}"
ACTIVITY = "Preparing the inputs"
EXAMPLES = """
opscope reduce model.onnx -o small.onnx --fail-regex 'Assertion failed' -- trtexec --onnx={}
opscope reduce model.onnx -o small.onnx -- opscope blame {} --providers cuda --load-inputs {inputs}
"""


def configure(parser: ArgumentParser) -> None:
    """Add the command's flags. What follows `--` is set aside by `main`, as `failing_command`."""
    reading.add_model(parser)
    common.add_json(parser)

    group = parser.add_argument_group("the command, in which {} is a model and {inputs} its .npz")
    group.add_argument(
        "--fail-regex", metavar="REGEX", help="it fails if it prints this (default: by its exit status)"
    )
    group.add_argument(
        "--timeout", type=float, default=300, metavar="SECONDS", help="for each run (default: 300)"
    )

    group = parser.add_argument_group("writing")
    group.add_argument(
        "-o", "--output", required=True, metavar="FILE", help="the model; its inputs go beside it"
    )
    common.add_force(group)

    running.add_inputs(parser)
    running.add_backend(parser, default_optimization="disable")


def execute(arguments: Namespace) -> int:
    """Shrink the model while the user's command still fails, and print what is left."""
    if not arguments.failing_command:
        raise OpscopeError(f"name the command that fails: opscope reduce {USAGE}")
    command = Command(arguments.failing_command, arguments.fail_regex, arguments.timeout)
    if threading.current_thread() is threading.main_thread():
        # SIGTERM acts as Ctrl-C does, so that the user's command is not left running.
        signal.signal(signal.SIGTERM, signal.default_int_handler)

    model = reading.load_model(arguments)
    result = reduce(
        model,
        command,
        arguments.output,
        backend=arguments.backend,
        **running.onnxruntime_keywords(arguments),
        **running.input_keywords(arguments, model),
        force=arguments.force,
        progress=status.update,
    )
    console.report(result, report_lines, as_json=arguments.json)
    return exit_status.INTERRUPTED if result.interrupted else exit_status.OK
