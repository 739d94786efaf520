"""`opscope.repair`: it checks the arguments, and makes the request for `method.py`."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterable
from numbers import Real
from typing import Literal

from opscope.analysis.shapes.input_shapes import InputShapes
from opscope.base.errors import OpscopeError
from opscope.base.files import atomic_write, check_distinct, check_model_output, check_output
from opscope.base.progress import Progress, no_progress
from opscope.graph.dtypes import MAX_FINITE_16_BIT
from opscope.graph.model_like import ModelLike
from opscope.runtime.options import BackendOptions
from opscope.tools.arguments import Path, Paths, Providers, as_names, as_paths, as_providers, check_arguments
from opscope.tools.blame.measures.metrics import MetricFunction, as_metric
from opscope.tools.blame.onnx.sides import RunChoices, make_sides
from opscope.tools.blame.options import BlameOptions, as_tolerance
from opscope.tools.inputs import Ranges, Samples, input_source
from opscope.tools.loading import as_model
from opscope.tools.repair.job import Request
from opscope.tools.repair.method import repaired
from opscope.tools.repair.recipe import Recipe, read_recipe
from opscope.tools.repair.reporting import size_on_disk, to_result
from opscope.tools.repair.result import Repair

_SIZE = re.compile(r"\s*(\d+\.?\d*|\.\d+)\s*(?:([kmg])(i?))?b?\s*", re.IGNORECASE)


@check_arguments
def repair(
    reference: ModelLike,
    candidate: ModelLike | None = None,
    path: Path | None = None,
    *,
    to: Literal["float16", "bfloat16"] | None = None,
    inputs: Samples = (),
    load_inputs: Paths = (),
    input_shapes: InputShapes | str | None = None,
    val_range: Ranges | None = None,
    seed: int = 0,
    outputs: str | Iterable[str] = (),
    metric: Literal["l2", "top1", "kl", "cosine"] | MetricFunction = "l2",
    tolerance: float | None = None,
    atol: float | None = None,
    rtol: float | None = None,
    mask: str | None = None,
    max_size: int | str | None = None,
    time_limit: float | None = None,
    recipe: Path | None = None,
    save_recipe: Path | None = None,
    backend: str = "onnxruntime",
    providers: Providers = (),
    optimization: str | None = None,
    threads: int | None = None,
    custom_ops: Paths = (),
    memory_budget: int = 1000,
    force: bool = False,
    progress: Progress | None = None,
) -> Repair:
    """Save the smallest and fastest model that is found to be within a tolerance of the reference.

    The arguments that are not described here are those of `blame`. Every fourth sample is kept out of the
    search, and the result is judged on those.

    Args:
        reference: The original ONNX model.
        candidate: Its quantized, float16 or faulty form.
        path: Where to write the result. The best model is written even if it misses the budget.
        to: Convert the reference to this type, in place of repairing a candidate.
        max_size: The most that the result may take, in bytes or as in `"72MB"`.
        time_limit: Seconds after which the search ends with the best model so far.
        recipe: A file of `save_recipe`, whose changes are made with no search.
        save_recipe: Where to write the changes as JSON.

    Raises:
        OpscopeError: A model cannot be read or run, or an argument or the recipe does not fit.

    Example:
        >>> models = "examples/tiny_transformer.onnx", "examples/tiny_transformer_faulty.onnx"
        >>> result = opscope.repair(*models, "repaired.onnx")
        >>> result.match, [change.kind for change in result.changes]
        (True, ['restore', 'restore'])
    """
    if path is None:
        raise OpscopeError("repair needs the path to write the model to")
    given_recipe = None if recipe is None else read_recipe(os.fspath(recipe))
    dtype = _target_type(to, given_recipe, has_candidate=candidate is not None)
    models = [as_model(model) for model in (reference, candidate) if model is not None]
    source = input_source(models[0], inputs, load_inputs, input_shapes, val_range, seed)

    input_files = [*(file for model in models for file in model.dialect.files()), *source.paths]
    input_files += as_paths(recipe or ())
    check_model_output(os.fspath(path), force, input_files)
    if save_recipe is not None:
        files = {"the result": os.fspath(path), "its weights": f"{os.fspath(path)}.data"}
        check_distinct({"`save_recipe=`": os.fspath(save_recipe), **files})
        check_output(os.fspath(save_recipe), force, input_files)

    backend_options = BackendOptions(
        backend, as_providers(providers), optimization, threads, as_paths(custom_ops)
    )
    sides = make_sides(models[0], models[-1], RunChoices(backend_options, None, (), None, None, False))
    chosen_metric = as_metric(metric)
    request = Request(
        reference=sides[0],
        candidate=None if dtype else sides[1],
        backend=sides[1].optimized.options,
        options=BlameOptions(
            inputs=source,
            outputs=as_names(outputs),
            tolerance=as_tolerance(chosen_metric, tolerance, atol, rtol),
            metric=chosen_metric,
            mask=mask,
            memory_bytes=memory_budget * 10**6,
            progress=progress or no_progress,
        ),
        path=os.fspath(path),
        input_files=input_files,
        to=dtype,
        recipe=given_recipe,
        max_size=_as_bytes(max_size, size_on_disk(models[-1]) or 0),
        time_limit=time_limit or math.inf,
    )
    warnings = [warning for model in models for warning in model.warnings]
    with repaired(request, warnings.append) as outcome:
        if save_recipe is not None:
            with atomic_write(os.fspath(save_recipe)) as file:
                file.write(Recipe(dtype, list(outcome.changed)).to_bytes())
        return to_result(outcome, warnings)


def _target_type(to: str | None, recipe: Recipe | None, has_candidate: bool) -> str | None:
    if to not in (None, *MAX_FINITE_16_BIT):
        raise OpscopeError(f"cannot convert to '{to}'. Choose from: {', '.join(MAX_FINITE_16_BIT)}")
    if recipe is not None:
        if (to and to != recipe.to) or has_candidate == bool(recipe.to):
            purpose = (
                f"converts one model to {recipe.to}"
                if recipe.to
                else "repairs a candidate, so it needs two models"
            )
            raise OpscopeError(f"the recipe {purpose}")
        return recipe.to
    if has_candidate == bool(to):
        raise OpscopeError("give either a candidate to repair, or `to='float16'` to convert the model")
    return to


def _as_bytes(size: object, model_size: int) -> float:
    if size is None:
        return math.inf
    number = math.nan
    if isinstance(size, Real):
        number = float(size)
    elif isinstance(size, str) and (match := _SIZE.fullmatch(size)):
        power = " kmg".index((match[2] or " ").lower())
        number = float(match[1]) * (1024 if match[3] else 1000) ** power
    if not number > model_size / 1000:  # less is a slip in the unit
        raise OpscopeError(f"`max_size=` must be in bytes, or have a unit as in '72MB', and is {size!r:.60}")
    return number
