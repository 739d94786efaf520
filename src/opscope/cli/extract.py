"""`opscope extract`: the flags of `opscope.extract` and `Slice.save`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from opscope.cli import console, exit_status
from opscope.cli.options import common, reading, selection
from opscope.cli.options.common import MANY
from opscope.tools.extract.text import report_lines

ACTIVITY = "Cutting"
EXAMPLES = """
opscope extract model.onnx --outputs /encoder/layer.0/Add_output_0 -o head.onnx
opscope extract model.onnx --inputs 'hidden:[1,8,384]:float32' -o tail.onnx
opscope extract model.onnx --module encoder/layer.3 -o layer.onnx
opscope extract model.onnx --around '*layer.3*Softmax' --hops 2 -o near.onnx
"""


def configure(parser: ArgumentParser) -> None:
    """Add the command's flags."""
    reading.add_model(parser)
    common.add_json(parser)
    selection.add_selection(parser)
    parser.add_argument(
        "--load-inputs", **MANY, metavar="FILE", help="inputs, in case a type must come from a run"
    )

    group = parser.add_argument_group("writing")
    group.add_argument("-o", "--output", metavar="OUT", required=True, help="the model to write")
    group.add_argument(
        "--external-data",
        "--save-external-data",
        action="store_true",
        help="put weights in OUT.data (always above 2 GB)",
    )
    common.add_force(group)


def execute(arguments: Namespace) -> int:
    """Save the selected part as a model, and print what is in it."""
    model = reading.load_model(arguments)
    part = selection.extract_part(arguments, model)
    result = part.save(arguments.output, external_data=arguments.external_data, force=arguments.force)
    console.report(result, report_lines, as_json=arguments.json)
    return exit_status.OK
