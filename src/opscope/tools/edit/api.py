"""`opscope.edit`: it checks the arguments, and makes the request for `method.py`."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from opscope.analysis.shapes.input_shapes import InputShapes, normalize_shape
from opscope.base.errors import MALFORMED_ERRORS, OpscopeError
from opscope.base.files import check_model_output
from opscope.base.progress import Progress, no_progress
from opscope.base.source import Source
from opscope.formats.onnx.dialect import require_onnx
from opscope.graph.calls import require_bounded_calls
from opscope.graph.model import Model
from opscope.graph.model_like import ModelLike
from opscope.onnx_edit.passes.nodes import Setting
from opscope.runtime.inputs.generate import ranges_by_input
from opscope.runtime.inputs.npz import read_array
from opscope.runtime.inputs.samples import load_user_samples
from opscope.runtime.metrics import Tolerance
from opscope.runtime.options import BackendOptions
from opscope.runtime.torch import bridge
from opscope.tools.arguments import Path, Paths, as_names, as_paths, as_shapes, check_arguments
from opscope.tools.blame.options import BlameOptions
from opscope.tools.check import rules
from opscope.tools.edit.method import Destination, edit_model
from opscope.tools.edit.request import Edits
from opscope.tools.edit.result import Edit
from opscope.tools.inputs import Ranges, Samples, input_source
from opscope.tools.loading import as_model


@check_arguments
def edit(
    model: ModelLike,
    path: Path,
    *,
    input_shapes: InputShapes | str | None = None,
    fold_constants: bool = False,
    remove_dead: bool = False,
    fix: bool = False,
    rename: Mapping[str, str] | None = None,
    add_outputs: str | Iterable[str] = (),
    remove_outputs: str | Iterable[str] = (),
    remove_inputs: str | Iterable[str] = (),
    bypass: str | Iterable[str] = (),
    set_attribute: Mapping[str, Mapping[str, Setting]] | None = None,
    replace_weight: Mapping[str, ArrayLike | Path] | None = None,
    bound: Mapping[str, float] | float | None = None,
    opset: int | None = None,
    external_data: bool | None = None,
    verify: bool = True,
    tolerance: float = 1e-4,
    inputs: Samples = (),
    load_inputs: Paths = (),
    val_range: Ranges | None = None,
    seed: int = 0,
    custom_ops: Paths = (),
    force: bool = False,
    progress: Progress | None = None,
) -> Edit:
    """Edit an ONNX model, prove the edits, and write it. If the proof fails, nothing is written.

    Names are those of the original, and all but those in `rename` may be globs. The nodes are always sorted.

    Args:
        model: Whatever `load` takes, or its result.
        path: Where to write the result.
        input_shapes: New shapes by input. A number fixes a size, and a name or None frees it.
        fold_constants: Compute what is the same in every run, shape arithmetic too.
        remove_dead: Remove the nodes and weights that no output needs.
        fix: Apply every safe remedy of `check`.
        rename: New names for tensors or nodes.
        add_outputs: Tensors to return too.
        remove_outputs: Outputs to drop, with the nodes that only they need.
        remove_inputs: Inputs to drop. No output may depend on them.
        bypass: Nodes to take out. Their data input takes their result's place.
        set_attribute: By node, the attributes to set. None removes one.
        replace_weight: By weight or constant, an array or the path of an `.npy` file.
        bound: By tensor, the largest value that its readers get. One number is for all unbounded sizes.
        opset: The version of the standard operator set to convert to.
        external_data: Whether the weights go in `PATH.data`. By default as in the original.
        verify: Run the models before and after the edits.
        tolerance: The L2 error that is allowed of edits that should keep the results.
        inputs: With `load_inputs`, `val_range`, `seed` and `custom_ops`, for the proof, as for `blame`.
        force: Replace files that exist.
        progress: Called with what is being done, the parts finished, and the parts in all.

    Raises:
        OpscopeError: The model cannot be read, a name matches nothing, or an edit does not apply.

    Example:
        >>> result = opscope.edit("examples/tiny_transformer.onnx", "new.onnx", rename={"logits": "scores"})
        >>> result.verified, result.error
        (True, 0)
    """
    loaded = as_model(model)
    require_onnx(loaded)
    require_bounded_calls(loaded)
    _require_whole(loaded)
    source = input_source(loaded, inputs, load_inputs, None, val_range, seed)
    ranges_by_input(loaded, source.generation.ranges)  # for its check
    weights = _mapping("replace_weight", replace_weight)
    weight_files = [os.fspath(given) for given in weights.values() if isinstance(given, str | os.PathLike)]
    input_files = [*loaded.dialect.files(), *source.paths, *weight_files]
    check_model_output(os.fspath(path), force, input_files)
    if source.samples is not None:  # each part of the proof reads them
        source = replace(source, samples=list(source.samples))
    if not source.is_generated and not input_shapes:  # a sample that does not fit is the user's error
        load_user_samples(loaded, source, (), lambda _: None)

    shapes = as_shapes(input_shapes, loaded) or {}
    edits = Edits(
        set_attribute={
            name: _mapping("set_attribute", given)
            for name, given in _mapping("set_attribute", set_attribute).items()
        },
        replace_weight={name: _as_array(given) for name, given in weights.items()},
        bypass=as_names(bypass),
        bound=_as_bounds(bound),
        add_outputs=as_names(add_outputs),
        remove_outputs=as_names(remove_outputs),
        remove_inputs=as_names(remove_inputs),
        input_shapes={name: normalize_shape(name, shape) for name, shape in shapes.items()},
        fix=fix,
        opset=opset,
        fold_constants=fold_constants,
        remove_dead=remove_dead,
        rename={old: as_names([new])[0] for old, new in _mapping("rename", rename).items()},
    )
    backend = BackendOptions(optimization="disable", custom_ops=as_paths(custom_ops), many_sessions=True)
    options = BlameOptions(
        source, tolerance=Tolerance(tolerance), is_brief=True, progress=progress or no_progress
    )
    destination = Destination(os.fspath(path), external_data, input_files)
    return edit_model(loaded, edits, destination, backend, options, verify)


def _require_whole(model: Model) -> None:
    for flaw in (*rules.order_flaws(model), *rules.recursive_calls(model)):
        if flaw.kind in ("cycle", "recursion") and flaw.node is not None:
            raise OpscopeError(f"the model cannot be edited, as at '{flaw.node.label}' {flaw.message}")


def _mapping(argument: str, given: object) -> dict[str, Any]:
    if given is None:
        return {}
    if not isinstance(given, Mapping) or not all(isinstance(name, str) for name in given):
        raise OpscopeError(f"`{argument}=` must be a mapping by name, and not {given!r:.60}")
    return dict(given)


def _as_array(given: object) -> NDArray[Any]:
    if not isinstance(given, str | os.PathLike):
        return np.asarray(bridge.to_numpy(given))
    source = Source.of_file(os.fspath(given))
    try:
        with source.open() as file:
            return read_array(file)
    except (OpscopeError, EOFError, *MALFORMED_ERRORS) as error:
        raise OpscopeError(f"cannot read {source.name} as an .npy file: {error}") from None


def _as_bounds(bound: object) -> dict[str, float]:
    bounds = {"*": bound} if isinstance(bound, Real) else _mapping("bound", bound)
    for limit in bounds.values():
        if not isinstance(limit, Real) or not math.isfinite(limit):
            raise OpscopeError(f"a bound must be a number, and not {limit!r:.60}")
    if bounds.get("*", 0) < 0:
        raise OpscopeError(f"a bound for sizes cannot be negative, as {bounds['*']:g} is")
    return bounds  # type: ignore[return-value]
