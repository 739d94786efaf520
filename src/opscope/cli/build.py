"""`opscope build`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from opscope.cli import console
from opscope.cli.options import common, profiles, reading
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
    reading.add_model(parser, types=("onnx", "trt-network-script"), for_tensorrt=True)
    common.add_json(parser)
    profiles.add_profiles(parser)
    built = parser.add_argument_group("building")
    built.add_argument(
        "--compute-capability",
        **common.MANY,
        metavar="SM",
        help="GPUs to build for with TensorRT-RTX, such as 8.9 (default: all)",
    )
    built.add_argument("--fp16", action="store_true", help="let TensorRT 10 or older choose float16")
    built.add_argument("-o", "--output", metavar="ENGINE", required=True, help="the engine to write")
    common.add_force(built)


def execute(arguments: Namespace) -> int:
    if arguments.model_type == "trt-network-script":  # it needs the plugins as it runs
        arguments.load_keywords += ("plugins",)
    model = reading.load_model(arguments)
    built = build_engine(
        model,
        arguments.output,
        profiles=profiles.profiles(arguments, model),
        compute_capability=arguments.compute_capability,
        fp16=arguments.fp16,
        plugins=arguments.plugins,
        onnx_flags=arguments.onnx_flags,
        force=arguments.force,
        progress=status.tell,
    )
    console.report(built, report_lines, arguments)
    return 0
