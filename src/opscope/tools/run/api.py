"""`opscope.run`: checks the arguments. `method.py` does the rest."""

from __future__ import annotations

import os
from collections.abc import Iterable

from opscope.analysis.shapes.input_shapes import InputShapes
from opscope.base.files import check_distinct, check_output
from opscope.graph.model_like import ModelLike
from opscope.runtime.options import BackendOptions
from opscope.tools.arguments import Path, Paths, Providers, as_names, as_paths, as_providers, check_arguments
from opscope.tools.inputs import Ranges, Samples, input_source
from opscope.tools.loading import as_model
from opscope.tools.run.method import run_model
from opscope.tools.run.result import RunReport


@check_arguments
def run(
    model: ModelLike,
    *,
    inputs: Samples = (),
    load_inputs: Paths = (),
    input_shapes: InputShapes | str | None = None,
    val_range: Ranges | None = None,
    seed: int = 0,
    outputs: str | Iterable[str] = (),
    scope: str | None = None,
    backend: str = "onnxruntime",
    providers: Providers = (),
    optimization: str | None = None,
    threads: int | None = None,
    custom_ops: Paths = (),
    save_inputs: Path | None = None,
    save_outputs: Path | None = None,
    force: bool = False,
) -> RunReport:
    """Run a model, report the statistics of any of its tensors, and trace the first NaN or inf.

    `Session` returns the arrays themselves.

    Args:
        model: Whatever `load` takes, or its result.
        inputs: One sample of arrays or torch tensors by name, or several.
        load_inputs: Files of samples. With neither these nor `inputs`, one sample is generated.
        input_shapes: Shapes to generate, by input name or glob.
        val_range: Ranges to generate, by input name or glob; None stands for all other inputs.
        seed: For generating.
        outputs: Names or globs of any tensors. By default the model's outputs.
        scope: The nested graph to look for those names in.
        backend: With `providers` and `optimization` (by default `"basic"`), how the model is run.
        threads: How many threads one operator may use.
        custom_ops: Paths of libraries with custom operators.
        save_inputs: An `.npz` file to write the inputs to.
        save_outputs: Likewise for the chosen tensors.
        force: Replace files that exist.

    Raises:
        OpscopeError: The model cannot be read or run, or an argument does not fit.

    Example:
        >>> report = opscope.run("examples/tiny_transformer.onnx", input_shapes={"input_ids": (2, 16)})
        >>> report.tensors[0].name, report.tensors[0].shape, report.first_non_finite
        ('logits', (2, 3), None)
    """
    loaded = as_model(model)
    source = input_source(loaded, inputs, load_inputs, input_shapes, val_range, seed)
    inputs_path = None if save_inputs is None else os.fspath(save_inputs)
    outputs_path = None if save_outputs is None else os.fspath(save_outputs)
    check_distinct({"`save_inputs=`": inputs_path, "`save_outputs=`": outputs_path})
    for path in (inputs_path, outputs_path):
        if path is not None:
            check_output(path, force, [*loaded.dialect.files(), *source.paths])
    return run_model(
        loaded,
        source=source,
        options=BackendOptions(backend, as_providers(providers), optimization, threads, as_paths(custom_ops)),
        outputs=as_names(outputs),
        scope=scope,
        save_inputs=inputs_path,
        save_outputs=outputs_path,
    )
