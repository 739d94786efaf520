"""`opscope reduce`."""

from __future__ import annotations

import signal
import threading
from argparse import ArgumentParser, Namespace

from opscope.base.errors import OpscopeError
from opscope.cli import console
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
    reading.add_model(parser)
    common.add_json(parser)
    failing = parser.add_argument_group("the command, in which {} is a model and {inputs} its .npz")
    failing.add_argument(
        "--fail-regex", metavar="REGEX", help="it fails if it prints this (default: by its exit status)"
    )
    failing.add_argument(
        "--timeout", type=float, default=300, metavar="SECONDS", help="for each run (default: 300)"
    )
    written = parser.add_argument_group("writing")
    written.add_argument(
        "-o", "--output", required=True, metavar="FILE", help="the model; its inputs go beside it"
    )
    common.add_force(written)
    running.add_inputs(parser)
    running.add_backend(parser, "disable")


def execute(arguments: Namespace) -> int:
    if not arguments.words:
        raise OpscopeError(f"name the command that fails: opscope reduce {USAGE}")
    command = Command(arguments.words, arguments.fail_regex, arguments.timeout)
    if threading.current_thread() is threading.main_thread():  # so that the command is not left running
        signal.signal(signal.SIGTERM, signal.default_int_handler)
    model = reading.load_model(arguments)
    keywords = running.keywords(arguments, model)
    result = reduce(model, command, arguments.output, **keywords, force=arguments.force, progress=status.tell)
    console.report(result, report_lines, arguments)
    return 130 if result.interrupted else 0
