"""`opscope diff`: the flags of `opscope.diff`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from opscope.base.errors import OpscopeError
from opscope.cli import console, exit_status
from opscope.cli.options import common, reading, viewing
from opscope.cli.status import status
from opscope.formats.registry import FORMATS
from opscope.tools.diff.api import diff
from opscope.tools.diff.text import report_lines

USAGE = "A B"
ACTIVITY = "Comparing"
EXAMPLES = """
opscope diff model.onnx model_int8.onnx
opscope diff old.onnx new.onnx --ignore-weights --view
"""


def configure(parser: ArgumentParser) -> None:
    """Add the command's flags."""
    reading.add_model(parser, name="A", purpose="the old model", types=FORMATS)
    parser.add_argument("second_model", nargs="?", metavar="B", help="the new one")
    reading.add_options_for_both_models(parser)
    common.add_json(parser)
    common.add_all(parser)
    parser.add_argument("--ignore-weights", action="store_true", help="compare their types, not their values")
    viewing.add_result_view(parser)


def execute(arguments: Namespace) -> int:
    """Compare the models and print what differs. Models that are not equivalent are a finding."""
    old, new = reading.load_models(arguments)
    if new is None:
        raise OpscopeError("name two models: opscope diff A B")
    viewing.check_flags(arguments, [*old.dialect.files(), *new.dialect.files()])
    result = diff(
        old,
        new,
        # Weights that are not looked for cannot be compared.
        ignore_weights=arguments.ignore_weights or arguments.ignore_external_data,
        progress=status.update,
    )
    console.report(result, report_lines, as_json=arguments.json, in_full=arguments.all)
    viewing.show_result(arguments, result)
    return exit_status.OK if result.equivalent else exit_status.FINDING
