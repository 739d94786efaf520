"""`opscope build`: the flags of `opscope.build_engine`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from opscope.cli import console, exit_status
from opscope.cli.options import common, profiles, reading
from opscope.cli.options.common import MANY
from opscope.cli.status import status
from opscope.tools.build.api import build_engine
from opscope.tools.build.text import report_lines

ACTIVITY = "Building"
EXAMPLES = """
opscope build model.onnx -o model.engine
opscope build model.onnx --min-shapes '*:1x1' --opt-shapes '*:4x64' --max-shapes '*:8x128' -o model.engine
opscope build model.onnx --input-shapes x:1x3x224x224 --input-shapes x:8x3x224x224 -o two_profiles.engine
"""


def configure(parser: ArgumentParser) -> None:
    """Add the command's flags."""
    reading.add_model(parser, types=("onnx", "trt-network-script"), for_tensorrt=True)
    common.add_json(parser)
    profiles.add_profiles(parser)

    group = parser.add_argument_group("building")
    group.add_argument(
        "--compute-capability",
        **MANY,
        metavar="SM",
        help="GPUs to build for with TensorRT-RTX, such as 8.9 (default: all)",
    )
    group.add_argument("--fp16", action="store_true", help="let TensorRT 10 or older choose float16")
    group.add_argument(
        "--timing-cache",
        "--timingCacheFile",
        metavar="FILE",
        help="read and update it, to build faster next time",
    )
    group.add_argument("-o", "--output", metavar="ENGINE", required=True, help="the engine to write")
    common.add_force(group)


def execute(arguments: Namespace) -> int:
    """Build the engine, and print what was built."""
    reading.model_path(arguments)
    if arguments.model_type == "trt-network-script":  # reading runs the script, which needs the plugins
        arguments.load_keywords += ("plugins",)
    model = reading.load_model(arguments)
    result = build_engine(
        model,
        arguments.output,
        profiles=profiles.parse_profiles(arguments, model),
        compute_capability=arguments.compute_capability,
        fp16=arguments.fp16,
        strongly_typed=arguments.strongly_typed,
        timing_cache=arguments.timing_cache,
        plugins=arguments.plugins,
        onnx_flags=arguments.onnx_flags,
        force=arguments.force,
        progress=status.update,
    )
    console.report(result, report_lines, as_json=arguments.json)
    return exit_status.OK
