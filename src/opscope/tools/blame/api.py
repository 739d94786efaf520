"""`opscope.blame`: checks the arguments and makes the two sides. `method.py` does the rest."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import Literal

from opscope.analysis.shapes.input_shapes import InputShapes
from opscope.base.errors import OpscopeError
from opscope.base.files import check_output
from opscope.base.progress import Progress, no_progress
from opscope.graph.model_like import ModelLike
from opscope.runtime.metrics import Tolerance
from opscope.runtime.onnx.backend import BackendOptions
from opscope.tools.arguments import Path, Paths, as_names, as_paths, check_arguments
from opscope.tools.blame.format_support import FixOptions
from opscope.tools.blame.method import BlameOptions, find_blame
from opscope.tools.blame.onnx.repro import check_repro_folder
from opscope.tools.blame.onnx.sides import RunChoices, make_sides
from opscope.tools.blame.onnx.support import OnnxSupport
from opscope.tools.blame.result import Blame
from opscope.tools.inputs import Ranges, Samples, input_source
from opscope.tools.loading import as_model


@check_arguments
def blame(
    reference: ModelLike,
    candidate: ModelLike | None = None,
    *,
    inputs: Samples = (),
    load_inputs: Paths = (),
    input_shapes: InputShapes | str | None = None,
    val_range: Ranges | None = None,
    seed: int = 0,
    outputs: str | Iterable[str] = (),
    tolerance: float | None = None,
    atol: float | None = None,
    rtol: float | None = None,
    mask: str | None = None,
    simulate: Literal["float16", "bfloat16"] | None = None,
    backend: str = "onnxruntime",
    providers: str | Iterable[str] = (),
    optimization: str | None = None,
    reference_backend: str | None = None,
    reference_providers: str | Iterable[str] = (),
    reference_optimization: str | None = None,
    threads: int | None = None,
    custom_ops: Paths = (),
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
        reference: The original: whatever `load` takes, or its result.
        candidate: The converted model. Without one, the reference is compared with itself run another way.
        inputs: One sample of arrays or torch tensors by name, or several.
        load_inputs: Files of samples. With neither these nor `inputs`, one sample is generated.
        input_shapes: Shapes to generate, by input name or glob.
        val_range: Ranges to generate, by input name or glob; None stands for all other inputs.
        seed: For generating.
        outputs: Names or globs of the outputs to compare. By default all that the models share.
        tolerance: The relative L2 error that each output may have. By default 0.01.
        atol: With `rtol`, compares element by element instead, as `numpy.allclose` does.
        rtol: See `atol`.
        mask: An input. Positions of the outputs where it is 0 are left out.
        simulate: Round the candidate to this type after every node.
        backend: With `providers` and `optimization` (by default `"all"`), how the candidate is run.
        reference_backend: With `reference_providers` and `reference_optimization`, how the reference is run.
            By default like the candidate; or, with one model, on the CPU with no optimization.
        threads: How many threads one operator may use.
        custom_ops: Paths of libraries with custom operators.
        top: The most culprits to name.
        memory_budget: Megabytes of activations to hold. The rest go to a temporary file.
        fix: Where to write the candidate with the worst segments restored from the reference.
        max_restored: The most segments that `fix` may restore.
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
    reference_model = as_model(reference)
    candidate_model = None if candidate is None else as_model(candidate)
    if simulate not in (None, "float16", "bfloat16"):
        raise OpscopeError(f"cannot simulate '{simulate}'. Choose from: float16, bfloat16")
    if fix is not None and (candidate is None or simulate):
        raise OpscopeError(
            "a fix restores nodes of one model in another, so it needs two models and no simulation"
        )
    source = input_source(reference_model, inputs, load_inputs, input_shapes, val_range, seed)

    # Outputs are checked before the work, so that a refusal comes at once.
    input_files = [*reference_model.dialect.files(), *source.paths]
    if candidate_model is not None:
        input_files += candidate_model.dialect.files()
    fix_options = None
    if fix is not None:
        fix_options = FixOptions(os.fspath(fix), max_restored, input_files)
        check_output(fix_options.path, force, input_files)
        check_output(f"{fix_options.path}.data", force, input_files)
    repro_folder = None
    if save_repro is not None:
        repro_folder = os.fspath(save_repro)
        check_repro_folder(repro_folder, force, input_files)

    choices = RunChoices(
        candidate=BackendOptions(backend, as_names(providers), optimization, threads, as_paths(custom_ops)),
        reference_backend=reference_backend,
        reference_providers=as_names(reference_providers),
        reference_optimization=reference_optimization,
        simulate=simulate,
        is_one_model=candidate_model is None,
    )
    reference_side, candidate_side = make_sides(reference_model, candidate_model or reference_model, choices)
    options = BlameOptions(
        inputs=source,
        outputs=as_names(outputs),
        tolerance=_tolerance(tolerance, atol, rtol),
        mask=mask,
        max_culprits=top,
        memory_bytes=memory_budget * 10**6,
        fix=fix_options,
        repro_folder=repro_folder,
        progress=progress or no_progress,
    )
    return find_blame(reference_side, candidate_side, options, OnnxSupport(choices))


def _tolerance(relative_l2: float | None, atol: float | None, rtol: float | None) -> Tolerance:
    if relative_l2 is None:
        return Tolerance(atol=atol, rtol=rtol)
    if atol is not None or rtol is not None:
        raise OpscopeError("give either a tolerance for the L2 error, or atol and rtol for each element")
    return Tolerance(relative_l2)
