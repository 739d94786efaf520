"""`opscope check`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from opscope.api.checking import check
from opscope.cli import console, options, view_options
from opscope.cli.status import status
from opscope.render.check_text import check_lines

ACTIVITY = "Inferring shapes"
EXAMPLES = """
opscope check model.onnx
opscope check model.onnx --target tensorrt --view
"""


def configure(parser: ArgumentParser) -> None:
    options.add_model(parser, for_tensorrt=True)
    options.add_json(parser)
    parser.add_argument("--target", choices=["tensorrt"], help="also list every node that its parser rejects")
    options.add_all(parser)
    view_options.add_result_view(parser)


def execute(arguments: Namespace) -> int:
    model = options.load_model(arguments)
    view_options.check_report(arguments, model.dialect.files())
    result = check(
        model,
        target=arguments.target,
        plugins=arguments.plugins,
        onnx_flags=arguments.onnx_flags,
        progress=status.tell,
    )
    console.report(result, (), arguments.json, lambda style: check_lines(result, style, arguments.all))
    view_options.show_result(arguments, result)
    return 0 if result.ok else 1
