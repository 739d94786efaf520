"""`opscope diff`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from opscope.api.diffing import diff
from opscope.cli import console, options, view_options
from opscope.cli.status import status
from opscope.formats.registry import FORMATS
from opscope.graph.errors import OpscopeError
from opscope.render.diff_text import diff_lines

USAGE = "A B"
ACTIVITY = "Comparing"
EXAMPLES = """
opscope diff model.onnx model_int8.onnx
opscope diff old.onnx new.onnx --ignore-weights --view
"""


def configure(parser: ArgumentParser) -> None:
    options.add_model(parser, "A", "the old model", FORMATS)
    parser.add_argument("second", nargs="?", metavar="B", help="the new one")
    options.add_signature(parser.add_argument_group("for both models"))
    parser.set_defaults(format_options=("signature", "tags"))
    options.add_json(parser)
    options.add_all(parser)
    parser.add_argument("--ignore-weights", action="store_true", help="compare their types, not their values")
    view_options.add_result_view(parser)


def execute(arguments: Namespace) -> int:
    a, b = options.load_models(arguments, arguments.second)
    if b is None:
        raise OpscopeError("name two models: opscope diff A B")
    view_options.check_report(arguments, [*a.dialect.files(), *b.dialect.files()])
    ignore_weights = arguments.ignore_weights or arguments.ignore_external_data
    result = diff(a, b, ignore_weights=ignore_weights, progress=status.tell)
    console.report(
        result, result.warnings, arguments.json, lambda style: diff_lines(result, style, arguments.all)
    )
    view_options.show_result(arguments, result)
    return 0 if result.equivalent else 1
