"""`opscope run`: the flags of `run_model`. In Python, `opscope.Session` does this job."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from opscope.base.files import check_distinct, check_output
from opscope.cli import console, exit_status
from opscope.cli.options import common, reading, running
from opscope.cli.options.common import MANY
from opscope.runtime.onnx.backend import BackendOptions
from opscope.tools.inputs import input_source
from opscope.tools.run.method import run_model
from opscope.tools.run.text import report_lines

ACTIVITY = "Running"
EXAMPLES = """
opscope run model.onnx
opscope run model.onnx --outputs '*layer.0*' --input-shapes input_ids:2x16
opscope run model.onnx --load-inputs sample.npz --outputs '*' --save-outputs all.npz
"""


def configure(parser: ArgumentParser) -> None:
    """Add the command's flags."""
    reading.add_model(parser)
    common.add_json(parser)

    group = parser.add_argument_group("what to see")
    group.add_argument(
        "--outputs",
        **MANY,
        metavar="TENSOR",
        help="any tensors, by name or glob (default: the model's outputs)",
    )
    common.add_scope(group)

    running.add_inputs(parser)
    running.add_backend(parser)

    group = parser.add_argument_group("writing")
    group.add_argument("--save-inputs", metavar="FILE.npz", help="save the inputs")
    group.add_argument("--save-outputs", metavar="FILE.npz", help="save the tensors")
    common.add_force(group)


def execute(arguments: Namespace) -> int:
    """Run the model, and print the statistics of the chosen tensors."""
    model = reading.load_model(arguments)
    input_files = [*model.dialect.files(), *running.input_paths(arguments)]
    output_files = {"--save-inputs": arguments.save_inputs, "--save-outputs": arguments.save_outputs}
    check_distinct(output_files)
    for path in output_files.values():
        if path is not None:
            check_output(path, arguments.force, input_files)

    result = run_model(
        model,
        source=input_source(model, inputs=(), **running.input_keywords(arguments, model)),
        options=BackendOptions(backend=arguments.backend, **running.onnxruntime_keywords(arguments)),
        outputs=arguments.outputs,
        scope=arguments.scope,
        save_inputs=arguments.save_inputs,
        save_outputs=arguments.save_outputs,
    )
    console.report(result, report_lines, as_json=arguments.json)
    return exit_status.OK
