"""`opscope diff`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from opscope.base.errors import OpscopeError
from opscope.cli import console
from opscope.cli.options import common, viewing
from opscope.cli.status import status
from opscope.formats.registry import FORMATS
from opscope.tools.diff.api import diff
from opscope.tools.diff.text import diff_lines

USAGE = "A B"
ACTIVITY = "Comparing"
EXAMPLES = """
opscope diff model.onnx model_int8.onnx
opscope diff old.onnx new.onnx --ignore-weights --view
"""


def configure(parser: ArgumentParser) -> None:
    common.add_model(parser, "A", "the old model", FORMATS)
    parser.add_argument("second", nargs="?", metavar="B", help="the new one")
    common.add_signature(parser.add_argument_group("for both models"))
    parser.set_defaults(format_options=("signature", "tags"))
    common.add_json(parser)
    common.add_all(parser)
    parser.add_argument("--ignore-weights", action="store_true", help="compare their types, not their values")
    viewing.add_result_view(parser)


def execute(arguments: Namespace) -> int:
    a, b = common.load_models(arguments, arguments.second)
    if b is None:
        raise OpscopeError("name two models: opscope diff A B")
    viewing.check_report(arguments, [*a.dialect.files(), *b.dialect.files()])
    ignore_weights = arguments.ignore_weights or arguments.ignore_external_data
    result = diff(a, b, ignore_weights=ignore_weights, progress=status.tell)
    console.report(
        result, result.warnings, arguments.json, lambda style: diff_lines(result, style, arguments.all)
    )
    viewing.show_result(arguments, result)
    return 0 if result.equivalent else 1
