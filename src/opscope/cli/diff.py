"""`opscope diff`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from opscope.base.errors import OpscopeError
from opscope.cli import console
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
    reading.add_model(parser, "A", "the old model", FORMATS)
    parser.add_argument("second", nargs="?", metavar="B", help="the new one")
    reading.add_options_for_both_models(parser)
    common.add_json(parser)
    common.add_all(parser)
    parser.add_argument("--ignore-weights", action="store_true", help="compare their types, not their values")
    viewing.add_result_view(parser)


def execute(arguments: Namespace) -> int:
    a, b = reading.load_models(arguments, arguments.second)
    if b is None:
        raise OpscopeError("name two models: opscope diff A B")
    viewing.check_report(arguments, [*a.dialect.files(), *b.dialect.files()])
    ignore_weights = arguments.ignore_weights or arguments.ignore_external_data
    result = diff(a, b, ignore_weights=ignore_weights, progress=status.tell)
    console.report(result, report_lines, arguments)
    viewing.show_result(arguments, result)
    return 0 if result.equivalent else 1
