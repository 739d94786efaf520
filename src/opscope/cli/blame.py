"""`opscope blame`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from opscope.base.errors import OpscopeError
from opscope.cli import console
from opscope.cli.options import common, reading, running, viewing
from opscope.cli.status import status
from opscope.runtime.onnx.backend import BACKENDS, OPTIMIZATIONS
from opscope.tools.blame.api import blame
from opscope.tools.blame.text import report_lines

USAGE = "REFERENCE [CANDIDATE]"
ACTIVITY = "Preparing both sides"
EXAMPLES = """
opscope blame model.onnx model_int8.onnx --load-inputs samples.npz
opscope blame model.onnx model_int8.onnx --fix -o fixed.onnx
opscope blame model.onnx --simulate float16
opscope blame model.onnx --providers cuda
"""


def configure(parser: ArgumentParser) -> None:
    reading.add_model(parser, "REFERENCE", "the original model")
    parser.add_argument(
        "candidate", nargs="?", metavar="CANDIDATE", help="the converted one (default: the same)"
    )
    common.add_json(parser)
    many, count = common.MANY, common.whole_number
    judged = parser.add_argument_group("what counts as a match")
    judged.add_argument(
        "--tolerance", type=float, metavar="X", help="relative L2 error of each output (default: 0.01)"
    )
    judged.add_argument(
        "--atol", type=float, metavar="X", help="compare each element instead: absolute tolerance"
    )
    judged.add_argument("--rtol", type=float, metavar="X", help="and relative tolerance")
    judged.add_argument("--outputs", **many, metavar="OUTPUT", help="compare only these, by name or glob")
    judged.add_argument("--mask", metavar="INPUT", help="leave out the positions where this input is 0")
    running.add_inputs(parser)
    run = running.add_backend(parser, "all; with --simulate, disable")
    run.add_argument(
        "--simulate", choices=("float16", "bfloat16"), help="round the candidate after every node"
    )
    other = parser.add_argument_group(
        "the reference's back end (default: the same; with one model, unoptimized on the CPU)"
    )
    other.add_argument("--reference-backend", choices=BACKENDS)
    other.add_argument("--reference-providers", **many, metavar="NAME")
    other.add_argument("--reference-optimization", choices=OPTIMIZATIONS)
    search = parser.add_argument_group("the search")
    search.add_argument(
        "--top", type=count, default=8, metavar="N", help="the most culprits to name (default: 8)"
    )
    search.add_argument(
        "--memory-budget",
        type=count,
        default=1000,
        metavar="MB",
        help="activations beyond it go to disk (default: 1000)",
    )
    after = parser.add_argument_group("after the verdict")
    after.add_argument("--fix", action="store_true", help="restore the fewest segments from the reference")
    after.add_argument("-o", "--output", metavar="FILE", help="where --fix writes the model")
    after.add_argument(
        "--max-restored",
        type=count,
        metavar="N",
        help="the most segments that --fix restores (default: 10)",
    )
    after.add_argument(
        "--save-repro", metavar="DIR", help="save the first culprit as two small models and inputs"
    )
    viewing.add_result_view(parser)


def execute(arguments: Namespace) -> int:
    if arguments.fix != (arguments.output is not None):
        raise OpscopeError("--fix and -o FILE go together")
    if arguments.max_restored is not None and not arguments.fix:
        raise OpscopeError("--max-restored goes with --fix")
    reference, candidate = reading.load_models(arguments, arguments.candidate)
    sources = [file for model in (reference, candidate) if model for file in model.dialect.files()]
    viewing.check_report(arguments, [*sources, *running.input_paths(arguments)])
    passed = "outputs tolerance atol rtol mask simulate top memory_budget max_restored"
    result = blame(
        reference,
        candidate,
        **{name: held for name in passed.split() if (held := getattr(arguments, name)) is not None},
        **running.keywords(arguments, reference),
        reference_backend=arguments.reference_backend,
        reference_providers=running.split_providers(arguments.reference_providers),
        reference_optimization=arguments.reference_optimization,
        fix=arguments.output,
        save_repro=arguments.save_repro,
        force=arguments.force,
        progress=status.tell,
    )
    console.report(result, report_lines, arguments)
    viewing.show_result(arguments, result)
    return 0 if result.match else 1
