"""`opscope extract`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from opscope.api.extraction import extract
from opscope.cli import console, options
from opscope.graph.errors import OpscopeError
from opscope.render.extract_text import extract_lines

EXAMPLES = """
opscope extract model.onnx --outputs /encoder/layer.0/Add_output_0 -o head.onnx
opscope extract model.onnx --inputs 'hidden:[1,8,384]:float32' -o tail.onnx
opscope extract model.onnx --module encoder/layer.3 -o layer.onnx
opscope extract model.onnx --around '*layer.3*Softmax' --hops 2 -o near.onnx
"""


def configure(parser: ArgumentParser) -> None:
    options.add_model(parser)
    options.add_json(parser)
    many = options.MANY
    chosen = parser.add_argument_group("what to keep (every name may be a glob)")
    chosen.add_argument(
        "--outputs", **many, metavar="TENSOR", help="what to compute (default: the model's outputs)"
    )
    chosen.add_argument(
        "--inputs",
        **many,
        metavar="TENSOR",
        help="where to cut: NAME or NAME:SHAPE:DTYPE (default: the model's inputs)",
    )
    chosen.add_argument("--nodes", "--node", **many, metavar="NODE", help="these nodes")
    chosen.add_argument("--module", **many, metavar="PATH", help="these modules, as inspect shows them")
    chosen.add_argument("--around", **many, metavar="NODE", help="these nodes and their neighbours")
    chosen.add_argument(
        "--hops", type=options.whole_number, metavar="N", help="how far --around reaches (default: 1)"
    )
    options.add_scope(chosen)
    chosen.add_argument(
        "--load-inputs", **many, metavar="FILE", help="inputs, in case a type must come from a run"
    )
    written = parser.add_argument_group("writing")
    written.add_argument("-o", "--output", metavar="OUT", required=True, help="the model to write")
    written.add_argument(
        "--external-data",
        "--save-external-data",
        action="store_true",
        help="put weights in OUT.data (always above 2 GB)",
    )
    options.add_force(written)


def execute(arguments: Namespace) -> int:
    if arguments.hops is not None and not arguments.around:
        raise OpscopeError("--hops goes with --around")
    part = extract(
        options.load_model(arguments),
        inputs=arguments.inputs,
        outputs=arguments.outputs,
        nodes=arguments.nodes,
        modules=arguments.module,
        around=arguments.around,
        hops=1 if arguments.hops is None else arguments.hops,
        scope=arguments.scope,
        load_inputs=arguments.load_inputs,
    )
    report = part.save(arguments.output, external_data=arguments.external_data, force=arguments.force)
    console.report(report, report.warnings, arguments.json, lambda style: extract_lines(report, style))
    return 0
