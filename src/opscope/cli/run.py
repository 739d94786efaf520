"""`opscope run`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from opscope.base.files import check_distinct, check_output
from opscope.cli import console
from opscope.cli.options import common, reading, running
from opscope.runtime.onnx.runner import Runner
from opscope.tools.run.api import RunRequest, run_model
from opscope.tools.run.text import report_lines

ACTIVITY = "Running"
EXAMPLES = """
opscope run model.onnx
opscope run model.onnx --outputs '*layer.0*' --input-shapes input_ids:2x16
opscope run model.onnx --load-inputs sample.npz --outputs '*' --save-outputs all.npz
"""


def configure(parser: ArgumentParser) -> None:
    reading.add_model(parser)
    common.add_json(parser)
    seen = parser.add_argument_group("what to see")
    seen.add_argument(
        "--outputs",
        **common.MANY,
        metavar="TENSOR",
        help="any tensors, by name or glob (default: the model's outputs)",
    )
    common.add_scope(seen)
    running.add_inputs(parser)
    running.add_backend(parser)
    written = parser.add_argument_group("writing")
    written.add_argument("--save-inputs", metavar="FILE.npz", help="save the inputs")
    written.add_argument("--save-outputs", metavar="FILE.npz", help="save the tensors")
    common.add_force(written)


def execute(arguments: Namespace) -> int:
    model = reading.load_model(arguments)
    sources = [*model.dialect.files(), *running.input_paths(arguments)]
    targets = {"--save-inputs": arguments.save_inputs, "--save-outputs": arguments.save_outputs}
    check_distinct(targets)
    for path in (path for path in targets.values() if path is not None):
        check_output(path, arguments.force, sources)
    request = RunRequest(
        arguments.outputs,
        arguments.scope,
        running.feed(arguments, model),
        arguments.save_inputs,
        arguments.save_outputs,
    )
    report = run_model(Runner(model, running.settings(arguments)), request)
    console.report(report, report_lines, arguments)
    return 0
