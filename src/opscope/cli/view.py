"""`opscope view`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from opscope.base.errors import OpscopeError
from opscope.cli import console
from opscope.cli.options import common, reading, selection, viewing
from opscope.tools.view.api import view

ACTIVITY = "Drawing"
EXAMPLES = """
opscope view model.onnx
opscope view model.onnx --overlay times.csv -o model.html
opscope view model.onnx --module encoder/layer.0 --depth 4 -o layer.svg
"""


def configure(parser: ArgumentParser) -> None:
    reading.add_model_of_any_format(parser)
    many = common.MANY
    shown = parser.add_argument_group("what to show")
    shown.add_argument(
        "--depth", type=common.whole_number, metavar="N", help="open N levels (default: a screenful)"
    )
    shown.add_argument(
        "--input-shapes", **many, metavar="NAME:SHAPE", help="sizes for shapes and MACs: x:1x3x224x224"
    )
    shown.add_argument(
        "--overlay", **many, metavar="FILE", help="colour nodes by a JSON or CSV file, or by `run --json`"
    )
    shown.add_argument(
        "--load-inputs", **many, metavar="FILE", help="inputs for the overlays that run the model"
    )
    selection.add_selection(parser)
    served = parser.add_argument_group("serving")
    viewing.add_serving(served)
    served.add_argument("--host", default="127.0.0.1", help="the address to listen on (default: 127.0.0.1)")
    written = parser.add_argument_group("writing a file instead")
    written.add_argument(
        "-o", "--output", metavar="FILE", help=".html, .svg, .png, .pdf or .dot; - for a text tree"
    )
    common.add_force(written)


def execute(arguments: Namespace) -> int:
    if arguments.output is not None and arguments.port:
        raise OpscopeError("-o writes a file and serves nothing, so it does not go with --port")
    model = reading.load_model(arguments)
    picture = view(
        selection.select(arguments, model) if selection.is_given(arguments) else model,
        depth=arguments.depth,
        input_shapes=common.input_shapes(arguments, model),
        overlays=arguments.overlay,
        load_inputs=arguments.load_inputs,
        combine_tensor_info=arguments.combine_tensor_info,
    )
    has_overlays = arguments.overlay or arguments.load_inputs or arguments.combine_tensor_info
    if has_overlays and not (arguments.output or ".html").lower().endswith((".html", ".htm")):
        picture.warnings.append("overlays are shown only in the viewer and in .html files")
    for warning in picture.warnings:
        console.complain("warning", warning)
    viewing.show(
        picture, arguments.output, arguments.force, arguments.port, arguments.host, not arguments.no_browser
    )
    return 0
