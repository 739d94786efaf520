"""`opscope.reduce`."""

from __future__ import annotations

import os

from opscope.analysis.shapes.input_shapes import InputShapes
from opscope.base.files import check_output
from opscope.base.progress import Progress, Warn, no_progress
from opscope.graph.model import Model
from opscope.graph.model_like import ModelLike
from opscope.runtime.data import KnownValues
from opscope.runtime.inputs.generate import generate_inputs
from opscope.runtime.inputs.samples import InputSource, load_user_samples
from opscope.runtime.inputs.sizes import GUESSES
from opscope.runtime.onnx.runner import OnnxRunner
from opscope.runtime.options import BackendOptions
from opscope.tools.arguments import Path, Paths, Providers, as_paths, as_providers, check_arguments
from opscope.tools.inputs import Ranges, Samples, input_source
from opscope.tools.loading import as_model
from opscope.tools.reduce.command import Command
from opscope.tools.reduce.method import Predicate, Search, inputs_path
from opscope.tools.reduce.result import Reduction
from opscope.tools.reduce.trials import TrialBuilder


@check_arguments
def reduce(
    model: ModelLike,
    fails: Predicate,
    path: Path,
    *,
    inputs: Samples = (),
    load_inputs: Paths = (),
    input_shapes: InputShapes | str | None = None,
    val_range: Ranges | None = None,
    seed: int = 0,
    backend: str = "onnxruntime",
    providers: Providers = (),
    optimization: str | None = None,
    threads: int | None = None,
    custom_ops: Paths = (),
    force: bool = False,
    progress: Progress | None = None,
) -> Reduction:
    """Shrink an ONNX model to the fewest nodes for which `fails` still holds.

    Args:
        model: Whatever `load` takes, or its result.
        fails: Called with the path of a model and a list of samples for it, each a dict of arrays.
        path: Where the best model so far is kept. Its inputs lie beside it, as `NAME.inputs.npz`.
        inputs: With `load_inputs`, `input_shapes`, `val_range` and `seed`, as for `blame`.
        backend: With `providers`, `optimization` (by default `"disable"`), `threads` and `custom_ops`,
            what computes the values at the cuts.
        force: Replace files that exist.
        progress: Called with what is being done, the parts finished, and the parts in all.

    Raises:
        OpscopeError: The whole model does not fail, or an argument does not fit.

    Example:
        >>> def fails(path, samples):
        ...     return any(node.op == "Gelu" for node in opscope.load(path).graph.nodes)
        >>> opscope.reduce("examples/tiny_transformer.onnx", fails, "small.onnx").ops
        ['Gelu']
    """
    loaded = as_model(model)
    path = os.fspath(path)
    source = input_source(loaded, inputs, load_inputs, input_shapes, val_range, seed)
    if not optimization:
        optimization = "disable" if backend == "onnxruntime" else None
    options = BackendOptions(
        backend=backend,
        providers=as_providers(providers),
        optimization=optimization,
        threads=threads,
        custom_ops=as_paths(custom_ops),
    )
    runner = OnnxRunner(loaded, options)
    for output_path in (path, inputs_path(path), f"{path}.data"):
        check_output(output_path, force, [*loaded.dialect.files(), *source.paths])

    warnings = list(loaded.warnings)
    samples = _load_or_generate_samples(loaded, source, warnings.append)
    search = Search(TrialBuilder(runner, samples), fails, path, progress or no_progress)
    if isinstance(fails, Command):
        result = search.run(explain_pass=fails.explain_pass)
        result.failure = fails.last_failure
    else:
        result = search.run(explain_pass=lambda: "")
    result.warnings = [*dict.fromkeys(warnings), *result.warnings]
    return result


def _load_or_generate_samples(model: Model, source: InputSource, warn: Warn) -> list[KnownValues]:
    if not source.is_generated:
        return load_user_samples(model, source, model.graph.inputs, warn)
    # The first guess is taken without a test run, as it may be this very runtime that crashes.
    return [generate_inputs(model, model.graph.inputs, source.generation, GUESSES[0]).values]
