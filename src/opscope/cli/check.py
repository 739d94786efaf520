"""`opscope check`: the flags of `opscope.check`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from opscope.cli import console, exit_status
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
    """Add the command's flags."""
    reading.add_model(parser, for_tensorrt=True)
    common.add_json(parser)
    parser.add_argument("--target", choices=["tensorrt"], help="also list every node that its parser rejects")
    common.add_all(parser)
    viewing.add_result_view(parser)


def execute(arguments: Namespace) -> int:
    """Check the model, and print the findings."""
    model = reading.load_model(arguments)
    viewing.check_flags(arguments, model.dialect.files())
    result = check(
        model,
        target=arguments.target,
        plugins=arguments.plugins,
        onnx_flags=arguments.onnx_flags,
        strongly_typed=arguments.strongly_typed,
        progress=status.update,
    )
    # The warnings would only repeat the findings.
    console.report(result, report_lines, as_json=arguments.json, in_full=arguments.all, with_warnings=False)
    viewing.show_result(arguments, result)
    return exit_status.OK if result.ok else exit_status.FINDING
