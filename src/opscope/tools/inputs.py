"""The arguments that say what a model is run on, the same in every function that takes them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from opscope.analysis.shapes.input_shapes import InputShapes
from opscope.base.errors import OpscopeError
from opscope.graph.model import Model
from opscope.runtime.inputs.generate import GenerationOptions
from opscope.runtime.inputs.samples import InputSource
from opscope.runtime.torch import bridge
from opscope.tools.arguments import Paths, as_paths, as_shapes

Samples = Mapping[str, Any] | Iterable[Mapping[str, Any]]
Ranges = tuple[float, float] | Mapping[str | None, tuple[float, float]]


def input_source(
    model: Model,
    inputs: Samples,
    load_inputs: Paths,
    input_shapes: InputShapes | str | None,
    val_range: Ranges | None,
    seed: int,
) -> InputSource:
    samples = [inputs] if isinstance(inputs, Mapping) or not isinstance(inputs, Iterable) else list(inputs)
    if not all(isinstance(sample, Mapping) for sample in samples):
        raise OpscopeError("inputs must be a mapping by name, or several. Files go in load_inputs")
    arrays = [{name: bridge.to_numpy(held) for name, held in sample.items()} for sample in samples]
    ranges: Mapping[str | None, tuple[float, float]]
    ranges = val_range if isinstance(val_range, Mapping) else {None: val_range} if val_range else {}
    feed = InputSource(
        arrays, as_paths(load_inputs), GenerationOptions(as_shapes(input_shapes, model) or {}, ranges, seed)
    )
    if not feed.is_generated and (feed.generation.shapes or ranges or seed):
        raise OpscopeError(
            "`input_shapes=`, `val_range=` and `seed=` steer generated inputs, so they do not go with "
            + ("`load_inputs=`" if feed.files else "`inputs=`")
        )
    return feed
