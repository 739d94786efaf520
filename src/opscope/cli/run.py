"""`opscope run`: the flags of `opscope.run`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from opscope.cli import console, exit_status
from opscope.cli.options import common, reading, running
from opscope.cli.options.common import MANY
from opscope.tools.run.api import run
from opscope.tools.run.text import report_lines

ACTIVITY = "Running"
EXAMPLES = """
opscope run model.onnx
opscope run model.onnx --outputs '*layer.0*' --input-shapes input_ids:2x16
opscope run model.onnx --load-inputs sample.npz --outputs '*' --save-outputs all.npz
"""


def configure(parser: ArgumentParser) -> None:
    """Add the command's flags."""
    reading.add_runnable_model(parser)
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
    result = run(
        model,
        outputs=arguments.outputs,
        scope=arguments.scope,
        backend=arguments.backend,
        **running.onnxruntime_keywords(arguments),
        **running.input_keywords(arguments, model),
        save_inputs=arguments.save_inputs,
        save_outputs=arguments.save_outputs,
        force=arguments.force,
    )
    console.report(result, report_lines, as_json=arguments.json)
    return exit_status.OK
