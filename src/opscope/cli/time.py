"""`opscope time`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from opscope.cli import console
from opscope.cli.options import common, reading, running, viewing
from opscope.cli.status import status
from opscope.formats.tensorrt import LAYER_INFO
from opscope.tools.time.api import time_model
from opscope.tools.time.text import report_lines

ACTIVITY = "Timing"
EXAMPLES = """
opscope time model.onnx --input-shapes input_ids:1x128 --threads 4
opscope time model.onnx --load-inputs samples.npz --view
opscope time model.onnx --load-profile trtexec.profile.json --layer-info trtexec.layers.json
"""


def configure(parser: ArgumentParser) -> None:
    reading.add_model(parser)
    common.add_json(parser)
    common.add_all(parser)
    running.add_inputs(parser)
    run, count = running.add_backend(parser, "all", is_chosen=False), common.whole_number
    run.add_argument("--warmup", type=count, default=3, metavar="N", help="runs not counted (default: 3)")
    run.add_argument("--runs", type=count, metavar="N", help="runs counted (default: for 1.5 s, 5 at least)")
    read = parser.add_argument_group("reading a profile instead")
    read.add_argument("--load-profile", metavar="FILE", help="ONNX Runtime's, or trtexec's --exportProfile")
    reading.add_read_options(read, [LAYER_INFO])
    viewing.add_result_view(parser)


def execute(arguments: Namespace) -> int:
    model = reading.load_model(arguments)
    recorded = filter(None, (arguments.load_profile, arguments.layer_info))
    viewing.check_report(arguments, [*model.dialect.files(), *running.input_paths(arguments), *recorded])
    result = time_model(
        model,
        **running.keywords(arguments, model),
        warmup=arguments.warmup,
        runs=arguments.runs,
        load_profile=arguments.load_profile,
        layer_info=arguments.layer_info,
        progress=status.tell,
    )
    console.report(result, report_lines, arguments)
    viewing.show_result(arguments, result)
    return 0
