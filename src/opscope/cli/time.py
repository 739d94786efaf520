"""`opscope time`: the flags of `opscope.time_model`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from opscope.base.errors import OpscopeError
from opscope.cli import console, exit_status
from opscope.cli.options import common, reading, running, viewing
from opscope.cli.options.common import whole_number
from opscope.cli.status import status
from opscope.formats.tensorrt import LAYER_INFO
from opscope.graph.model import Model
from opscope.tools.time.api import compare_times, time_model
from opscope.tools.time.text import report_lines

ACTIVITY = "Timing"
USAGE = "MODEL [OTHER]"
EXAMPLES = """
opscope time model.onnx --input-shapes input_ids:1x128 --threads 4
opscope time model.onnx model_int8.onnx
opscope time model.onnx --load-inputs samples.npz --view
opscope time model.onnx --load-profile trtexec.profile.json --layer-info trtexec.layers.json
"""


def configure(parser: ArgumentParser) -> None:
    """Add the command's flags."""
    reading.add_runnable_model(parser)
    parser.add_argument("second_model", nargs="?", metavar="OTHER", help="another, to compare with in turns")
    common.add_json(parser)
    common.add_all(parser)
    running.add_inputs(parser)

    group = running.add_backend(parser, default_optimization="all", only_onnxruntime=True)
    group.add_argument(
        "--warmup", type=whole_number, default=3, metavar="N", help="runs not counted (default: 3)"
    )
    group.add_argument(
        "--runs", type=whole_number, metavar="N", help="runs counted (default: for 1.5 s, 5 at least)"
    )

    group = parser.add_argument_group("reading a profile instead")
    group.add_argument("--load-profile", metavar="FILE", help="ONNX Runtime's, or trtexec's --exportProfile")
    reading.add_read_options(group, [LAYER_INFO])

    viewing.add_result_view(parser)


def execute(arguments: Namespace) -> int:
    """Time the model or read its recorded profile, and print where the time goes."""
    model, other = reading.load_models(arguments)
    if other is not None:
        return _compare(model, other, arguments)
    profile_files = [path for path in (arguments.load_profile, arguments.layer_info) if path]
    viewing.check_flags(arguments, [*model.dialect.files(), *running.input_paths(arguments), *profile_files])
    result = time_model(
        model,
        **running.onnxruntime_keywords(arguments),
        **running.input_keywords(arguments, model),
        warmup=arguments.warmup,
        runs=arguments.runs,
        load_profile=arguments.load_profile,
        layer_info=arguments.layer_info,
        progress=status.update,
    )
    console.report(result, report_lines, as_json=arguments.json, in_full=arguments.all)
    viewing.show_result(arguments, result, load_inputs=arguments.load_inputs)
    return exit_status.OK


def _compare(model: Model, other: Model, arguments: Namespace) -> int:
    if arguments.load_profile or arguments.layer_info or arguments.view or arguments.port or arguments.report:
        raise OpscopeError("--load-profile, --view and --report are for one model")
    result = compare_times(
        model,
        other,
        **running.onnxruntime_keywords(arguments),
        **running.input_keywords(arguments, model),
        warmup=arguments.warmup,
        runs=arguments.runs,
        progress=status.update,
    )
    console.report(result, report_lines, as_json=arguments.json, in_full=arguments.all)
    return exit_status.OK
