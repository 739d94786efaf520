"""`opscope view`: the flags of `opscope.view`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from opscope.base.errors import OpscopeError
from opscope.cli import console, exit_status
from opscope.cli.options import common, reading, selection, viewing
from opscope.cli.options.common import MANY, whole_number
from opscope.tools.view.api import view

ACTIVITY = "Drawing"
EXAMPLES = """
opscope view model.onnx
opscope view model.onnx --overlay times.csv -o model.html
opscope view model.onnx --module encoder/layer.0 --depth 4 -o layer.svg
"""


def configure(parser: ArgumentParser) -> None:
    """Add the command's flags."""
    reading.add_model_of_any_format(parser)

    group = parser.add_argument_group("what to show")
    group.add_argument("--depth", type=whole_number, metavar="N", help="open N levels (default: a screenful)")
    group.add_argument(
        "--input-shapes", **MANY, metavar="NAME:SHAPE", help="sizes for shapes and MACs: x:1x3x224x224"
    )
    group.add_argument(
        "--overlay", **MANY, metavar="FILE", help="colour nodes by a JSON or CSV file, or by `run --json`"
    )
    group.add_argument(
        "--load-inputs", **MANY, metavar="FILE", help="inputs for the overlays that run the model"
    )

    selection.add_selection(parser)

    group = parser.add_argument_group("serving")
    viewing.add_serving(group)
    group.add_argument(
        "--host", default=viewing.DEFAULT_HOST, help="the address to listen on (default: %(default)s)"
    )

    group = parser.add_argument_group("writing a file instead")
    group.add_argument(
        "-o", "--output", metavar="FILE", help=".html, .svg, .png, .pdf or .dot; - for a text tree"
    )
    common.add_force(group)


def execute(arguments: Namespace) -> int:
    """Draw the model or the selected part, and serve the drawing or write it."""
    if arguments.output is not None and arguments.port:
        raise OpscopeError("-o writes a file and serves nothing, so it does not go with --port")
    model = reading.load_model(arguments)
    drawing = view(
        selection.extract_part(arguments, model) if selection.selects_part(arguments) else model,
        depth=arguments.depth,
        input_shapes=common.parse_input_shapes(arguments, model),
        overlays=arguments.overlay,
        load_inputs=arguments.load_inputs,
        combine_tensor_info=arguments.combine_tensor_info,
    )

    if arguments.output == "-" and (arguments.overlay or arguments.combine_tensor_info):
        drawing.warnings.append("overlays are shown only in the viewer and in pictures")
    if (
        arguments.load_inputs
        and arguments.output
        and not arguments.output.lower().endswith((".html", ".htm"))
    ):
        drawing.warnings.append("the overlays of a run are shown only in the viewer and in .html files")
    for warning in drawing.warnings:
        console.print_warning(warning)

    if arguments.output is None:
        viewing.serve(drawing, port=arguments.port, host=arguments.host, browser=not arguments.no_browser)
    else:
        viewing.write(drawing, arguments.output, force=arguments.force)
    return exit_status.OK
