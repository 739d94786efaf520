"""`opscope check`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from opscope.cli import console
from opscope.cli.options import common, reading, viewing
from opscope.cli.status import status
from opscope.tools.check.api import check
from opscope.tools.check.text import report_lines

ACTIVITY = "Inferring shapes"
EXAMPLES = """
opscope check model.onnx
opscope check model.onnx --target tensorrt --view
"""


def configure(parser: ArgumentParser) -> None:
    reading.add_model(parser, for_tensorrt=True)
    common.add_json(parser)
    parser.add_argument("--target", choices=["tensorrt"], help="also list every node that its parser rejects")
    common.add_all(parser)
    viewing.add_result_view(parser)


def execute(arguments: Namespace) -> int:
    model = reading.load_model(arguments)
    viewing.check_report(arguments, model.dialect.files())
    result = check(
        model,
        target=arguments.target,
        plugins=arguments.plugins,
        onnx_flags=arguments.onnx_flags,
        progress=status.tell,
    )
    console.report(result, report_lines, arguments, with_warnings=False)  # the findings tell the same
    viewing.show_result(arguments, result)
    return 0 if result.ok else 1
