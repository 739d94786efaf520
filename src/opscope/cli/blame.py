"""`opscope blame`: the flags of `opscope.blame`."""

from __future__ import annotations

import sys
from argparse import ArgumentParser, Namespace
from contextlib import redirect_stdout

from opscope.base.errors import OpscopeError
from opscope.cli import console, exit_status
from opscope.cli.options import common, matching, reading, running, viewing
from opscope.cli.options.common import MANY, whole_number
from opscope.cli.status import status
from opscope.graph.model import Model
from opscope.runtime.dumps.reading import is_dump
from opscope.runtime.onnx.backend import BACKENDS
from opscope.runtime.opaque import opaque_model
from opscope.runtime.options import OPTIMIZATIONS
from opscope.tools.blame.api import blame
from opscope.tools.blame.subjects.sides import is_module
from opscope.tools.blame.text import report_lines

USAGE = "REFERENCE [CANDIDATE]"
ACTIVITY = "Preparing both sides"
EXAMPLES = """
opscope blame model.onnx model_int8.onnx --load-inputs samples.npz
opscope blame model.onnx model_int8.onnx --load-inputs data/*.npz --metric top1 --verdict-only
opscope blame model.onnx model_int8.onnx --fix -o fixed.onnx
opscope blame export.py:load model.onnx
opscope blame model.onnx dump.npz --load-inputs inputs.npz
opscope blame model.onnx --simulate float16
opscope blame model.onnx model.tflite
opscope blame model.onnx --providers cuda
"""

_DEFAULT_MAX_RESTORED = 10
"""Applied after parsing, so that the flag can be refused where it is given without `--fix`."""


def configure(parser: ArgumentParser) -> None:
    """Add the command's flags."""
    reading.add_runnable_model(
        parser,
        name="REFERENCE",
        purpose="the original: a model, SCRIPT.py:FUNCTION for a PyTorch module, or saved tensors",
    )
    parser.add_argument(
        "second_model", nargs="?", metavar="CANDIDATE", help="the converted one, likewise (default: the same)"
    )
    common.add_json(parser)
    matching.add_criterion(parser)
    running.add_inputs(parser)
    _add_backend_flags(parser)
    _add_search_flags(parser)
    _add_fix_flags(parser)
    viewing.add_result_view(parser)


def execute(arguments: Namespace) -> int:
    """Compare the models and print the verdict. A mismatch is a finding."""
    if arguments.fix != (arguments.output is not None):
        raise OpscopeError("--fix and -o FILE go together")
    max_restored = arguments.max_restored
    if max_restored is None:
        max_restored = _DEFAULT_MAX_RESTORED
    elif not arguments.fix:
        raise OpscopeError("--max-restored goes with --fix")

    paths = reading.model_paths(arguments)
    subjects = [
        path if is_module(path) or is_dump(path) else reading.load_path(path, arguments) for path in paths
    ]
    models = [subject for subject in subjects if isinstance(subject, Model)]
    input_files = [*paths, *(file for model in models for file in model.dialect.files())]
    input_files += running.input_paths(arguments)
    viewing.check_flags(arguments, input_files, output=arguments.output)

    with redirect_stdout(sys.stderr):  # a module may print, and stdout is for the report
        result = blame(
            subjects[0],
            subjects[1] if len(subjects) > 1 else None,
            **matching.criterion_keywords(arguments),
            simulate=arguments.simulate,
            verdict_only=arguments.verdict_only,
            top=arguments.top,
            memory_budget=arguments.memory_budget,
            max_restored=max_restored,
            backend=arguments.backend,
            **running.onnxruntime_keywords(arguments),
            **running.input_keywords(arguments, models[0] if models else opaque_model("", {}, {})),
            reference_backend=arguments.reference_backend,
            reference_providers=running.parse_providers(
                arguments.reference_providers, arguments.reference_provider_option
            ),
            reference_optimization=arguments.reference_optimization,
            fix=arguments.output,
            save_repro=arguments.save_repro,
            force=arguments.force,
            progress=status.update,
        )
    console.report(result, report_lines, as_json=arguments.json)
    viewing.show_result(arguments, result)
    return exit_status.OK if result.match else exit_status.FINDING


def _add_backend_flags(parser: ArgumentParser) -> None:
    group = running.add_backend(parser, default_optimization="all; with --simulate, disable")
    group.add_argument(
        "--simulate", choices=("float16", "bfloat16"), help="round the candidate after every node"
    )

    group = parser.add_argument_group(
        "the reference's back end (default: the same; with one model, unoptimized on the CPU)"
    )
    group.add_argument("--reference-backend", choices=BACKENDS)
    group.add_argument("--reference-providers", **MANY, metavar="NAME")
    group.add_argument("--reference-provider-option", **MANY, metavar="[NAME:]KEY=VALUE")
    group.add_argument("--reference-optimization", choices=OPTIMIZATIONS)


def _add_search_flags(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("the search")
    group.add_argument("--verdict-only", action="store_true", help="skip it")
    group.add_argument(
        "--top", type=whole_number, default=8, metavar="N", help="the most culprits to name (default: 8)"
    )
    matching.add_memory_budget(group)


def _add_fix_flags(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("after the verdict")
    group.add_argument(
        "--fix", action="store_true", help="repair the candidate for these samples (see also: repair)"
    )
    group.add_argument("-o", "--output", metavar="FILE", help="where --fix writes the model")
    group.add_argument(
        "--max-restored",
        type=whole_number,
        metavar="N",
        help=f"the most changes that --fix makes (default: {_DEFAULT_MAX_RESTORED})",
    )
    group.add_argument(
        "--save-repro", metavar="DIR", help="save the first culprit as two small models and inputs"
    )
