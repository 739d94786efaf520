"""`opscope repair`: the flags of `opscope.repair`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from opscope.base.files import check_distinct
from opscope.cli import console, exit_status
from opscope.cli.options import common, matching, reading, running, viewing
from opscope.cli.status import status
from opscope.tools.repair.api import repair
from opscope.tools.repair.text import report_lines

USAGE = "REFERENCE [CANDIDATE] -o FILE"
ACTIVITY = "Preparing both sides"
EXAMPLES = """
opscope repair model.onnx int8.onnx -o repaired.onnx --load-inputs data/ --metric top1 --tolerance 0.01
opscope repair model.onnx --to float16 -o half.onnx --load-inputs data/
opscope repair retrained.onnx retrained_int8.onnx --recipe recipe.json -o repaired.onnx
"""


def configure(parser: ArgumentParser) -> None:
    """Add the command's flags."""
    reading.add_model(parser, name="REFERENCE", purpose="the original ONNX model")
    parser.add_argument(
        "second_model", nargs="?", metavar="CANDIDATE", help="its quantized, float16 or faulty form"
    )
    parser.add_argument("-o", "--output", required=True, metavar="FILE", help="where to write the result")
    parser.add_argument(
        "--to",
        choices=("float16", "bfloat16"),
        help="convert the model to mixed precision, with no candidate",
    )
    common.add_json(parser)
    common.add_all(parser)
    matching.add_criterion(parser)
    group = parser.add_argument_group("the search")
    group.add_argument("--max-size", metavar="SIZE", help="the most that the result may take, such as 72MB")
    group.add_argument("--time-limit", type=float, metavar="SECONDS", help="then save the best model so far")
    matching.add_memory_budget(group)
    group.add_argument("--save-recipe", metavar="FILE", help="write the changes as JSON")
    group.add_argument("--recipe", metavar="FILE", help="make those changes again, with no search")
    running.add_inputs(parser)
    running.add_backend(parser, default_optimization="all")
    viewing.add_result_view(parser)


def execute(arguments: Namespace) -> int:
    """Repair the model and print the report. A result that misses the budget is a finding."""
    models = [reading.load_path(path, arguments) for path in reading.model_paths(arguments)]
    input_files = [file for model in models for file in model.dialect.files()]
    input_files += [*running.input_paths(arguments), *filter(None, [arguments.recipe])]
    viewing.check_flags(arguments, input_files, output=arguments.output)
    check_distinct({"--report": arguments.report, "--save-recipe": arguments.save_recipe})
    result = repair(
        models[0],
        models[1] if len(models) > 1 else None,
        arguments.output,
        to=arguments.to,
        **matching.criterion_keywords(arguments),
        max_size=arguments.max_size,
        time_limit=arguments.time_limit,
        recipe=arguments.recipe,
        save_recipe=arguments.save_recipe,
        backend=arguments.backend,
        **running.onnxruntime_keywords(arguments),
        **running.input_keywords(arguments, models[0]),
        memory_budget=arguments.memory_budget,
        force=arguments.force,
        progress=status.update,
    )
    console.report(result, report_lines, as_json=arguments.json, in_full=arguments.all)
    viewing.show_result(arguments, result)
    return exit_status.OK if result.match else exit_status.FINDING
