"""`opscope time`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from opscope.api.timing import time_model
from opscope.cli import console, options, run_options, view_options
from opscope.cli.status import status
from opscope.render.time_text import time_lines

ACTIVITY = "Timing"
EXAMPLES = """
opscope time model.onnx --input-shapes input_ids:1x128 --threads 4
opscope time model.onnx --load-inputs samples.npz --view
opscope time model.onnx --load-profile trtexec.profile.json --layer-info trtexec.layers.json
"""


def configure(parser: ArgumentParser) -> None:
    options.add_model(parser)
    options.add_json(parser)
    options.add_all(parser)
    run_options.add_inputs(parser)
    run, count = run_options.add_backend(parser, "all", is_chosen=False), options.whole_number
    run.add_argument("--warmup", type=count, default=3, metavar="N", help="runs not counted (default: 3)")
    run.add_argument("--runs", type=count, metavar="N", help="runs counted (default: for 1.5 s, 5 at least)")
    read = parser.add_argument_group("reading a profile instead")
    read.add_argument("--load-profile", metavar="FILE", help="ONNX Runtime's, or trtexec's --exportProfile")
    options.add_layer_info(read)
    view_options.add_result_view(parser)


def execute(arguments: Namespace) -> int:
    model = options.load_model(arguments)
    recorded = filter(None, (arguments.load_profile, arguments.layer_info))
    view_options.check_report(
        arguments, [*model.dialect.files(), *run_options.input_paths(arguments), *recorded]
    )
    result = time_model(
        model,
        **run_options.keywords(arguments, model),
        warmup=arguments.warmup,
        runs=arguments.runs,
        load_profile=arguments.load_profile,
        layer_info=arguments.layer_info,
        progress=status.tell,
    )
    console.report(
        result, result.warnings, arguments.json, lambda style: time_lines(result, style, arguments.all)
    )
    view_options.show_result(arguments, result)
    return 0
