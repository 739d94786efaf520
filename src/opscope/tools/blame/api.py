"""`opscope.blame` and `assert_match`: they check the arguments and make the two sides for `method.py`."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any, Literal, ParamSpec

from opscope.analysis.shapes.input_shapes import InputShapes
from opscope.base.errors import OpscopeError
from opscope.base.files import check_model_output
from opscope.base.progress import Progress, no_progress
from opscope.graph.model import Model
from opscope.graph.model_like import ModelLike
from opscope.render.terminal import escape_controls
from opscope.runtime.dumps.reading import is_dump
from opscope.runtime.opaque import opaque_model
from opscope.runtime.options import BackendOptions
from opscope.runtime.registry import has_own_runtime
from opscope.tools.arguments import Path, Paths, Providers, as_names, as_paths, as_providers, check_arguments
from opscope.tools.blame.choices import make_model_sides
from opscope.tools.blame.measures.metrics import MetricFunction, as_metric
from opscope.tools.blame.method import find_blame
from opscope.tools.blame.onnx.repro import check_repro_folder
from opscope.tools.blame.onnx.sides import RunChoices
from opscope.tools.blame.onnx.support import OnnxSupport
from opscope.tools.blame.options import BlameOptions, as_tolerance
from opscope.tools.blame.result import Blame
from opscope.tools.blame.subjects.sides import is_module, make_subjects
from opscope.tools.inputs import Ranges, Samples, input_source
from opscope.tools.loading import as_model

Subject = ModelLike | Callable[..., Any] | Mapping[str, Any] | list[Mapping[str, Any]]
"""A model, a PyTorch module or other callable, or saved tensors."""
Arguments = Iterable[Any]
"""For a module: a tensor, a tuple of positional arguments, or several such."""

_Arguments = ParamSpec("_Arguments")


@check_arguments
def blame(
    reference: Subject,
    candidate: Subject | None = None,
    *,
    inputs: Samples | Arguments = (),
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
    simulate: Literal["float16", "bfloat16"] | None = None,
    backend: str = "onnxruntime",
    providers: Providers = (),
    optimization: str | None = None,
    reference_backend: str | None = None,
    reference_providers: Providers = (),
    reference_optimization: str | None = None,
    threads: int | None = None,
    custom_ops: Paths = (),
    verdict_only: bool = False,
    top: int = 8,
    memory_budget: int = 1000,
    fix: Path | None = None,
    max_restored: int = 10,
    save_repro: Path | None = None,
    force: bool = False,
    progress: Progress | None = None,
) -> Blame:
    """Compare a converted model with its original, and name the nodes that cause a mismatch.

    Args:
        reference: The original. It is whatever `load` takes, or its result. Or it is a PyTorch module, any
            callable on tensors, or `"script.py:function"` for a function that returns one. Or it is saved
            tensors, as a path or a mapping.
        candidate: The converted model, in any of those forms. Without one, the reference is compared with
            itself run another way.
        inputs: One sample of arrays or torch tensors by name, or any number. They are read one at a time.
            For a module, a sample is its arguments: a tensor, a tuple, or keywords.
        load_inputs: Files of samples. With neither these nor `inputs`, a few samples are generated.
        input_shapes: Shapes to generate, by input name or glob.
        val_range: Ranges to generate, by input name or glob; None stands for all other inputs.
        seed: For generating.
        outputs: Names or globs of the outputs to compare. By default all that the models share.
        metric: What the error is: the relative L2 error of the worst sample or, over all samples, the share
            of changed labels, the mean KL divergence, or the mean of 1 - cosine. Or a function that takes an
            output of the reference and the candidate's, and returns their loss in one sample.
        tolerance: The error that each output may have. By default 0.01.
        atol: With `rtol`, compares element by element instead, as `numpy.allclose` does.
        rtol: See `atol`.
        mask: An input. Positions of the outputs where it is 0 are left out.
        simulate: Round the candidate to this type after every node.
        backend: With `providers` and `optimization` (by default `"all"`), how the candidate is run.
            For LiteRT `providers` names the kernels, and for OpenVINO the device.
        reference_backend: With `reference_providers` and `reference_optimization`, how the reference is run.
            By default like the candidate; or, with one model, on the CPU with no optimization.
        threads: How many threads one operator may use.
        custom_ops: Paths of libraries with custom operators.
        verdict_only: Do not search for culprits.
        top: The most culprits to name.
        memory_budget: Megabytes of activations to hold. The rest go to a temporary file.
        fix: Where to write the candidate, repaired for these samples. `repair` can do more.
        max_restored: The most changes that `fix` may make.
        save_repro: A folder for the first culprit's two small models and their inputs.
        force: Replace files that exist.
        progress: Called with what is being done, the parts finished, and the parts in all.

    Raises:
        OpscopeError: A model cannot be read or run, or an argument does not fit.

    Example:
        >>> result = opscope.blame("examples/tiny_transformer.onnx", "examples/tiny_transformer_faulty.onnx")
        >>> result.match, result.culprits[0].nodes[0]
        (False, '/encoder/layer.2/attention/value/MatMul')
    """
    arguments: list[Any] = [reference] if candidate is None else [reference, candidate]
    models = [None if is_module(item) or is_dump(item) else as_model(item) for item in arguments]
    has_module = any(map(is_module, arguments))
    _check_for_other_subjects(models, simulate, fix, save_repro)
    if simulate not in (None, "float16", "bfloat16"):
        raise OpscopeError(f"cannot simulate '{simulate}'. Choose from: float16, bfloat16")
    if fix is not None and (candidate is None or simulate):
        raise OpscopeError(
            "a fix restores nodes of one model in another, so it needs two models and no simulation"
        )
    if verdict_only and (fix is not None or save_repro is not None):
        raise OpscopeError("a fix or a repro needs the search, so it does not go with `verdict_only=True`")
    chosen_metric = as_metric(metric)
    first_model = next(filter(None, models), None) or opaque_model("", {}, {})
    source = input_source(
        first_model, () if has_module else inputs, load_inputs, input_shapes, val_range, seed
    )
    if fix is not None and source.samples is not None:  # a repair is judged on the same samples
        source = replace(source, samples=list(source.samples))

    # Outputs are checked before the work, so that a refusal comes at once.
    input_files = [*(file for model in filter(None, models) for file in model.dialect.files()), *source.paths]
    if fix is not None:
        check_model_output(os.fspath(fix), force, input_files)
    repro_folder = None
    if save_repro is not None:
        repro_folder = os.fspath(save_repro)
        check_repro_folder(repro_folder, force, input_files)

    choices = RunChoices(
        candidate=BackendOptions(
            backend, as_providers(providers), optimization, threads, as_paths(custom_ops)
        ),
        reference_backend=reference_backend,
        reference_providers=as_providers(reference_providers),
        reference_optimization=reference_optimization,
        simulate=simulate,
        is_one_model=candidate is None,
    )
    model_sides = make_model_sides(models, choices)
    subjects = make_subjects(
        arguments, model_sides, inputs if has_module else (), source, memory_budget * 10**6
    )
    options = BlameOptions(
        inputs=subjects.source,
        outputs=as_names(outputs),
        tolerance=as_tolerance(chosen_metric, tolerance, atol, rtol),
        metric=chosen_metric,
        verdict_only=verdict_only,
        mask=mask,
        max_culprits=top,
        memory_bytes=memory_budget * 10**6,
        repro_folder=repro_folder,
        progress=progress or no_progress,
    )
    result = find_blame(subjects.sides[0], subjects.sides[1], options, OnnxSupport(choices))
    if fix is not None:
        from opscope.tools.repair.fix import add_fix

        add_fix(result, subjects.sides, options, os.fspath(fix), max_restored, input_files)
    result.pairs = subjects.pairs
    result.warnings = [*subjects.warnings, *result.warnings]
    if subjects.source.is_generated and isinstance(inputs, list):
        result.warnings.append("`inputs=` holds no sample, so the inputs were generated")
    return result


def _check_for_other_subjects(
    models: list[Model | None], simulate: str | None, fix: object, save_repro: object
) -> None:
    """Refuse what only ONNX models can do. `models` has None for a module or saved tensors."""
    is_onnx = [model is not None and not has_own_runtime(model) for model in models]
    if models == [None]:
        raise OpscopeError("a module or saved tensors need a second model to be compared with")
    if not all(is_onnx) and (fix is not None or save_repro is not None):
        raise OpscopeError("a fix or a repro takes nodes from both models, so both must be ONNX")
    if simulate and not is_onnx[-1]:
        raise OpscopeError("`simulate=` rounds the candidate after each node, so that must be ONNX")


def _with_arguments_of(
    model: Callable[_Arguments, Blame],
) -> Callable[[Callable[..., Blame]], Callable[_Arguments, Blame]]:
    """Show type checkers and `help` that a function takes the arguments of another."""

    def decorate(function: Callable[..., Blame]) -> Callable[_Arguments, Blame]:
        function.__signature__ = inspect.signature(model)  # type: ignore[attr-defined]
        function.__annotations__ = model.__annotations__
        return function

    return decorate


@_with_arguments_of(blame)
def assert_match(*args: Any, **kwargs: Any) -> Blame:
    """Like `blame`, and with its arguments, but a mismatch raises. It is for tests.

    Raises:
        AssertionError: The models do not match. Its message is the report, and its `result` the `Blame`.
        OpscopeError: As for `blame`.

    Example:
        >>> opscope.assert_match("examples/tiny_transformer.onnx", simulate="float16").match
        True
    """
    __tracebackhide__ = True  # pytest then shows the caller's line
    result = blame(*args, **kwargs)
    if not result.match:
        warnings = "".join(f"\nwarning: {escape_controls(warning)}" for warning in result.warnings)
        error = AssertionError(f"the models do not match\n\n{result}{warnings}")
        error.result = result  # type: ignore[attr-defined]
        raise error
    return result
