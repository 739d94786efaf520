"""`opscope inspect`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from opscope.cli import console
from opscope.cli.options import common, reading, viewing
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
    reading.add_model_of_any_format(parser)
    common.add_json(parser)
    parser.add_argument(
        "--depth", type=common.whole_number, metavar="N", help="show N levels of modules in full"
    )
    lists = parser.add_argument_group("listing nodes and weights")
    many = common.MANY
    lists.add_argument(
        "--show", **many, metavar="WHAT", help="any of: layers, attrs (layers with attributes), weights"
    )
    lists.add_argument("--name", **many, metavar="GLOB", help="list only nodes and tensors with these names")
    lists.add_argument("--op", **many, metavar="OP", help="list only these operators, and their weights")
    lists.add_argument(
        "--max-values",
        type=common.whole_number,
        default=8,
        metavar="N",
        help="values shown of each tensor (default: 8)",
    )
    shapes = parser.add_argument_group("shapes and cost")
    shapes.add_argument(
        "--shape-inference",
        "--do-shape-inference",
        action="store_true",
        help="infer every tensor's shape; count MACs and activation bytes",
    )
    shapes.add_argument(
        "--input-shapes",
        **many,
        metavar="NAME:SHAPE",
        help="infer for these shapes: x:1x3x224x224 or 'x:[1,3,224,224]'",
    )
    shapes.add_argument(
        "--list-unbounded-dds", action="store_true", help="list sizes that depend on runtime data"
    )
    visual = parser.add_argument_group("drawing it too (see opscope view)")
    visual.add_argument("--view", "--visual", action="store_true", help="open the viewer")
    viewing.add_serving(visual, "--visual-port")
    visual.add_argument("--report", "--save-visual", metavar="FILE", help="save the view as one file")
    common.add_force(visual)


def execute(arguments: Namespace) -> int:
    model = reading.load_model(arguments)
    viewing.check_report(arguments, model.dialect.files(), has_overlays=False)
    summary = summarize(
        model,
        show=arguments.show,
        names=arguments.name,
        ops=arguments.op,
        max_values=arguments.max_values,
        depth=arguments.depth,
        shape_inference=arguments.shape_inference,
        input_shapes=common.input_shapes(arguments, model),
        list_unbounded_dds=arguments.list_unbounded_dds,
        combine_tensor_info=arguments.combine_tensor_info,
    )
    console.report(summary, report_lines, arguments)
    viewing.show_result(
        arguments,
        model,
        input_shapes=common.input_shapes(arguments, model),
        combine_tensor_info=arguments.combine_tensor_info,
    )
    return 0
