"""`opscope inspect`: the flags of `opscope.summarize`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from opscope.cli import console, exit_status
from opscope.cli.options import common, polygraphy, reading, viewing
from opscope.cli.options.common import MANY, whole_number
from opscope.tools.inspect.api import summarize
from opscope.tools.inspect.text import report_lines

ACTIVITY = "Inspecting"
EXAMPLES = """
opscope inspect model.onnx
opscope inspect model.onnx --input-shapes input_ids:1x128 --depth 3
opscope inspect model.onnx --show attrs weights --name '*layer.0/*' --op MatMul
opscope inspect model.onnx --display-as trt --show attrs
opscope inspect model.engine
"""


def configure(parser: ArgumentParser) -> None:
    """Add the command's flags."""
    reading.add_model_of_any_format(parser)
    common.add_json(parser)
    parser.add_argument("--depth", type=whole_number, metavar="N", help="show N levels of modules in full")

    group = parser.add_argument_group("listing nodes and weights")
    group.add_argument(
        "--show", **MANY, metavar="WHAT", help="any of: layers, attrs (layers with attributes), weights"
    )
    group.add_argument("--name", **MANY, metavar="GLOB", help="list only nodes and tensors with these names")
    group.add_argument("--op", **MANY, metavar="OP", help="list only these operators, and their weights")
    group.add_argument(
        "--max-values",
        type=whole_number,
        default=8,
        metavar="N",
        help="values shown of each tensor (default: 8)",
    )

    group = parser.add_argument_group("shapes and cost")
    group.add_argument(
        "--shape-inference",
        "--do-shape-inference",
        action="store_true",
        help="infer every tensor's shape; count MACs and activation bytes",
    )
    group.add_argument(
        "--input-shapes",
        **MANY,
        metavar="NAME:SHAPE",
        help="infer for these shapes: x:1x3x224x224 or 'x:[1,3,224,224]'",
    )
    group.add_argument(
        "--list-unbounded-dds", action="store_true", help="list sizes that depend on runtime data"
    )

    group = parser.add_argument_group("drawing it too (see opscope view)")
    group.add_argument("--view", "--visual", action="store_true", help="open the viewer")
    viewing.add_serving(group, port_aliases=["--visual-port"])
    group.add_argument("--report", "--save-visual", metavar="FILE", help="save the view as one file")
    common.add_force(group)
    polygraphy.add_flags(parser)


def execute(arguments: Namespace) -> int:
    """Print the model's summary, and draw the model if that is asked for."""
    reading.model_path(arguments)
    polygraphy.apply_flags(arguments)
    model = reading.load_model(arguments)
    viewing.check_flags(arguments, model.dialect.files())
    input_shapes = common.parse_input_shapes(arguments, model)
    summary = summarize(
        model,
        show=arguments.show,
        names=arguments.name,
        ops=arguments.op,
        max_values=arguments.max_values,
        depth=arguments.depth,
        shape_inference=arguments.shape_inference,
        input_shapes=input_shapes,
        list_unbounded_dds=arguments.list_unbounded_dds,
        combine_tensor_info=arguments.combine_tensor_info,
    )
    if not arguments.silent:
        console.report(summary, report_lines, as_json=arguments.json)
    viewing.show_result(
        arguments, model, input_shapes=input_shapes, combine_tensor_info=arguments.combine_tensor_info
    )
    return exit_status.OK
