"""`opscope check`: the flags of `opscope.check`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from opscope.cli import console, exit_status
from opscope.cli.options import common, reading, running, viewing
from opscope.cli.options.common import MANY
from opscope.cli.status import status
from opscope.tools.check.api import check
from opscope.tools.check.text import report_lines

ACTIVITY = "Inferring shapes"
EXAMPLES = """
opscope check model.onnx
opscope check model.onnx --strict --load-inputs samples.npz
opscope check model.onnx --target tensorrt --build
"""


def configure(parser: ArgumentParser) -> None:
    """Add the command's flags."""
    reading.add_model(parser, for_tensorrt=True)
    common.add_json(parser)
    parser.add_argument("--target", choices=["tensorrt"], help="also list every node that its parser rejects")
    parser.add_argument("--build", action="store_true", help="and build an engine, which can still fail")
    parser.add_argument("--strict", action="store_true", help="let warnings fail too")
    parser.add_argument("--no-run", action="store_true", help="do not load and run it in ONNX Runtime")
    parser.add_argument("--custom-ops", **MANY, metavar="LIBRARY", help="libraries of custom operators")
    common.add_all(parser)
    running.add_inputs(parser)
    viewing.add_result_view(parser)


def execute(arguments: Namespace) -> int:
    """Check the model, and print the findings."""
    model = reading.load_model(arguments)
    viewing.check_flags(arguments, [*model.dialect.files(), *running.input_paths(arguments)])
    result = check(
        model,
        target=arguments.target,
        plugins=arguments.plugins,
        onnx_flags=arguments.onnx_flags,
        strongly_typed=arguments.strongly_typed,
        build=arguments.build,
        strict=arguments.strict,
        run=not arguments.no_run,
        **running.input_keywords(arguments, model),
        custom_ops=arguments.custom_ops,
        progress=status.update,
    )
    # The warnings would only repeat the findings.
    console.report(result, report_lines, as_json=arguments.json, in_full=arguments.all, with_warnings=False)
    viewing.show_result(arguments, result)
    return exit_status.OK if result.ok else exit_status.FINDING
